//! The member's own HorizontalPodAutoscalers, whose replica counts are not drift.

use flotilla_api::ObjectId;
use flotilla_control::{Client, Error, Query, Store};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use serde_json::Value;

use crate::Member;

pub struct Autoscaler {
    target: ObjectId,
}

pub fn store(client: &Client) -> Store<Autoscaler> {
    Store::new(client.of::<HorizontalPodAutoscaler>(), Query::default(), decode)
        .indexed_by(|autoscaler| vec![autoscaler.target.clone()])
}

fn decode(object: Value) -> serde_json::Result<Autoscaler> {
    let target = &object["spec"]["scaleTargetRef"];
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|field| target[field].as_str().unwrap_or_default());
    let namespace = object["metadata"]["namespace"].as_str();
    Ok(Autoscaler { target: ObjectId::new(api_version, kind, namespace, name) })
}

impl Member {
    /// When an autoscaler goes, the replicas are the hub's again.
    pub(crate) fn follow_autoscalers(&self) {
        let (works, queue, namespace) =
            (self.hub.works.clone(), self.queue.clone(), self.namespace.clone());
        self.autoscalers.on_change(move |change| {
            let new = change.new.as_ref().map(|new| &new.target);
            if let Some(old) = change.old.as_ref().filter(|old| Some(&old.target) != new) {
                works
                    .keys_about(&old.target, &namespace)
                    .into_iter()
                    .for_each(|key| queue.add(key));
            }
        });
    }

    pub(crate) async fn is_autoscaled(&self, id: &ObjectId) -> Result<bool, Error> {
        match self.autoscalers.try_synced().await {
            // An account that is kept from seeing them must still be able to deliver.
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(false),
            listed => listed.map(|()| !self.autoscalers.about(id).is_empty()),
        }
    }
}
