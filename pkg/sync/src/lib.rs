//! One member's sync worker. Internal to Flotilla.
//!
//! ```text
//! Works in karmada-es-NAME ──▶ queue ──▶ place or withdraw ──▶ member
//!            ▲                   ▲                               │
//!            └── Work status ────┴───── watches on managed objects
//!
//! probe, discovery, nodes and Pods ──▶ Cluster status
//! ```
//!
//! A worker has its own queue and connections, so a slow member delays no other.

mod autoscalers;
mod capacity;
mod cluster_status;
mod drift;
mod fields;
mod interpret;
mod keep;
mod observed;
pub mod occupants;
mod ownership;
mod place;
mod prerequisites;
mod readiness;
mod reconcile;
mod remote;
mod repairs;
mod withdraw;
mod work_status;

use std::{convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, MetaExt, ResourceInterpreterCustomization, Work, keys::annotation, names,
};
use flotilla_control::{Client, Key, Queue, Store, discovery::Discovery};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

pub use place::is_conflict;
pub use readiness::Probing;
pub use remote::{Contact, concerns_worker};

/// Enough to hide a slow link's round trips, few enough to spare a small member.
const CONCURRENT_WORKS: usize = 8;

/// The hub, as a worker needs it. Whoever owns the stores keeps them current.
#[derive(Clone)]
pub struct HubView {
    /// Tells this hub's objects from those of another that shares the member.
    pub id: Arc<str>,
    pub clusters: Arc<Store<Cluster>>,
    /// Indexed by [`Work::subjects`], and by [`Work::needs`].
    pub works: Arc<Store<Work>>,
    pub customizations: Arc<Store<ResourceInterpreterCustomization>>,
    /// Set in an agent, whose stores may be stale and which may write only statuses.
    pub remote: Option<Contact>,
}

/// Reads a hub's ID. It is an annotation, so that a hub restored object by object keeps it.
pub async fn hub_id(hub: &Client) -> flotilla_control::Result<Option<String>> {
    let system = hub.of::<Namespace>().get::<Namespace>("", names::SYSTEM_NAMESPACE).await?;
    Ok(system.map(|Namespace { metadata, .. }| {
        metadata.annotation(annotation::HUB).unwrap_or(metadata.uid()).into()
    }))
}

/// What tells one cluster from another: the UID of its kube-system Namespace.
pub async fn cluster_id(cluster: &Client) -> flotilla_control::Result<String> {
    let system = cluster.of::<Namespace>().get::<Namespace>("", "kube-system").await?;
    Ok(system.map(|namespace| namespace.metadata.uid().into()).unwrap_or_default())
}

/// A running worker. Dropping it stops the worker.
pub struct Worker {
    member: Arc<Member>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Worker {
    pub fn start(hub: HubView, cluster: &ObjectMeta, client: Client, probing: Probing) -> Self {
        let (generation, cluster) = (watch::Sender::new(cluster.generation), cluster.name());
        let member = Arc::new(Member {
            cluster: Key::new("", cluster),
            namespace: names::execution_namespace(cluster),
            discovery: Discovery::new(client.clone()),
            watches: observed::Watches::default(),
            repairs: repairs::Repairs::default(),
            journal: drift::Journal::default(),
            round_trip: watch::Sender::new(None),
            autoscalers: autoscalers::store(&client),
            queue: Queue::default(),
            generation,
            hub,
            client,
        });
        member.follow_autoscalers();
        let task = tokio::spawn(
            member.clone().run(probing).instrument(info_span!(parent: None, "member", cluster)),
        );
        Self { member, _task: AbortOnDropHandle::new(task) }
    }

    /// Tells the worker that its link is also the one that this generation of the Cluster describes.
    pub fn confirm(&self, generation: Option<i64>) {
        self.member
            .generation
            .send_if_modified(|known| std::mem::replace(known, generation) != generation);
    }

    /// `None` unless the last probe passed.
    pub fn round_trip(&self) -> Option<Duration> {
        *self.member.round_trip.borrow()
    }

    /// How many Works wait for their turn.
    pub fn backlog(&self) -> usize {
        self.member.queue.depth()
    }

    /// Has the worker look at one of its Works again.
    pub fn notify(&self, work: Key) {
        self.member.queue.add(work);
    }

    /// Has the worker look at all of them, because what their kinds mean has changed.
    pub fn revisit(&self) {
        self.member.revisit_works();
    }
}

struct Member {
    hub: HubView,
    cluster: Key,
    /// The newest generation of the Cluster that `client` is known to be right for.
    generation: watch::Sender<Option<i64>>,
    /// The execution namespace.
    namespace: String,
    client: Client,
    discovery: Discovery,
    watches: observed::Watches,
    repairs: repairs::Repairs,
    autoscalers: Store<autoscalers::Autoscaler>,
    journal: drift::Journal,
    /// Set if the last probe passed, without the damping that the Ready condition has.
    round_trip: watch::Sender<Option<Duration>>,
    queue: Queue<Key>,
}

impl Member {
    async fn run(self: Arc<Self>, probing: Probing) -> Infallible {
        self.revisit_works();
        let capacity = capacity::Capacity::new(&self.client);
        // The probe goes first, so that all else shares the connection that it opened.
        let watch_member = async {
            self.reachable().await;
            tokio::select! {
                never = self.discovery.run() => never,
                never = self.follow_catalog() => never,
                never = capacity.run() => never,
                never = self.autoscalers.run() => never,
            }
        };
        tokio::select! {
            never = self.report_status(probing, &capacity) => never,
            never = watch_member => never,
            never = self.catch_up_on_contact() => never,
            never = self.queue.run(CONCURRENT_WORKS, |key| self.clone().reconcile(key)) => never,
        }
    }

    fn revisit_works(&self) {
        for work in self.hub.works.in_namespace(&self.namespace) {
            self.queue.add_background(Key::of(&work.metadata));
        }
    }

    async fn reachable(&self) {
        let _ = self.round_trip.subscribe().wait_for(Option::is_some).await;
    }

    /// A kind that appears may be what a Work waits for; one that goes takes its objects along unseen.
    async fn follow_catalog(&self) -> Infallible {
        let mut catalogs = self.discovery.subscribe();
        loop {
            if let Some(catalog) = self.discovery.current() {
                if self.watches.drop_unserved(&catalog) {
                    self.revisit_works();
                }
                self.queue.retry_failed();
            }
            let _ = catalogs.changed().await;
        }
    }
}
