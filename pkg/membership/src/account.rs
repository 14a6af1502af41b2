//! The hub's account in the member: two ServiceAccounts with tokens, and the role of one.
//!
//! Hubs that join one member under one name share these objects. The account lists the hubs that
//! use it, the role's binding lists the accounts, and each goes with its last user.

use std::{collections::BTreeSet, time::Duration};

use flotilla_api::{
    MetaExt,
    keys::{annotation, label, secret},
};
use flotilla_control::Partial;
use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding, Subject},
    },
};
use serde_json::json;

use crate::{
    Error, Progress, Result,
    namespace::{self, system_metadata},
    side::{Side, poll},
};

pub const IMPERSONATOR: &str = "karmada-impersonator";
const TOKEN_WAIT: Duration = Duration::from_secs(30);
/// Stands for whichever hub made an account that lists none: one that karmadactl joined.
const UNKNOWN_HUB: &str = "unknown";

#[derive(Clone)]
pub struct Account<'a> {
    pub member: &'a Side,
    pub cluster: &'a str,
    pub namespace: String,
    /// The ID of the hub on whose behalf we act.
    pub hub: &'a str,
}

pub struct Tokens {
    pub controller: ByteString,
    pub impersonator: ByteString,
    /// The authority that the member itself names.
    pub ca: Option<ByteString>,
}

