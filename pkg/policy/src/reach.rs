//! Which objects may be propagated, and which are the hub's system objects.

use flotilla_api::{Cluster, MetaExt, ObjectId, keys::label, names};
use serde_json::Value;

use crate::Candidate;

const STOCK_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
/// What the hub's apiserver and controller manager keep in `kube-system` and `kube-public`.
const STOCK_CONFIG_MAPS: [&str; 4] = [
    "cluster-info",
    "extension-apiserver-authentication",
    "kube-apiserver-legacy-service-account-token-tracking",
    "kube-root-ca.crt",
];
const STOCK_ACCOUNTS: [&str; 7] = [
    "certificate-controller",
    "clusterrole-aggregation-controller",
    "default",
    "generic-garbage-collector",
    "namespace-controller",
    "token-cleaner",
    "ttl-after-finished-controller",
];

/// Whether objects of a kind can be templates. The federation's own kinds and the records that
/// each cluster keeps for itself cannot.
pub fn is_template_kind(group: &str, kind: &str) -> bool {
    const OWN_GROUPS: [&str; 9] = [
        "apps",
        "autoscaling",
        "cluster",
        "config",
        "networking",
        "policy",
        "remedy",
        "search",
        "work",
    ];
    let is_own = group == "flotilla.io"
        || group.strip_suffix(".karmada.io").is_some_and(|name| OWN_GROUPS.contains(&name));
    !is_own
        && !matches!((group, kind), ("events.k8s.io" | "coordination.k8s.io", _) | ("", "Event"))
}

/// Whether an object may leave the hub at all, as far as its name tells.
pub fn is_within_reach(id: &ObjectId) -> bool {
    let (namespace, name) = (id.namespace.as_deref().unwrap_or_default(), id.name.as_str());
    let is_stock = match id.group_kind() {
        ("", "Namespace") => STOCK_NAMESPACES.contains(&name) || names::is_federations(name),
        ("", "Service" | "Endpoints") | ("discovery.k8s.io", "EndpointSlice") => {
            (namespace, name) == ("default", "kubernetes")
        }
        _ if !names::is_kubernetes(namespace) => false,
        ("", "ConfigMap") => STOCK_CONFIG_MAPS.contains(&name),
        ("", "ServiceAccount") => STOCK_ACCOUNTS.contains(&name),
        ("", "Secret") => name.starts_with("bootstrap-token-"),
        _ => false,
    };
    is_template_kind(&id.group, &id.kind) && !is_stock && !names::is_federations(namespace)
}

/// Whether an object holds members' credentials, wherever a join put it, or is part of how the hub
/// itself works. No policy may have it.
pub fn is_system_object(object: Candidate, clusters: &[&Cluster]) -> bool {
    let metadata = object.metadata;
    let is_system = metadata.label(label::SYSTEM) == Some("true");
    let mut secrets = clusters.iter().flat_map(|cluster| cluster.secrets());
    match (object.api_version, object.kind) {
        ("v1", "Namespace") => is_system,
        ("v1", "Secret") => {
            is_system
                || secrets.any(|s| s.namespace == metadata.namespace() && s.name == metadata.name())
        }
        _ => {
            let is_a_grant =
                metadata.label(label::CLUSTER).or(metadata.label(label::TENANT)).is_some();
            (is_system && (is_a_grant || names::is_kubernetes(metadata.namespace())))
                || metadata.annotation("flotilla.io/installed").is_some()
                || metadata.label("kube-aggregator.kubernetes.io/automanaged").is_some()
                || metadata.annotation("apf.kubernetes.io/autoupdate-spec").is_some()
        }
    }
}

/// Whether a stored object is a role or binding that the apiserver made. Their label does not tell,
/// since add-ons such as CoreDNS copy it.
pub fn is_stock_rbac(object: &Value) -> bool {
    let mut owners = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    object["apiVersion"] == "rbac.authorization.k8s.io/v1"
        && owners.any(|owner| owner["manager"] == "kube-apiserver")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn reserved_objects_never_leave_the_hub() {
        let cases = [
            (ObjectId::new("v1", "Secret", Some("default"), "s"), true),
            (ObjectId::new("v1", "Secret", Some("karmada-cluster"), "s"), false),
            (ObjectId::new("v1", "Secret", Some("kube-system"), "s"), true),
            (ObjectId::new("v1", "Secret", Some("kube-system"), "bootstrap-token-abcdef"), false),
            (ObjectId::new("v1", "ConfigMap", Some("kube-system"), STOCK_CONFIG_MAPS[1]), false),
            (ObjectId::new("v1", "ServiceAccount", Some("kube-system"), "token-cleaner"), false),
            (ObjectId::new("v1", "ServiceAccount", Some("shop"), "token-cleaner"), true),
            (ObjectId::of_namespace("default"), false),
            (ObjectId::of_namespace("kube-system"), false),
            (ObjectId::of_namespace("kube-flannel"), true),
            (ObjectId::of_namespace("karmada-es-a"), false),
            (ObjectId::new("v1", "Service", Some("default"), "kubernetes"), false),
            (ObjectId::new("v1", "Event", Some("shop"), "e"), false),
            (ObjectId::new("work.karmada.io/v1alpha1", "Work", Some("shop"), "w"), false),
            (ObjectId::new("flotilla.io/v1alpha1", "ResourceSnapshot", Some("shop"), "s"), false),
            (ObjectId::new("workload.example.karmada.io/v1", "Workload", Some("shop"), "w"), true),
        ];
        for (id, expected) in cases {
            assert_eq!(is_within_reach(&id), expected, "{id}");
        }
    }

    #[test]
    fn what_flotilla_made_for_the_hub_is_a_system_object() {
        for (metadata, expected) in [
            (json!({"namespace": "kube-public", "labels": {label::SYSTEM: "true"}}), true),
            (json!({"annotations": {"flotilla.io/installed": "hash"}}), true),
            (json!({"labels": {label::SYSTEM: "true", label::CLUSTER: "edge"}}), true),
            (json!({"namespace": "kube-system"}), false),
        ] {
            let metadata = &from_value(metadata).unwrap();
            let role =
                Candidate { api_version: "rbac.authorization.k8s.io/v1", kind: "Role", metadata };
            assert_eq!(is_system_object(role, &[]), expected, "{metadata:?}");
        }
    }
}
