//! Changing replicas, or an autoscaler's bounds, at set times.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ObjectReference;

/// How many runs of each outcome a rule lists, unless it says otherwise.
pub const DEFAULT_HISTORY_LIMIT: i32 = 3;

/// What to scale, and when.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "autoscaling.karmada.io",
    version = "v1alpha1",
    kind = "CronFederatedHPA",
    namespaced
)]
#[kube(doc = "Sets a workload's replicas, or a FederatedHPA's bounds, at set times.")]
#[kube(plural = "cronfederatedhpas", shortname = "cronfhpa", category = "karmada-io")]
#[kube(status = "CronStatus", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "REFERENCE-KIND",
    type_ = "string",
    json_path = ".spec.scaleTargetRef.kind"
))]
#[kube(printcolumn(
    name = "REFERENCE-NAME",
    type_ = "string",
    json_path = ".spec.scaleTargetRef.name"
))]
#[kube(printcolumn(name = "AGE", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct CronSpec {
    /// A FederatedHPA, or a workload that has a scale subresource.
    pub scale_target_ref: ObjectReference,
    /// Of rules that are due at the same time, the last one counts.
    #[schemars(length(max = 100))]
    pub rules: Vec<CronRule>,
}

/// One change, and its schedule.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronRule {
    /// Unique among the rules.
    #[schemars(length(min = 1, max = 32))]
    pub name: String,
    /// Five cron fields, such as `0 8 * * 1-5`, or a descriptor such as `@daily`.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// The schedule's time zone, such as `Europe/Berlin`. The default is UTC.
    pub time_zone: Option<String>,
    /// For a workload, its replicas.
    #[schemars(range(min = 0))]
    pub target_replicas: Option<i32>,
    /// For a FederatedHPA, its `minReplicas`.
    #[schemars(range(min = 1))]
    pub target_min_replicas: Option<i32>,
    /// For a FederatedHPA, its `maxReplicas`.
    #[schemars(range(min = 1))]
    pub target_max_replicas: Option<i32>,
    /// Whether its runs are left out.
    #[schemars(extend("default" = false))]
    pub suspend: Option<bool>,
    /// How many successful runs the status lists.
    #[schemars(range(min = 1, max = 32), extend("default" = DEFAULT_HISTORY_LIMIT))]
    pub successful_history_limit: Option<i32>,
    /// How many failed runs the status lists.
    #[schemars(range(min = 0, max = 32), extend("default" = DEFAULT_HISTORY_LIMIT))]
    pub failed_history_limit: Option<i32>,
}

/// The runs of each rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronStatus {
    /// One entry for each rule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub execution_histories: Vec<ExecutionHistory>,
}

/// The runs of one rule.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionHistory {
    /// The rule.
    pub rule_name: String,
    /// Its next run, unless it is suspended.
    pub next_execution_time: Option<Time>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub successful_executions: Vec<SuccessfulExecution>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_executions: Vec<FailedExecution>,
}

/// A run that set its values, or found them set.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuccessfulExecution {
    /// When it was due.
    pub schedule_time: Time,
    /// When it was made.
    pub execution_time: Time,
    /// The workload's replicas.
    pub applied_replicas: Option<i32>,
    /// The FederatedHPA's `minReplicas`.
    pub applied_min_replicas: Option<i32>,
    /// The FederatedHPA's `maxReplicas`.
    pub applied_max_replicas: Option<i32>,
}

/// A run that could not set its values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedExecution {
    /// When it was due.
    pub schedule_time: Time,
    /// When it was tried.
    pub execution_time: Time,
    /// Why it failed.
    pub message: String,
}
