use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The group of an apiVersion, empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Names an object of any kind, whatever API version it is read in.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct ObjectId {
    /// The API group, empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace, unless the object is cluster-scoped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name.
    pub name: String,
}

impl ObjectId {
    /// Builds an ID. An empty namespace counts as none.
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        Self {
            group: group_of(api_version).into(),
            kind: kind.into(),
            namespace: namespace.filter(|namespace| !namespace.is_empty()).map(Into::into),
            name: name.into(),
        }
    }

    /// The ID of the Namespace with this name.
    pub fn of_namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", None, name)
    }

    /// The ID of a manifest, if it has an apiVersion, a kind and a name.
    pub fn of(manifest: &Value) -> Option<Self> {
        let metadata = &manifest["metadata"];
        let name = metadata["name"].as_str().filter(|name| !name.is_empty())?;
        let (api_version, kind) = (manifest["apiVersion"].as_str()?, manifest["kind"].as_str()?);
        Some(Self::new(api_version, kind, metadata["namespace"].as_str(), name))
    }

    /// The group and the kind, for matching on.
    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// Whether this names a Namespace.
    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    /// Whether this names a CustomResourceDefinition.
    pub fn is_crd(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
