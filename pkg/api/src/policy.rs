//! `policy.karmada.io/v1alpha1`: which objects go where.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{condition::Condition, placement::Placement, rules, selector::LabelSelector};

/// The `schedulerName` that stands for Flotilla's own scheduler.
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Which objects to propagate, and how.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "PropagationPolicy", namespaced)]
#[kube(doc = "Sends objects of its own namespace to member clusters.")]
#[kube(shortname = "pp", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Conflict-Resolution",
    type_ = "string",
    json_path = ".spec.conflictResolution"
))]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Claimed", type_ = "integer", json_path = ".status.claimed"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(status = "PropagationStatus")]
#[schemars(extend("x-kubernetes-validations" = rules::propagation_spec()))]
pub struct PropagationSpec {
    /// The objects to propagate: those that any one selector matches.
    #[schemars(length(min = 1))]
    pub resource_selectors: Vec<ResourceSelector>,
    /// The older form of `propagateDeps`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub association: bool,
    /// Also sends the ConfigMaps, Secrets and other objects that a workload refers to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub propagate_deps: bool,
    /// Where the objects go.
    pub placement: Option<Placement>,
    /// Among policies that match an unclaimed object, the highest priority wins.
    #[serde(default)]
    pub priority: i32,
    /// Whether this policy may take objects that another has claimed.
    #[serde(default)]
    pub preemption: Preemption,
    /// Override policies that must exist before anything is sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependent_overrides: Vec<String>,
    /// The scheduler that fills in the bindings' clusters. Flotilla's is default-scheduler.
    #[schemars(extend("default" = DEFAULT_SCHEDULER))]
    pub scheduler_name: Option<String>,
    /// When and how workloads move away from a failure.
    pub failover: Option<Failover>,
    /// What to do when a member already has an object that the federation does not manage.
    #[serde(default)]
    pub conflict_resolution: ConflictResolution,
    /// Lazy holds back a change of this policy until each template next changes.
    pub activation_preference: Option<ActivationPreference>,
    /// Pauses writing to members.
    #[schemars(extend("x-kubernetes-validations" = rules::suspension()))]
    pub suspension: Option<Suspension>,
    /// Leaves objects in a member, unmanaged, whenever they would be deleted from it.
    pub preserve_resources_on_deletion: Option<bool>,
    /// The order in which waiting workloads are scheduled.
    pub schedule_priority: Option<SchedulePriority>,
}

/// Which objects to propagate, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "ClusterPropagationPolicy")]
#[kube(doc = "Sends cluster-scoped objects, and objects of any namespace, to member clusters.")]
#[kube(shortname = "cpp", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Conflict-Resolution",
    type_ = "string",
    json_path = ".spec.conflictResolution"
))]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Claimed", type_ = "integer", json_path = ".status.claimed"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(status = "PropagationStatus")]
pub struct ClusterPropagationSpec(pub PropagationSpec);

/// What a propagation policy applies to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PropagationStatus {
    /// The objects that it selects.
    pub matched: u32,
    /// Those that it governs. Another policy has the rest.
    pub claimed: u32,
    /// The generation that this status describes, or -1 until the hub has seen the policy.
    pub observed_generation: i64,
    /// Ready is True when all that the policy affects is rendered, applied and healthy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The likely mistakes in the policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Selects objects of one kind.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSelector {
    /// The objects' apiVersion. Only its group counts.
    #[schemars(length(min = 1))]
    pub api_version: String,
    /// The objects' kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The objects' namespace. Without it, every namespace that the policy can see.
    pub namespace: Option<String>,
    /// The name of one object. With it, `labelSelector` is ignored.
    pub name: Option<String>,
    /// A test on the objects' labels.
    pub label_selector: Option<LabelSelector>,
}

/// Whether a policy takes objects from others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preemption {
    /// From any policy that it outranks.
    Always,
    /// It claims only unclaimed objects.
    #[default]
    Never,
}

