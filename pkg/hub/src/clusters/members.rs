//! The running sync workers, and the Secrets that they are started from.

use std::{collections::HashMap, sync::Arc};

use flotilla_api::{Cluster, MetaExt};
use flotilla_control::{Change, Client, Key, Query, Result, Store, Watch, typed};
use flotilla_link::MemberAccess;
use flotilla_sync::Worker;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use crate::Hub;

#[derive(Default)]
pub struct Members {
    workers: Mutex<HashMap<String, Running>>,
    /// By namespace. Only namespaces that a Cluster refers to are watched.
    secrets: Mutex<HashMap<String, Watch<Secret>>>,
}

struct Running {
    cluster_uid: String,
    access: MemberAccess,
    worker: Worker,
}

impl Members {
    pub fn notify(&self, cluster: &str, work: &Key) {
        if let Some(running) = self.workers.lock().get(cluster) {
            running.worker.notify(work.clone());
        }
    }

    pub fn is_running(&self, cluster: &str) -> bool {
        self.workers.lock().contains_key(cluster)
    }

    pub fn stop(&self, cluster: &str) {
        self.workers.lock().remove(cluster);
    }
}

impl Hub {
    /// Starts the cluster's worker, or replaces it if the way to the member has changed. The inner
    /// error says what is wrong with the Cluster or its Secret.
    pub(super) async fn ensure_worker(
        self: &Arc<Self>,
        cluster: &Cluster,
    ) -> Result<Result<(), String>> {
        let Some(reference) = &cluster.spec.secret_ref else {
            return Ok(Err("spec.secretRef is not set".into()));
        };
        let (secrets, key) = (
            self.watch_secrets(&reference.namespace),
            Key::new(&reference.namespace, &reference.name),
        );
        let secret = match secrets.get(&key) {
            Some(secret) => Some(secret),
            None => secrets.fetch(&key).await?,
        };
        let Some(secret) = secret else {
            return Ok(Err(format!("the Secret {}/{} does not exist", key.namespace, key.name)));
        };

        let access = MemberAccess::new(&cluster.spec, secret.data.clone().unwrap_or_default());
        let (name, uid) = (cluster.metadata.name(), cluster.metadata.uid());
        let generation = cluster.metadata.generation;
        if let Some(running) = self.members.workers.lock().get(name)
            && running.access == access
            && running.cluster_uid == uid
        {
            running.worker.confirm(generation);
            return Ok(Ok(()));
        }
        let client = access.route().and_then(|route| Client::new(&route));
        Ok(client.map_err(|error| error.to_string()).map(|client| {
            // Started under the lock, so that no Work can change unannounced in between.
            let mut workers = self.members.workers.lock();
            let worker = Worker::start(self.view.clone(), &cluster.metadata, client, self.probing);
            workers.insert(name.into(), Running { cluster_uid: uid.into(), access, worker });
        }))
    }

    fn watch_secrets(self: &Arc<Self>, namespace: &str) -> Arc<Store<Secret>> {
        let mut watches = self.members.secrets.lock();
        let watch = watches.entry(namespace.into()).or_insert_with(|| {
            let query = Query { namespace: namespace.into(), ..Query::default() };
            let store = Store::new(self.client.of::<Secret>(), query, typed);
            store.on_change(self.listener(Self::secret_changed));
            Watch::start(store)
        });
        watch.store.clone()
    }

    fn secret_changed(&self, change: &Change<Secret>) {
        for cluster in self.view.clusters.all() {
            if cluster
                .spec
                .secret_ref
                .as_ref()
                .is_some_and(|r| r.namespace == change.key.namespace && r.name == change.key.name)
            {
                self.queues.clusters.add(cluster.metadata.name().into());
            }
        }
    }
}
