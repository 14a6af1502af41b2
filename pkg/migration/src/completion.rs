//! The hub's record of the migrations that have ended. Another run would bring back whatever was
//! deleted since.

use flotilla_api::{MetaExt, names::SYSTEM_NAMESPACE};
use flotilla_control::{Client, Partial};
use k8s_openapi::{
    api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp,
};
use serde_json::json;

use crate::{Result, error::failed};

/// An annotation on the hub's system Namespace.
fn key(source_id: &str) -> String {
    format!("flotilla.io/migrated-from-{source_id}")
}

/// When the Karmada with this ID was migrated, if it was.
pub async fn migrated_at(hub: &Client, source_id: &str) -> Result<Option<String>> {
    let system = hub.of::<Namespace>().get::<Partial>("", SYSTEM_NAMESPACE).await;
    let system = system.map_err(failed("read the hub's namespaces"))?;
    Ok(system.and_then(|it| it.metadata.annotation(&key(source_id)).map(Into::into)))
}

pub(crate) async fn record(hub: &Client, source_id: &str) -> Result<()> {
    let system = ObjectMeta { name: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
    let patch =
        json!({"metadata": {"annotations": {key(source_id): format!("{:.0}", Timestamp::now())}}});
    hub.of::<Namespace>()
        .patch(&system, patch)
        .await
        .map(drop)
        .map_err(failed("record the migration"))
}
