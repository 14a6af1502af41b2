use flotilla_api::ObjectId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{fields, items, text};

/// The parts of a CustomResourceDefinition that the interpreter uses.
#[derive(Debug, PartialEq)]
pub struct Definition {
    pub group: String,
    pub kind: String,
    versions: Vec<Version>,
}

#[derive(Debug, PartialEq)]
struct Version {
    api_version: String,
    has_status: bool,
    declares_state: bool,
    scale: Option<Scale>,
    /// The JSON pointer of the scale subresource's selector.
    selector: Option<String>,
    spec_fields: Vec<String>,
}

/// The JSON pointers of the scale subresource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub wanted: String,
    /// Within the status.
    pub running: String,
}

impl Version {
    fn decode(group: &str, version: &Value) -> Self {
        let subresources = &version["subresources"];
        let pointer = |field| Some(subresources["scale"].get(field)?.as_str()?.replace('.', "/"));
        let running = pointer("statusReplicasPath").map(|path| path.replacen("/status", "", 1));
        let scale = pointer("specReplicasPath").zip(running);
        let parts = &version["schema"]["openAPIV3Schema"]["properties"];
        let is_declared = |field: &&str| parts["status"]["properties"][field].is_object();
        Self {
            api_version: format!("{group}/{}", text(&version["name"])),
            has_status: subresources["status"].is_object(),
            declares_state: ["phase", "state", "conditions"].iter().any(is_declared),
            scale: scale.map(|(wanted, running)| Scale { wanted, running }),
            selector: pointer("labelSelectorPath"),
            spec_fields: fields(&parts["spec"]["properties"]).map(|(key, _)| key.clone()).collect(),
        }
    }
}

impl Definition {
    pub fn decode(crd: Value) -> serde_json::Result<Self> {
        let spec = &crd["spec"];
        let group = String::deserialize(&spec["group"])?;
        let decode = |version| Version::decode(&group, version);
        let versions = items(&spec["versions"]).iter().map(decode).collect();
        Ok(Self { kind: String::deserialize(&spec["names"]["kind"])?, group, versions })
    }

    /// The ID by which to look up the definition of a kind.
    pub fn key(group: &str, kind: &str) -> ObjectId {
        ObjectId { group: group.into(), kind: kind.into(), namespace: None, name: String::new() }
    }

    fn version(&self, object: &Value) -> Option<&Version> {
        self.versions.iter().find(|version| object["apiVersion"] == version.api_version)
    }

    pub(crate) fn scale(&self, object: &Value) -> Option<&Scale> {
        self.version(object)?.scale.as_ref()
    }

    pub(crate) fn selector<'a>(&self, object: &'a Value) -> Option<&'a str> {
        object.pointer(self.version(object)?.selector.as_ref()?)?.as_str()
    }

    /// Without the subresource, writing a status would count as editing the object.
    pub(crate) fn has_status(&self, object: &Value) -> bool {
        self.version(object).is_some_and(|version| version.has_status)
    }

    /// Whether the status has a place in which the operator says how the object is doing.
    pub(crate) fn declares_state(&self, object: &Value) -> bool {
        self.version(object).is_some_and(|version| version.declares_state)
    }

    pub(crate) fn has_spec_field(&self, object: &Value, field: &str) -> bool {
        self.version(object)
            .is_some_and(|version| version.spec_fields.iter().any(|name| name == field))
    }
}
