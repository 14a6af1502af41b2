//! Runs the sync worker: from the hub's objects, or from the checkpoint until those have been listed.

use std::{convert::Infallible, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ResourceInterpreterCustomization as Customization,
    ResourceInterpreterWebhookConfiguration as Configuration, Work, keys::annotation, names,
};
use flotilla_control::{Change, Client, Key, Query, Result, Store, typed, weak_listener};
use flotilla_sync::{HubView, Probing, Remote, Webhooks, Worker, concerns_worker};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};

use crate::{
    RETRY, Registration,
    checkpoint::{Checkpoint, Contents},
    heartbeat::HubContact,
};

/// The hub's objects that concern one cluster.
struct Stores {
    clusters: Arc<Store<Cluster>>,
    works: Arc<Store<Work>>,
    customizations: Arc<Store<Customization>>,
    webhooks: Arc<Store<Configuration>>,
}

impl Stores {
    /// With `contents`, they hold just that and are never run.
    fn new(hub: &Client, cluster: &str, contents: Option<Contents>) -> Self {
        let mut clusters = Store::new(hub.of::<Cluster>(), Query::named("", cluster), typed);
        let space = Query::namespace(&names::execution_namespace(cluster));
        let mut works = flotilla_sync::work_store(hub, space);
        let mut customizations = Store::new(hub.of::<Customization>(), Query::default(), typed);
        let mut webhooks = Store::new(hub.of::<Configuration>(), Query::default(), typed);
        if let Some(contents) = contents {
            webhooks = webhooks.filled_with(contents.webhooks);
            clusters = clusters.filled_with([contents.cluster]);
            works = works.filled_with(contents.works);
            customizations = customizations.filled_with(contents.customizations);
        }
        Self {
            clusters: clusters.into(),
            works: works.into(),
            customizations: customizations.into(),
            webhooks: webhooks.into(),
        }
    }
}

pub struct WorkerSupervisor {
    cluster: Key,
    /// The agent's Secret.
    secret: ObjectMeta,
    user: String,
    hub: Client,
    stores: Stores,
    member: Client,
    probing: Probing,
    is_in_contact: watch::Sender<bool>,
    /// `None` before the first heartbeat. It stays `Dismissed` until the hub accepts the agent.
    contact: Mutex<Option<HubContact>>,
    changed: Notify,
    /// With the UID of its Cluster and the ID of its hub.
    worker: Mutex<Option<((String, String), Worker)>>,
}

impl WorkerSupervisor {
    pub fn new(hub: &Client, member: &Client, own: &Registration, probing: Probing) -> Arc<Self> {
        let supervisor = Arc::new(Self {
            cluster: Key::new("", &own.cluster),
            secret: own.source.clone(),
            user: own.certificate.user.clone(),
            hub: hub.clone(),
            stores: Stores::new(hub, &own.cluster, None),
            member: member.clone(),
            probing,
            is_in_contact: watch::Sender::new(false),
            contact: Mutex::default(),
            changed: Notify::new(),
            worker: Mutex::default(),
        });
        let Stores { clusters, works, customizations, webhooks } = &supervisor.stores;
        clusters.on_change(weak_listener(&supervisor, |this, _| this.changed.notify_one()));
        customizations.on_change(weak_listener(&supervisor, Self::interpreter_changed));
        webhooks.on_change(weak_listener(&supervisor, Self::interpreter_changed));
        works.on_change(weak_listener(&supervisor, |this, change: &Change<Work>| {
            if let Some((_, worker)) = &*this.worker.lock()
                && concerns_worker(change)
            {
                worker.enqueue(change.key.clone());
            }
        }));
        supervisor
    }

    fn interpreter_changed<T>(&self, _: &Change<T>) {
        self.worker.lock().iter().for_each(|(_, worker)| worker.enqueue_all());
        self.changed.notify_one();
    }

    pub fn set(&self, contact: HubContact) {
        let is_in_contact = contact == HubContact::InContact;
        self.is_in_contact
            .send_if_modified(|was| std::mem::replace(was, is_in_contact) != is_in_contact);
        let mut known = self.contact.lock();
        // An unreachable hub says nothing about whether this agent is still registered.
        let stays_dismissed =
            *known == Some(HubContact::Dismissed) && contact == HubContact::CutOff;
        if !stays_dismissed && known.replace(contact) != Some(contact) {
            self.changed.notify_one();
        }
    }

