//! Reads the planner's inputs from the hub into a snapshot.

use std::{sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding,
    ClusterRolloutPolicy, FederatedHPA, FederatedResourceQuota, MetaExt, MultiClusterService,
    ObjectId, OverridePolicy, PropagationPolicy, ResourceBinding, ResourceInterpreterCustomization,
    ResourceInterpreterWebhookConfiguration, ResourceSnapshot, RolloutPolicy, RolloutRevision,
    Tenant, Work, keys::label, names, size,
};
use flotilla_control::{Api, Client, Decoder, Partial, Query, Resource, discovery::Catalog, typed};
use flotilla_interpreter::Definition;
use flotilla_planner::{Binding, NotLoaded, Scope, Snapshot, Template, rollouts::Frozen};
use flotilla_policy::Policy;
use flotilla_rollout::Rollout;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use serde_json::Value;

use crate::{Error, Result, selectors::can_propagate, subscriptions::Subscriptions};

/// Keeps a label selector well within the limit on a URL.
const IDS_PER_LIST: usize = 100;
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

/// Lists objects, and remembers what the user may not list.
pub struct Reader<'a> {
    pub(crate) client: &'a Client,
    pub catalog: Arc<Catalog>,
    /// The resources that the user may not list, and that the snapshot therefore lacks.
    pub forbidden: Vec<String>,
    /// The only namespace to read templates, policies and Works from, if there is one.
    pub(crate) scope: Option<String>,
    pub(crate) subscriptions: Option<&'a Subscriptions>,
    warn: Box<dyn Fn(&str) + Send + Sync + 'a>,
}

/// A Cluster, and when it last wrote its status.
struct ReportedCluster(Arc<Cluster>, Option<Timestamp>);

impl<'a> Reader<'a> {
    /// `warn` is told of each object that has to be skipped.
    pub async fn new(client: &'a Client, warn: impl Fn(&str) + Send + Sync + 'a) -> Result<Self> {
        let catalog = Catalog::fetch(client).await.map_err(Error::Discovery)?;
        Self::with(client, Arc::new(catalog), Box::new(warn))
    }

    /// A reader that takes its lists from watches, which it shares with others of the same user.
    pub async fn cached(client: &'a Client, subscriptions: &'a Subscriptions) -> Result<Self> {
        let own = client.clone();
        let catalog = subscriptions.poll("discovery".into(), DISCOVERY_PERIOD, move || {
            let client = own.clone();
            async move { Catalog::fetch(&client).await.map(Arc::new) }
        });
        let reader =
            Self::with(client, catalog.await.map_err(Error::Discovery)?, Box::new(|_| {}))?;
        Ok(Self { subscriptions: Some(subscriptions), ..reader })
    }

    fn with(
        client: &'a Client,
        catalog: Arc<Catalog>,
        warn: Box<dyn Fn(&str) + Send + Sync + 'a>,
    ) -> Result<Self> {
        catalog.preferred("work.karmada.io", "Work").ok_or(Error::NotAHub)?;
        Ok(Self { client, catalog, forbidden: Vec::new(), scope: None, subscriptions: None, warn })
    }

    /// The resource that a user's word, such as `deploy`, stands for.
    pub fn resolve(&self, kind: &str) -> Result<Resource> {
        match self.catalog.resolve(kind)[..] {
            [resource] => Ok(resource.clone()),
            _ => Err(Error::UnknownKind(kind.into())),
        }
    }

    /// Fails if anything had to be left out. `report` is like "a plan".
    pub fn require_everything(&self, report: &'static str) -> Result<()> {
        match self.forbidden.is_empty() {
            true => Ok(()),
            false => Err(Error::Forbidden { report, resources: self.forbidden.join(", ") }),
        }
    }

