//! The member's own HorizontalPodAutoscalers, whose replica counts are not drift.

use std::sync::Arc;

use flotilla_api::ObjectId;
use flotilla_control::{Client, Error, Query, Store};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use serde_json::Value;

use crate::ExecutionSpace;

pub struct Autoscaler {
    target: ObjectId,
}

pub struct Autoscalers {
    pub store: Store<Autoscaler>,
}

fn decode(object: Value) -> serde_json::Result<Autoscaler> {
    let target = &object["spec"]["scaleTargetRef"];
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|field| target[field].as_str().unwrap_or_default());
    let namespace = object["metadata"]["namespace"].as_str();
    Ok(Autoscaler { target: ObjectId::new(api_version, kind, namespace, name) })
}

impl Autoscalers {
    pub fn new(member: &Client, space: Arc<ExecutionSpace>) -> Self {
        let store = Store::new(member.of::<HorizontalPodAutoscaler>(), Query::default(), decode)
            .indexed_by(|autoscaler| vec![autoscaler.target.clone()]);
        // When an autoscaler is deleted, the hub controls the replicas again.
        store.on_change(move |change| {
            let new = change.new.as_ref().map(|new| &new.target);
            if let Some(old) = change.old.as_ref().filter(|old| Some(&old.target) != new) {
                space.keys_about(&old.target).into_iter().for_each(|key| space.queue.add(key));
            }
        });
        Self { store }
    }

    pub async fn is_autoscaled(&self, id: &ObjectId) -> Result<bool, Error> {
        match self.store.try_synced().await {
            // An account that may not list autoscalers must still be able to deliver.
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(false),
            listed => listed.map(|()| !self.store.about(id).is_empty()),
        }
    }
}
