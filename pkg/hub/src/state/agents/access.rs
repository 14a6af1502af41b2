//! All that an agent may do in the hub.

use flotilla_api::{
    Cluster, MetaExt, agent, group_of,
    keys::{finalizer, label},
    names,
};
use k8s_openapi::{api::rbac::v1::Subject, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::Resource;

use crate::state::rbac::{API_VERSION, Grant, role_ref, rule};

/// Shared by all agents, and bound for each in its own execution namespace.
const WORKS_ROLE: &str = "flotilla:agent-works";
const READ: &[&str] = &["get", "list", "watch"];

/// The binding that says who the agent is.
pub fn record(cluster: &Cluster, agent: Option<&str>) -> Grant {
    binding(cluster, None, ("ClusterRole", &name(cluster)), agent)
}

/// Every other role and binding. Without an agent, the bindings name nobody.
pub fn rights(cluster: &Cluster, agent: Option<&str>) -> [Grant; 4] {
    let (own, group) = (cluster.metadata.name(), "cluster.karmada.io");
    let (requests, renewal) = ("certificatesigningrequests", agent::renewal(own));
    let cluster_wide = vec![
        rule(group, "clusters", &[own], READ),
        rule(group, "clusters/status", &[own], &["patch"]),
        rule(group, "clusters/tunnel", &[own], &["create"]),
        rule("config.karmada.io", "resourceinterpretercustomizations", &[], READ),
        rule("config.karmada.io", "resourceinterpreterwebhookconfigurations", &[], READ),
        // A role cannot limit a create to one name, so an admission policy does.
        rule("certificates.k8s.io", requests, &[], &["create"]),
        rule("certificates.k8s.io", requests, &[&renewal], &["get", "delete"]),
    ];
    let lease = vec![rule("coordination.k8s.io", "leases", &[own], &["get", "patch"])];
    let role = |namespace, rules| Grant {
        metadata: metadata(cluster, namespace),
        rules: Some(rules),
        ..Grant::default()
    };
    let (leases, works) = (names::CLUSTER_NAMESPACE, names::execution_namespace(own));
    [
        role(None, cluster_wide),
        role(Some(leases), lease),
        binding(cluster, Some(leases), ("Role", &name(cluster)), agent),
        binding(cluster, Some(&works), ("ClusterRole", WORKS_ROLE), agent),
    ]
}

/// False for an object that a deleted Cluster of the same name owned.
pub fn is_owned_by(object: &ObjectMeta, cluster: &Cluster) -> bool {
    object.owner_references.iter().flatten().any(|owner| owner.uid == cluster.metadata.uid())
}

fn name(cluster: &Cluster) -> String {
    format!("system:karmada:{}:agent", cluster.metadata.name())
}

fn metadata(cluster: &Cluster, namespace: Option<&str>) -> ObjectMeta {
    let mut metadata = ObjectMeta {
        namespace: namespace.map(Into::into),
        name: Some(name(cluster)),
        owner_references: Some(Vec::from_iter(cluster.owner_ref(&()))),
        ..ObjectMeta::default()
    };
    metadata.add_finalizer(finalizer::AGENT);
    metadata.set_label(label::SYSTEM, Some("true"));
    metadata.set_label(label::CLUSTER, Some(cluster.metadata.name()));
    metadata
}

fn binding(
    cluster: &Cluster,
    namespace: Option<&str>,
    (kind, role): (&str, &str),
    agent: Option<&str>,
) -> Grant {
    let subject = |user: &str| Subject {
        api_group: Some(group_of(API_VERSION).into()),
        kind: "User".into(),
        name: user.into(),
        namespace: None,
    };
    Grant {
        metadata: metadata(cluster, namespace),
        role_ref: Some(role_ref(kind, role)),
        subjects: Some(Vec::from_iter(agent.map(subject))),
        rules: None,
    }
}