    /// All but the templates, which [`with_kinds`](Self::with_kinds) loads as they are needed.
    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        let mut snapshot = self.rules("").await?;
        self.all_works("").await?.into_iter().for_each(|work| snapshot.add_work(work));
        Ok(snapshot)
    }

    /// The Works in one execution namespace or, if that is empty, in all.
    pub(crate) async fn all_works(&mut self, namespace: &str) -> Result<Vec<Arc<Work>>> {
        let (hub, query) = (self.client, Query::namespace(namespace));
        if self.scope.is_none() {
            return self.list(hub.of::<Work>(), &query, typed).await;
        }
        let bindings: Vec<Arc<Partial>> =
            self.list(hub.of::<ResourceBinding>(), &Query::default(), typed).await?;
        let ids =
            Vec::from_iter(bindings.iter().filter_map(|own| own.metadata.label(label::BINDING_ID)));
        let mut works = Vec::new();
        for labels in id_selectors(label::BINDING_ID, &ids) {
            works.extend(
                self.list(hub.of::<Work>(), &Query { labels, ..query.clone() }, typed).await?,
            );
        }
        Ok(works)
    }

    /// Starts the watches of the largest lists side by side, so that a first report need not wait for each in turn.
    pub(crate) async fn start_watches(&self, namespace: &str) {
        if self.subscriptions.is_some() && self.scope.is_none() {
            let (all, local) = (Query::default(), Query::namespace(namespace));
            let clusters = self.try_list(self.client.of::<Cluster>(), &all, with_report_time);
            let bindings =
                self.try_list(self.client.of::<ResourceBinding>(), &local, typed::<Binding>);
            // Whoever reads them gets any error.
            let _ = tokio::join!(clusters, bindings);
        }
    }

    /// Sorted by name.
    pub(crate) async fn clusters(&mut self) -> Result<Vec<Arc<Cluster>>> {
        Ok(self.reported_clusters().await?.iter().map(|own| own.0.clone()).collect())
    }

    async fn reported_clusters(&mut self) -> Result<Vec<Arc<ReportedCluster>>> {
        let api = self.client.of::<Cluster>();
        let mut clusters = self.list(api, &Query::default(), with_report_time).await?;
        clusters.sort_by(|a, b| a.0.metadata.name().cmp(b.0.metadata.name()));
        Ok(clusters)
    }

    /// The bindings in one namespace or, without one, all, the cluster-scoped ones too.
    pub async fn bindings(&mut self, namespace: Option<&str>) -> Result<Vec<Arc<Binding>>> {
        let (hub, query) = (self.client, Query::namespace(namespace.unwrap_or_default()));
        let mut bindings = self.list(hub.of::<ResourceBinding>(), &query, typed).await?;
        if namespace.is_none() {
            bindings.extend(self.list(hub.of::<ClusterResourceBinding>(), &query, typed).await?);
        }
        Ok(bindings)
    }

    /// All but templates and Works, from one namespace or, if that is empty, from all.
    pub(crate) async fn rules(&mut self, namespace: &str) -> Result<Snapshot> {
        let (hub, mut snapshot) = (self.client, Snapshot::default());
        let (all, local) = (Query::default(), Query::namespace(namespace));
        self.start_watches(namespace).await;
        for own in self.reported_clusters().await? {
            let ReportedCluster(cluster, reported) = &*own;
            snapshot
                .reported_at
                .extend(reported.map(|time| (cluster.metadata.name().into(), time)));
            snapshot.clusters.push(cluster.clone());
        }
        snapshot.customizations =
            self.list(hub.of::<ResourceInterpreterCustomization>(), &all, typed).await?;
        for (api, query) in
            [(hub.of::<PropagationPolicy>(), &local), (hub.of::<ClusterPropagationPolicy>(), &all)]
        {
            snapshot.policies.extend(self.list(api, query, Policy::decode).await?);
        }
        for (api, query) in
            [(hub.of::<OverridePolicy>(), &local), (hub.of::<ClusterOverridePolicy>(), &all)]
        {
            snapshot.overrides.extend(self.list(api, query, typed).await?);
        }
        for (api, query) in
            [(hub.of::<ResourceBinding>(), &local), (hub.of::<ClusterResourceBinding>(), &all)]
        {
            let bindings = self.list(api, query, typed::<Binding>).await?;
            bindings.into_iter().for_each(|binding| snapshot.add_binding(binding));
        }
        self.revisions(namespace, &mut snapshot).await?;
        // A hub that is yet to be upgraded has neither kind.
        if !self.catalog.lacks("flotilla.io", "Tenant") {
            snapshot.tenants = self.list(hub.of::<Tenant>(), &all, typed).await?;
            snapshot.quotas = self.list(hub.of::<FederatedResourceQuota>(), &local, typed).await?;
        }
        if !self.catalog.lacks("autoscaling.karmada.io", "FederatedHPA") {
            snapshot.autoscalers = self.list(hub.of::<FederatedHPA>(), &local, typed).await?;
        }
        if !self.catalog.lacks("networking.karmada.io", "MultiClusterService") {
            let services =
                self.list(hub.of::<MultiClusterService>(), &local, Policy::decode_service);
            snapshot.policies.extend(services.await?);
            let webhooks = hub.of::<ResourceInterpreterWebhookConfiguration>();
            snapshot.webhooks = self.list(webhooks, &all, typed).await?;
        }
        Ok(snapshot)
    }

    /// The rollout policies that can see one namespace or, if that is empty, all of them.
    pub async fn rollouts(&mut self, namespace: &str) -> Result<Vec<Arc<Rollout>>> {
        // A hub that is yet to be upgraded has none.
        if self.catalog.lacks("flotilla.io", "RolloutPolicy") {
            return Ok(Vec::new());
        }
        let (hub, local) = (self.client, Query::namespace(namespace));
        let mut all = self.list(hub.of::<RolloutPolicy>(), &local, typed).await?;
        let wide = self.list(hub.of::<ClusterRolloutPolicy>(), &Query::default(), typed).await?;
        all.extend(wide.into_iter().map(|own| {
            if self.scope.is_some() {
                Arc::new(without_messages(Arc::unwrap_or_clone(own)))
            } else {
                own
            }
        }));
        Ok(all)
    }

    /// Adds those policies, with their revisions.
    pub(crate) async fn revisions(
        &mut self,
        namespace: &str,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        snapshot.rollouts = self.rollouts(namespace).await?;
        if snapshot.rollouts.is_empty() {
            return Ok(());
        }
        let hub = self.client;
        let of_cluster_policies = self.scope.is_some().then_some(names::SYSTEM_NAMESPACE);
        for home in [namespace].into_iter().chain(of_cluster_policies).map(Query::namespace) {
            for revision in
                self.list(hub.of::<RolloutRevision>(), &home, typed::<RolloutRevision>).await?
            {
                snapshot.add_revision(revision);
            }
            let decode = |stored| typed::<ResourceSnapshot>(stored).map(Frozen::from);
            for frozen in self.list(hub.of::<ResourceSnapshot>(), &home, decode).await? {
                snapshot.add_frozen(frozen);
            }
        }
        Ok(())
    }

    /// One template's Works.
    pub(crate) async fn works_of(&mut self, template: &ObjectId) -> Result<Vec<Arc<Work>>> {
        let mut works = Vec::new();
        for name in [names::work(template), names::fallback(template)] {
            works.extend(
                self.list(self.client.of::<Work>(), &Query::named("", &name), typed).await?,
            );
        }
        Ok(works)
    }

    /// Adds the objects of a kind that the snapshot lacks, and the kind's definition.
    async fn load(&mut self, missing: NotLoaded, snapshot: &mut Snapshot) -> Result<()> {
        let NotLoaded { group, kind } = missing;
        let served = self.catalog.preferred(&group, &kind);
        let served = served.filter(|served| can_propagate(served));
        let Some(resource) = served.map(|served| served.resource.clone()) else {
            snapshot.kinds.insert((group, kind), Scope::Unserved);
            return Ok(());
        };
        let api = self.client.api(resource.clone());
        let mut templates = Vec::new();
        for query in self.template_queries(&group, &kind, snapshot) {
            match self.list(api.clone(), &query, Template::decode).await {
                // Its CRD has been deleted since discovery.
                Err(Error::List(_, error)) if error.code() == Some(404) => {
                    snapshot.kinds.insert((group, kind), Scope::Unserved);
                    return Ok(());
                }
                listed => templates.extend(listed?),
            }
        }
        for template in templates {
            // Watches have nobody to warn, and the check unpacks each manifest.
            if self.subscriptions.is_none()
                && size::depth(&template.manifest.to_value()) > size::MAX_DEPTH
            {
                self.warn_of_skipped(&template.id(), &flotilla_control::Error::TooDeep);
            }
            snapshot.templates.entry(template.id()).or_insert(template);
        }
        let is_defined =
            snapshot.definitions.iter().any(|crd| crd.group == group && crd.kind == kind);
        if group.contains('.') && !is_defined {
            let crds = self.client.of::<CustomResourceDefinition>();
            let query = Query::named("", &format!("{}.{group}", resource.plural));
            snapshot.definitions.extend(self.list(crds, &query, Definition::decode).await?);
        }
        let scope = if resource.is_namespaced { Scope::Namespaced } else { Scope::Cluster };
        snapshot.kinds.insert((group, kind), scope);
        Ok(())
    }

    fn template_queries(&self, group: &str, kind: &str, snapshot: &Snapshot) -> Vec<Query> {
        match (&self.scope, group, kind) {
            (Some(namespace), "", "Namespace") => vec![Query::named("", namespace)],
            // An administrator's override may take its values from any namespace.
            (Some(_), "", "Secret") => {
                let named = snapshot.overrides.iter().filter_map(|policy| policy.secret());
                let named = named
                    .map(|id| Query::named(id.namespace.as_deref().unwrap_or_default(), &id.name));
                named.chain([Query::default()]).collect()
            }
            _ => vec![Query::default()],
        }
    }

    /// Runs a decision, and loads each kind that it turns out to need.
    pub async fn with_kinds<T>(
        &mut self,
        snapshot: &mut Snapshot,
        decide: impl Fn(&Snapshot) -> Result<T, NotLoaded>,
    ) -> Result<T> {
        loop {
            match decide(snapshot) {
                Ok(decided) => return Ok(decided),
                Err(kind) => self.load(kind, snapshot).await?,
            }
        }
    }

    /// A list that the user may not make is empty, and is added to `forbidden`.
    pub async fn list<T: Send + Sync + 'static>(
        &mut self,
        api: Api,
        query: &Query,
        decode: Decoder<T>,
    ) -> Result<Vec<Arc<T>>> {
        let plural = api.resource().plural.clone();
        match self.try_list(api, query, decode).await {
            Err(error) if error.code() == Some(403) => {
                self.forbidden.push(plural);
                Ok(Vec::new())
            }
            listed => listed.map_err(|error| Error::List(plural, error)),
        }
    }

    pub async fn try_list<T: Send + Sync + 'static>(
        &self,
        api: Api,
        query: &Query,
        decode: Decoder<T>,
    ) -> flotilla_control::Result<Vec<Arc<T>>> {
        let resource = api.resource();
        let mut query = query.clone();
        if let Some(scope) = self.scope.as_ref().filter(|_| {
            resource.is_namespaced && query.namespace.is_empty() && resource.kind != "Work"
        }) {
            query.namespace.clone_from(scope);
        }
        // A team's report must show the team's last write. Only the Clusters are many, and not its to write.
        let may_trail = self.scope.is_none() || resource.kind == "Cluster";
        if let Some(subscriptions) = self.subscriptions.filter(|_| may_trail) {
            return subscriptions.list(api, &query, decode).await;
        }
        // The hub also skips an object that it cannot decode.
        let readable = |object: Value| {
            let id = ObjectId::of(&object);
            let warn =
                |error: serde_json::Error| id.map(|id| self.warn_of_skipped(&id, &error.into()));
            decode(object).map(Arc::new).map_err(warn).ok()
        };
        Ok(api.list_whole(&query).await?.into_iter().filter_map(readable).collect())
    }

    fn warn_of_skipped(&self, id: &ObjectId, why: &flotilla_control::Error) {
        (self.warn)(&format!("{id} is skipped: {why}"));
    }
}

