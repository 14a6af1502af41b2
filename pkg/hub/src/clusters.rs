//! Writes on a Cluster's behalf that more than one controller makes.

use flotilla_api::{
    Cluster, MetaExt,
    condition::{self, Condition},
    keys::label,
    names,
};
use flotilla_control::{Client, Result, Store};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::Time};
use kube::Resource;
use serde_json::json;

use crate::state::{Recorder, TemplateCaches};

pub async fn ensure_execution_namespace(
    hub: &Client,
    templates: &TemplateCaches,
    events: &Recorder,
    cluster: &Cluster,
) -> Result<()> {
    let name = names::execution_namespace(cluster.metadata.name());
    if templates.namespace(&name).is_some() {
        return Ok(());
    }
    // The garbage collector deletes the namespace if the Cluster's finalizer was forced off.
    let metadata = json!({"name": name, "labels": {label::SYSTEM: "true"}, "ownerReferences": [cluster.owner_ref(&())]});
    match hub.of::<Namespace>().create(&json!({"metadata": metadata})).await {
        Ok(_) => events.note(cluster, "CreateExecutionSpaceSucceed", || format!("created {name}")),
        Err(error) if error.is_conflict() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// `heard` is when a member that has fallen silent last answered.
pub async fn set_condition(
    clusters: &Store<Cluster>,
    cluster: &Cluster,
    mut new: Condition,
    heard: Option<Time>,
) -> Result<()> {
    let mut status = cluster.status.clone().unwrap_or_default();
    new.observed_generation = cluster.metadata.generation;
    condition::set(&mut status.conditions, new);
    status.last_heard_time = status.last_heard_time.or(heard);
    if cluster.status.as_ref() == Some(&status) {
        return Ok(());
    }
    clusters.replace_status(&cluster.metadata, &status).await
}
