//! One of Karmada's objects, and its copy.

use std::fmt::Display;

use flotilla_api::{
    MetaExt, ObjectId,
    keys::{annotation, taint},
};
use flotilla_control::Resource;
use flotilla_planner::render;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, serde::Deserialize};
use serde_json::{Value, json};

use crate::{Result, error::undecodable};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A Pull cluster has none of these here, since its agent brings a tunnel.
const WAY_TO_MEMBER: [&str; 6] = [
    "apiEndpoint",
    "proxyURL",
    "proxyHeader",
    "insecureSkipTLSVerification",
    "secretRef",
    "impersonatorSecretRef",
];

/// The order in which copies are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs.
    Container,
    Rule,
    ClusterWide,
    Namespaced,
    /// A token Secret is deleted unless its ServiceAccount exists.
    Secret,
    Cluster,
    /// Before the clusters are Ready, one could taint them all.
    TaintPolicy,
}

pub struct Object {
    pub id: ObjectId,
    pub resource: Resource,
    pub metadata: ObjectMeta,
    pub original: Value,
}

impl Object {
    pub fn new(resource: &Resource, original: Value) -> Option<Result<Self>> {
        let id = ObjectId::of(&original)?;
        let metadata = ObjectMeta::deserialize(&original["metadata"]).map_err(undecodable(&id));
        Some(metadata.map(|mut metadata| {
            metadata.managed_fields = None;
            Self { id, resource: resource.clone(), metadata, original }
        }))
    }

    pub fn stage(&self) -> Stage {
        match self.id.group_kind() {
            _ if self.id.is_namespace() || self.id.is_crd() => Stage::Container,
            ("policy.karmada.io", "ClusterTaintPolicy") => Stage::TaintPolicy,
            ("policy.karmada.io" | "config.karmada.io" | "networking.karmada.io", _) => Stage::Rule,
            ("cluster.karmada.io", _) => Stage::Cluster,
            ("", "Secret") => Stage::Secret,
            _ if self.resource.is_namespaced => Stage::Namespaced,
            _ => Stage::ClusterWide,
        }
    }

    /// What to create in the hub.
    pub fn held_copy(&self) -> Value {
        let mut copy = portable(&self.original);
        copy["metadata"]["annotations"][annotation::MIGRATING] = "true".into();
        copy
    }

    /// The patch that completes a copy and lets the hub act on it. A create takes no record of field
    /// managers, without which the next server-side apply would conflict. `new_uid` finds an owner's copy.
    pub fn release(&self, new_uid: impl Fn(&str) -> Option<String>) -> Value {
        let mut metadata = json!({"annotations": {annotation::MIGRATING: null}});
        let mut owners = self.metadata.owner_references.clone().unwrap_or_default();
        // The garbage collector would delete a copy whose owner does not exist.
        owners.retain_mut(|owner| new_uid(&owner.uid).map(|uid| owner.uid = uid).is_some());
        if !owners.is_empty() {
            metadata["ownerReferences"] = json!(owners);
        }
        let managers = self.original["metadata"]["managedFields"].as_array().into_iter().flatten();
        let managers = Vec::from_iter(managers.filter(|entry| entry["subresource"] != "status"));
        if !managers.is_empty() && self.stage() != Stage::Cluster {
            metadata["managedFields"] = json!(managers);
        }
        json!({"metadata": metadata})
    }
}

/// An object without what its apiserver, or its hub's controllers, gave it.
pub fn portable(object: &Value) -> Value {
    let mut copy = object.clone();
    flotilla_interpreter::prune(&mut copy);
    // No member gets these, but a hub needs them.
    if let Some(applied) = object["metadata"]["annotations"].get(LAST_APPLIED) {
        copy["metadata"]["annotations"][LAST_APPLIED] = applied.clone();
    }
    // A port that the hub chose anew could be that of a Service which is copied later.
    for field in ["ttlSecondsAfterFinished", "healthCheckNodePort"] {
        if let Some(value) = object["spec"].get(field) {
            copy["spec"][field] = value.clone();
        }
    }
    let is_cluster = object["apiVersion"] == "cluster.karmada.io/v1alpha1";
    if let Some(Value::Object(spec)) = copy.get_mut("spec").filter(|_| is_cluster) {
        let is_pull = object["spec"]["syncMode"] == "Pull";
        spec.retain(|field, _| !(is_pull && WAY_TO_MEMBER.contains(&field.as_str())));
        let is_readiness = |entry: &Value| {
            entry["effect"] == "NoSchedule"
                && [taint::NOT_READY, taint::UNREACHABLE].iter().any(|key| entry["key"] == *key)
        };
        if let Some(Value::Array(mut taints)) = spec.remove("taints") {
            taints.retain(|entry| !is_readiness(entry));
            spec.extend((!taints.is_empty()).then(|| ("taints".into(), taints.into())));
        }
    }
    copy
}

