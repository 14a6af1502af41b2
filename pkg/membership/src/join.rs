use std::{collections::BTreeMap, time::Duration};

use flotilla_api::{
    Cluster, MetaExt,
    cluster::{ClusterSpec, SecretReference},
    condition::Condition,
    keys::{label, secret},
    names::CLUSTER_NAMESPACE,
};
use flotilla_control::Partial;
use flotilla_link::Route;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::Resource;
use serde_json::json;

use crate::{
    Error, Progress, Result,
    account::{Account, IMPERSONATOR, Tokens},
    credentials,
    namespace::{self, system_metadata},
    side::{DELETION_WAIT, Side, poll},
};

pub struct Join {
    pub name: String,
    pub hub: Route,
    /// Its endpoint, authority and proxy become the hub's way to the member. Its user does not.
    pub member: Route,
    /// Where the credentials live, on both sides. By default, where they are already.
    pub namespace: Option<String>,
    pub provider: Option<String>,
    pub region: Option<String>,
    pub zones: Vec<String>,
    /// How long to wait for Ready. Zero does not wait.
    pub wait: Duration,
    pub dry_run: bool,
}

pub async fn join(request: &Join, progress: Progress<'_>) -> Result<()> {
    let (hub, member, name) =
        (Side::hub(&request.hub)?, Side::member(&request.member)?, &request.name);
    let clusters = hub.clusters().await?;
    let id = member.cluster_id().await?;
    // A joining user need not be allowed to read the hub's kube-system.
    if hub.cluster_id().await.is_ok_and(|hub_id| hub_id == id) {
        return Err(Error::MemberIsHub);
    }
    let existing = find_own(&clusters, name, &id)?;
    let recorded =
        existing.and_then(|cluster| Some(cluster.spec.secret_ref.as_ref()?.namespace.as_str()));
    let namespace = request.namespace.as_deref().or(recorded).unwrap_or(CLUSTER_NAMESPACE);
    let account = Account {
        member: &member,
        cluster: name,
        namespace: namespace.into(),
        hub: &hub.hub_id().await?,
    };
    if account.name() == IMPERSONATOR {
        return Err(Error::NameReserved(name.clone()));
    }
    let mut entry = Entry {
        request,
        hub: &hub,
        namespace,
        existing,
        id,
        made_namespace: false,
        made_cluster: None,
    };
    let leftovers = entry.check(&clusters).await?;
    if request.dry_run {
        progress(&format!("{name} can join (dry run: nothing was written)"));
        return Ok(());
    }

    let written = async {
        entry.write(&leftovers, &account.create(existing.is_some()).await?, progress).await
    };
    if let Err(error) = written.await {
        if existing.is_none()
            && let Err(error) = entry.undo(&account, progress).await
        {
            progress(&format!(
                "could not undo the join ({error}); running it again will reuse what is left"
            ));
        }
        return Err(error);
    }
    if request.wait.is_zero() {
        progress(&format!("{name} has joined"));
    } else {
        progress(&format!(
            "{name} has joined and is Ready (Kubernetes {})",
            await_ready(&hub, name, request.wait).await?
        ));
    }
    Ok(())
}

/// This member's Cluster, if an earlier run made it.
fn find_own<'a>(clusters: &'a [Cluster], name: &str, id: &str) -> Result<Option<&'a Cluster>> {
    let has_id = |cluster: &Cluster| cluster.spec.id.as_deref() == Some(id);
    match (
        clusters.iter().find(|cluster| cluster.metadata.name() == name),
        clusters.iter().find(|cluster| has_id(cluster)),
    ) {
        (Some(cluster), _) | (None, Some(cluster)) if cluster.is_leaving() => {
            Err(Error::Leaving(cluster.metadata.name().into()))
        }
        (Some(named), _) if has_id(named) => Ok(Some(named)),
        (Some(_), _) => Err(Error::NameTaken(name.into())),
        (None, Some(other)) => {
            Err(Error::IdTaken { name: other.metadata.name().into(), id: id.into() })
        }
        (None, None) => Ok(None),
    }
}

