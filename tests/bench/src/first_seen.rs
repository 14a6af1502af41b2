//! Noting when objects are first seen to be as they should.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::Result;
use flotilla_control::{Api, Decoder, Query, Store, Watch};
use parking_lot::Mutex;
use serde_json::Value;

pub struct FirstSeen {
    /// By name.
    times: Arc<Mutex<HashMap<String, Instant>>>,
    _watch: Watch<bool>,
}

impl FirstSeen {
    /// Of the objects in a namespace, as soon as they exist.
    pub async fn of_arrivals(api: Api, namespace: &str) -> Result<Self> {
        Self::start(api, namespace, |_| Ok(true)).await
    }

    /// Of bindings, once every member has reported.
    pub async fn of_settled(api: Api, namespace: &str) -> Result<Self> {
        Self::start(api, namespace, |binding| Ok(is_settled(&binding))).await
    }

    /// Of Clusters, once they are Ready and bear no taint.
    pub async fn of_ready(api: Api) -> Result<Self> {
        Self::start(api, "", |cluster| {
            Ok(holds(&cluster, "Ready") && cluster["spec"]["taints"].is_null())
        })
        .await
    }

    async fn start(api: Api, namespace: &str, test: Decoder<bool>) -> Result<Self> {
        let store = Store::new(api, Query::namespace(namespace), test);
        let times = Arc::new(Mutex::new(HashMap::new()));
        let noted = times.clone();
        store.on_change(move |change| {
            if change.new.as_deref() == Some(&true) {
                noted.lock().entry(change.key.name.clone()).or_insert_with(Instant::now);
            }
        });
        let watch = Watch::start(store);
        watch.store.try_synced().await?;
        Ok(Self { times, _watch: watch })
    }

    pub fn count(&self) -> usize {
        self.times.lock().len()
    }

    pub fn time_of(&self, name: &str) -> Option<Instant> {
        self.times.lock().get(name).copied()
    }

    pub fn latest(&self) -> Option<Instant> {
        self.times.lock().values().max().copied()
    }
}

/// Whether every member has reported to a binding.
pub fn is_settled(binding: &Value) -> bool {
    let mut reports = binding["status"]["aggregatedStatus"].as_array().into_iter().flatten();
    holds(binding, "FullyApplied") && reports.all(|report| report["health"] != "Unknown")
}

fn holds(object: &Value, type_: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == type_ && condition["status"] == "True")
}