/// Whether the hub has the object only until somebody brings their own.
pub fn is_hubs_default(stored: &Value) -> bool {
    stored["metadata"]["annotations"][annotation::DEFAULT].is_string()
        && stored["metadata"]["generation"] == 1
}

/// The fields by which two objects are compared: all but a federation's labels and annotations.
pub fn comparable(object: &Value) -> Value {
    let mut copy = portable(object);
    if let Some(Value::Object(annotations)) = copy.pointer_mut("/metadata/annotations") {
        let marks = [LAST_APPLIED, annotation::MIGRATING, annotation::DORMANT, annotation::HUB];
        annotations.retain(|key, _| !marks.contains(&key.as_str()));
    }
    render::without_managed_metadata(copy)
}

/// The path of a field of `sent` that an apiserver dropped or changed. It does so in silence if the
/// field's feature gate is off.
pub fn first_lost(sent: &Value, kept: &Value) -> Option<String> {
    let below =
        |step: &dyn Display, sent, kept| Some(format!("/{step}{}", first_lost(sent, kept)?));
    match sent {
        Value::Object(fields) => {
            fields.iter().find_map(|(name, field)| below(name, field, &kept[name]))
        }
        Value::Array(items) => {
            (0..).zip(items).find_map(|(index, item)| below(&index, item, &kept[index]))
        }
        _ => (!sent.is_null() && sent != kept).then(String::new),
    }
}

pub fn is_held(stored: &ObjectMeta) -> bool {
    stored.is_migrating()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn object(api_version: &str, kind: &str, mut fields: Value) -> Object {
        (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
        let resource = Resource {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: format!("{}s", kind.to_lowercase()),
            is_namespaced: !fields["metadata"]["namespace"].is_null(),
        };
        Object::new(&resource, fields).unwrap().unwrap()
    }

    #[test]
    fn a_pull_cluster_loses_its_way_in_and_any_cluster_its_readiness_taints() {
        let taints =
            [taint::NOT_READY, "repair"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        for (mode, endpoint) in [("Pull", None), ("Push", Some(&json!("https://a")))] {
            let spec = json!({"syncMode": mode, "apiEndpoint": "https://a", "taints": taints});
            let fields = json!({"metadata": {"name": "a"}, "spec": spec});
            let copy = object("cluster.karmada.io/v1alpha1", "Cluster", fields).held_copy();
            assert_eq!(copy["spec"].get("apiEndpoint"), endpoint);
            assert_eq!(copy["spec"]["taints"], json!([taints[1]]));
        }
    }

    #[test]
    fn a_copy_keeps_what_kubectl_and_the_hub_need_and_is_the_same_as_its_original() {
        let metadata = json!({"name": "a", "uid": "u", "annotations": {LAST_APPLIED: "{}"}});
        let spec = json!({"ttlSecondsAfterFinished": 5, "selector": {"matchLabels": {}}});
        let job = object("batch/v1", "Job", json!({"metadata": metadata, "spec": spec}));
        let mut copy = job.held_copy();
        assert_eq!(copy["spec"], json!({"ttlSecondsAfterFinished": 5}));
        assert_eq!(copy["metadata"]["annotations"][LAST_APPLIED], "{}");
        assert_eq!(comparable(&copy), comparable(&job.original));
        copy["metadata"]["labels"] = json!({"team": "b"});
        assert_ne!(comparable(&copy), comparable(&job.original));
    }

    #[test]
    fn a_dropped_field_is_named_and_an_added_default_is_not() {
        let sent = json!({"containers": [{"name": "a", "new": true}], "time": null});
        let kept = json!({"containers": [{"name": "a", "new": true, "default": 1}]});
        assert_eq!(first_lost(&sent, &kept), None);
        let pruned = json!({"containers": [{"name": "a"}]});
        assert_eq!(first_lost(&sent, &pruned).unwrap(), "/containers/0/new");
    }

    #[test]
    fn a_release_names_only_owners_that_were_copied() {
        let owner = |uid| json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uid});
        let metadata = json!({"name": "a", "ownerReferences": [owner("copied"), owner("left")]});
        let patch = object("v1", "Secret", json!({"metadata": metadata}))
            .release(|uid| (uid == "copied").then(|| "new".into()));
        assert_eq!(patch["metadata"]["ownerReferences"], json!([owner("new")]));
    }
}
