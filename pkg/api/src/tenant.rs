//! `flotilla.io/v1alpha1`: a team's namespaces, the clusters that they may use, and who is in it.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{condition::Condition, placement::ClusterAffinity, rules};

/// One team's part of the fleet.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "flotilla.io", version = "v1alpha1", kind = "Tenant")]
#[kube(doc = "Confines some namespaces to some clusters, and lets a team work in them.")]
#[kube(printcolumn(name = "Namespaces", type_ = "string", json_path = ".status.namespaces"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(status = "TenantStatus", derive = "PartialEq", derive = "Default")]
pub struct TenantSpec {
    /// Its namespaces, which need not exist yet. A namespace has one Tenant at most.
    #[schemars(length(min = 1, max = 1000), inner(regex(pattern = rules::NAMESPACE)))]
    pub namespaces: Vec<String>,
    /// The clusters that policies in those namespaces may choose from. `{}` means all.
    pub clusters: ClusterAffinity,
    /// The groups of users who work in those namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<TenantGroup>,
}

/// A group of users, and what they may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantGroup {
    /// The group's name, as the hub's apiserver authenticates it.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The built-in role that it gets in the hub's namespaces.
    pub role: TenantRole,
}

/// One of Kubernetes' built-in roles for a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TenantRole {
    /// Reads all but Secrets and overrides.
    #[default]
    View,
    /// Also writes workloads and policies, and runs commands in Pods.
    Edit,
    /// Also grants roles, and approves rollouts.
    Admin,
}

impl TenantRole {
    /// From the least to the most powerful.
    pub const ALL: [Self; 3] = [Self::View, Self::Edit, Self::Admin];

    /// The name of its ClusterRole.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Edit => "edit",
            Self::Admin => "admin",
        }
    }
}

/// What a Tenant has now. Its groups may read this.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantStatus {
    /// The generation that this describes.
    pub observed_generation: Option<i64>,
    /// Those of its namespaces that no other Tenant had first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Its clusters, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<TenantCluster>,
    /// Ready is False if it has no cluster, or if another Tenant has one of its namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// As much of a Cluster as a team needs to write policies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantCluster {
    /// Its name.
    pub name: String,
    /// Its labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}
