//! `autoscaling.karmada.io/v1alpha1`: changing a template's replicas by its load, or by the clock.

pub mod cron;
pub mod metric;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use self::metric::{MetricSpec, MetricStatus};
use crate::{MetaExt, ObjectId, condition::Condition, quantity::Quantity, rules};

/// On a FederatedHPA: it can read and write its workload's replicas.
pub const ABLE_TO_SCALE: &str = "AbleToScale";
/// On a FederatedHPA: its metrics give a proposal.
pub const SCALING_ACTIVE: &str = "ScalingActive";
/// On a FederatedHPA: a limit keeps the replicas from the proposal.
pub const SCALING_LIMITED: &str = "ScalingLimited";
/// The reason of [`SCALING_LIMITED`] when a quota has no room for more replicas.
pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
/// The reason of [`SCALING_LIMITED`] when part of the load is unknown.
pub const MISSING_SAMPLES: &str = "MissingSamples";
/// The reason of [`SCALING_ACTIVE`] when the workload has no replicas.
pub const SCALING_DISABLED: &str = "ScalingDisabled";

/// Whether a FederatedHPA's condition says that something keeps it from following the load.
pub fn is_problem(condition: &Condition) -> bool {
    match condition.type_.as_str() {
        SCALING_LIMITED => [QUOTA_EXCEEDED, MISSING_SAMPLES].contains(&&*condition.reason),
        _ => !condition.holds() && condition.reason != SCALING_DISABLED,
    }
}

/// Which workload to scale, by which metrics, and within which limits.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "autoscaling.karmada.io", version = "v1alpha1", kind = "FederatedHPA", namespaced)]
#[kube(doc = "Sets a workload's replicas by the load on its Pods in all clusters.")]
#[kube(plural = "federatedhpas", shortname = "fhpa", category = "karmada-io")]
#[kube(status = "FederatedHpaStatus", derive = "PartialEq", derive = "Default")]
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
#[kube(printcolumn(name = "MINPODS", type_ = "integer", json_path = ".spec.minReplicas"))]
#[kube(printcolumn(name = "MAXPODS", type_ = "integer", json_path = ".spec.maxReplicas"))]
#[kube(printcolumn(name = "REPLICAS", type_ = "integer", json_path = ".status.currentReplicas"))]
#[kube(printcolumn(name = "AGE", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct FederatedHpaSpec {
    /// The workload, in the same namespace.
    pub scale_target_ref: ObjectReference,
    /// The fewest replicas of the template.
    #[schemars(range(min = 1), extend("default" = 1))]
    pub min_replicas: Option<i32>,
    /// The most replicas of the template.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// Each proposes a number of replicas, and the largest counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("default" = [MetricSpec::default()]))]
    pub metrics: Vec<MetricSpec>,
    /// How fast the replicas may change.
    pub behavior: Option<Behavior>,
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    /// Its API version, such as `apps/v1`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// Its kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

impl ObjectReference {
    /// The object's ID.
    pub fn id_in(&self, namespace: &str) -> ObjectId {
        ObjectId::new(&self.api_version, &self.kind, Some(namespace), &self.name)
    }
}

/// The rules for each direction.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Behavior {
    /// By default, 4 Pods or 100% more in 15 s, whichever is more, with no window.
    #[schemars(transform = rules::defaults(ScalingRules::default_up()))]
    pub scale_up: Option<ScalingRules>,
    /// By default, any number of Pods fewer, after the hub's own window.
    #[schemars(transform = rules::defaults(ScalingRules::default_down()))]
    pub scale_down: Option<ScalingRules>,
}

/// How fast the replicas may change in one direction.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingRules {
    /// A change is made only if every proposal of this many seconds asked for it.
    #[schemars(range(min = 0, max = 3600))]
    pub stabilization_window_seconds: Option<i32>,
    /// Which of the policies counts.
    pub select_policy: Option<SelectPolicy>,
    /// The limits on the rate of change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub policies: Vec<ScalingPolicy>,
    /// How far a metric may be from its target with no change, as a fraction such as `50m`.
    pub tolerance: Option<Quantity>,
}

impl ScalingRules {
    /// What `scaleUp` has where it is silent.
    pub fn default_up() -> Self {
        let mut rules = Self { stabilization_window_seconds: Some(0), ..Self::default_down() };
        let four = ScalingPolicy { type_: ScalingUnit::Pods, value: 4, period_seconds: 15 };
        rules.policies.insert(0, four);
        rules
    }

    /// What `scaleDown` has where it is silent.
    pub fn default_down() -> Self {
        let all = ScalingPolicy { type_: ScalingUnit::Percent, value: 100, period_seconds: 15 };
        Self { select_policy: Some(SelectPolicy::Max), policies: vec![all], ..Self::default() }
    }
}

/// Which of several limits on the rate counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    /// The one that allows the largest change.
    #[default]
    Max,
    /// The one that allows the smallest change.
    Min,
    /// No change is allowed.
    Disabled,
}

/// The most that the replicas may change within a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    /// What the value counts.
    #[serde(rename = "type")]
    pub type_: ScalingUnit,
    /// The amount.
    #[schemars(range(min = 1))]
    pub value: i32,
    /// The period.
    #[schemars(range(min = 1, max = 1800))]
    pub period_seconds: i32,
}

/// What a policy's value counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScalingUnit {
    /// Replicas.
    #[default]
    Pods,
    /// Hundredths of the replicas at the start of the period.
    Percent,
}

/// What the autoscaler last saw and decided.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FederatedHpaStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// When it last changed the replicas.
    pub last_scale_time: Option<Time>,
    /// The template's replicas before the decision.
    pub current_replicas: Option<i32>,
    /// The template's replicas after it.
    pub desired_replicas: i32,
    /// The value of each metric that could be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub current_metrics: Vec<MetricStatus>,
    /// AbleToScale, ScalingActive and ScalingLimited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The arithmetic of the decision.
    pub last_decision: Option<ScalingDecision>,
    /// The recent proposals, oldest first, for the stabilization windows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recommendations: Vec<Recommendation>,
    /// The recent changes, oldest first, for the limits on the rate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scale_events: Vec<ScaleEvent>,
}

/// The arithmetic of one decision, for people.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingDecision {
    /// When it was made. A later one that changes nothing may not be recorded.
    pub time: Time,
    /// What each metric proposed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposals: Vec<Proposal>,
    /// The limit that kept the replicas from the largest proposal.
    pub limit: Option<String>,
}

/// What one metric proposed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    /// The metric and its target.
    pub metric: String,
    /// What the first few clusters reported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    /// The calculation, or why there is none.
    pub calculation: String,
    /// The result.
    pub replicas: Option<i32>,
}

/// A proposal, which stood until the next one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recommendation {
    /// When it was first made.
    pub since: Time,
    /// The replicas.
    pub replicas: i32,
}

/// A change of the replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScaleEvent {
    /// When it was made.
    pub time: Time,
    /// How many were added. It is negative if some were removed.
    pub change: i32,
}

impl FederatedHPA {
    /// The ID of its workload.
    pub fn target(&self) -> ObjectId {
        self.spec.scale_target_ref.id_in(self.metadata.namespace())
    }
}

impl FederatedHpaSpec {
    /// The metrics, or the default one if there are none.
    pub fn metrics_or_default(&self) -> Vec<MetricSpec> {
        if self.metrics.is_empty() { vec![MetricSpec::default()] } else { self.metrics.clone() }
    }
}
