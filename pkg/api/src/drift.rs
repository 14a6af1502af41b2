//! The record of what others changed in a member's copy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::work::ManifestIdentifier;

/// One way in which a copy was found to differ from its manifest.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// The object.
    pub identifier: ManifestIdentifier,
    /// When it was last found so.
    pub time: Option<Time>,
    /// How many times it was.
    pub count: u32,
    /// Whether it was put right, rather than only reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repaired: bool,
    /// Whether the whole object was missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// The first of the fields that differed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<DriftedField>,
    /// How many more did.
    pub more_fields: Option<u32>,
}

/// A field that differed. A Secret's values are masked, and long ones are cut short.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftedField {
    /// Its place in the manifest, as a JSON pointer.
    pub path: String,
    /// The manifest's value, as JSON.
    pub wanted: String,
    /// The member's value, as JSON. Absent if the field was removed.
    pub found: Option<String>,
    /// The field manager that set it. Kubernetes does not record who removes a field.
    pub manager: Option<String>,
    /// When that manager last wrote to the object, by the member's clock.
    pub changed_at: Option<Time>,
}

impl Drift {
    /// Whether the two are about the same fields of one object, changed by the same managers.
    pub fn is_like(&self, other: &Self) -> bool {
        let essence = |drift: &Self| {
            let fields =
                drift.fields.iter().map(|field| (field.path.clone(), field.manager.clone()));
            (drift.identifier.id(), drift.repaired, drift.deleted, Vec::from_iter(fields))
        };
        essence(self) == essence(other)
    }

    /// What happened, such as `/spec/replicas was changed by kubectl`.
    pub fn summary(&self) -> String {
        let Some((first, rest)) = self.fields.split_first() else {
            return "it was deleted".into();
        };
        let verb = if first.found.is_some() { "changed" } else { "removed" };
        let by = first.manager.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        match rest.len() + self.more_fields.unwrap_or_default() as usize {
            0 => format!("{} was {verb}{by}", first.path),
            others => format!("{} was {verb}{by}, with {others} more", first.path),
        }
    }
}
