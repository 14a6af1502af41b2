//! `policy.karmada.io/v1alpha1`: taints that follow a cluster's conditions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{cluster::TaintEffect, condition::ConditionStatus, placement::ClusterAffinity, rules};

/// Which taints to set, on which clusters, and when.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "ClusterTaintPolicy")]
#[kube(doc = "Adds and removes taints as the conditions of clusters change.")]
#[kube(category = "karmada-io", derive = "PartialEq", derive = "Default")]
pub struct TaintPolicySpec {
    /// The clusters that it applies to. Without this, all.
    pub target_clusters: Option<ClusterAffinity>,
    /// The taints are added while all of these hold. An empty list never holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_on_conditions: Vec<MatchCondition>,
    /// The taints are removed while all of these hold. An empty list never holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove_on_conditions: Vec<MatchCondition>,
    /// The taints. Deleting the policy leaves them as they are.
    #[schemars(length(min = 1))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<PolicyTaint>,
}

/// A test on one of a Cluster's conditions. It fails if the Cluster lacks that condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchCondition {
    /// The condition's type, such as Ready.
    #[schemars(length(min = 1))]
    pub condition_type: String,
    /// Whether its status must be among the values, or not.
    pub operator: MatchOperator,
    /// The statuses.
    #[schemars(length(min = 1))]
    pub status_values: Vec<ConditionStatus>,
}

/// How a status is compared with a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MatchOperator {
    /// It is in the list.
    #[default]
    In,
    /// It is not.
    NotIn,
}

/// A taint that a policy looks after.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyTaint {
    /// The name of the mark, shaped like a label key.
    #[schemars(pattern(rules::LABEL_KEY), length(max = 317))]
    pub key: String,
    /// A detail that tolerations can match, shaped like a label value.
    #[schemars(pattern(rules::LABEL_VALUE))]
    pub value: Option<String>,
    /// What happens to placements that do not tolerate it.
    pub effect: TaintEffect,
}
