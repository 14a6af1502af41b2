//! The rights of the hub's account, or of an agent, in a member that lends only some namespaces.

use flotilla_api::{MetaExt, autoscaling::metric, keys::label};
use flotilla_control::{Partial, Query};
use k8s_openapi::api::{
    core::v1::Namespace,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use serde_json::{Value, json};

use crate::{
    Error, Result, account::role_binding, apiserver::Apiserver, namespace::system_metadata,
};

pub struct Lending<'a> {
    pub member: &'a Apiserver,
    /// The ServiceAccount's namespace and name.
    pub namespace: &'a str,
    pub account: &'a str,
}

impl Lending<'_> {
    /// The name of the ClusterRole, its binding, and the RoleBinding in each lent namespace.
    fn name(&self) -> String {
        format!("flotilla:lent:{}:{}", self.namespace, self.account)
    }

    /// The name of the Role and the RoleBinding in the account's own namespace.
    fn own_name(&self) -> String {
        format!("flotilla:own:{}", self.account)
    }

    /// The namespaces to lend: those `asked` for, or else those that are lent already, so that running
    /// a command again never widens its rights. Empty if the whole member is lent.
    pub async fn decide(&self, asked: &[String]) -> Result<Vec<String>> {
        if asked.iter().any(|name| name == self.namespace) {
            return Err(Error::LendsOwnNamespace(self.namespace.into()));
        }
        if !asked.is_empty() || !self.exists().await? {
            return Ok(asked.to_vec());
        }
        Some(self.current().await?)
            .filter(|names| !names.is_empty())
            .ok_or(Error::LentNamespacesUnknown)
    }

    pub async fn current(&self) -> Result<Vec<String>> {
        let (bindings, query) =
            (self.member.client.of::<RoleBinding>(), Query::named("", &self.name()));
        let found = bindings.list::<Partial>(&query).await;
        let found = found.map_err(self.member.failed("list RoleBindings"))?;
        Ok(found.iter().map(|own| own.metadata.namespace().into()).collect())
    }

    /// Whether the member lends namespaces, or did until their bindings were deleted.
    async fn exists(&self) -> Result<bool> {
        Ok(self.member.metadata::<ClusterRole>("", &self.name()).await?.is_some())
    }

    /// Makes the account an `admin` of just these namespaces, and creates those that are missing.
    /// `own_rule` is what it needs in its own namespace.
    pub async fn grant(&self, namespaces: &[String], own_rule: Value) -> Result<()> {
        let (member, name, own) = (self.member, self.name(), self.own_name());
        let subjects =
            json!([{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.account}]);
        let binding = |namespace: &str, name: &str, kind: &str, role: &str| {
            let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role});
            json!({"metadata": system_metadata(Some(namespace), name), "roleRef": role, "subjects": subjects})
        };
        member
            .ensure::<ClusterRole>(
                &json!({"metadata": system_metadata(None, &name), "rules": reader_rules()}),
            )
            .await?;
        member.ensure::<ClusterRoleBinding>(&role_binding(&name, subjects.clone())).await?;
        let metadata = system_metadata(Some(self.namespace), &own);
        member.ensure::<Role>(&json!({"metadata": metadata, "rules": [own_rule]})).await?;
        member.ensure::<RoleBinding>(&binding(self.namespace, &own, "Role", &own)).await?;
        for namespace in namespaces {
            if member.metadata::<Namespace>("", namespace).await?.is_none() {
                // Without a level, an `admin` could run a privileged Pod, and so have the whole member.
                let labels = json!({label::POD_SECURITY_ENFORCE: "baseline"});
                member
                    .ensure::<Namespace>(
                        &json!({"metadata": {"name": namespace, "labels": labels}}),
                    )
                    .await?;
            }
            member
                .ensure::<RoleBinding>(&binding(namespace, &name, "ClusterRole", "admin"))
                .await?;
        }
        self.revoke_except(namespaces).await
    }

    async fn revoke_except(&self, kept: &[String]) -> Result<()> {
        for namespace in self.current().await?.iter().filter(|name| !kept.contains(name)) {
            self.member.delete_named::<RoleBinding>(namespace, &self.name()).await?;
        }
        Ok(())
    }

    /// The namespaces stay, since they are their owner's.
    pub async fn remove(&self) -> Result<()> {
        let member = self.member;
        if !self.exists().await? {
            return Ok(());
        }
        self.revoke_except(&[]).await?;
        member.delete_named::<RoleBinding>(self.namespace, &self.own_name()).await?;
        member.delete_named::<Role>(self.namespace, &self.own_name()).await?;
        member.delete_named::<ClusterRoleBinding>("", &self.name()).await?;
        member.delete_named::<ClusterRole>("", &self.name()).await
    }
}

/// What tells the cluster's ID, its capacity, its kinds, its autoscalers, its metrics and which objects own data.
fn reader_rules() -> Value {
    let list = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    json!([
        {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
        list("", &["nodes", "pods", "resourcequotas", "limitranges", "persistentvolumeclaims"]),
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["cluster-autoscaler-status"], "verbs": ["list", "watch"]},
        list("apps", &["statefulsets"]),
        list("autoscaling", &["horizontalpodautoscalers"]),
        {"apiGroups": metric::APIS.map(|(group, _)| group), "resources": ["*"], "verbs": ["get", "list"]},
        list("apiextensions.k8s.io", &["customresourcedefinitions"]),
    ])
}