impl Account<'_> {
    pub fn name(&self) -> String {
        format!("karmada-{}", self.cluster)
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

    /// `is_joined` says that this hub already has the Cluster, so an existing account is its own.
    pub async fn create(&self, is_joined: bool) -> Result<Tokens> {
        let (member, name, role) = (self.member, self.name(), self.role());
        namespace::ensure(member, &self.namespace).await?;
        self.claim(is_joined).await?;
        let impersonator =
            json!({"metadata": system_metadata(Some(&self.namespace), IMPERSONATOR)});
        member.ensure(&member.client.of::<ServiceAccount>(), &impersonator).await?;
        for name in [IMPERSONATOR, &name] {
            let token = json!({
                "metadata": {"namespace": self.namespace, "name": name, "annotations": {"kubernetes.io/service-account.name": name}},
                "type": "kubernetes.io/service-account-token",
            });
            member.ensure(&member.client.of::<Secret>(), &token).await?;
        }
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
        member
            .ensure(
                &member.client.of::<ClusterRole>(),
                &json!({"metadata": system_metadata(None, &role), "rules": rules}),
            )
            .await?;
        let mut subjects = self.other_hubs_subjects().await?;
        subjects.push(self.subject());
        self.bind(&subjects).await?;

        let (controller, ca) = self.token(&name).await?;
        Ok(Tokens { controller, impersonator: self.token(IMPERSONATOR).await?.0, ca })
    }

    /// Creates the account if need be, and lists this hub as one of its users.
    pub async fn claim(&self, is_joined: bool) -> Result<()> {
        let mut hubs = self.hubs().await?.unwrap_or_default();
        if is_joined && hubs.len() == 1 {
            hubs.remove(UNKNOWN_HUB);
        }
        hubs.insert(self.hub.into());
        self.set_hubs(hubs).await
    }

    /// The hubs that use the account, if it exists.
    pub async fn hubs(&self) -> Result<Option<BTreeSet<String>>> {
        let account: Option<Partial> = self
            .member
            .get(&self.member.client.of::<ServiceAccount>(), &self.namespace, &self.name())
            .await?;
        Ok(account.map(|account| {
            account
                .metadata
                .annotation(annotation::HUBS)
                .unwrap_or(UNKNOWN_HUB)
                .split(',')
                .map(Into::into)
                .collect()
        }))
    }

    /// The account of this name, in whichever namespace, that lists this hub.
    pub async fn find_own(&self) -> Result<Option<Self>> {
        let bound = self.subjects().await?.into_iter().filter_map(|subject| subject.namespace);
        for namespace in [self.namespace.clone()].into_iter().chain(bound) {
            let account = Self { namespace, ..self.clone() };
            if account.hubs().await?.is_some_and(|hubs| hubs.contains(self.hub)) {
                return Ok(Some(account));
            }
        }
        Ok(None)
    }

    /// With `force`, a hub that never gave its ID does not keep the account alive.
    pub async fn remove(&self, force: bool, progress: Progress<'_>) -> Result<()> {
        let (member, name, client) = (self.member, self.name(), &self.member.client);
        let mut others = self.hubs().await?.unwrap_or_default();
        others.retain(|hub| hub != self.hub && !(force && hub == UNKNOWN_HUB));
        if !others.is_empty() {
            let advice = if others.iter().all(|hub| hub == UNKNOWN_HUB) {
                "; if none does, `unjoin --force` removes them"
            } else {
                ""
            };
            progress(&format!(
                "kept the ServiceAccount {}/{name} and its role: another hub may use them{advice}",
                self.namespace
            ));
            return self.set_hubs(others).await;
        }

        let subjects = self.other_hubs_subjects().await?;
        if subjects.is_empty() {
            member.delete_named(&client.of::<ClusterRole>(), "", &self.role()).await?;
            member.delete_named(&client.of::<ClusterRoleBinding>(), "", &self.role()).await?;
        } else {
            self.bind(&subjects).await?;
        }
        let accounts = client.of::<ServiceAccount>();
        let is_another_join = |other: &Partial| {
            other.metadata.label(label::SYSTEM).is_some()
                && ![IMPERSONATOR, &name].contains(&other.metadata.name())
        };
        let is_last = !member.list(&accounts, &self.namespace).await?.iter().any(is_another_join);
        for name in is_last.then_some(IMPERSONATOR).into_iter().chain([name.as_str()]) {
            member.delete_named(&client.of::<Secret>(), &self.namespace, name).await?;
            member.delete_named(&accounts, &self.namespace, name).await?;
        }
        namespace::remove_if_empty(member, &self.namespace, progress).await
    }

    async fn set_hubs(&self, hubs: BTreeSet<String>) -> Result<()> {
        let mut metadata = system_metadata(Some(&self.namespace), &self.name());
        metadata["annotations"] = json!({annotation::HUBS: Vec::from_iter(hubs).join(",")});
        self.member
            .ensure(&self.member.client.of::<ServiceAccount>(), &json!({"metadata": metadata}))
            .await
    }

    async fn subjects(&self) -> Result<Vec<Subject>> {
        let binding: Option<ClusterRoleBinding> = self
            .member
            .get(&self.member.client.of::<ClusterRoleBinding>(), "", &self.role())
            .await?;
        Ok(binding.and_then(|binding| binding.subjects).unwrap_or_default())
    }

    /// The accounts of this name in other namespaces.
    async fn other_hubs_subjects(&self) -> Result<Vec<Subject>> {
        Ok(self
            .subjects()
            .await?
            .into_iter()
            .filter(|subject| *subject != self.subject())
            .collect())
    }

    async fn bind(&self, subjects: &[Subject]) -> Result<()> {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.role()});
        let binding = json!({"metadata": system_metadata(None, &self.role()), "roleRef": role, "subjects": subjects});
        self.member.ensure(&self.member.client.of::<ClusterRoleBinding>(), &binding).await
    }

    async fn token(&self, name: &str) -> Result<(ByteString, Option<ByteString>)> {
        let secrets = self.member.client.of::<Secret>();
        let issued = poll(TOKEN_WAIT, || async {
            let data = self
                .member
                .get::<Secret>(&secrets, &self.namespace, name)
                .await?
                .and_then(|secret| secret.data);
            Ok(data.and_then(|mut data| Some((data.remove(secret::TOKEN)?, data.remove("ca.crt")))))
        });
        let late = || {
            Error::Timeout(format!(
                "the member's token controller to fill in the Secret {}/{name}",
                self.namespace
            ))
        };
        issued.await?.ok_or_else(late)
    }
}
