//! A member's free capacity for more Pods, as its Cluster's status reports it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{cluster::Taint, quantity::ResourceList};

/// What is free in a member, node by node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreeCapacity {
    /// The nodes that are Ready and not cordoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<NodePool>,
    /// Label keys that a large cluster leaves out, since they tell single nodes apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted_labels: Vec<String>,
    /// By namespace, what its ResourceQuotas still allow Pods to request and, under names that
    /// start with `limits.`, to have as limits. Quotas for one priority class are under `NAMESPACE/CLASS`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub quotas: BTreeMap<String, ResourceList>,
    /// By namespace, what its LimitRanges give a container that does not say.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub container_defaults: BTreeMap<String, ContainerResources>,
    /// Whether an autoscaler adds nodes for Pods that do not fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_grow: bool,
}

/// The requests and limits of one container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerResources {
    /// What it is sure to get.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: ResourceList,
    /// The most that it may use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: ResourceList,
}

/// Nodes that have the same labels and taints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodePool {
    /// Their labels, apart from the host name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Their NoSchedule and NoExecute taints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The nodes.
    pub nodes: Vec<FreeNodes>,
}

/// One node or, in a large cluster, several that have about as much free.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FreeNodes {
    /// The value of the node's `kubernetes.io/hostname` label.
    pub host: Option<String>,
    /// How many nodes this stands for.
    pub count: u32,
    /// What each has free, at least.
    pub free: ResourceList,
}

/// The label that [`FreeNodes::host`] gives.
pub const HOST_LABEL: &str = "kubernetes.io/hostname";