/// Fails if the namespace is known not to exist. A tenant may lack the right to look.
pub async fn check_namespace(client: &Client, name: &str) -> Result<()> {
    match client.of::<Namespace>().get::<Partial>("", name).await {
        Ok(None) => Err(Error::NotFound(format!("namespace named {name:?}"))),
        _ => Ok(()),
    }
}

/// A cluster-wide policy's messages can quote objects of any namespace.
fn without_messages(mut rollout: Rollout) -> Rollout {
    let status = &mut rollout.status;
    status.conditions.iter_mut().for_each(|own| own.message.clone_from(&own.reason));
    let of_clusters = status.clusters.iter_mut().flat_map(|own| &mut own.message);
    let of_revisions = status.history.iter_mut().flat_map(|own| &mut own.message);
    of_clusters
        .chain(of_revisions)
        .for_each(|message| *message = "an administrator can see why".into());
    rollout
}

/// Label selectors that together match each of these values of `key`.
pub(crate) fn id_selectors(key: &str, ids: &[&str]) -> Vec<String> {
    ids.chunks(IDS_PER_LIST).map(|some| format!("{key} in ({})", some.join(","))).collect()
}

fn with_report_time(cluster: Value) -> serde_json::Result<ReportedCluster> {
    let entries = cluster["metadata"]["managedFields"].as_array().into_iter().flatten();
    let reports = entries.filter(|entry| entry["subresource"] == "status");
    let time = reports.filter_map(|entry| entry["time"].as_str()?.parse().ok()).max();
    Ok(ReportedCluster(Arc::new(typed(cluster)?), time))
}
