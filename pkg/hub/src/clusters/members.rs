//! The running sync workers, and the Secrets that they are started from.

use std::{collections::HashMap, sync::Arc};

use flotilla_api::{Cluster, MetaExt, cluster::SecretReference};
use flotilla_control::{Change, Client, Key, Query, Result, Store, Watch, typed};
use flotilla_link::{
    Access, Link,
    roster::{Reach, Roster},
};
use flotilla_sync::Worker;
use http::HeaderValue;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use crate::Hub;

pub struct Members {
    pub roster: Roster,
    workers: Mutex<HashMap<String, Running>>,
    /// By namespace. Only namespaces that a Cluster refers to are watched.
    secrets: Mutex<HashMap<String, Watch<Secret>>>,
}

struct Running {
    cluster_uid: String,
    access: Access,
    impersonator: Result<HeaderValue, String>,
    link: Link,
    worker: Worker,
}

impl Drop for Running {
    /// Users' streams end too, so nothing goes on by a way or a token that was withdrawn.
    fn drop(&mut self) {
        self.link.close();
    }
}

impl Members {
    pub fn new(roster: Roster) -> Self {
        Self { roster, workers: Mutex::default(), secrets: Mutex::default() }
    }

    pub fn notify(&self, cluster: &str, work: &Key) {
        if let Some(running) = self.workers.lock().get(cluster) {
            running.worker.notify(work.clone());
        }
    }

    pub fn revisit(&self) {
        self.workers.lock().values().for_each(|running| running.worker.revisit());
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
        let access = match self.read_access(cluster, &cluster.spec.secret_ref, "secretRef").await? {
            Ok(access) => access,
            Err(problem) => return Ok(Err(problem)),
        };
        let reference = &cluster.spec.impersonator_secret_ref;
        let impersonator = self.read_access(cluster, reference, "impersonatorSecretRef").await?;
        let impersonator = impersonator.and_then(|access| bearer(&access));
        let (name, uid) = (cluster.metadata.name(), cluster.metadata.uid());
        if let Some(running) = self.members.workers.lock().get(name)
            && (&running.access, &running.impersonator, &*running.cluster_uid)
                == (&access, &impersonator, uid)
        {
            running.worker.confirm(cluster.metadata.generation);
            return Ok(Ok(()));
        }
        let client = access.route().and_then(|mut route| {
            route.timeout.get_or_insert(self.settings.link_timeout);
            Client::new(&route)
        });
        Ok(client.map_err(|error| error.to_string()).map(|client| {
            let link = client.link().clone();
            self.members
                .roster
                .set(name, Reach::Push { link: link.clone(), impersonator: impersonator.clone() });
            // Started under the lock, so that no Work can change unannounced in between.
            let mut workers = self.members.workers.lock();
            let worker =
                Worker::start(self.view.clone(), &cluster.metadata, client, self.settings.probing);
            workers.insert(
                name.into(),
                Running { cluster_uid: uid.into(), access, impersonator, link, worker },
            );
        }))
    }

    async fn read_access(
        self: &Arc<Self>,
        cluster: &Cluster,
        reference: &Option<SecretReference>,
        field: &str,
    ) -> Result<Result<Access, String>> {
        let Some(reference) = reference else { return Ok(Err(format!("spec.{field} is not set"))) };
        let (secrets, key) = (
            self.watch_secrets(&reference.namespace),
            Key::new(&reference.namespace, &reference.name),
        );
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
        let mut watches = self.members.secrets.lock();
        let watch = watches.entry(namespace.into()).or_insert_with(|| {
            let query = Query::namespace(namespace);
            let store = Store::new(self.client.of::<Secret>(), query, typed);
            store.on_change(self.listener(Self::secret_changed));
            Watch::start(store)
        });
        watch.store.clone()
    }

    fn secret_changed(&self, change: &Change<Secret>) {
        for cluster in self.view.clusters.all() {
            if cluster
                .secrets()
                .any(|r| r.namespace == change.key.namespace && r.name == change.key.name)
            {
                self.queues.clusters.add(cluster.metadata.name().into());
            }
        }
    }
}

fn bearer(access: &Access) -> Result<HeaderValue, String> {
    let header = access.token().ok().and_then(|token| format!("Bearer {token}").parse().ok());
    let mut header: HeaderValue = header.ok_or("the impersonator's Secret has no usable token")?;
    header.set_sensitive(true);
    Ok(header)
}
