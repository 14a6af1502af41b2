//! Keeping a connection to each Push member, and the gateway's route to every member. Every replica
//! does this. The leader's workers use the same connections.

mod connection;
mod metrics;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_api::{Cluster, MetaExt, ObjectId, cluster::SecretReference, keys::label};
use flotilla_control::{Change, Client, Key, Query, Queue, Requeue, Result, Store, Watch, typed};
use flotilla_link::{
    Access,
    cluster_routes::{ClusterRoute, ClusterRoutes},
};
use flotilla_metrics::METRICS;
use k8s_openapi::api::{core::v1::Secret, rbac::v1::ClusterRoleBinding};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

pub(crate) use self::connection::ClusterConnection;
use crate::state::{
    agents,
    rbac::{Grant, agent_grants},
};

const CONCURRENT_CLUSTERS: usize = 8;
const WATCH_SWEEP_PERIOD: Duration = Duration::from_secs(600);

pub struct ClusterClients {
    client: Client,
    cluster_routes: ClusterRoutes,
    link_timeout: Duration,
    /// Without their models and all of their statuses but the conditions, and indexed by their Secrets.
    clusters: Store<Cluster>,
    /// The ClusterRoleBindings that name each cluster's agent.
    records: Store<Grant>,
    /// By namespace. Only namespaces that a Cluster refers to are watched.
    secrets: Mutex<HashMap<String, Watch<Secret>>>,
    entries: Mutex<HashMap<String, Entry>>,
    queue: Queue<String>,
    /// The leader's cluster queue, to which each reconciled cluster is added.
    follower: Mutex<Option<Queue<String>>>,
}

/// The connection to one Push member, as of one generation of its Cluster.
#[derive(Clone)]
pub(crate) struct Entry {
    pub cluster_uid: String,
    pub generation: Option<i64>,
    /// The error says what is wrong with the Cluster or its Secret.
    pub connection: Result<Arc<ClusterConnection>, String>,
}

impl ClusterClients {
    /// `link_timeout` is for links whose Secret gives none.
    pub fn new(client: Client, cluster_routes: ClusterRoutes, link_timeout: Duration) -> Arc<Self> {
        let clusters = Store::new(client.of::<Cluster>(), Query::default(), without_bulk);
        let clients = Arc::new(Self {
            clusters: clusters.indexed_by(secrets_of),
            records: agent_grants(client.of::<ClusterRoleBinding>()),
            secrets: Mutex::default(),
            entries: Mutex::default(),
            queue: Queue::default(),
            follower: Mutex::default(),
            client,
            cluster_routes,
            link_timeout,
        });
        let queue = clients.queue.clone();
        clients.clusters.on_change(move |change| {
            let [old, new] = [&change.old, &change.new].map(|version| {
                version.as_ref().map(|cluster| (&cluster.metadata.uid, cluster.metadata.generation))
            });
            if old != new {
                queue.add(change.key.name.clone());
            }
        });
        let queue = clients.queue.clone();
        clients.records.on_change(move |change| {
            let versions = change.versions();
            let clusters = versions.filter_map(|record| record.metadata.label(label::CLUSTER));
            clusters.for_each(|name| queue.add(name.into()));
        });
        clients
    }

    pub(crate) fn routes(&self) -> ClusterRoutes {
        self.cluster_routes.clone()
    }

    /// Every Cluster, with no more of its status than the conditions.
    pub(crate) fn all(&self) -> Vec<Arc<Cluster>> {
        self.clusters.all()
    }

