//! `work.karmada.io/v1alpha2`: one template's placement, and what became of it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    ObjectId, RawObject,
    condition::Condition,
    placement::Placement,
    policy::{ConflictResolution, Failover, PurgeMode, Suspension},
    quantity::ResourceList,
    selector::{LabelSelector, NodeSelector, Toleration},
    work::Health,
};

/// A template, the rules that its policy sets, and the clusters chosen for it.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "work.karmada.io", version = "v1alpha2", kind = "ResourceBinding", namespaced)]
#[kube(doc = "The placement of one namespaced template.", status = "BindingStatus")]
#[kube(shortname = "rb", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Scheduled",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Scheduled")].status"#
))]
#[kube(printcolumn(
    name = "FullyApplied",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="FullyApplied")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct BindingSpec {
    /// The template.
    pub resource: TemplateReference,
    /// Whether the objects that the template refers to go with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub propagate_deps: bool,
    /// What one replica needs.
    pub replica_requirements: Option<ReplicaRequirements>,
    /// The template's number of replicas.
    pub replicas: Option<i32>,
    /// The parts of a workload that has several Pod templates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Component>,
    /// The chosen clusters, with their shares.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<TargetCluster>,
    /// The policy's placement rules.
    pub placement: Option<Placement>,
    /// Clusters that the workload is moving away from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub graceful_eviction_tasks: Vec<EvictionTask>,
    /// The bindings that need this object wherever they are placed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_by: Vec<BindingSnapshot>,
    /// The scheduler that fills in `clusters`.
    pub scheduler_name: Option<String>,
    /// The policy's failover rules.
    pub failover: Option<Failover>,
    /// What to do when a member already has an unmanaged object of this name.
    #[serde(default)]
    pub conflict_resolution: ConflictResolution,
    /// A time later than `status.lastScheduledTime` asks for a fresh placement.
    pub reschedule_triggered_at: Option<Time>,
    /// Pauses scheduling, or writing to members.
    pub suspension: Option<BindingSuspension>,
    /// Leaves the object in a member, unmanaged, whenever it would be deleted from it.
    pub preserve_resources_on_deletion: Option<bool>,
    /// The binding's place in the scheduling queue.
    pub schedule_priority: Option<BindingPriority>,
    /// The groups of workloads that this one is kept with or apart from.
    pub workload_affinity_groups: Option<WorkloadAffinityGroups>,
}

/// A template, the rules that its policy sets, and the clusters chosen for it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "work.karmada.io", version = "v1alpha2", kind = "ClusterResourceBinding")]
#[kube(doc = "The placement of one cluster-scoped template.", status = "BindingStatus")]
#[kube(shortname = "crb", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Scheduled",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Scheduled")].status"#
))]
#[kube(printcolumn(
    name = "FullyApplied",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="FullyApplied")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct ClusterBindingSpec(pub BindingSpec);

/// Names a template.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateReference {
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: Option<String>,
    /// Its resourceVersion when it was last propagated.
    pub resource_version: Option<String>,
}

impl TemplateReference {
    /// The template's ID.
    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.api_version, &self.kind, self.namespace.as_deref(), &self.name)
    }
}

/// What one replica needs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRequirements {
    /// The nodes that it can run on.
    pub node_claim: Option<NodeClaim>,
    /// The resources that it requests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resource_request: ResourceList,
    /// The namespace that it runs in.
    pub namespace: Option<String>,
    /// Its Pod's priority class.
    pub priority_class_name: Option<String>,
}

/// The nodes that a replica can run on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaim {
    /// The Pod's required node affinity.
    pub hard_node_affinity: Option<NodeSelector>,
    /// Labels that the node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The node taints that the Pod tolerates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

/// One Pod template of a workload that has several.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    /// Its name within the workload.
    pub name: String,
    /// Its number of replicas.
    pub replicas: i32,
    /// What one of them needs.
    pub replica_requirements: Option<ReplicaRequirements>,
}

/// A chosen cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetCluster {
    /// The cluster's name.
    pub name: String,
    /// Its share of the replicas, for kinds that have them.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
}

/// A move away from one cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionTask {
    /// The cluster being left.
    pub from_cluster: String,
    /// When the old copy is removed.
    pub purge_mode: Option<PurgeMode>,
    /// The replicas that it had.
    pub replicas: Option<i32>,
    /// Why, as one CamelCase word.
    pub reason: String,
    /// Why, for people.
    pub message: Option<String>,
    /// The controller that began the move.
    pub producer: String,
    /// The longest that the old copy waits for the new one.
    pub grace_period_seconds: Option<i32>,
    /// Keeps the old copy until this is cleared.
    pub suppress_deletion: Option<bool>,
    /// Labels for the new copy, taken from the old one's status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub preserved_label_state: BTreeMap<String, String>,
    /// When the move began.
    pub creation_timestamp: Option<Time>,
    /// The clusters in use before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters_before_failover: Vec<String>,
}

/// An object that a template needs, or all of a kind that have some labels.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name. With it, `labelSelector` is ignored.
    pub name: Option<String>,
    /// A test on the objects' labels.
    pub label_selector: Option<LabelSelector>,
}

impl Dependency {
    /// The object's ID, with an empty name if it is chosen by labels.
    pub fn id(&self) -> ObjectId {
        let name = self.name.as_deref().unwrap_or_default();
        ObjectId::new(&self.api_version, &self.kind, self.namespace.as_deref(), name)
    }
}

/// Another binding and its clusters.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSnapshot {
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// Its clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<TargetCluster>,
}

/// What is paused for one binding.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSuspension {
    /// The policy's pause on writing to members.
    #[serde(flatten)]
    pub dispatch: Suspension,
    /// Leaves `clusters` as it is.
    pub scheduling: Option<bool>,
}

/// A place in the scheduling queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingPriority {
    /// Higher goes first.
    #[serde(default)]
    pub priority: i32,
}

/// The groups that a workload belongs to.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinityGroups {
    /// The group that it shares clusters with.
    pub affinity_group: Option<String>,
    /// The group that it shares no cluster with.
    pub anti_affinity_group: Option<String>,
}

/// What scheduling decided, and what each member reports.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// The generation that was last scheduled with success.
    pub scheduler_observed_generation: Option<i64>,
    /// The entry of `clusterAffinities` in use.
    pub scheduler_observing_affinity_name: Option<String>,
    /// When scheduling last succeeded.
    pub last_scheduled_time: Option<Time>,
    /// Scheduled and FullyApplied; and, only while they are False, Claimed, Rendered, Interpreted,
    /// Settled and InSync.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// One report for each cluster, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregated_status: Vec<ClusterReport>,
}

/// One member's report on an object.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReport {
    /// The member.
    pub cluster_name: String,
    /// The part of the object's status that is passed back.
    pub status: Option<RawObject>,
    /// Whether the member accepted the object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub applied: bool,
    /// Why it did not.
    pub applied_message: Option<String>,
    /// Whether the object is working there. Unknown while the member is not Ready.
    pub health: Option<Health>,
    /// Set while the member is not Ready: when it was last heard from, and so the age of the rest.
    pub last_heard_time: Option<Time>,
}
