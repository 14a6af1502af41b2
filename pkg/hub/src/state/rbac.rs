//! The hub's own roles and bindings, as far as agents and the cluster proxy depend on them.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId, group_of,
    keys::{finalizer, label},
};
use flotilla_control::{Api, Change, Key, Query, Shared, Source, Store, typed};
use k8s_openapi::{
    api::rbac::v1::{
        ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};

use crate::{Config, Manager};

pub const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const EVERY_CLUSTER: &str = "*";

/// A role or a binding, of either scope.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<PolicyRule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_ref: Option<RoleRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subjects: Option<Vec<Subject>>,
}

impl Grant {
    pub fn subjects(&self) -> &[Subject] {
        self.subjects.as_deref().unwrap_or_default()
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_held = |grant: &Self| grant.metadata.has_finalizer(finalizer::AGENT);
        (&self.rules, self.subjects(), &self.metadata.owner_references, is_held(self))
            == (&other.rules, other.subjects(), &other.metadata.owner_references, is_held(other))
    }

    /// The clusters whose proxy a role gives access to, with any verb. The global proxy leads to all.
    fn opened_proxies(&self) -> Vec<ObjectId> {
        let has = |list: &Option<Vec<String>>, wanted: &[&str]| {
            list.iter().flatten().any(|item| item == "*" || wanted.contains(&item.as_str()))
        };
        let opening = self.rules.iter().flatten().filter(|rule| {
            has(&rule.api_groups, &["cluster.karmada.io"])
                && has(&rule.resources, &["clusters/proxy", "*/proxy"])
        });
        let named = |rule: &PolicyRule| match rule.resource_names.as_deref() {
            None | Some([]) => vec![proxy_id(EVERY_CLUSTER)],
            Some(names) => names.iter().map(|name| proxy_id(name)).collect(),
        };
        let opens_all = self.rules.iter().flatten().any(|rule| {
            has(&rule.api_groups, &["search.karmada.io"])
                && has(&rule.resources, &["proxying/proxy", "*/proxy", "search/api", "search/apis"])
        });
        if opens_all { vec![proxy_id(EVERY_CLUSTER)] } else { opening.flat_map(named).collect() }
    }

    fn bound_role(&self) -> Vec<ObjectId> {
        self.role_ref.iter().map(|role| role_id(&role.name)).collect()
    }
}

fn proxy_id(cluster: &str) -> ObjectId {
    ObjectId::new("cluster.karmada.io/v1alpha1", "Cluster", None, cluster)
}

pub fn role_id(name: &str) -> ObjectId {
    ObjectId::new(API_VERSION, "ClusterRole", None, name)
}

pub fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: group_of(API_VERSION).into(), kind: kind.into(), name: name.into() }
}

pub fn rule(group: &str, resource: &str, names: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |list: &[&str]| list.iter().map(|item| item.to_string()).collect::<Vec<_>>();
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(&[resource])),
        resource_names: (!names.is_empty()).then(|| owned(names)),
        verbs: owned(verbs),
        non_resource_urls: None,
    }
}

/// A store of only those roles or bindings that belong to an agent.
pub fn agent_grants(api: Api) -> Store<Grant> {
    Store::new(api, Query { labels: label::CLUSTER.into(), ..Query::default() }, typed)
}

pub struct Rbac {
    /// Indexed by the clusters whose proxy they open.
    pub cluster_roles: Arc<Store<Grant>>,
    /// Indexed by role.
    pub cluster_bindings: Arc<Store<Grant>>,
    /// Only the agents' Roles and RoleBindings.
    roles: Arc<Store<Grant>>,
    pub bindings: Arc<Store<Grant>>,
}

impl Shared<Config> for Rbac {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let hub = manager.client.clone();
        let all = |api| Store::new(api, Query::default(), typed::<Grant>);
        let cluster_roles = all(hub.of::<ClusterRole>()).indexed_by(Grant::opened_proxies);
        let cluster_bindings = all(hub.of::<ClusterRoleBinding>()).indexed_by(Grant::bound_role);
        Arc::new(Self {
            cluster_roles: manager.watch(cluster_roles),
            cluster_bindings: manager.watch(cluster_bindings),
            roles: manager.watch(agent_grants(hub.of::<Role>())),
            bindings: manager.watch(agent_grants(hub.of::<RoleBinding>())),
        })
    }
}

impl Source for Rbac {
    type Event = Change<Grant>;

    fn subscribe(&self, listener: impl Fn(&Change<Grant>) + Clone + Send + Sync + 'static) {
        for store in [&self.cluster_roles, &self.cluster_bindings, &self.roles, &self.bindings] {
            store.on_change(listener.clone());
        }
    }
}

impl Rbac {
    pub fn store_of(&self, grant: &Grant) -> &Store<Grant> {
        match (grant.metadata.namespace.is_some(), grant.role_ref.is_some()) {
            (false, false) => &self.cluster_roles,
            (false, true) => &self.cluster_bindings,
            (true, false) => &self.roles,
            (true, true) => &self.bindings,
        }
    }

    /// The ClusterRoleBindings that give some right on a cluster's proxy.
    pub fn proxy_bindings(&self, cluster: &str) -> Vec<Arc<Grant>> {
        let roles = [cluster, EVERY_CLUSTER].map(|name| self.cluster_roles.about(&proxy_id(name)));
        let ids = roles.iter().flatten().map(|role| role_id(role.metadata.name()));
        ids.flat_map(|role| self.cluster_bindings.about(&role)).collect()
    }

    /// Whether a role, or a binding's role, opens any cluster's proxy.
    pub fn bears_on_proxies(&self, grant: &Grant) -> bool {
        let opens = |role: &Grant| !role.opened_proxies().is_empty();
        let bound = grant.role_ref.as_ref();
        let bound = bound.and_then(|role| self.cluster_roles.get(&Key::new("", &role.name)));
        opens(bound.as_deref().unwrap_or(grant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_opens_the_proxies_that_its_rules_cover() {
        let cases: [(_, _, &[&str], &[&str]); 7] = [
            ("search.karmada.io", "proxying/proxy", &["karmada"], &["*"]),
            ("*", "*", &[], &["*"]),
            ("cluster.karmada.io", "clusters/proxy", &["a", "b"], &["a", "b"]),
            ("cluster.karmada.io", "*/proxy", &["a"], &["a"]),
            ("cluster.karmada.io", "clusters", &[], &[]),
            ("", "*", &[], &[]),
            ("*", "*/scale", &[], &[]),
        ];
        for (group, resource, names, expected) in cases {
            let rules = Some(vec![rule(group, resource, names, &["get"])]);
            let role = Grant { rules, ..Grant::default() };
            let opened: Vec<_> = role.opened_proxies().into_iter().map(|id| id.name).collect();
            assert_eq!(opened, expected, "{group} {resource}");
        }
    }
}