/// What happens to an unmanaged object that is in the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    /// It is left alone, and the Work reports the conflict.
    #[default]
    Abort,
    /// It is taken over.
    Overwrite,
}

impl ConflictResolution {
    /// Reads the value of the conflict-resolution annotation.
    pub fn from_annotation(value: &str) -> Option<Self> {
        [Self::Abort, Self::Overwrite].into_iter().find(|known| known.as_annotation() == value)
    }

    /// The value of the conflict-resolution annotation.
    pub fn as_annotation(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Overwrite => "overwrite",
        }
    }
}

/// When a change of policy takes effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ActivationPreference {
    /// When the template next changes.
    #[default]
    Lazy,
}

/// Pauses creating, updating and repairing objects in members. Deletion and status go on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suspension {
    /// Pauses in every cluster.
    pub dispatching: Option<bool>,
    /// Pauses in some clusters.
    pub dispatching_on_clusters: Option<SuspendedClusters>,
}

impl Suspension {
    /// Whether dispatching to the named cluster is paused.
    pub fn covers(&self, cluster: &str) -> bool {
        let mut named = self.dispatching_on_clusters.iter().flat_map(|on| &on.cluster_names);
        self.dispatching == Some(true) || named.any(|name| name == cluster)
    }
}

/// The clusters in which dispatching is paused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuspendedClusters {
    /// Their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_names: Vec<String>,
}

/// Where a workload's scheduling priority comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulePriority {
    /// The kind of class that `priorityClassName` names.
    pub priority_class_source: PriorityClassSource,
    /// The name of the class.
    pub priority_class_name: String,
}

/// A kind of priority class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityClassSource {
    /// A Kubernetes PriorityClass in the hub.
    #[default]
    KubePriorityClass,
}

/// When and how workloads move away from a failure.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failover {
    /// For a workload that is unhealthy in a working cluster.
    pub application: Option<ApplicationFailover>,
    /// For a cluster with a NoExecute taint.
    pub cluster: Option<ClusterFailover>,
}

/// Moves a workload that stays unhealthy.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::application_failover()))]
pub struct ApplicationFailover {
    /// When it has failed.
    pub decision_conditions: DecisionConditions,
    /// When the old copy is removed.
    #[serde(default)]
    pub purge_mode: PurgeMode,
    /// The longest that a graceful purge waits for the new copy. Without it, as long as it takes.
    #[schemars(range(min = 1))]
    pub grace_period_seconds: Option<i32>,
    /// What the new copy is told about the old one.
    pub state_preservation: Option<StatePreservation>,
}

/// When a workload counts as failed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionConditions {
    /// How long it may stay unhealthy.
    #[schemars(extend("default" = 300))]
    pub toleration_seconds: Option<u32>,
}

/// Moves workloads off a failed cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFailover {
    /// When the old copy is removed.
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["Directly", "Gracefully"]))]
    pub purge_mode: PurgeMode,
    /// What the new copy is told about the old one.
    pub state_preservation: Option<StatePreservation>,
}

/// When an evicted copy is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PurgeMode {
    /// Before the new copy is made.
    Directly,
    /// Once the new copy is healthy.
    #[default]
    Gracefully,
    /// Only by hand.
    Never,
    /// The older name of Directly.
    Immediately,
    /// The older name of Gracefully.
    Graciously,
}

impl PurgeMode {
    /// Whether it is Directly, by either name.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::Directly | Self::Immediately)
    }
}

/// Values carried from an evicted copy's status to its replacement's labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatePreservation {
    /// The values.
    #[schemars(length(min = 1))]
    pub rules: Vec<StatePreservationRule>,
}

/// One value to carry over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatePreservationRule {
    /// The label that receives it.
    #[schemars(pattern(rules::LABEL_KEY), length(max = 317))]
    pub alias_label_name: String,
    /// Where it is in the old copy's status, such as `{.jobStatus.jobID}`.
    #[schemars(length(min = 1, max = 1024))]
    pub json_path: String,
}
