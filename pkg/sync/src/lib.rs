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
mod data;
mod drift;
mod fields;
mod finished;
mod interpret;
mod keep;
mod observed;
pub mod occupants;
mod ownership;
mod place;
mod pod_security;
mod prerequisites;
mod probe;
mod readiness;
mod reconcile;
mod remote;
mod repairs;
mod rush;
mod turnstile;
mod watches;
mod withdraw;
mod work_status;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, MetaExt, ResourceInterpreterCustomization, Work, keys::annotation, names,
};
use flotilla_control::{Client, Key, Query, Queue, Store, Tasks, discovery::Discovery};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

pub use place::is_conflict;
pub use readiness::Probing;
pub use remote::{Contact, concerns_worker};
pub use rush::Rush;
pub use turnstile::Turnstile;

/// Enough to hide a slow link's round trips, few enough to spare a small member.
const CONCURRENT_WORKS: usize = 8;

/// The hub, as a worker needs it. Whoever owns the stores keeps them current.
#[derive(Clone)]
pub struct HubView {
    /// Tells this hub's objects from those of another that shares the member.
    pub id: Arc<str>,
    pub clusters: Arc<Store<Cluster>>,
    /// A [`work_store`].
    pub works: Arc<Store<Work>>,
    pub customizations: Arc<Store<ResourceInterpreterCustomization>>,
    /// Set in an agent, whose stores may be stale and which may write only statuses.
    pub remote: Option<Contact>,
    pub rush: Rush,
    /// For the first lists of workers that have nothing new to deliver.
    pub starts: Turnstile,
}

/// Indexed by [`Work::subjects`], and by [`Work::needs`].
pub fn work_store(hub: &Client, query: Query) -> Store<Work> {
    Store::whole(hub.of::<Work>(), query).indexed_by(Work::subjects).indexed_by_needs(Work::needs)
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

/// A burst fills such a map in each of a thousand members.
fn give_back_room<K, V>(map: &mut HashMap<K, V>) {
    if map.is_empty() {
        *map = HashMap::new();
    }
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
            watches: watches::Watches::default(),
            repairs: repairs::Repairs::default(),
            journal: drift::Journal::default(),
            held: rush::HeldReports::default(),
            round_trip: watch::Sender::new(None),
            autoscalers: autoscalers::store(&client),
            data_owners: data::DataOwners::default(),
            cleaned_up: finished::CleanedUp::default(),
            capacity: capacity::Capacity::new(&client),
            queue: Queue::default(),
            may_begin: Notify::new(),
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

    /// Whether a Work's report was held back by a [`Rush`], and will come. A member that has
    /// stopped answering gives none.
    pub fn owes_report(&self, work: &Key) -> bool {
        self.round_trip().is_some() && self.member.held.is_owed(work)
    }

    /// Has the worker look at one of its Works again.
    pub fn notify(&self, work: Key) {
        self.member.hurry(work);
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
    watches: watches::Watches,
    repairs: repairs::Repairs,
    autoscalers: Store<autoscalers::Autoscaler>,
    data_owners: data::DataOwners,
    cleaned_up: finished::CleanedUp,
    journal: drift::Journal,
    held: rush::HeldReports,
    capacity: capacity::Capacity,
    /// Set if the last probe passed, without the damping that the Ready condition has.
    round_trip: watch::Sender<Option<Duration>>,
    queue: Queue<Key>,
    may_begin: Notify,
}

impl Member {
    async fn run(self: Arc<Self>, probing: Probing) -> Infallible {
        let mut tasks = Tasks::of(&self);
        tasks.spawn(|it| async move { it.report_status(probing).await });
        tasks.spawn(Self::sync);
        tasks.run().await
    }

    /// The probe goes first, so that all else shares the connection that it opened.
    async fn sync(self: Arc<Self>) -> Infallible {
        self.revisit_works();
        self.reachable().await;
        let caught_up = async {
            self.capacity.listed().await;
            self.queue.drained().await;
        };
        let admission = self.hub.starts.pass(|| self.may_begin.notify_one(), caught_up);
        let work = async {
            self.may_begin.notified().await;
            let mut tasks = Tasks::of(&self);
            tasks.spawn(|it| async move { it.discovery.run().await });
            tasks.spawn(|it| async move { it.capacity.run().await });
            tasks.spawn(|it| async move {
                it.queue.run(CONCURRENT_WORKS, |key| it.clone().reconcile(key)).await
            });
            tokio::select! {
                never = tasks.run() => never,
                never = self.autoscalers.run() => never,
                never = self.follow_catalog() => never,
                never = self.catch_up_on_contact() => never,
                never = self.release_reports() => never,
            }
        };
        tokio::join!(work, admission).0
    }

    /// Those that have yet to be applied go first.
    fn revisit_works(&self) {
        for work in self.hub.works.in_namespace(&self.namespace) {
            match work.applied_condition().is_none() && !work.is_suspended() {
                true => self.hurry(Key::of(&work.metadata)),
                false => self.queue.add_background(Key::of(&work.metadata)),
            }
        }
    }

    fn hurry(&self, work: Key) {
        self.queue.add(work);
        self.may_begin.notify_one();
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
