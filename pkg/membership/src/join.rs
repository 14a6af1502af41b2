use std::{collections::BTreeMap, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{
    Cluster, MetaExt,
    cluster::{ClusterSpec, SecretReference},
    keys::{label, secret},
};
use flotilla_control::Partial;
use flotilla_link::Route;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Resource;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::{
    Error, Progress, Result,
    account::{self, Account, Tokens, system_metadata},
    journal::Journal,
    side::{Side, poll},
};

pub struct Join {
    pub name: String,
    pub hub: Route,
    /// Its endpoint, authority and proxy become the hub's way to the member. Its user does not.
    pub member: Route,
    /// Where the credentials live, on both sides.
    pub namespace: String,
    pub provider: Option<String>,
    pub region: Option<String>,
    pub zones: Vec<String>,
    /// How long to wait for Ready. Zero does not wait.
    pub wait: Duration,
    pub dry_run: bool,
}

pub async fn join(request: &Join, progress: Progress<'_>) -> Result<()> {
    let (hub, member) = (Side::hub(&request.hub)?, Side::member(&request.member)?);
    let clusters = hub.clusters().await?;
    let id = member.cluster_id().await?;
    // A joining user need not be allowed to read the hub's kube-system.
    if hub.cluster_id().await.is_ok_and(|hub_id| hub_id == id) {
        return Err(Error::MemberIsHub);
    }
    let existing = find_own(&clusters, &request.name, &id)?;
    let cluster = request.cluster(id);
    if existing.is_none() {
        hub.client
            .of::<Cluster>()
            .try_create(&cluster)
            .await
            .map_err(hub.failed(format!("create the Cluster {}", request.name)))?;
    }
    request.check_secrets(&hub, &clusters).await?;
    let hub_id = hub.hub_id().await?;
    if request.dry_run {
        progress(&format!("{} can join (dry run: nothing was written)", request.name));
        return Ok(());
    }

    let mut journal = Journal::default();
    let account =
        Account { member: &member, cluster: &request.name, namespace: &request.namespace };
    let written = async {
        let tokens = account.create(&hub_id, existing.is_some(), &mut journal).await?;
        request.register(&hub, &cluster, existing, tokens, &mut journal).await
    };
    if let Err(error) = written.await {
        journal.undo(progress).await;
        return Err(error);
    }
    if request.wait.is_zero() {
        progress(&format!("{} has joined", request.name));
        return Ok(());
    }
    let version = request.await_ready(&hub).await?;
    progress(&format!("{} has joined and is Ready (Kubernetes {version})", request.name));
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

impl Join {
    fn secret_names(&self) -> [String; 2] {
        [self.name.clone(), format!("{}-impersonator", self.name)]
    }

    fn cluster(&self, id: String) -> Cluster {
        let [secret_ref, impersonator_secret_ref] = self
            .secret_names()
            .map(|name| Some(SecretReference { namespace: self.namespace.clone(), name }));
        let spec = ClusterSpec {
            id: Some(id),
            api_endpoint: Some(
                self.member.config.cluster_url.to_string().trim_end_matches('/').into(),
            ),
            insecure_skip_tls_verification: self.member.config.accept_invalid_certs,
            proxy_url: self.member.proxy.as_ref().map(ToString::to_string),
            secret_ref,
            impersonator_secret_ref,
            provider: self.provider.clone(),
            region: self.region.clone(),
            zones: self.zones.clone(),
            ..ClusterSpec::default()
        };
        Cluster::new(&self.name, spec)
    }

    /// A leftover of an earlier join may be replaced; any other Secret may not.
    async fn check_secrets(&self, hub: &Side, clusters: &[Cluster]) -> Result<()> {
        let (own, others): (Vec<_>, Vec<_>) =
            clusters.iter().partition(|cluster| cluster.metadata.name() == self.name);
        for name in self.secret_names() {
            let reference =
                Some(SecretReference { namespace: self.namespace.clone(), name: name.clone() });
            let uses = |cluster: &&Cluster| {
                [&cluster.spec.secret_ref, &cluster.spec.impersonator_secret_ref]
                    .contains(&&reference)
            };
            let found =
                hub.get::<Partial>(&hub.client.of::<Secret>(), &self.namespace, &name).await?;
            let is_foreign = found
                .is_some_and(|secret| secret.metadata.label(label::SYSTEM).is_none())
                && !own.iter().any(uses);
            if is_foreign || others.iter().any(uses) {
                return Err(Error::SecretTaken(format!("{}/{name}", self.namespace)));
            }
        }
        Ok(())
    }

    async fn register(
        &self,
        hub: &Side,
        cluster: &Cluster,
        existing: Option<&Cluster>,
        tokens: Tokens,
        journal: &mut Journal,
    ) -> Result<()> {
        account::ensure_namespace(hub, &self.namespace, journal).await?;
        let secrets = hub.client.of::<Secret>();
        let impersonator = BTreeMap::from([(secret::TOKEN, tokens.impersonator.clone())]);
        let mut stored = Vec::new();
        for (name, data) in
            self.secret_names().into_iter().zip([self.secret_data(tokens), impersonator])
        {
            // A leftover belongs to a Cluster that is gone, so the garbage collector is after it.
            if let (None, Some(leftover)) =
                (existing, hub.get::<Partial>(&secrets, &self.namespace, &name).await?)
            {
                hub.delete(&secrets, &leftover.metadata).await?;
            }
            let secret =
                json!({"metadata": system_metadata(Some(&self.namespace), &name), "data": data});
            stored.push(journal.ensure(hub, secrets.clone(), &secret).await?);
        }

        let mut cluster = json!(cluster);
        if let Some(existing) = existing {
            // These may be another tool's fields, which an apply that omits them would leave.
            cluster["spec"]["insecureSkipTLSVerification"] =
                self.member.config.accept_invalid_certs.into();
            if existing.spec.proxy_url.is_some() && self.member.proxy.is_none() {
                cluster["spec"]["proxyURL"] = "".into();
            }
            for (field, known) in [
                ("provider", json!(existing.spec.provider)),
                ("region", json!(existing.spec.region)),
                ("zones", json!(existing.spec.zones)),
            ] {
                if cluster["spec"].get(field).is_none() && !known.is_null() {
                    cluster["spec"][field] = known;
                }
            }
        }
        let metadata = journal.ensure(hub, hub.client.of::<Cluster>(), &cluster).await?;
        let owner = Cluster { metadata, ..Cluster::default() }.controller_owner_ref(&());
        for secret in stored {
            let owned =
                secrets.patch(&secret, json!({"metadata": {"ownerReferences": [owner]}})).await;
            owned.map_err(hub.failed(format!("update the Secret {}", secret.name())))?;
        }
        Ok(())
    }

    fn secret_data(&self, tokens: Tokens) -> BTreeMap<&'static str, ByteString> {
        let config = &self.member.config;
        let bytes = |text: &str| ByteString(text.into());
        // What the kubeconfig trusts is right for its endpoint, which may be a front end with an
        // authority of its own. With none, that is the system's roots.
        let ca = match &config.root_cert {
            Some(roots) => Some(bytes(&roots.iter().map(|der| pem(der)).collect::<String>())),
            None => tokens.ca.filter(|_| config.accept_invalid_certs),
        };
        let credentials = self.member.proxy.as_ref().and_then(|proxy| proxy.credentials.as_ref());
        let entries = [
            (secret::TOKEN, Some(tokens.controller)),
            (secret::CA_BUNDLE, ca),
            (secret::TLS_SERVER_NAME, config.tls_server_name.as_deref().map(bytes)),
            (secret::PROXY_USERNAME, credentials.map(|given| bytes(&given.username))),
            (
                secret::PROXY_PASSWORD,
                credentials.map(|given| bytes(given.password.expose_secret())),
            ),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Returns the member's Kubernetes version.
    async fn await_ready(&self, hub: &Side) -> Result<String> {
        let api = hub.client.of::<Cluster>();
        let read = || async {
            hub.get::<Cluster>(&api, "", &self.name)
                .await?
                .ok_or_else(|| Error::NotJoined(self.name.clone()))
        };
        if let Some(ready) =
            poll(self.wait, || async { Ok(Some(read().await?).filter(Cluster::is_ready)) }).await?
        {
            return Ok(ready
                .status
                .and_then(|status| status.kubernetes_version)
                .unwrap_or_default());
        }
        let silent = || {
            format!(
                "the hub reported nothing within {}; is `flotilla serve` running?",
                humantime::format_duration(self.wait)
            )
        };
        let reason =
            read().await?.ready_condition().map_or_else(silent, |ready| ready.message.clone());
        Err(Error::NotReady { name: self.name.clone(), reason })
    }
}

fn pem(certificate: &[u8]) -> String {
    // 48 bytes make one line of 64 characters.
    let lines: String =
        certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
