//! The Pods of the namespaces that have autoscalers. They are watched, since a list in each period
//! would be most of an edge link's traffic.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use flotilla_autoscaler::sample::Pod;
use flotilla_control::{Client, Query, Result, Store, Watch};
use flotilla_interpreter::json::{condition, items, text};
use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use crate::capacity::{UNFINISHED, or_default};

/// A watch ends when nobody has asked for it for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

pub struct PodWatches {
    member: Client,
    by_namespace: Mutex<HashMap<String, Weak<PodWatch>>>,
}

struct PodWatch {
    /// Holds `None` for a Pod that is being deleted.
    watch: Watch<Option<Arc<Pod>>>,
    used: Notify,
}

impl PodWatches {
    pub fn new(member: Client) -> Self {
        Self { member, by_namespace: Mutex::default() }
    }

    pub async fn list(&self, namespace: &str) -> Result<Vec<Arc<Pod>>> {
        let pods = self.watch(namespace);
        pods.used.notify_one();
        pods.watch.store.try_synced().await?;
        Ok(pods.watch.store.all().iter().filter_map(|pod| Option::clone(pod)).collect())
    }

    fn watch(&self, namespace: &str) -> Arc<PodWatch> {
        let mut all = self.by_namespace.lock();
        if let Some(running) = all.get(namespace).and_then(Weak::upgrade) {
            return running;
        }
        let query = Query { fields: UNFINISHED.into(), ..Query::namespace(namespace) };
        let watch = Watch::start(Store::new(self.member.of::<v1::Pod>(), query, decode));
        let pods = Arc::new(PodWatch { watch, used: Notify::new() });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(namespace.into(), Arc::downgrade(&pods));
        let held = pods.clone();
        tokio::spawn(
            async move { while timeout(IDLE_TIMEOUT, held.used.notified()).await.is_ok() {} },
        );
        pods
    }
}

fn decode(pod: Value) -> serde_json::Result<Option<Arc<Pod>>> {
    let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
    let sidecars =
        items(&spec["initContainers"]).iter().filter(|own| own["restartPolicy"] == "Always");
    let requests = |container: &Value| {
        Ok((text(&container["name"]).into(), or_default(&container["resources"]["requests"])?))
    };
    let ready = condition(status, "Ready");
    let pod = Pod {
        name: text(&metadata["name"]).into(),
        labels: or_default(&metadata["labels"])?,
        is_pending: status["phase"] == "Pending",
        started_at: text(&status["startTime"]).parse().ok(),
        is_ready: ready["status"] == "True",
        readiness_changed_at: text(&ready["lastTransitionTime"]).parse().ok(),
        containers: items(&spec["containers"])
            .iter()
            .chain(sidecars)
            .map(requests)
            .collect::<serde_json::Result<_>>()?,
        requests: or_default(&spec["resources"]["requests"])?,
    };
    Ok(metadata["deletionTimestamp"].is_null().then(|| Arc::new(pod)))
}
