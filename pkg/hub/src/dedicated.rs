//! Telling a federation's apiserver from an ordinary cluster's.

use flotilla_api::MetaExt;
use flotilla_control::{Client, Partial, Query, Result};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    coordination::v1::Lease,
    core::v1::{Node, ServiceAccount},
};

/// The first evidence found that this apiserver runs workloads itself.
pub async fn signs_of_workloads(client: &Client) -> Result<Option<String>> {
    let names = Query { metadata_only: true, ..Query::default() };
    if let Some(node) = client.of::<Node>().list::<Partial>(&names).await?.first() {
        return Ok(Some(format!("it has the Node {}", node.metadata.name())));
    }
    if client.of::<Lease>().get::<Partial>("kube-system", "kube-scheduler").await?.is_some() {
        return Ok(Some("a kube-scheduler uses it".into()));
    }
    let is_rolled_out = |set: &Partial| {
        set.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Deployment")
    };
    let accounts = client.of::<ServiceAccount>();
    if accounts.get::<Partial>("kube-system", "deployment-controller").await?.is_some()
        || client.of::<ReplicaSet>().list::<Partial>(&names).await?.iter().any(is_rolled_out)
    {
        return Ok(Some("a Deployment controller runs on it".into()));
    }
    Ok(None)
}
