//! `config.karmada.io/v1alpha1`: Lua scripts that say what a kind means.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The scripts for one kind.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "config.karmada.io", version = "v1alpha1")]
#[kube(kind = "ResourceInterpreterCustomization")]
#[kube(doc = "Lua scripts that take the place of the built-in rules for one kind.")]
#[kube(shortname = "ric", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Target-API-Version",
    type_ = "string",
    json_path = ".spec.target.apiVersion"
))]
#[kube(printcolumn(name = "Target-Kind", type_ = "string", json_path = ".spec.target.kind"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct CustomizationSpec {
    /// The kind.
    pub target: CustomizationTarget,
    /// The scripts.
    pub customizations: Customizations,
}

/// One kind in one API version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomizationTarget {
    /// The apiVersion.
    #[schemars(length(min = 1))]
    pub api_version: String,
    /// The kind.
    #[schemars(length(min = 1))]
    pub kind: String,
}

/// One script for each operation that the built-in rules are not to decide.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Customizations {
    /// Defines `Retain(desired, observed)`, which returns the object to write to a member.
    pub retention: Option<Script>,
    /// Defines `GetReplicas(object)`, which returns their number and what each needs.
    pub replica_resource: Option<Script>,
    /// Defines `GetComponents(object)`, which returns the same for each of several Pod templates.
    pub component_resource: Option<Script>,
    /// Defines `ReviseReplica(object, replicas)`, which returns the object with that many.
    pub replica_revision: Option<Script>,
    /// Defines `ReflectStatus(observed)`, which returns what a member reports.
    pub status_reflection: Option<Script>,
    /// Defines `AggregateStatus(template, items)`, which returns the template with its status.
    pub status_aggregation: Option<Script>,
    /// Defines `InterpretHealth(observed)`, which returns a boolean.
    pub health_interpretation: Option<Script>,
    /// Defines `GetDependencies(object)`, which returns the objects that it needs.
    pub dependency_interpretation: Option<Script>,
}

/// A script.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    /// Lua 5.1 that defines one global function.
    pub lua_script: String,
}
