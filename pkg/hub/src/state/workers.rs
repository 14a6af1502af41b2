//! The sync worker of each Push member.

mod tokens;

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, Work,
    cluster::SecretReference,
    condition::{Condition, READY},
    names,
};
use flotilla_control::{Change, Client, Key, Result, Shared, weak_listener};
use flotilla_planner::render;
use flotilla_sync::{HubView, StatusDeferral, TimedSemaphore, Worker, concerns_worker, is_assumed};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::tokens::TokenRenewal;
use crate::{Config, Manager, cluster_clients::ClusterConnection, clusters::set_condition};

pub struct Workers {
    hub: Client,
    config: Config,
    view: HubView,
    /// By cluster.
    running: Mutex<HashMap<String, Running>>,
}

struct Running {
    worker: Worker,
    connection: Arc<ClusterConnection>,
    /// The Secrets that the renewal writes to.
    secrets: Vec<SecretReference>,
    _renewal: AbortOnDropHandle<Infallible>,
}

impl Shared<Config> for Workers {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let view = HubView {
            id: manager.config.hub_id.clone(),
            clusters: manager.store(),
            works: manager.store(),
            customizations: manager.store(),
            webhooks: manager.shared(),
            remote: None,
            deferral: StatusDeferral::clone(&manager.shared()),
            starts: TimedSemaphore::default(),
        };
        let (hub, config) = (manager.client.clone(), manager.config.clone());
        let workers = Arc::new(Self { hub, config, view, running: Mutex::default() });
        let view = &workers.view;
        view.works.on_change(weak_listener(&workers, Self::work_changed));
        view.clusters.on_change(weak_listener(&workers, Self::cluster_changed));
        view.customizations.on_change(weak_listener(&workers, Self::interpreter_changed));
        view.webhooks.configurations.on_change(weak_listener(&workers, Self::interpreter_changed));
        workers
    }
}

impl Workers {
    pub fn has(&self, cluster: &str) -> bool {
        self.running.lock().contains_key(cluster)
    }

    /// Whether a cluster has a worker here, whose last probe passed.
    pub fn is_reachable(&self, cluster: &str) -> bool {
        self.running.lock().get(cluster).is_some_and(|own| own.worker.round_trip().is_some())
    }

    /// Whether a worker has deferred a Work's status, and will write it.
    pub fn owes_report(&self, work: &Work) -> bool {
        let running = self.running.lock();
        let own = running.get(render::cluster_of(work));
        own.is_some_and(|own| own.worker.owes_report(&Key::of(&work.metadata)))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str, &Worker)) {
        self.running.lock().iter().for_each(|(cluster, own)| visit(cluster, &own.worker));
    }

    pub fn stop(&self, cluster: &str) {
        self.running.lock().remove(cluster);
    }

    /// Starts a cluster's worker, or replaces it if the connection to the member has changed.
    pub async fn ensure(&self, cluster: &Cluster) -> Result<()> {
        let name = cluster.metadata.name();
        let entry = self.config.cluster_clients.get(name);
        // Each change of the entry enqueues the cluster again.
        let Some(entry) = entry.filter(|entry| entry.cluster_uid == cluster.metadata.uid()) else {
            self.stop(name);
            return Ok(());
        };
        match entry.connection {
            _ if entry.generation < cluster.metadata.generation => {}
            Ok(connection) => {
                // Started under the lock, so that it misses no change of a Work.
                let mut running = self.running.lock();
                let is_current = |own: &Running| {
                    Arc::ptr_eq(&own.connection, &connection)
                        && own.secrets.iter().eq(cluster.secrets())
                };
                if !running.get(name).is_some_and(is_current) {
                    let worker = self.start_worker(cluster, connection, running.contains_key(name));
                    running.insert(name.into(), worker);
                }
                running[name].worker.confirm(entry.generation);
            }
            Err(problem) => {
                self.stop(name);
                let unusable = Condition::new(READY, false, "StatusCollectionFailed", problem);
                set_condition(&self.view.clusters, cluster, unusable, None).await?;
            }
        }
        Ok(())
    }

    fn start_worker(
        &self,
        cluster: &Cluster,
        connection: Arc<ClusterConnection>,
        is_replacement: bool,
    ) -> Running {
        let member = connection.client.behind(&self.config.fence);
        let renewal = TokenRenewal {
            hub: self.hub.clone(),
            hub_id: self.view.id.to_string(),
            member: member.clone(),
            connection: connection.clone(),
        };
        let (view, probing) = (self.view.clone(), self.config.settings.probing);
        Running {
            worker: Worker::start(view, &cluster.metadata, member, probing, is_replacement),
            connection,
            secrets: cluster.secrets().cloned().collect(),
            _renewal: AbortOnDropHandle::new(tokio::spawn(renewal.run(cluster))),
        }
    }

    fn enqueue(&self, work: Key, add: fn(&Worker, Key)) {
        let running = self.running.lock();
        if let Some(own) = names::cluster_of(&work.namespace).and_then(|name| running.get(name)) {
            add(&own.worker, work);
        }
    }

    fn interpreter_changed<T>(&self, _: &Change<T>) {
        self.for_each(|_, worker| worker.enqueue_all());
    }

    fn work_changed(&self, change: &Change<Work>) {
        if change.update().is_some_and(|(old, new)| is_assumed(old) && !is_assumed(new)) {
            self.enqueue(change.key.clone(), Worker::enqueue_report);
        } else if concerns_worker(change) {
            self.enqueue(change.key.clone(), Worker::enqueue);
        }
    }

    /// A deleted Work may be waiting for its Cluster's deletion.
    fn cluster_changed(&self, change: &Change<Cluster>) {
        if change.new.as_ref().is_some_and(|new| new.is_leaving()) {
            let works = self.view.works.in_namespace(&names::execution_namespace(&change.key.name));
            works.iter().for_each(|work| self.enqueue(Key::of(&work.metadata), Worker::enqueue));
        }
    }
}