/// The member's entry in the hub: its Cluster and two Secrets.
struct Entry<'a> {
    request: &'a Join,
    hub: &'a Side,
    namespace: &'a str,
    id: String,
    existing: Option<&'a Cluster>,
    made_namespace: bool,
    made_cluster: Option<ObjectMeta>,
}

impl Entry<'_> {
    /// The impersonator's, then the main one, whose arrival lets the hub start on the member.
    fn secrets(&self) -> [SecretReference; 2] {
        let name = &self.request.name;
        [format!("{name}-impersonator"), name.clone()]
            .map(|name| SecretReference { namespace: self.namespace.into(), name })
    }

    fn cluster(&self) -> Cluster {
        let (request, [impersonator_secret_ref, secret_ref]) =
            (self.request, self.secrets().map(Some));
        let spec = ClusterSpec {
            id: Some(self.id.clone()),
            api_endpoint: Some(
                request.member.config.cluster_url.to_string().trim_end_matches('/').into(),
            ),
            insecure_skip_tls_verification: request.member.config.accept_invalid_certs,
            proxy_url: request.member.proxy.as_ref().map(ToString::to_string),
            secret_ref,
            impersonator_secret_ref,
            provider: request.provider.clone(),
            region: request.region.clone(),
            zones: request.zones.clone(),
            ..ClusterSpec::default()
        };
        Cluster::new(&request.name, spec)
    }

    /// Returns the Secrets that an earlier Cluster of this name left, which must be replaced.
    async fn check(&self, clusters: &[Cluster]) -> Result<Vec<ObjectMeta>> {
        let (hub, mut leftovers) = (self.hub, Vec::new());
        if self.existing.is_none() {
            let checked = hub.client.of::<Cluster>().try_create(&self.cluster()).await;
            checked.map_err(hub.failed(format!("create the Cluster {}", self.request.name)))?;
        }
        for secret in self.secrets() {
            let uses = |cluster: &&Cluster| {
                cluster
                    .spec
                    .secret_ref
                    .iter()
                    .chain(&cluster.spec.impersonator_secret_ref)
                    .any(|s| *s == secret)
            };
            let user = clusters.iter().find(uses);
            let found = hub
                .get::<Partial>(&hub.client.of::<Secret>(), &secret.namespace, &secret.name)
                .await?;
            match (user, found) {
                (Some(user), _) if user.metadata.name() == self.request.name => {}
                (None, None) => {}
                (None, Some(found)) if found.metadata.label(label::SYSTEM).is_some() => {
                    leftovers.push(found.metadata)
                }
                _ => {
                    return Err(Error::SecretTaken(format!(
                        "{}/{}",
                        secret.namespace, secret.name
                    )));
                }
            }
        }
        Ok(leftovers)
    }

    async fn write(
        &mut self,
        leftovers: &[ObjectMeta],
        tokens: &Tokens,
        progress: Progress<'_>,
    ) -> Result<()> {
        let (hub, secrets) = (self.hub, self.hub.client.of::<Secret>());
        self.made_namespace = namespace::ensure(hub, self.namespace).await?;
        for leftover in leftovers {
            hub.delete(&secrets, leftover).await?;
        }
        // The Cluster comes first: only one join can create it, so only that one writes the Secrets.
        let metadata = match self.existing {
            Some(existing) => self.update_cluster(existing, progress).await?,
            None => self.create_cluster().await?,
        };
        let owner = Cluster { metadata, ..Cluster::default() }.controller_owner_ref(&());
        let data = [
            BTreeMap::from([(secret::TOKEN, tokens.impersonator.clone())]),
            credentials::secret_data(&self.request.member, tokens),
        ];
        for (secret, data) in self.secrets().iter().zip(data) {
            let mut metadata = system_metadata(Some(&secret.namespace), &secret.name);
            metadata["ownerReferences"] = json!([owner]);
            hub.ensure(&secrets, &json!({"metadata": metadata, "data": data})).await?;
        }
        Ok(())
    }

    async fn create_cluster(&mut self) -> Result<ObjectMeta> {
        let created = async {
            Ok(serde_json::from_value::<Partial>(
                self.hub.client.of::<Cluster>().create(&self.cluster()).await?,
            )?)
        };
        let created: flotilla_control::Result<Partial> = created.await;
        match created {
            Ok(cluster) => Ok(self.made_cluster.insert(cluster.metadata).clone()),
            Err(error) if error.is_conflict() => Err(Error::NameTaken(self.request.name.clone())),
            Err(error) => {
                Err(self.hub.failed(format!("create the Cluster {}", self.request.name))(error))
            }
        }
    }

    /// Every field that decides where the token goes is set or cleared, whoever set it before.
    async fn update_cluster(
        &self,
        existing: &Cluster,
        progress: Progress<'_>,
    ) -> Result<ObjectMeta> {
        let (old, new) = (&existing.spec, self.cluster().spec);
        if (&old.api_endpoint, old.proxy_url.is_some())
            != (&new.api_endpoint, new.proxy_url.is_some())
        {
            let way = new
                .proxy_url
                .as_ref()
                .map_or("directly".into(), |proxy| format!("through {proxy}"));
            progress(&format!(
                "the hub will now reach {} {way}",
                new.api_endpoint.as_deref().unwrap_or_default()
            ));
        }
        let mut spec = json!(new);
        spec["proxyURL"] = json!(new.proxy_url);
        spec["insecureSkipTLSVerification"] =
            json!(new.insecure_skip_tls_verification.then_some(true));
        self.hub
            .edit(&self.hub.client.of::<Cluster>(), &existing.metadata, |_| json!({"spec": spec}))
            .await?;
        Ok(existing.metadata.clone())
    }

    /// Takes back a first join that failed.
    async fn undo(&self, account: &Account<'_>, progress: Progress<'_>) -> Result<()> {
        let (hub, clusters) = (self.hub, self.hub.client.of::<Cluster>());
        if let Some(cluster) = &self.made_cluster {
            hub.delete(&clusters, cluster).await?;
            hub.await_gone(&clusters, cluster, DELETION_WAIT).await?;
        } else if hub
            .get::<Cluster>(&clusters, "", &self.request.name)
            .await?
            .is_some_and(|other| other.spec.id.as_ref() == Some(&self.id))
        {
            // Another run has joined this very member meanwhile, and uses the same account.
            return Ok(());
        }
        account.remove(false, progress).await?;
        if self.made_namespace {
            namespace::remove_if_empty(hub, self.namespace, progress).await
        } else {
            Ok(())
        }
    }
}

/// Returns the member's Kubernetes version.
async fn await_ready(hub: &Side, name: &str, wait: Duration) -> Result<String> {
    let api = hub.client.of::<Cluster>();
    let read = || async {
        hub.get::<Cluster>(&api, "", name).await?.ok_or_else(|| Error::NotJoined(name.into()))
    };
    let is_ready = |cluster: &Cluster| current_readiness(cluster).is_some_and(Condition::holds);
    if let Some(ready) = poll(wait, || async { Ok(Some(read().await?).filter(is_ready)) }).await? {
        return Ok(ready.status.and_then(|status| status.kubernetes_version).unwrap_or_default());
    }
    let silent = || {
        format!(
            "the hub reported nothing within {}; is `flotilla serve` running?",
            humantime::format_duration(wait)
        )
    };
    let reason =
        current_readiness(&read().await?).map_or_else(silent, |ready| ready.message.clone());
    Err(Error::NotReady { name: name.into(), reason })
}

/// The Ready condition, unless it was found by a way to the member that the spec no longer gives.
fn current_readiness(cluster: &Cluster) -> Option<&Condition> {
    cluster.ready_condition().filter(|ready| {
        ready.observed_generation.is_none_or(|seen| Some(seen) >= cluster.metadata.generation)
    })
}
