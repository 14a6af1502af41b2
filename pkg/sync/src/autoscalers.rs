//! The member's own HorizontalPodAutoscalers, whose replica counts are not drift.

use std::sync::Arc;

use flotilla_api::ObjectId;
use flotilla_control::{Client, Error, Query, Store};
use flotilla_interpreter::json::referent;
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use serde_json::Value;

use crate::ExecutionSpace;

pub struct Autoscalers {
    /// Holds the target of each autoscaler.
    pub store: Store<ObjectId>,
}

fn target(autoscaler: Value) -> serde_json::Result<ObjectId> {
    let namespace = autoscaler["metadata"]["namespace"].as_str();
    Ok(referent(&autoscaler["spec"]["scaleTargetRef"], namespace))
}

impl Autoscalers {
    pub fn new(member: &Client, space: Arc<ExecutionSpace>) -> Self {
        let store = Store::new(member.of::<HorizontalPodAutoscaler>(), Query::default(), target)
            .indexed_by(|target| vec![target.clone()]);
        // The Work says who controls the replicas, and without an autoscaler the hub does again.
        store.on_change(move |change| {
            for target in change.versions().filter(|_| change.old != change.new) {
                space
                    .keys_about(target)
                    .into_iter()
                    .for_each(|key| space.queue.add_for(change, key));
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
