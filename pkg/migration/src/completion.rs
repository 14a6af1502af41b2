//! The hub's record of the migrations that have ended. Another run would bring back whatever was
//! deleted since.

use flotilla_api::{MetaExt, Work, names::SYSTEM_NAMESPACE};
use flotilla_control::{Client, Partial, Query};
use flotilla_planner::render;
use k8s_openapi::{
    api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp,
};
use serde_json::json;

use crate::{Error, Result, error::failed};

/// An annotation on the hub's system Namespace.
fn key(source_id: &str) -> String {
    format!("flotilla.io/migrated-from-{source_id}")
}

/// When the Karmada with this ID was migrated, if it was. Fails while the hub still has Works to apply.
pub async fn migrated_at(hub: &Client, source_id: &str) -> Result<Option<String>> {
    let system = hub.of::<Namespace>().get::<Partial>("", SYSTEM_NAMESPACE).await;
    let system = system.map_err(failed("read the hub's namespaces"))?;
    let time =
        system.and_then(|namespace| namespace.metadata.annotation(&key(source_id)).map(Into::into));
    let Some(time) = time else { return Ok(None) };
    let pending = unapplied(hub, |_| true).await?;
    pending.is_empty().then_some(Some(time)).ok_or(Error::NotTakenOver(pending))
}

/// The objects of the hub's Works that are due and not applied, each with its cluster.
pub(crate) async fn unapplied(hub: &Client, is_due: impl Fn(&Work) -> bool) -> Result<Vec<String>> {
    let listed = hub.of::<Work>().list::<Work>(&Query::default()).await;
    let mut works = listed.map_err(failed("list the hub's Works"))?;
    works.retain(|work| is_due(work) && !work.is_suspended());
    works.retain(|work| !work.applied_condition().is_some_and(|applied| applied.holds()));
    let describe = |work: &Work| {
        let objects = Vec::from_iter(work.subjects().iter().map(ToString::to_string));
        format!("{} in {}", objects.join(", "), render::cluster_of(work))
    };
    Ok(works.iter().map(describe).collect())
}

pub(crate) async fn record(hub: &Client, source_id: &str) -> Result<()> {
    let system = ObjectMeta { name: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
    let patch =
        json!({"metadata": {"annotations": {key(source_id): format!("{:.0}", Timestamp::now())}}});
    let patched = hub.of::<Namespace>().patch(&system, patch).await;
    patched.map(drop).map_err(failed("record the migration"))
}