    pub async fn run(&self) -> Infallible {
        let Stores { clusters, works, customizations, webhooks } = &self.stores;
        tokio::select! {
            never = clusters.run() => never,
            never = works.run() => never,
            never = customizations.run() => never,
            never = webhooks.run() => never,
            never = self.keep_worker() => never,
        }
    }

    async fn keep_worker(&self) -> Infallible {
        let Stores { clusters, works, customizations, webhooks } = &self.stores;
        let checkpoint =
            Arc::new(retrying(|| Checkpoint::open(&self.member, &self.secret, &self.user)).await);
        tokio::select! {
            biased;
            _ = async { tokio::join!(clusters.synced(), works.synced(), customizations.synced(), webhooks.synced()) } => {}
            never = self.work_from(&checkpoint) => match never {},
        }
        loop {
            retrying(|| async {
                match self.reconcile_worker(&checkpoint) {
                    Some(cluster) => {
                        checkpoint
                            .save_cluster(&cluster, &customizations.all(), &webhooks.all())
                            .await
                    }
                    None => checkpoint.clear().await,
                }
            })
            .await;
            self.changed.notified().await;
        }
    }

    /// The checkpoint may be long out of date, so it is used only once the hub has failed to answer.
    async fn work_from(&self, checkpoint: &Arc<Checkpoint>) -> Infallible {
        let mut worker = None;
        loop {
            let contact = *self.contact.lock();
            if contact == Some(HubContact::Dismissed) {
                worker = None;
                retrying(|| checkpoint.clear()).await;
            } else if contact == Some(HubContact::CutOff)
                && worker.is_none()
                && let Some(contents) = retrying(|| checkpoint.load()).await
            {
                info!(works = contents.works.len(), "repairing drift from the checkpoint");
                let cluster = contents.cluster.metadata.clone();
                let stores = Stores::new(&self.hub, &self.cluster.name, Some(contents));
                // This worker is never in contact, so it writes no status and deletes nothing.
                let remote =
                    Remote { contact: watch::channel(false).1, checkpoint: checkpoint.clone() };
                worker = Some(self.start_worker(&stores, &cluster, remote));
            }
            self.changed.notified().await;
        }
    }

    /// Returns the Cluster, if it has a worker.
    fn reconcile_worker(&self, checkpoint: &Arc<Checkpoint>) -> Option<Arc<Cluster>> {
        let is_dismissed = *self.contact.lock() == Some(HubContact::Dismissed);
        let cluster = self.stores.clusters.get(&self.cluster);
        let cluster = cluster.filter(|cluster| cluster.is_pull() && !is_dismissed);
        let identity = cluster.as_ref().and_then(|cluster| {
            let hub_id = cluster.metadata.annotation(annotation::HUB)?;
            Some((cluster.metadata.uid().to_owned(), hub_id.to_owned()))
        });
        let (works, mut slot) = (&self.stores.works, self.worker.lock());
        slot.take_if(|(running, _)| Some(&*running) != identity.as_ref());
        let (cluster, identity) = cluster.zip(identity)?;
        if let Some((_, worker)) = &*slot {
            worker.confirm(cluster.metadata.generation);
            if cluster.is_leaving() {
                // A deleted Work may be waiting for its Cluster's deletion, so requeue the Works.
                works.all().iter().for_each(|work| worker.enqueue(Key::of(&work.metadata)));
            }
        } else {
            let contact = self.is_in_contact.subscribe();
            let remote = Remote { contact, checkpoint: checkpoint.clone() };
            let worker = self.start_worker(&self.stores, &cluster.metadata, remote);
            // The worker takes out of the checkpoint the Works that the hub no longer has.
            let gone = checkpoint.works().into_iter().filter(|key| works.get(key).is_none());
            gone.for_each(|key| worker.enqueue(key));
            *slot = Some((identity, worker));
        }
        Some(cluster)
    }

    fn start_worker(&self, stores: &Stores, cluster: &ObjectMeta, remote: Remote) -> Worker {
        let view = HubView {
            id: cluster.annotation(annotation::HUB).unwrap_or_default().into(),
            clusters: stores.clusters.clone(),
            works: stores.works.clone(),
            customizations: stores.customizations.clone(),
            webhooks: Webhooks::new(stores.webhooks.clone(), None),
            deferral: Default::default(),
            starts: Default::default(),
            remote: Some(remote),
        };
        Worker::start(view, cluster, self.member.clone(), self.probing, false)
    }
}

async fn retrying<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => warn!(%error, "cannot use the checkpoint; retrying"),
        }
        sleep(RETRY.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
}
