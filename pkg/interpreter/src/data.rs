//! Which objects in a member hold data, so that deleting them would lose something for good.

use flotilla_api::{ObjectId, keys::label};
use serde_json::Value;

use crate::{
    json::{group_kind, items, referent},
    operators::Rules,
};

/// The garbage collector's finalizers, which say nothing about the object.
const CASCADE_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

/// Kubernetes' own groups that have a dot in their name, without `.k8s.io`.
const BUILT_IN_GROUPS: [&str; 15] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// Why a member's object holds data, as far as the object itself shows.
pub fn held_by(live: &Value) -> Option<String> {
    let metadata = &live["metadata"];
    if metadata["labels"][label::DELETION_PROTECTED] == "Always" {
        return Some("it is labelled deletion-protected".into());
    }
    match group_kind(live) {
        ("", "PersistentVolumeClaim" | "PersistentVolume") => {
            return has_been_bound(live).then(|| "it is bound to storage".into());
        }
        // These are judged by what is in them.
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => return None,
        ("apps", "StatefulSet") => return has_claims(live).then(|| "it has volume claims".into()),
        _ => {}
    }
    let rules = Rules::of(live, None);
    if rules.is_stateful() {
        return Some("it stands for data or a cloud resource".into());
    }
    // An operator's finalizer means that it has something to destroy.
    let mut finalizers = items(&metadata["finalizers"]).iter().filter_map(Value::as_str);
    finalizers
        .find(|name| !CASCADE_FINALIZERS.contains(name))
        .filter(|_| is_custom(group_kind(live).0) && !rules.is_stateless())
        .map(|name| format!("its operator guards it with the finalizer {name}"))
}

/// Whether the kinds of an API group are custom resources.
pub fn is_custom(group: &str) -> bool {
    group.contains('.')
        && !group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN_GROUPS.contains(&name))
}

/// The objects whose deletion would take along the data of this claim or StatefulSet. A reference
/// does not give its owner's scope, so each owner is listed with and without the namespace.
pub fn owners(live: &Value) -> Vec<ObjectId> {
    let metadata = &live["metadata"];
    let references = items(&metadata["ownerReferences"]).iter();
    let scopes = [metadata["namespace"].as_str(), None];
    let owner = |reference| scopes.map(|namespace| referent(reference, namespace));
    references.filter(|_| has_been_bound(live) || has_claims(live)).flat_map(owner).collect()
}

/// Whether running fewer replicas of a workload deletes the claims of the others.
pub fn is_lost_on_scale_down(manifest: &Value) -> bool {
    has_claims(manifest)
        && manifest["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

fn has_been_bound(volume: &Value) -> bool {
    matches!(volume["status"]["phase"].as_str(), Some("Bound" | "Lost" | "Released"))
}

fn has_claims(stateful_set: &Value) -> bool {
    !items(&stateful_set["spec"]["volumeClaimTemplates"]).is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_holds_data_if_deleting_it_would_lose_something() {
        let phase = |phase| json!({"status": {"phase": phase}});
        let finalized = |name| json!({"metadata": {"finalizers": [name]}});
        let protected = json!({"metadata": {"labels": {label::DELETION_PROTECTED: "Always"}}});
        for (api_version, kind, mut live, expected) in [
            ("v1", "PersistentVolumeClaim", phase("Bound"), true),
            ("v1", "PersistentVolumeClaim", phase("Pending"), false),
            ("v1", "PersistentVolume", phase("Released"), true),
            ("v1", "PersistentVolume", phase("Available"), false),
            ("apps/v1", "StatefulSet", json!({"spec": {"volumeClaimTemplates": [{}]}}), true),
            ("apps/v1", "StatefulSet", json!({"spec": {}}), false),
            ("rds.aws.upbound.io/v1", "Instance", json!({"spec": {"forProvider": {}}}), true),
            ("db.example.org/v1", "Postgres", finalized("example.org/drop"), true),
            ("db.example.org/v1", "Postgres", finalized("foregroundDeletion"), false),
            ("db.example.org/v1", "Postgres", json!({}), false),
            ("snapshot.storage.k8s.io/v1", "VolumeSnapshot", finalized("a.io/b"), true),
            ("flink.apache.org/v1beta1", "FlinkDeployment", finalized("a.io/b"), false),
            ("keda.sh/v1alpha1", "ScaledObject", finalized("finalizer.keda.sh"), false),
            ("networking.k8s.io/v1", "Ingress", finalized("a.io/b"), false),
            ("v1", "Service", finalized("a.io/b"), false),
            ("v1", "Namespace", json!({}), false),
            ("v1", "ConfigMap", protected, true),
        ] {
            (live["apiVersion"], live["kind"]) = (api_version.into(), kind.into());
            assert_eq!(held_by(&live).is_some(), expected, "{live}");
        }
    }

    #[test]
    fn only_a_claim_that_was_bound_gives_its_owner_data() {
        let reference =
            json!({"apiVersion": "db.example.org/v1", "kind": "Postgres", "name": "pg"});
        let claim = |phase| json!({"metadata": {"namespace": "shop", "ownerReferences": [reference]}, "status": {"phase": phase}});
        let owner = ObjectId::new("db.example.org/v1", "Postgres", Some("shop"), "pg");
        assert!(owners(&claim("Bound")).contains(&owner));
        assert_eq!(owners(&claim("Pending")), []);
    }
}
