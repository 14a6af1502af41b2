//! The roles and bindings that a Tenant's groups get.

use flotilla_api::{
    MetaExt, ObjectId, Tenant, group_of,
    keys::label,
    tenant::{TenantRole, TenantStatus},
};
use k8s_openapi::{
    api::rbac::v1::{PolicyRule, Subject},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::{Value, json};

use crate::state::rbac::{API_VERSION, Grant, role_ref, rule};

pub const PREFIX: &str = "flotilla:tenant:";
const DEBUG: &str = "flotilla:tenant:debug";

/// The name of the RoleBinding for one role.
pub fn name_for(role: TenantRole) -> String {
    format!("{PREFIX}{}", role.as_str())
}

/// The RoleBinding by which the Work of [`in_member`] is found.
pub fn first_in_member(namespace: &str) -> ObjectId {
    ObjectId::new(API_VERSION, "RoleBinding", Some(namespace), &name_for(TenantRole::View))
}

fn metadata(tenant: &Tenant, namespace: Option<&str>, name: &str) -> ObjectMeta {
    let mut metadata = ObjectMeta {
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        ..ObjectMeta::default()
    };
    metadata.set_label(label::SYSTEM, Some("true"));
    metadata.set_label(label::TENANT, Some(tenant.metadata.name()));
    metadata
}

fn groups(tenant: &Tenant, has: impl Fn(TenantRole) -> bool) -> Vec<Subject> {
    let chosen = tenant.spec.groups.iter().filter(|group| has(group.role));
    let api_group = Some(group_of(API_VERSION).to_owned());
    let subject = |name: &String| Subject {
        api_group: api_group.clone(),
        kind: "Group".into(),
        name: name.clone(),
        namespace: None,
    };
    chosen.map(|group| subject(&group.name)).collect()
}

fn binding(metadata: ObjectMeta, kind: &str, role: &str, subjects: Vec<Subject>) -> Grant {
    Grant { metadata, rules: None, role_ref: Some(role_ref(kind, role)), subjects: Some(subjects) }
}

fn role(metadata: ObjectMeta, rules: Vec<PolicyRule>) -> Grant {
    Grant { metadata, rules: Some(rules), ..Grant::default() }
}

/// A ClusterRole and its binding. They give no right on Clusters, which describe other teams' namespaces.
pub fn cluster_wide(tenant: &Tenant, status: &TenantStatus) -> (Grant, Grant) {
    let name = format!("{PREFIX}{}", tenant.metadata.name());
    let namespaces = Vec::from_iter(status.namespaces.iter().map(String::as_str));
    let clusters = Vec::from_iter(status.clusters.iter().map(|cluster| &*cluster.name));
    let mut rules = vec![
        rule("flotilla.io", "tenants", &[tenant.metadata.name()], &["get", "list", "watch"]),
        rule("", "namespaces", &namespaces, &["get"]),
        rule("cluster.karmada.io", "clusters/proxy", &clusters, &["*"]),
    ];
    // A rule without names would allow every name.
    rules.retain(|rule| rule.resource_names.is_some());
    let metadata = metadata(tenant, None, &name);
    (
        role(metadata.clone(), rules),
        binding(metadata, "ClusterRole", &name, groups(tenant, |_| true)),
    )
}

pub fn in_hub(tenant: &Tenant, namespace: &str, role: TenantRole) -> Option<Grant> {
    let subjects = Some(groups(tenant, |own| own == role)).filter(|all| !all.is_empty())?;
    Some(binding(
        metadata(tenant, Some(namespace), &name_for(role)),
        "ClusterRole",
        role.as_str(),
        subjects,
    ))
}

/// In a member a team reads and debugs. It creates nothing there, which would bypass its quota.
pub fn in_member(tenant: &Tenant, namespace: &str) -> Vec<Value> {
    let named = |name: &str| metadata(tenant, Some(namespace), name);
    let (all, editors) = (groups(tenant, |_| true), groups(tenant, |own| own != TenantRole::View));
    let mut grants = Vec::new();
    if !all.is_empty() {
        grants.push((
            "RoleBinding",
            binding(named(&name_for(TenantRole::View)), "ClusterRole", "view", all),
        ));
    }
    if !editors.is_empty() {
        let streams = ["pods/exec", "pods/attach", "pods/portforward"];
        let mut rules = Vec::from(streams.map(|stream| rule("", stream, &[], &["get", "create"])));
        rules.push(rule("", "pods", &[], &["delete"]));
        grants.push(("Role", role(named(DEBUG), rules)));
        grants.push(("RoleBinding", binding(named(DEBUG), "Role", DEBUG, editors)));
    }
    let manifest = |(kind, grant): (&str, Grant)| {
        let mut manifest = json!(grant);
        (manifest["apiVersion"], manifest["kind"]) = (API_VERSION.into(), kind.into());
        manifest
    };
    grants.into_iter().map(manifest).collect()
}
