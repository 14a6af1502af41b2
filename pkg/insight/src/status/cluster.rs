//! One cluster's line in the fleet's status.

use std::collections::BTreeMap;

use flotilla_api::{
    Cluster, MetaExt,
    cluster::Taint,
    keys::taint::UNSCHEDULABLE,
    quantity::{Quantity, ResourceList},
};
use serde::{Deserialize, Serialize};

use crate::phrases::way_to;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSummary {
    pub name: String,
    pub ready: bool,
    pub state: String,
    pub reached: String,
    pub nodes: i32,
    pub ready_nodes: i32,
    pub objects: usize,
    pub cpu: Usage,
    pub memory: Usage,
    pub pods: Usage,
    pub region: Option<String>,
    /// Of Kubernetes.
    pub version: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub taints: Vec<Taint>,
}

/// How much of one resource Pods request, of what a cluster or a quota offers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Usage {
    pub requested: Quantity,
    pub allocatable: Quantity,
    pub percent: Option<u32>,
}

impl ClusterSummary {
    pub(super) fn new(cluster: &Cluster, objects: usize) -> Self {
        let name = cluster.metadata.name();
        let readiness = match cluster.ready_condition() {
            _ if cluster.is_leaving() => "Leaving",
            Some(ready) if ready.holds() => "Ready",
            _ => "NotReady",
        };
        let taints = &cluster.spec.taints;
        let mark = match taints.iter().any(|taint| taint.key == UNSCHEDULABLE) {
            true => ",Cordoned",
            false if cluster.is_ready() && !taints.is_empty() => ",Tainted",
            false => "",
        };
        let nodes = cluster.status.as_ref().and_then(|status| status.node_summary.as_ref());
        Self {
            name: name.into(),
            ready: cluster.is_ready(),
            state: format!("{readiness}{mark}"),
            reached: way_to(cluster),
            nodes: nodes.and_then(|nodes| nodes.total_num).unwrap_or_default(),
            ready_nodes: nodes.and_then(|nodes| nodes.ready_num).unwrap_or_default(),
            objects,
            cpu: Usage::new(cluster, "cpu"),
            memory: Usage::new(cluster, "memory"),
            pods: Usage::new(cluster, "pods"),
            region: cluster.spec.region.clone(),
            version: cluster.status.as_ref().and_then(|status| status.kubernetes_version.clone()),
            labels: cluster.metadata.labels.clone().unwrap_or_default(),
            taints: taints.clone(),
        }
    }
}

impl Usage {
    fn new(cluster: &Cluster, resource: &str) -> Self {
        let summary = cluster.resource_summary().cloned().unwrap_or_default();
        let amount = |list: &ResourceList| list.get(resource).copied().unwrap_or_default();
        let allocatable = amount(&summary.allocatable);
        let mut requested = amount(&summary.allocated);
        requested += amount(&summary.allocating);
        Self::of(requested, allocatable)
    }

    pub(crate) fn of(requested: Quantity, allocatable: Quantity) -> Self {
        let percent = requested.millis().saturating_mul(100).checked_div(allocatable.millis());
        let percent = percent.and_then(|percent| percent.try_into().ok());
        Self { requested, allocatable, percent }
    }
}
