//! `remedy.karmada.io/v1alpha1`: actions that a cluster's conditions call for.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Which actions to list, on which clusters, and when.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "remedy.karmada.io", version = "v1alpha1", kind = "Remedy", plural = "remedies")]
#[kube(
    doc = "Lists actions in the status of each Cluster that it matches, for other controllers to take."
)]
#[kube(category = "karmada-io", derive = "PartialEq", derive = "Default")]
pub struct RemedySpec {
    /// The clusters that it covers. Without this, all.
    pub cluster_affinity: Option<RemedyClusters>,
    /// It matches a cluster if any one of these does. Without this it always matches, and with an empty list never.
    pub decision_matches: Option<Vec<DecisionMatch>>,
    /// The actions, such as TrafficControl.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<String>,
}

/// Clusters, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemedyClusters {
    /// Their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_names: Vec<String>,
}

/// One reason for the actions.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionMatch {
    /// A test on one of the Cluster's conditions.
    pub cluster_condition_match: Option<ConditionMatch>,
}

/// A test on one of a Cluster's conditions. It fails if the Cluster lacks that condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionMatch {
    /// The condition's type, such as ServiceDomainNameResolutionReady.
    pub condition_type: String,
    /// How its status is compared.
    pub operator: ConditionOperator,
    /// True, False or Unknown.
    pub condition_status: String,
}

/// How a condition's status is compared with the given one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionOperator {
    /// They are the same.
    #[default]
    Equal,
    /// They differ.
    NotEqual,
}
