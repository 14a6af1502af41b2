//! The objects that a join writes in the hub: the member's Cluster and two Secrets.

use flotilla_api::{
    Cluster, MetaExt,
    cluster::{ClusterSpec, SecretReference},
    keys::annotation,
    keys::secret,
};
use flotilla_control::Partial;
use flotilla_link::{Proxy, Route, SecretData, secret_data};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    Error, Join, Progress, Result,
    account::Account,
    apiserver::Apiserver,
    namespace::{self, is_system, system_metadata},
};

pub struct HubObjects<'a> {
    pub request: &'a Join,
    /// The only namespaces that the hub may use, unless this is empty.
    pub lent: &'a [String],
    /// The hub's route to the member.
    pub route: Route,
    pub hub: &'a Apiserver,
    pub namespace: &'a str,
    pub id: &'a str,
    pub existing: Option<&'a Cluster>,
    pub made_namespace: bool,
    pub made_cluster: Option<ObjectMeta>,
}

impl HubObjects<'_> {
    /// The impersonator's Secret comes first, because the main one lets the hub start on the member.
    fn secrets(&self) -> [SecretReference; 2] {
        let name = &self.request.name;
        [format!("{name}-impersonator"), name.clone()]
            .map(|name| SecretReference { namespace: self.namespace.into(), name })
    }

    fn cluster(&self) -> Cluster {
        let request = self.request;
        let [impersonator_secret_ref, secret_ref] = self.secrets().map(Some);
        let spec = ClusterSpec {
            id: Some(self.id.into()),
            api_endpoint: Some(self.route.endpoint()),
            insecure_skip_tls_verification: self.route.config.accept_invalid_certs,
            proxy_url: self.route.proxy.as_ref().map(ToString::to_string),
            secret_ref,
            impersonator_secret_ref: impersonator_secret_ref.filter(|_| self.lent.is_empty()),
            provider: request.provider.clone(),
            region: request.region.clone(),
            zones: request.zones.clone(),
            ..ClusterSpec::default()
        };
        let mut cluster = Cluster::new(&request.name, spec);
        let lent = Some(self.lent.join(",")).filter(|names| !names.is_empty());
        cluster.metadata.set_annotation(annotation::NAMESPACES, lent.as_deref());
        cluster
    }

    /// Returns the Secrets that an earlier Cluster of this name left, which must be replaced.
    pub async fn check(&self, clusters: &[Cluster]) -> Result<Vec<ObjectMeta>> {
        // Read the Secrets first: if the name is free afterwards, they are not from a concurrent join.
        let (hub, leftovers) = (self.hub, self.leftovers(clusters).await);
        if self.existing.is_none() {
            let checked = hub.client.of::<Cluster>().try_create(&self.cluster()).await;
            checked.map_err(hub.failed(&format!("create the Cluster {}", self.request.name)))?;
        }
        leftovers
    }

    async fn leftovers(&self, clusters: &[Cluster]) -> Result<Vec<ObjectMeta>> {
        let mut leftovers = Vec::new();
        for secret in self.secrets() {
            let user = clusters.iter().find(|cluster| cluster.secrets().any(|own| *own == secret));
            let SecretReference { namespace, name } = &secret;
            let found = self.hub.metadata::<Secret>(namespace, name).await?;
            match (user, found) {
                (Some(user), _) if user.metadata.name() == self.request.name => {}
                (None, None) => {}
                (None, Some(found)) if is_system(&found) => leftovers.push(found),
                _ => return Err(Error::SecretTaken(format!("{namespace}/{name}"))),
            }
        }
        Ok(leftovers)
    }

    /// What the Secrets of an earlier join hold, in the order of [`secrets`](Self::secrets).
    pub async fn stored(&self) -> Result<[SecretData; 2]> {
        let mut stored = <[SecretData; 2]>::default();
        if self.existing.is_some() {
            for (secret, data) in self.secrets().iter().zip(&mut stored) {
                let found = self.hub.get::<Secret>(&secret.namespace, &secret.name).await?;
                *data = found.and_then(|found| found.data).unwrap_or_default();
            }
        }
        Ok(stored)
    }

    pub async fn write(
        &mut self,
        leftovers: &[ObjectMeta],
        [impersonator, mut main]: [SecretData; 2],
        progress: Progress<'_>,
    ) -> Result<()> {
        let hub = self.hub;
        self.made_namespace = namespace::ensure(hub, self.namespace).await?;
        for leftover in leftovers {
            hub.delete::<Secret>(leftover).await?;
        }
        // The Cluster comes first: only one join can create it, so only that one writes the Secrets.
        let metadata = match self.existing {
            Some(existing) => self.update_cluster(existing, progress).await?,
            None => self.create_cluster().await?,
        };
        let owner = Cluster { metadata, ..Cluster::default() }.controller_owner_ref(&());
        // What the kubeconfig trusts is right for its endpoint, which may be a front end with an
        // authority of its own. With none, that is the system's roots.
        main.extend(secret_data(&self.route));
        for (secret, data) in
            self.secrets().iter().zip([impersonator, main]).filter(|(_, data)| !data.is_empty())
        {
            let mut metadata = system_metadata(Some(&secret.namespace), &secret.name);
            metadata["ownerReferences"] = json!([owner]);
            hub.ensure::<Secret>(&json!({"metadata": metadata, "data": data})).await?;
        }
        Ok(())
    }

    async fn create_cluster(&mut self) -> Result<ObjectMeta> {
        let created = self.hub.client.of::<Cluster>().create(&self.cluster()).await;
        let name = &self.request.name;
        match created.and_then(|cluster| Ok(serde_json::from_value::<Partial>(cluster)?)) {
            Ok(cluster) => Ok(self.made_cluster.insert(cluster.metadata).clone()),
            Err(error) if error.is_conflict() => Err(Error::NameTaken(name.clone())),
            Err(error) => Err(self.hub.failed(&format!("create the Cluster {name}"))(error)),
        }
    }

    /// Every field that decides where the token goes is set or cleared, whoever set it before.
    async fn update_cluster(
        &self,
        existing: &Cluster,
        progress: Progress<'_>,
    ) -> Result<ObjectMeta> {
        let (old, new) = (&existing.spec, self.cluster().spec);
        let old_proxy = old.proxy_url.as_deref().and_then(|url| Proxy::parse(url).ok());
        let is_same_proxy = old_proxy.map(|proxy| proxy.to_string()) == new.proxy_url;
        if old.api_endpoint != new.api_endpoint || !is_same_proxy {
            let (endpoint, proxy) = (self.route.endpoint(), self.route.proxy.as_ref());
            let way = proxy.map_or("directly".into(), |proxy| format!("through {proxy}"));
            progress(&format!("the hub will now reach {endpoint} {way}"));
        }
        let mut spec = json!(new);
        spec["proxyURL"] = json!(new.proxy_url);
        spec["insecureSkipTLSVerification"] =
            json!(new.insecure_skip_tls_verification.then_some(true));
        // Credentials for one proxy must not reach another.
        if !is_same_proxy {
            self.forget_proxy().await?;
            spec["proxyHeader"] = Value::Null;
            if !old.proxy_header.is_empty() {
                progress("removed spec.proxyHeader, which was for the former proxy");
            }
        }
        let mut patch = json!({"spec": spec});
        if !self.request.lent_namespaces.is_empty() {
            let lent = self.lent.join(",");
            patch["metadata"] = json!({"annotations": {annotation::NAMESPACES: lent}});
        }
        self.hub.edit::<Cluster>(&existing.metadata, |_| patch.clone()).await?;
        Ok(existing.metadata.clone())
    }

    async fn forget_proxy(&self) -> Result<()> {
        let [_, main] = self.secrets();
        let Some(found) = self.hub.get::<Secret>(&main.namespace, &main.name).await? else {
            return Ok(());
        };
        let is_for_proxy = |key: &&String| {
            [secret::PROXY_USERNAME, secret::PROXY_PASSWORD, secret::PROXY_CA_BUNDLE]
                .contains(&key.as_str())
                || key.starts_with(secret::PROXY_HEADER_PREFIX)
        };
        let keys = found.data.iter().flat_map(|data| data.keys()).filter(is_for_proxy);
        let patch = json!({"data": Value::from_iter(keys.map(|key| (key.clone(), Value::Null)))});
        self.hub.edit::<Secret>(&found.metadata, |_| patch.clone()).await
    }

    /// Rolls back a first join that failed.
    pub async fn undo(&self, account: &Account<'_>, progress: Progress<'_>) -> Result<()> {
        let hub = self.hub;
        if let Some(cluster) = &self.made_cluster {
            hub.delete::<Cluster>(cluster).await?;
            hub.await_gone::<Cluster>(cluster).await?;
        } else if let Some(other) = hub.get::<Cluster>("", &self.request.name).await?
            && other.spec.id.as_deref() == Some(self.id)
        {
            // Another run has joined this very member meanwhile, and uses the same account.
            return Ok(());
        }
        account.release(progress).await?;
        if self.made_namespace {
            namespace::remove_if_empty(hub, self.namespace, progress).await?;
        }
        Ok(())
    }
}
