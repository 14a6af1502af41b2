//! `apps.karmada.io/v1alpha1`: asking for workloads to be placed afresh.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::ObjectId;

/// The workloads to place afresh, once.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "apps.karmada.io", version = "v1alpha1", kind = "WorkloadRebalancer")]
#[kube(doc = "Has some workloads placed afresh, once.", status = "RebalancerStatus")]
#[kube(derive = "PartialEq", derive = "Default")]
pub struct RebalancerSpec {
    /// Their templates.
    #[schemars(length(min = 1))]
    pub workloads: Vec<WorkloadReference>,
    /// How long after `status.finishTime` this object deletes itself. Without it, never.
    pub ttl_seconds_after_finished: Option<u32>,
}

/// Names a template.
#[skip_serializing_none]
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

impl WorkloadReference {
    /// The template's ID.
    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.api_version, &self.kind, self.namespace.as_deref(), &self.name)
    }
}

/// What became of the request.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebalancerStatus {
    /// One entry for each workload, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed_workloads: Vec<ObservedWorkload>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// When the last workload was dealt with.
    pub finish_time: Option<Time>,
}

/// What became of one workload.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedWorkload {
    /// Its template.
    pub workload: WorkloadReference,
    /// Whether its binding was asked for a fresh placement.
    pub result: Option<RebalanceResult>,
    /// Why not: ReferencedBindingNotFound.
    pub reason: Option<String>,
}

/// Whether a binding was asked for a fresh placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RebalanceResult {
    /// It was.
    Successful,
    /// It was not, and will not be.
    Failed,
}
