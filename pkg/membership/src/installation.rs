//! The agent's objects in the member.

use flotilla_agent::{NAME, Registration, checkpoint};
use flotilla_api::MetaExt;
use flotilla_control::{Partial, Query};
use flotilla_link::SecretData;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{Namespace, Pod, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use serde_json::{Value, json};

use crate::{
    Error, Progress, Result,
    account::{administrator_role, role_binding},
    apiserver::{Apiserver, DELETION_WAIT, Kind, poll},
    lending::Lending,
    namespace::{self, is_system, system_metadata},
};

const APP_LABEL: &str = "app.kubernetes.io/name";
const NON_ROOT_USER: u32 = 65532;

pub struct Installation<'a> {
    pub member: &'a Apiserver,
    pub namespace: &'a str,
}

impl Installation<'_> {
    /// Each agent has a role of its own, so that two hubs can share a member.
    fn role(&self) -> String {
        format!("{NAME}:{}", self.namespace)
    }

    /// As [`Lending::decide`].
    pub async fn lent_namespaces(&self, cluster: &str, asked: &[String]) -> Result<Vec<String>> {
        let lent = self.lending().decide(asked).await?;
        let administrator = self.member.metadata::<ClusterRoleBinding>("", &self.role()).await?;
        match !lent.is_empty() && administrator.as_ref().is_some_and(is_system) {
            true => Err(Error::AlreadyAdministered(cluster.into())),
            false => Ok(lent),
        }
    }

    fn lending(&self) -> Lending<'_> {
        Lending { member: self.member, namespace: self.namespace, account: NAME }
    }

    pub async fn secret(&self) -> Result<Option<Secret>> {
        self.member.get(self.namespace, NAME).await
    }

    /// Whether an agent is installed. Fails if it is another cluster's, or another hub's.
    pub async fn is_present_for(&self, cluster: &str, hub_id: Option<&str>) -> Result<bool> {
        let Some(secret) = self.secret().await? else { return Ok(false) };
        let namespace = self.namespace.to_owned();
        let Ok(found) = Registration::read(&secret) else {
            let taken = Error::AgentSecretTaken(format!("{namespace}/{NAME}"));
            return if is_system(&secret.metadata) { Ok(true) } else { Err(taken) };
        };
        if found.cluster != cluster || hub_id.is_some_and(|id| id != found.ids.hub) {
            let hub = found.hub.endpoint();
            return Err(Error::OtherAgent { namespace, cluster: found.cluster, hub });
        }
        Ok(true)
    }

    /// The image that an earlier registration deployed.
    pub async fn image(&self) -> Result<Option<String>> {
        let found = self.member.get::<Deployment>(self.namespace, NAME).await?;
        let own = found.filter(|deployment| is_system(&deployment.metadata));
        let pod = own.and_then(|deployment| deployment.spec?.template.spec);
        Ok(pod.and_then(|pod| pod.containers.into_iter().next()?.image))
    }

    /// A token works once, so all that could stop [`write`](Self::write) is checked before it is spent.
    pub async fn check(&self, image: Option<&str>) -> Result<()> {
        let member = self.member;
        let is_allowed = member.client.is_administrator().await;
        if !is_allowed.map_err(member.failed("check the user's rights"))? {
            return Err(Error::NotAdministrator);
        }
        let namespace = json!({"metadata": system_metadata(None, self.namespace)});
        let is_malformed = |image: &str| image.is_empty() || image.contains(char::is_whitespace);
        match member.client.of::<Namespace>().try_create(&namespace).await {
            Err(error) if !error.is_conflict() => {
                Err(member.failed(&format!("create the Namespace {}", self.namespace))(error))
            }
            _ if image.is_some_and(is_malformed) => Err(Error::Image),
            _ => Ok(()),
        }
    }

    /// As [`check`](Self::check), for [`write_secret`](Self::write_secret) alone.
    pub async fn check_secret(&self) -> Result<()> {
        let secret = json!({"metadata": system_metadata(Some(self.namespace), NAME)});
        let secrets = self.member.client.of::<Secret>();
        let tried = match self.secret().await? {
            Some(_) => secrets.try_update(&secret).await,
            None => secrets.try_create(&secret).await,
        };
        tried.map(drop).map_err(self.member.failed(&format!("write the Secret {NAME}")))
    }

    /// Replaces the Secret whole, so that credentials for one proxy cannot reach another.
    pub async fn write_secret(&self, data: &SecretData) -> Result<()> {
        let metadata = system_metadata(Some(self.namespace), NAME);
        let mut secret = json!({"metadata": metadata, "data": data});
        let secrets = self.member.client.of::<Secret>();
        let written = match self.secret().await? {
            Some(old) => {
                secret["metadata"]["uid"] = old.metadata.uid().into();
                secrets.update(&secret).await
            }
            None => secrets.create(&secret).await,
        };
        written.map(drop).map_err(self.member.failed(&format!("write the Secret {NAME}")))
    }

    /// Without an image there is no Deployment, and one from an earlier registration goes.
    pub async fn write(
        &self,
        data: &SecretData,
        image: Option<&str>,
        lent: &[String],
    ) -> Result<()> {
        let (member, role) = (self.member, self.role());
        let metadata = system_metadata(Some(self.namespace), NAME);
        namespace::ensure(member, self.namespace).await?;
        self.write_secret(data).await?;
        let Some(image) = image else { return self.remove_workload().await };
        let account = json!({"kind": "ServiceAccount", "namespace": self.namespace, "name": NAME});
        member.ensure::<ServiceAccount>(&json!({"metadata": metadata})).await?;
        if lent.is_empty() {
            member.ensure::<ClusterRole>(&administrator_role(&role)).await?;
            member.ensure::<ClusterRoleBinding>(&role_binding(&role, json!([account]))).await?;
        } else {
            let checkpoint = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]});
            self.lending().grant(lent, checkpoint).await?;
        }
        member.ensure::<Deployment>(&self.deployment(image)).await
    }

    fn deployment(&self, image: &str) -> Value {
        let labels = json!({APP_LABEL: NAME});
        let container = json!({
            "name": "agent",
            "image": image,
            "command": ["flotilla", "agent", format!("--namespace={}", self.namespace)],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        });
        let pod = json!({
            "serviceAccountName": NAME,
            "priorityClassName": "system-cluster-critical",
            "securityContext": {"runAsNonRoot": true, "runAsUser": NON_ROOT_USER, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        });
        json!({
            "metadata": system_metadata(Some(self.namespace), NAME),
            "spec": {
                "replicas": 1,
                // Two agents would do each write twice.
                "strategy": {"type": "Recreate"},
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    }

    /// The Secret goes last, because it tells a second run whose agent this was.
    pub async fn remove(&self, progress: Progress<'_>) -> Result<()> {
        let (member, client) = (self.member, &self.member.client);
        self.remove_workload().await?;
        self.lending().remove().await?;
        let own =
            Query { labels: format!("{APP_LABEL}={NAME}"), ..Query::namespace(self.namespace) };
        let is_gone = || async {
            let (sets, pods) = (client.of::<ReplicaSet>(), client.of::<Pod>());
            let left = tokio::try_join!(sets.list::<Partial>(&own), pods.list::<Partial>(&own));
            let (sets, pods) = left.map_err(member.failed("list the agent's Pods"))?;
            Ok((sets.is_empty() && pods.is_empty()).then_some(()))
        };
        // If they linger, the Namespace stays and the user is told.
        poll(DELETION_WAIT, is_gone).await?;
        let admins = flotilla_agent::admins_binding(self.namespace);
        member.delete_named::<ClusterRoleBinding>("", &admins).await?;
        let secrets = client.of::<Secret>();
        let checkpoint = secrets.list::<Partial>(&checkpoint::query(self.namespace)).await;
        for part in checkpoint.map_err(member.failed("list the agent's checkpoint"))? {
            member.delete::<Secret>(&part.metadata).await?;
        }
        member.delete_named::<Secret>(self.namespace, NAME).await?;
        namespace::remove_if_empty(member, self.namespace, progress).await
    }

    async fn remove_workload(&self) -> Result<()> {
        self.delete_own::<Deployment>(self.namespace, NAME).await?;
        self.delete_own::<ClusterRoleBinding>("", &self.role()).await?;
        self.delete_own::<ClusterRole>("", &self.role()).await?;
        self.delete_own::<ServiceAccount>(self.namespace, NAME).await
    }

    /// A site that runs the agent from a manifest of its own may use the same names.
    async fn delete_own<K: Kind>(&self, namespace: &str, name: &str) -> Result<()> {
        match self.member.metadata::<K>(namespace, name).await?.filter(is_system) {
            Some(own) => self.member.delete::<K>(&own).await,
            None => Ok(()),
        }
    }
}
