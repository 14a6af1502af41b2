//! Where an object goes: the part that policies and bindings share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    rules,
    selector::{FieldSelector, LabelSelector, Toleration},
};

/// The rules that choose clusters and share replicas among them.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::placement()))]
pub struct Placement {
    /// The clusters to consider. Without it, all are.
    pub cluster_affinity: Option<ClusterAffinity>,
    /// Groups of clusters to try in order, in place of `clusterAffinity`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_affinities: Vec<ClusterAffinityTerm>,
    /// The cluster taints that do not keep this object away.
    #[schemars(length(max = 1000), transform = rules::cluster_tolerations)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_tolerations: Vec<Toleration>,
    /// Bounds on how many clusters, regions, zones or providers are used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spread_constraints: Vec<SpreadConstraint>,
    /// How replicas are shared. Without it, each cluster gets them all.
    pub replica_scheduling: Option<ReplicaScheduling>,
    /// Keeps this workload with, or apart from, others.
    pub workload_affinity: Option<WorkloadAffinity>,
}

/// Selects the clusters that meet every criterion given.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinity {
    /// A test on the cluster's labels.
    pub label_selector: Option<LabelSelector>,
    /// A test on the cluster's provider, region and zones.
    pub field_selector: Option<FieldSelector>,
    /// The cluster must be one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_names: Vec<String>,
    /// The cluster must be none of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

impl Placement {
    /// How replicas are shared, if they are divided.
    pub fn division(&self) -> Option<&ReplicaScheduling> {
        let scheduling = self.replica_scheduling.as_ref();
        scheduling
            .filter(|strategy| strategy.replica_scheduling_type == ReplicaSchedulingType::Divided)
    }
}

/// A named group of clusters, with the groups that take what it cannot hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinityTerm {
    /// The group.
    #[serde(flatten)]
    pub group: NamedAffinity,
    /// Groups that take, in order, the replicas that this one has no room for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overflow_affinities: Vec<NamedAffinity>,
}

/// A named group of clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedAffinity {
    /// The name by which the binding's status refers to the group.
    #[schemars(length(min = 1, max = 32), pattern(rules::LABEL_KEY))]
    pub affinity_name: String,
    /// The clusters in the group.
    #[serde(flatten)]
    pub affinity: ClusterAffinity,
}

/// Bounds on the number of groups of clusters that a placement uses.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    /// Groups clusters by this field.
    pub spread_by_field: Option<SpreadField>,
    /// Groups clusters by the value of this label.
    pub spread_by_label: Option<String>,
    /// The most groups to use.
    pub max_groups: Option<u32>,
    /// The fewest groups to use.
    pub min_groups: Option<u32>,
}

/// A field to group clusters by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadField {
    /// Each cluster is a group.
    #[default]
    Cluster,
    /// By region.
    Region,
    /// By zone.
    Zone,
    /// By provider.
    Provider,
}

/// How replicas are shared among the chosen clusters.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaScheduling {
    /// Duplicated gives each cluster all the replicas; Divided shares them out.
    #[serde(default)]
    pub replica_scheduling_type: ReplicaSchedulingType,
    /// How Divided shares them: Weighted (the default), or Aggregated onto the fewest clusters.
    pub replica_division_preference: Option<DivisionPreference>,
    /// The weights for Weighted. Without them, all clusters weigh the same.
    pub weight_preference: Option<WeightPreference>,
}

/// Whether replicas are copied or shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaSchedulingType {
    /// Each cluster gets all the replicas.
    Duplicated,
    /// The clusters' replicas add up to the template's.
    #[default]
    Divided,
}

/// How replicas are divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DivisionPreference {
    /// Onto as few clusters as have room.
    Aggregated,
    /// In proportion to weights.
    #[default]
    Weighted,
}

/// The weights of clusters.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WeightPreference {
    /// Fixed weights. A cluster has the largest that matches it, and gets nothing if none does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub static_weight_list: Vec<StaticWeight>,
    /// Weights taken from the clusters' state, in place of fixed ones.
    pub dynamic_weight: Option<DynamicWeight>,
}

/// A fixed weight for some clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticWeight {
    /// The clusters that have this weight.
    pub target_cluster: ClusterAffinity,
    /// The weight of each.
    #[schemars(range(min = 1))]
    pub weight: i64,
}

/// A measure to weigh clusters by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DynamicWeight {
    /// How many more replicas the cluster has room for.
    #[default]
    AvailableReplicas,
}

/// Rules that relate a workload's placement to that of others in its namespace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinity {
    /// Workloads of one group share clusters.
    pub affinity: Option<WorkloadGroup>,
    /// Workloads of one group share no cluster.
    pub anti_affinity: Option<WorkloadGroup>,
}

/// Groups workloads by a label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadGroup {
    /// Templates with the same value for this label form a group.
    #[schemars(pattern(rules::LABEL_KEY))]
    pub group_by_label_key: String,
}