    /// Keeps the connections and routes current until dropped.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let reconciling = async {
            self.clusters.synced().await;
            self.records.synced().await;
            // Add every cluster first, so that the gateway reports none of them as absent.
            for cluster in self.clusters.all() {
                let unread = || ClusterRoute::Unusable("the hub has yet to read its Secret".into());
                let route = self.pull_route(&cluster).unwrap_or_else(unread);
                self.cluster_routes.set(cluster.metadata.name(), route);
            }
            self.cluster_routes.complete();
            self.queue.run(CONCURRENT_CLUSTERS, |name| self.clone().reconcile(name)).await
        };
        tokio::select! {
            never = self.clusters.run() => never,
            never = self.records.run() => never,
            never = self.stop_unused_watches() => never,
            never = reconciling => never,
        }
    }

    pub(crate) fn follow(&self, clusters: Queue<String>) {
        *self.follower.lock() = Some(clusters);
    }

    pub(crate) fn get(&self, cluster: &str) -> Option<Entry> {
        self.entries.lock().get(cluster).cloned()
    }

    fn pull_route(&self, cluster: &Cluster) -> Option<ClusterRoute> {
        let route = || ClusterRoute::Pull { agent: agents::agent_in(&self.records, cluster) };
        cluster.is_pull().then(route)
    }

    async fn reconcile(self: Arc<Self>, name: String) -> Result<Requeue> {
        let cluster = self.clusters.get(&Key::new("", &name));
        let old = match cluster.as_ref().map(|cluster| (cluster, self.pull_route(cluster))) {
            None => {
                self.cluster_routes.remove(&name);
                METRICS.forget(&name);
                self.entries.lock().remove(&name)
            }
            Some((_, Some(route))) => {
                self.cluster_routes.set(&name, route);
                self.entries.lock().remove(&name)
            }
            Some((cluster, None)) => {
                let entry = self.connect(cluster).await?;
                self.cluster_routes.set(&name, entry.route());
                self.entries.lock().insert(name.clone(), entry)
            }
        };
        let current = self.get(&name).and_then(|entry| entry.connection.ok());
        let old = old.and_then(|entry| entry.connection.ok());
        if let Some(old) = old.filter(|old| !current.is_some_and(|new| Arc::ptr_eq(&new, old))) {
            // This ends users' streams too, so nothing keeps using a revoked route or token.
            old.client.link().close();
        }
        self.follower.lock().iter().for_each(|queue| queue.add_background(name.clone()));
        Ok(None)
    }

    async fn connect(self: &Arc<Self>, cluster: &Cluster) -> Result<Entry> {
        let (metadata, spec) = (&cluster.metadata, &cluster.spec);
        let access = self.read_access(cluster, &spec.secret_ref, "secretRef").await?;
        let secret = &spec.impersonator_secret_ref;
        let impersonator = self.read_access(cluster, secret, "impersonatorSecretRef").await?;
        let old = self.get(metadata.name()).filter(|entry| entry.cluster_uid == metadata.uid());
        let connection = match (access, old.and_then(|entry| entry.connection.ok())) {
            (Ok(access), Some(old)) if old.follow(&access, &impersonator) => Ok(old),
            (Ok(access), _) => ClusterConnection::new(access, impersonator, self.link_timeout),
            // A foreground deletion removes the Secret first, so the worker finishes on the old connection.
            (Err(_), Some(old)) if cluster.is_leaving() => Ok(old),
            (Err(problem), _) => Err(problem),
        };
        let cluster_uid = metadata.uid().into();
        Ok(Entry { cluster_uid, generation: metadata.generation, connection })
    }

    async fn read_access(
        self: &Arc<Self>,
        cluster: &Cluster,
        reference: &Option<SecretReference>,
        field: &str,
    ) -> Result<Result<Access, String>> {
        let Some(reference) = reference else { return Ok(Err(format!("spec.{field} is not set"))) };
        let secrets = self.watch_secrets(&reference.namespace);
        // One list costs less than a read for each cluster. If it fails, the read says why.
        let _ = secrets.try_synced().await;
        let key = Key::new(&reference.namespace, &reference.name);
        let secret = match secrets.get(&key) {
            Some(secret) => Some(secret),
            None => secrets.fetch(&key).await?,
        };
        let access = |secret: Arc<Secret>| {
            Access::to_member(&cluster.spec, secret.data.clone().unwrap_or_default())
        };
        Ok(secret.map(access).ok_or_else(|| format!("the Secret {key} does not exist")))
    }

    fn watch_secrets(self: &Arc<Self>, namespace: &str) -> Arc<Store<Secret>> {
        let mut watches = self.secrets.lock();
        let watch = watches.entry(namespace.into()).or_insert_with(|| {
            let store = Store::new(self.client.of::<Secret>(), Query::namespace(namespace), typed);
            let clients = Arc::downgrade(self);
            store.on_change(move |change| {
                clients.upgrade().iter().for_each(|clients| clients.secret_changed(change))
            });
            Watch::start(store)
        });
        watch.store.clone()
    }

    async fn stop_unused_watches(&self) -> Infallible {
        loop {
            sleep(WATCH_SWEEP_PERIOD).await;
            let mut watches = self.secrets.lock();
            let secrets = self.clusters.subjects().into_iter();
            let used = HashSet::<_>::from_iter(secrets.filter_map(|secret| secret.namespace));
            watches.retain(|namespace, _| used.contains(namespace));
        }
    }

    fn secret_changed(&self, change: &Change<Secret>) {
        for cluster in self.clusters.about(&secret_id(&change.key.namespace, &change.key.name)) {
            self.queue.add(cluster.metadata.name().into());
        }
    }
}

impl Entry {
    fn route(&self) -> ClusterRoute {
        match &self.connection {
            Ok(connection) => ClusterRoute::Push {
                link: connection.client.link().clone(),
                impersonator: connection.impersonator(),
            },
            Err(problem) => ClusterRoute::Unusable(problem.clone()),
        }
    }
}

fn secrets_of(cluster: &Cluster) -> Vec<ObjectId> {
    cluster.secrets().map(|secret| secret_id(&secret.namespace, &secret.name)).collect()
}

fn secret_id(namespace: &str, name: &str) -> ObjectId {
    ObjectId::new("v1", "Secret", Some(namespace), name)
}

fn without_bulk(mut cluster: Value) -> serde_json::Result<Cluster> {
    if let Some(Value::Object(status)) = cluster.get_mut("status") {
        status.retain(|field, _| field == "conditions");
    }
    cluster.get_mut("spec").and_then(|spec| spec.as_object_mut()?.remove("resourceModels"));
    typed(cluster)
}
