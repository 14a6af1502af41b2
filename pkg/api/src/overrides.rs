//! `policy.karmada.io/v1alpha1`: how an object differs from cluster to cluster.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::{condition::Condition, placement::ClusterAffinity, policy::ResourceSelector, rules};

/// Which objects to change on their way to which clusters, and how.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "OverridePolicy", namespaced)]
#[kube(doc = "Changes objects of its own namespace on their way to clusters.")]
#[kube(shortname = "op", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(status = "OverrideStatus")]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
pub struct OverrideSpec {
    /// The objects to change: those that any one selector matches. Without selectors, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_selectors: Vec<ResourceSelector>,
    /// The changes, applied in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub override_rules: Vec<OverrideRule>,
    /// The older form of a single rule's `targetCluster`.
    pub target_cluster: Option<ClusterAffinity>,
    /// The older form of a single rule's `overriders`.
    pub overriders: Option<Overriders>,
}

/// Which objects to change on their way to which clusters, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "ClusterOverridePolicy")]
#[kube(doc = "Changes objects of any namespace, or of none, on their way to clusters.")]
#[kube(shortname = "cop", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(status = "OverrideStatus")]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
pub struct ClusterOverrideSpec(pub OverrideSpec);

/// What an override policy applies to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OverrideStatus {
    /// The propagated objects that it selects.
    pub matched: u32,
    /// Those on which it fails for some cluster, or whose result a member refuses. Their bindings say why.
    pub failed: u32,
    /// The generation that this status describes, or -1 until the hub has seen the policy.
    pub observed_generation: i64,
    /// Ready is True when all that the policy affects is rendered, applied and healthy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The likely mistakes in the policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Changes for some clusters.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideRule {
    /// The clusters. Without it, all.
    pub target_cluster: Option<ClusterAffinity>,
    /// The changes.
    pub overriders: Overriders,
}

/// Changes, applied in this order: image, command, args, labels, annotations, field, plaintext.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overriders {
    /// Changes to any field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plaintext: Vec<PlaintextOverrider>,
    /// Changes to parts of image names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_overrider: Vec<ImageOverrider>,
    /// Changes to a container's command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command_overrider: Vec<WordsOverrider>,
    /// Changes to a container's arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args_overrider: Vec<WordsOverrider>,
    /// Changes to the object's own labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels_overrider: Vec<MapOverrider>,
    /// Changes to the object's own annotations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub annotations_overrider: Vec<MapOverrider>,
    /// Changes inside a string that holds JSON or YAML.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub field_overrider: Vec<FieldOverrider>,
}

/// What an overrider does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operator {
    /// Adds the value.
    #[default]
    Add,
    /// Removes what is there.
    Remove,
    /// Puts the value in place of what is there.
    Replace,
}

/// One JSON Patch operation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlaintextOverrider {
    /// A JSON pointer. In a list, `-` is the end and a negative index counts from there.
    pub path: String,
    /// What to do there.
    pub operator: Operator,
    /// The value for add and replace.
    #[serde(default)]
    #[schemars(schema_with = "any_value")]
    pub value: Option<Value>,
}

/// A change to one part of image names.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageOverrider {
    /// The one image to change. Without it, that of each container of a built-in workload.
    pub predicate: Option<ImagePredicate>,
    /// The part.
    pub component: ImageComponent,
    /// What to do with it. Add appends.
    pub operator: Operator,
    /// The text for add and replace.
    pub value: Option<String>,
}

/// Where an image name is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImagePredicate {
    /// A JSON pointer to it.
    #[schemars(pattern(rules::POINTER))]
    pub path: String,
}

/// A part of `registry/repository:tag`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImageComponent {
    /// The host, with any port.
    #[default]
    Registry,
    /// The path.
    Repository,
    /// The tag, or the digest.
    Tag,
}

/// A change to a container's command or arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WordsOverrider {
    /// The container.
    pub container_name: String,
    /// Add appends the words; remove deletes every word that equals one of them.
    #[schemars(with = "String", extend("enum" = ["add", "remove"]))]
    pub operator: Operator,
    /// The words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub value: Vec<String>,
}

/// A change to labels or annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MapOverrider {
    /// Add sets the keys, replace sets those that exist, and remove deletes them.
    pub operator: Operator,
    /// The keys and their values.
    pub value: BTreeMap<String, String>,
}

/// Changes inside a string that holds a document. Give either `json` or `yaml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldOverrider {
    /// A JSON pointer to the string.
    #[schemars(pattern(rules::POINTER))]
    pub field_path: String,
    /// The changes, if it holds JSON.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub json: Vec<DocumentPatch>,
    /// The changes, if it holds YAML. Comments and the order of keys are lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub yaml: Vec<DocumentPatch>,
}

/// One JSON Patch operation on an embedded document.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DocumentPatch {
    /// A JSON pointer into the document.
    #[schemars(pattern(rules::POINTER))]
    pub sub_path: String,
    /// What to do there.
    pub operator: Operator,
    /// The value for add and replace.
    #[serde(default)]
    #[schemars(schema_with = "any_value")]
    pub value: Option<Value>,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
