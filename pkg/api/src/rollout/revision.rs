//! A rollout's frozen content. Only the hub writes these kinds.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ObjectId, work::Workload};

/// The templates of one revision.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "flotilla.io", version = "v1alpha1", kind = "RolloutRevision", namespaced)]
#[kube(doc = "Lists the content of one revision of a rollout policy. The hub writes it.")]
#[kube(derive = "PartialEq", derive = "Default")]
pub struct RolloutRevisionSpec {
    /// Sorted by object.
    #[serde(default)]
    pub objects: Vec<RevisionObject>,
}

/// One template of a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionObject {
    /// The template.
    pub object: ObjectId,
    /// Its content.
    pub snapshot: SnapshotReference,
    /// The content of each override policy that applies to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<SnapshotReference>,
    /// The other templates of this revision that it names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<ObjectId>,
    /// Whether its Pods are replaced when one of those ConfigMaps or Secrets changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart_on_change: bool,
}

/// Names a ResourceSnapshot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotReference {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which is a hash of its content.
    pub name: String,
}

/// One version of a template, or of an override policy followed by the Secret that it takes values from.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "flotilla.io", version = "v1alpha1", kind = "ResourceSnapshot", namespaced)]
#[kube(doc = "Holds one version of one object, for every revision that has it. The hub writes it.")]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.manifests[0].kind"))]
#[kube(printcolumn(
    name = "Object",
    type_ = "string",
    json_path = ".spec.manifests[0].metadata.name"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct ResourceSnapshotSpec(pub Workload);
