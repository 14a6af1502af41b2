//! Warnings for the user, where no status has a place for them.

use flotilla_api::{MetaExt, names};
use flotilla_control::Resource;
use k8s_openapi::{
    api::core::v1::Event,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde_json::json;
use tracing::{debug, warn};

use crate::Hub;

impl Hub {
    /// Records a Warning event. Its name comes from its content, so a repeat adds nothing.
    pub(crate) async fn warn(
        &self,
        resource: &Resource,
        object: &ObjectMeta,
        reason: &str,
        message: &str,
    ) {
        let now = Time(Timestamp::now());
        let event = json!({
            "metadata": {
                "namespace": object.namespace.as_deref().unwrap_or("default"),
                "name": format!("{}.{:x}", object.uid(), names::fnv1a(message)),
            },
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": object.namespace,
                "name": object.name,
                "uid": object.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "flotilla"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        match self.client.of::<Event>().create(&event).await {
            Ok(_) => warn!(
                kind = resource.kind,
                namespace = object.namespace,
                name = object.name,
                reason,
                "{message}"
            ),
            Err(error) => debug!(%error, reason, "event not recorded"),
        }
    }
}
