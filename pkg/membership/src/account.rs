//! The hub's account in the member: two ServiceAccounts, and the role of one.
//!
//! Hubs that join one member under one name share these objects. The account lists the hubs that
//! use it, the role's binding lists the accounts, and each goes with its last user.

use std::collections::BTreeSet;

use flotilla_api::{
    MetaExt,
    keys::annotation,
    names::{self, IMPERSONATOR},
};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Subject},
};
use serde_json::{Value, json};

use crate::{
    Error, Progress, Result,
    apiserver::Apiserver,
    lending::Lending,
    namespace::{self, is_system, system_metadata},
};

/// Stands for whichever hub made an account that lists none: one that karmadactl joined.
const UNKNOWN_HUB: &str = "unknown";

#[derive(Clone)]
pub struct Account<'a> {
    pub member: &'a Apiserver,
    pub cluster: &'a str,
    pub namespace: String,
    /// The ID of the hub on whose behalf we act.
    pub hub: &'a str,
}

impl Account<'_> {
    pub fn name(&self) -> String {
        names::service_account(self.cluster)
    }

    fn role(&self) -> String {
        format!("karmada-controller-manager:{}", self.name())
    }

    fn subject(&self) -> Subject {
        Subject {
            kind: "ServiceAccount".into(),
            name: self.name(),
            namespace: Some(self.namespace.clone()),
            api_group: None,
        }
    }

    fn lending<'s>(&'s self, account: &'s str) -> Lending<'s> {
        Lending { member: self.member, namespace: &self.namespace, account }
    }

    /// As [`Lending::decide`]. `recorded` is the list on this hub's Cluster, which may be for another account.
    pub async fn lent_namespaces(
        &self,
        asked: &[String],
        recorded: Option<&str>,
    ) -> Result<Vec<String>> {
        let (name, is_administrator) =
            (self.name(), self.subjects().await?.contains(&self.subject()));
        let lending = self.lending(&name);
        let lent = lending.decide(asked).await?;
        let is_shared =
            self.hubs().await?.is_some_and(|hubs| hubs.iter().any(|hub| hub != self.hub));
        if lent.is_empty() {
            return match recorded.filter(|_| !is_administrator) {
                Some(_) => Err(Error::LentNamespacesUnknown),
                None => Ok(lent),
            };
        }
        if is_administrator {
            return Err(Error::AlreadyAdministered(self.cluster.into()));
        }
        match is_shared
            && BTreeSet::from_iter(&lending.current().await?) != BTreeSet::from_iter(&lent)
        {
            true => Err(Error::LentToAnotherHub),
            false => Ok(lent),
        }
    }

    /// `is_joined` says that this hub already has the Cluster, so an existing account is its own.
    /// With `lent` namespaces there is no impersonator, since impersonation reaches every namespace.
    pub async fn create(&self, is_joined: bool, lent: &[String]) -> Result<()> {
        let (member, role, name) = (self.member, self.role(), self.name());
        namespace::ensure(member, &self.namespace).await?;
        self.claim(is_joined).await?;
        if !lent.is_empty() {
            let renewal = json!({"apiGroups": [""], "resources": ["serviceaccounts", "serviceaccounts/token"], "resourceNames": [name], "verbs": ["get", "create"]});
            return self.lending(&name).grant(lent, renewal).await;
        }
        let impersonator = system_metadata(Some(&self.namespace), IMPERSONATOR);
        member.ensure::<ServiceAccount>(&json!({"metadata": impersonator})).await?;
        member.ensure::<ClusterRole>(&administrator_role(&role)).await?;
        self.set_bound(true).await
    }

    /// Creates the account if need be, and lists this hub as one of its users.
    pub async fn claim(&self, is_joined: bool) -> Result<()> {
        self.edit_hubs(|hubs| {
            if is_joined && hubs.len() == 1 {
                hubs.remove(UNKNOWN_HUB);
            }
            hubs.insert(self.hub.into());
        })
        .await
    }

    /// The hubs that use the account, if it exists.
    pub async fn hubs(&self) -> Result<Option<BTreeSet<String>>> {
        let account = self.member.get::<ServiceAccount>(&self.namespace, &self.name()).await?;
        Ok(account.as_ref().map(hubs_of))
    }

    /// The accounts of this name, in whichever namespaces, that list this hub, and those that an
    /// interrupted removal left in the role's binding.
    pub async fn find_own(&self) -> Result<Vec<Self>> {
        let bound: BTreeSet<_> =
            self.subjects().await?.into_iter().filter_map(|subject| subject.namespace).collect();
        let mut own = Vec::new();
        for namespace in &bound | &BTreeSet::from([self.namespace.clone()]) {
            let account = Self { namespace, ..self.clone() };
            let hubs = account.hubs().await?;
            if hubs.map_or(bound.contains(&account.namespace), |hubs| hubs.contains(self.hub)) {
                own.push(account);
            }
        }
        Ok(own)
    }

    /// Gives up this hub's use of the account, which goes if that was the last.
    pub async fn release(&self, progress: Progress<'_>) -> Result<()> {
        self.delete_token_secrets().await?;
        self.drop_user(self.hub, progress).await
    }

    /// Releases an account that lists no hub ID, because the user confirmed that it is this hub's.
    pub async fn release_unclaimed(&self, progress: Progress<'_>) -> Result<()> {
        self.drop_user(UNKNOWN_HUB, progress).await
    }

    async fn drop_user(&self, hub: &str, progress: Progress<'_>) -> Result<()> {
        let mut others = self.hubs().await?.unwrap_or_default();
        others.remove(hub);
        if others.is_empty() {
            return self.remove(progress).await;
        }
        self.edit_hubs(|hubs| hubs.retain(|other| other != hub)).await?;
        let is_unknown = others.iter().all(|other| other == UNKNOWN_HUB);
        let advice =
            if is_unknown { "; if none does, a further `unjoin --force` removes them" } else { "" };
        let (namespace, name) = (&self.namespace, self.name());
        progress(&format!(
            "kept the ServiceAccount {namespace}/{name} and its role: another hub may use them{advice}"
        ));
        Ok(())
    }

    /// This account's name, after the impersonator's unless another join into the namespace uses that too.
    pub async fn unshared_names(&self) -> Result<Vec<String>> {
        let name = self.name();
        let is_another_join = |other: &ServiceAccount| {
            is_system(&other.metadata) && ![IMPERSONATOR, &name].contains(&other.metadata.name())
        };
        let is_last = !self.member.list(&self.namespace).await?.iter().any(is_another_join);
        Ok(is_last.then(|| IMPERSONATOR.into()).into_iter().chain([name]).collect())
    }

    /// The binding goes last, because it tells a second run where the account was.
    async fn remove(&self, progress: Progress<'_>) -> Result<()> {
        let member = self.member;
        self.lending(&self.name()).remove().await?;
        for name in self.unshared_names().await? {
            if let Some(token) = self.legacy_secret(&name).await? {
                member.delete::<Secret>(&token.metadata).await?;
            }
            member.delete_named::<ServiceAccount>(&self.namespace, &name).await?;
        }
        namespace::remove_if_empty(member, &self.namespace, progress).await?;
        if self.subjects().await?.iter().any(|subject| *subject != self.subject()) {
            return self.set_bound(false).await;
        }
        member.delete_named::<ClusterRole>("", &self.role()).await?;
        member.delete_named::<ClusterRoleBinding>("", &self.role()).await
    }

    async fn edit_hubs(&self, edit: impl Fn(&mut BTreeSet<String>)) -> Result<()> {
        let name = self.name();
        let revised = |old: Option<&ServiceAccount>| {
            let mut hubs = old.map(hubs_of).unwrap_or_default();
            edit(&mut hubs);
            let mut metadata = system_metadata(Some(&self.namespace), &name);
            metadata["annotations"] = json!({annotation::HUBS: Vec::from_iter(hubs).join(",")});
            json!({"metadata": metadata})
        };
        self.member.revise(&self.namespace, &name, revised).await
    }

    async fn subjects(&self) -> Result<Vec<Subject>> {
        let binding = self.member.get::<ClusterRoleBinding>("", &self.role()).await?;
        Ok(binding.and_then(|binding| binding.subjects).unwrap_or_default())
    }

    /// Puts the account into the role's binding or takes it out. Other hubs' accounts stay there.
    async fn set_bound(&self, is_bound: bool) -> Result<()> {
        let role = self.role();
        let revised = |old: Option<&ClusterRoleBinding>| {
            let mut subjects = old.and_then(|old| old.subjects.clone()).unwrap_or_default();
            subjects.retain(|subject| *subject != self.subject());
            subjects.extend(is_bound.then(|| self.subject()));
            role_binding(&role, json!(subjects))
        };
        self.member.revise("", &role, revised).await
    }
}

pub fn administrator_role(name: &str) -> Value {
    let resources = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    let paths = json!({"nonResourceURLs": ["*"], "verbs": ["get"]});
    json!({"metadata": system_metadata(None, name), "rules": [resources, paths]})
}

/// A ClusterRoleBinding with its role's name.
pub fn role_binding(role: &str, subjects: Value) -> Value {
    json!({
        "metadata": system_metadata(None, role),
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": subjects,
    })
}

fn hubs_of(account: &ServiceAccount) -> BTreeSet<String> {
    let listed = account.metadata.annotation(annotation::HUBS).unwrap_or(UNKNOWN_HUB);
    listed.split(',').filter(|hub| !hub.is_empty()).map(Into::into).collect()
}
