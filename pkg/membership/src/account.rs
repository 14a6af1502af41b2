//! The hub's account in the member: two ServiceAccounts with tokens, and the role of one.

use std::{collections::BTreeSet, time::Duration};

use flotilla_api::{
    MetaExt, ObjectId,
    keys::{annotation, label, secret},
};
use flotilla_control::{Api, Partial};
use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{Namespace, Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use serde_json::{Value, json};

use crate::{
    Error, Progress, Result,
    journal::Journal,
    side::{Side, poll},
};

const IMPERSONATOR: &str = "karmada-impersonator";
const TOKEN_WAIT: Duration = Duration::from_secs(30);
/// Stands for whichever hub made an account that lists none: one that karmadactl joined.
const UNKNOWN_HUB: &str = "unknown";

pub struct Account<'a> {
    pub member: &'a Side,
    pub cluster: &'a str,
    pub namespace: &'a str,
}

pub struct Tokens {
    pub controller: ByteString,
    pub impersonator: ByteString,
    /// The authority that the member itself names.
    pub ca: Option<ByteString>,
}

/// The metadata of a piece of the federation's plumbing.
pub fn system_metadata(namespace: Option<&str>, name: &str) -> Value {
    json!({"namespace": namespace, "name": name, "labels": {label::SYSTEM: "true"}})
}

/// Creates a namespace for credentials. One that exists is not labelled, and so never deleted.
pub async fn ensure_namespace(side: &Side, name: &str, journal: &mut Journal) -> Result<()> {
    let api = side.client.of::<Namespace>();
    if side.get::<Partial>(&api, "", name).await?.is_none_or(|found| found.metadata.is_deleting()) {
        journal.ensure(side, api, &json!({"metadata": system_metadata(None, name)})).await?;
    }
    Ok(())
}

impl Account<'_> {
    fn name(&self) -> String {
        format!("karmada-{}", self.cluster)
    }

    fn role(&self) -> String {
        format!("karmada-controller-manager:{}", self.name())
    }

    async fn read(&self) -> Result<Option<Partial>> {
        self.member
            .get(&self.member.client.of::<ServiceAccount>(), self.namespace, &self.name())
            .await
    }

    /// `is_joined` says that this hub already has the Cluster, so an existing account is its own.
    pub async fn create(
        &self,
        hub: &str,
        is_joined: bool,
        journal: &mut Journal,
    ) -> Result<Tokens> {
        let (member, name, role) = (self.member, self.name(), self.role());
        ensure_namespace(member, self.namespace, journal).await?;
        // Two hubs that join one member under one name share the account, and the last one out removes it.
        let mut hubs = BTreeSet::from([hub.to_owned()]);
        if let Some(account) = self.read().await? {
            hubs.extend(
                listed_hubs(&account)
                    .unwrap_or_else(|| if is_joined { vec![] } else { vec![UNKNOWN_HUB.into()] }),
            );
        }
        for (name, annotations) in [
            (IMPERSONATOR, json!({})),
            (&name, json!({annotation::HUBS: Vec::from_iter(hubs).join(",")})),
        ] {
            let mut account = json!({"metadata": system_metadata(Some(self.namespace), name)});
            account["metadata"]["annotations"] = annotations;
            journal.ensure(member, member.client.of::<ServiceAccount>(), &account).await?;
            let token = json!({
                "metadata": {"namespace": self.namespace, "name": name, "annotations": {"kubernetes.io/service-account.name": name}},
                "type": "kubernetes.io/service-account-token",
            });
            journal.ensure(member, member.client.of::<Secret>(), &token).await?;
        }
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
        journal
            .ensure(
                member,
                member.client.of::<ClusterRole>(),
                &json!({"metadata": system_metadata(None, &role), "rules": rules}),
            )
            .await?;
        let binding = json!({
            "metadata": system_metadata(None, &role),
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": name}],
        });
        journal.ensure(member, member.client.of::<ClusterRoleBinding>(), &binding).await?;

        let (controller, ca) = self.token(&name).await?;
        Ok(Tokens { controller, impersonator: self.token(IMPERSONATOR).await?.0, ca })
    }

    async fn token(&self, name: &str) -> Result<(ByteString, Option<ByteString>)> {
        let secrets = self.member.client.of::<Secret>();
        let issued = poll(TOKEN_WAIT, || async {
            let data = self
                .member
                .get::<Secret>(&secrets, self.namespace, name)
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

    /// Whether the account names this hub as a user.
    pub async fn is_used_by(&self, hub: &str) -> Result<bool> {
        Ok(self
            .read()
            .await?
            .as_ref()
            .and_then(listed_hubs)
            .is_some_and(|hubs| hubs.iter().any(|listed| listed == hub)))
    }

    pub async fn remove(&self, hub: &str, progress: Progress<'_>) -> Result<()> {
        let (member, name, client) = (self.member, self.name(), &self.member.client);
        let accounts = client.of::<ServiceAccount>();
        if let Some(account) = self.read().await? {
            let mut others = listed_hubs(&account).unwrap_or_default();
            others.retain(|listed| listed != hub);
            if !others.is_empty() {
                let patch =
                    json!({"metadata": {"annotations": {annotation::HUBS: others.join(",")}}});
                accounts
                    .patch(&account.metadata, patch)
                    .await
                    .map_err(member.failed(format!("update the ServiceAccount {name}")))?;
                progress(&format!(
                    "kept the ServiceAccount {}/{name} and its role: another hub may use them",
                    self.namespace
                ));
                return Ok(());
            }
        }
        self.delete(client.of::<ClusterRoleBinding>(), &self.role()).await?;
        self.delete(client.of::<ClusterRole>(), &self.role()).await?;
        let is_another_join = |other: &Partial| {
            other.metadata.label(label::SYSTEM).is_some()
                && ![IMPERSONATOR, &name].contains(&other.metadata.name())
        };
        let is_last = !member.list(&accounts, self.namespace).await?.iter().any(is_another_join);
        // The token controller would otherwise delete a token whose account is gone at its own pace.
        for name in is_last.then_some(IMPERSONATOR).into_iter().chain([name.as_str()]) {
            self.delete(client.of::<Secret>(), name).await?;
            self.delete(accounts.clone(), name).await?;
        }
        self.remove_namespace(progress).await
    }

    async fn remove_namespace(&self, progress: Progress<'_>) -> Result<()> {
        let (member, namespaces) = (self.member, self.member.client.of::<Namespace>());
        let found = member.get::<Partial>(&namespaces, "", self.namespace).await?;
        let Some(namespace) =
            found.filter(|namespace| namespace.metadata.label(label::SYSTEM).is_some())
        else {
            return Ok(());
        };
        let id = ObjectId::new("v1", "Namespace", None, self.namespace);
        match flotilla_sync::occupants::reason_to_keep(&member.client, &id)
            .await
            .map_err(member.failed(format!("look into the {id}")))?
        {
            Some(reason) => progress(&format!("kept the member's {id}: {reason}")),
            None => member.delete(&namespaces, &namespace.metadata).await?,
        }
        Ok(())
    }

    async fn delete(&self, api: Api, name: &str) -> Result<()> {
        match self.member.get::<Partial>(&api, self.namespace, name).await? {
            Some(object) => self.member.delete(&api, &object.metadata).await,
            None => Ok(()),
        }
    }
}

fn listed_hubs(account: &Partial) -> Option<Vec<String>> {
    Some(account.metadata.annotation(annotation::HUBS)?.split(',').map(Into::into).collect())
}
