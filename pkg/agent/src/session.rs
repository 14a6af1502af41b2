//! The tasks of one registration. A session keeps its cached Works through any outage of the hub.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use flotilla_api::{
    Cluster, MetaExt, ResourceInterpreterCustomization as Customization, Work, keys::annotation,
    names,
};
use flotilla_control::{Change, Client, Key, Query, Store, typed, weak_listener};
use flotilla_link::RouteError;
use flotilla_sync::{HubView, Probing, Worker, concerns_worker};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span};

use crate::{
    Registration,
    heartbeat::{self, HubContact},
    renewal, tunnel,
};

pub struct Session {
    hub: Client,
    registration: watch::Sender<Registration>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Session {
    pub fn start(
        registration: Registration,
        member: &Client,
        secrets: &Arc<Store<Secret>>,
        probing: Probing,
    ) -> Result<Self, RouteError> {
        let (hub, cluster) = (Client::new(&registration.hub)?, registration.cluster.clone());
        info!(cluster, hub = registration.hub.endpoint(), "the agent is starting");
        let (registration, secrets) = (watch::Sender::new(registration), secrets.clone());
        let (supervisor, current) =
            (WorkerSupervisor::new(&hub, member, &cluster, probing), registration.subscribe());
        let (link, span) = (hub.clone(), info_span!("agent", cluster));
        let task = async move {
            let redialled = Notify::new();
            tokio::select! {
                never = supervisor.clusters.run() => never,
                never = supervisor.works.run() => never,
                never = supervisor.customizations.run() => never,
                never = supervisor.keep_worker() => never,
                never = heartbeat::run(&link, &cluster, |contact| supervisor.set(contact)) => never,
                never = tunnel::keep_open(link.link(), supervisor.member.link(), current.clone(), &redialled) => never,
                never = renewal::run(&link, &secrets, current, &redialled) => never,
            }
        };
        let task = tokio::spawn(task.instrument(span));
        Ok(Self { hub, registration, _task: AbortOnDropHandle::new(task) })
    }

    pub fn is_for(&self, other: &Registration) -> bool {
        self.registration.borrow().certificate.user == other.certificate.user
    }

    /// Switches to a new certificate, which leaves open streams alone, or to a new route to the hub.
    pub fn follow(&self, new: Registration) -> Result<(), RouteError> {
        let old = self.registration.borrow().clone();
        if old.access != new.access || old.certificate != new.certificate {
            self.hub.link().reroute(&new.hub, old.access != new.access)?;
        }
        self.registration.send_replace(new);
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hub.link().close();
    }
}

/// The sync worker, and what it knows of the hub.
struct WorkerSupervisor {
    cluster: Key,
    clusters: Arc<Store<Cluster>>,
    works: Arc<Store<Work>>,
    customizations: Arc<Store<Customization>>,
    member: Client,
    probing: Probing,
    is_in_contact: watch::Sender<bool>,
    is_dismissed: AtomicBool,
    changed: Notify,
    /// With the UID of its Cluster and the ID of its hub.
    worker: Mutex<Option<((String, String), Worker)>>,
}

impl WorkerSupervisor {
    fn new(hub: &Client, member: &Client, cluster: &str, probing: Probing) -> Arc<Self> {
        let works = Query::namespace(&names::execution_namespace(cluster));
        let customizations = Store::new(hub.of::<Customization>(), Query::default(), typed);
        let supervisor = Arc::new(Self {
            cluster: Key::new("", cluster),
            clusters: Arc::new(Store::new(hub.of::<Cluster>(), Query::named("", cluster), typed)),
            works: Arc::new(flotilla_sync::work_store(hub, works)),
            customizations: Arc::new(customizations),
            member: member.clone(),
            probing,
            is_in_contact: watch::Sender::new(false),
            is_dismissed: AtomicBool::new(false),
            changed: Notify::new(),
            worker: Mutex::default(),
        });
        let notify = weak_listener(&supervisor, |this, _| this.changed.notify_one());
        supervisor.clusters.on_change(notify);
        supervisor.customizations.on_change(weak_listener(&supervisor, |this, _| {
            this.worker.lock().iter().for_each(|(_, worker)| worker.enqueue_all());
        }));
        supervisor.works.on_change(weak_listener(&supervisor, |this, change: &Change<Work>| {
            if concerns_worker(change) {
                this.worker
                    .lock()
                    .iter()
                    .for_each(|(_, worker)| worker.enqueue(change.key.clone()));
            }
        }));
        supervisor
    }

    fn set(&self, contact: HubContact) {
        let is_in_contact = contact == HubContact::InContact;
        self.is_in_contact
            .send_if_modified(|was| std::mem::replace(was, is_in_contact) != is_in_contact);
        // An unreachable hub says nothing about whether this agent is still registered.
        let is_dismissed = contact == HubContact::Dismissed;
        if contact != HubContact::CutOff
            && self.is_dismissed.swap(is_dismissed, Ordering::Relaxed) != is_dismissed
        {
            self.changed.notify_one();
        }
    }

    async fn keep_worker(&self) -> Infallible {
        self.works.synced().await;
        loop {
            self.reconcile_worker();
            self.changed.notified().await;
        }
    }

    fn reconcile_worker(&self) {
        let cluster = self.clusters.get(&self.cluster).filter(|cluster| cluster.is_pull());
        let cluster = cluster.filter(|_| !self.is_dismissed.load(Ordering::Relaxed));
        let hub_id =
            cluster.as_ref().and_then(|cluster| cluster.metadata.annotation(annotation::HUB));
        let mut slot = self.worker.lock();
        let Some((cluster, hub_id)) = cluster.as_ref().zip(hub_id) else {
            *slot = None;
            return;
        };
        let identity = (cluster.metadata.uid().to_owned(), hub_id.to_owned());
        if let Some((_, worker)) = slot.as_ref().filter(|(running, _)| *running == identity) {
            worker.confirm(cluster.metadata.generation);
            if cluster.is_leaving() {
                // A deleted Work may be waiting for its Cluster's deletion, so requeue the Works.
                self.works.all().iter().for_each(|work| worker.enqueue(Key::of(&work.metadata)));
            }
            return;
        }
        let view = HubView {
            id: hub_id.into(),
            clusters: self.clusters.clone(),
            works: self.works.clone(),
            customizations: self.customizations.clone(),
            deferral: Default::default(),
            starts: Default::default(),
            remote: Some(self.is_in_contact.subscribe()),
        };
        let worker =
            Worker::start(view, &cluster.metadata, self.member.clone(), self.probing, false);
        *slot = Some((identity, worker));
    }
}
