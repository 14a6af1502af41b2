use std::{collections::BTreeSet, fmt};

use flotilla_api::{
    MetaExt,
    keys::{annotation, finalizer, label},
    policy::{PropagationSpec, PropagationStatus},
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A PropagationPolicy or, if it has no namespace, a ClusterPropagationPolicy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub metadata: ObjectMeta,
    pub spec: PropagationSpec,
    #[serde(default, skip_serializing)]
    pub status: Option<PropagationStatus>,
    /// See [`last_edit`].
    #[serde(skip)]
    pub edited_at: Option<Timestamp>,
}

/// When somebody other than the hub last changed an object outside its status, to the second.
pub fn last_edit(object: &Value) -> Option<Timestamp> {
    let metadata = &object["metadata"];
    let entries = metadata["managedFields"].as_array().into_iter().flatten();
    let edits =
        entries.filter(|entry| entry["manager"] != "flotilla" && entry["subresource"] != "status");
    let times = edits.map(|entry| &entry["time"]).chain([&metadata["creationTimestamp"]]);
    times.filter_map(|time| time.as_str()?.parse().ok()).max()
}

/// An object in another namespace. If it is a policy, its selectors move with it.
pub fn moved(mut object: Value, from: &str, to: &str) -> Value {
    object["metadata"]["namespace"] = to.into();
    let selectors = object.pointer_mut("/spec/resourceSelectors").and_then(Value::as_array_mut);
    for selector in selectors.into_iter().flatten().filter(|entry| entry["namespace"] == from) {
        selector["namespace"] = to.into();
    }
    object
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scope = if self.is_namespaced() { "" } else { "Cluster" };
        write!(f, "{scope}PropagationPolicy {}", self.metadata.name())
    }
}

impl Policy {
    pub fn decode(object: Value) -> serde_json::Result<Self> {
        let mut policy = Self { edited_at: last_edit(&object), ..serde_json::from_value(object)? };
        policy.metadata.managed_fields = None;
        Ok(policy)
    }

    /// The groups and kinds that it selects.
    pub fn kinds(&self) -> BTreeSet<(&str, &str)> {
        crate::kinds_of(&self.spec.resource_selectors)
    }

    pub fn is_lazy(&self) -> bool {
        self.spec.activation_preference.is_some()
    }

    /// The values of [`annotation::POLICY_OPTIONS`].
    pub fn options(&self) -> [Option<&str>; annotation::POLICY_OPTIONS.len()] {
        annotation::POLICY_OPTIONS.map(|key| self.metadata.annotation(key))
    }

    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    /// The label that holds the permanent ID, on the policy and on what it claims.
    pub fn id_label(&self) -> &'static str {
        if self.is_namespaced() { label::POLICY_ID } else { label::CLUSTER_POLICY_ID }
    }

    /// The permanent ID. A policy that admission missed goes by its UID.
    pub fn id(&self) -> &str {
        self.metadata.label(self.id_label()).unwrap_or(self.metadata.uid())
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_namespaced() { finalizer::POLICY } else { finalizer::CLUSTER_POLICY }
    }
}
