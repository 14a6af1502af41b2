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
mod checkpoint;
mod cluster_status;
mod copies;
mod data;
mod deferral;
mod desired;
mod drift;
mod endpoints;
mod execution_space;
mod fields;
mod finished;
mod interpret;
mod observed;
pub mod occupants;
mod ownership;
mod place;
mod pod_security;
mod prerequisites;
mod probe;
mod problem;
mod readiness;
mod reconcile;
mod remote;
mod repairs;
mod sampler;
mod throttle;
mod timed_semaphore;
mod unschedulable;
mod webhooks;
mod withdraw;
mod work_status;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, MetaExt, ResourceInterpreterCustomization, Work, keys::annotation, names,
};
use flotilla_control::{Client, Key, Query, Store, Tasks};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use cluster_status::ClusterStatusReporter;
pub use deferral::StatusDeferral;
use execution_space::ExecutionSpace;
pub use execution_space::{concerns_worker, is_assumed};
pub use readiness::Probing;
use reconcile::WorkReconciler;
pub use remote::{Remote, WorkCheckpoint};
pub use sampler::{MetricsError, MetricsRequest, SampleRequest, Sampler};
pub use timed_semaphore::TimedSemaphore;
pub use webhooks::{Decided, Webhooks};
pub use work_status::is_conflict;

/// The hub, as a worker needs it. Whoever owns the stores keeps them current.
#[derive(Clone)]
pub struct HubView {
    /// Tells this hub's objects from those of another that shares the member.
    pub id: Arc<str>,
    pub clusters: Arc<Store<Cluster>>,
    /// A [`work_store`].
    pub works: Arc<Store<Work>>,
    pub customizations: Arc<Store<ResourceInterpreterCustomization>>,
    pub webhooks: Arc<Webhooks>,
    /// Set in an agent, whose stores may be stale and which may write only statuses.
    pub remote: Option<Remote>,
    pub deferral: StatusDeferral,
    /// Limits the concurrent first lists of workers that have nothing new to deliver.
    pub starts: TimedSemaphore,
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

/// Frees an empty map's memory, since a burst grows one in each of a thousand members.
fn shrink_if_empty<K, V>(map: &mut HashMap<K, V>) {
    if map.is_empty() {
        *map = HashMap::new();
    }
}

/// A running worker. Dropping it stops the worker.
pub struct Worker {
    space: Arc<ExecutionSpace>,
    status: Arc<ClusterStatusReporter>,
    works: Arc<WorkReconciler>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Worker {
    /// `is_replacement` says that the member had a worker with other credentials. A failure then shows
    /// at once, without waiting for the threshold.
    pub fn start(
        hub: HubView,
        cluster: &ObjectMeta,
        client: Client,
        probing: Probing,
        is_replacement: bool,
    ) -> Self {
        let space = Arc::new(ExecutionSpace::new(hub, cluster.name()));
        let status =
            Arc::new(ClusterStatusReporter::new(space.clone(), client.clone(), cluster.generation));
        let works = Arc::new(WorkReconciler::new(space.clone(), status.clone(), client, probing));
        let (reporter, reconciler) = (status.clone(), works.clone());
        let run = async move {
            let mut tasks = Tasks::default();
            tasks.spawn(async move { reporter.run(probing, is_replacement).await });
            tasks.spawn(reconciler.run());
            tasks.run().await
        };
        let span = info_span!(parent: None, "member", cluster = cluster.name());
        let _task = AbortOnDropHandle::new(tokio::spawn(run.instrument(span)));
        Self { space, status, works, _task }
    }

    /// Tells the worker that its connection is still valid for this generation of the Cluster.
    pub fn confirm(&self, generation: Option<i64>) {
        let is_new = |known: &mut _| std::mem::replace(known, generation) != generation;
        self.status.generation.send_if_modified(is_new);
    }

    /// `None` unless the last probe passed.
    pub fn round_trip(&self) -> Option<Duration> {
        self.status.round_trip()
    }

    /// How many Works wait to be reconciled.
    pub fn backlog(&self) -> usize {
        self.space.queue.depth()
    }

    /// Whether a Work's report was held back by a [`StatusDeferral`], and will come. A member that has
    /// stopped answering gives none.
    pub fn owes_report(&self, work: &Key) -> bool {
        self.round_trip().is_some() && self.works.held.is_owed(work)
    }

    /// Enqueues one Work.
    pub fn enqueue(&self, work: Key) {
        self.space.enqueue(work);
    }

    /// Enqueues a Work that was applied and owes only its first status. That waits behind
    /// deliveries, but no longer than a deferred status does.
    pub fn enqueue_report(&self, work: Key) {
        self.space.queue.add_after(work.clone(), deferral::TIMEOUT);
        self.space.queue.add_background(work);
    }

    /// Enqueues every Work, after an interpreter customization or webhook has changed.
    pub fn enqueue_all(&self) {
        self.space.enqueue_all();
    }
}
