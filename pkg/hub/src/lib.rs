//! The hub's controllers. Internal to Flotilla.
//!
//! ```text
//! template + policy ──propagate──▶ claim ▸ binding ▸ one Work per cluster ──▶ sync workers
//! template's status ◀──── binding's status ◀──report──── Work statuses ◀──────────┘
//! ```
//!
//! Both queues are keyed by template, so all decisions about one object are made in order, in one
//! place. `triggers` says which change wakes which key. The planner, `aggregate` and `defaults`
//! decide; the other modules read and write. Only the leader runs them; every replica keeps [`Ways`].

pub mod admission;
mod agents;
mod aggregate;
mod announce;
mod caches;
mod clusters;
mod counts;
mod dedicated;
mod defaults;
mod dispatch;
mod events;
mod evictions;
mod grounds;
mod install;
mod observe;
mod policies;
mod propagate;
mod rbac;
mod rebalance;
mod replicas;
mod report;
mod restored;
mod retire;
mod room;
mod selectors;
mod templates;
mod triggers;
mod twins;
mod ways;
mod works;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding,
    ClusterTaintPolicy, ObjectId, OverridePolicy, PropagationPolicy, ResourceBinding,
    ResourceInterpreterCustomization, Work, WorkloadRebalancer,
};
use flotilla_control::{
    Client, Election, Fence, Key, Query, Queue, Store, discovery::Discovery, typed,
};
use flotilla_interpreter::Definition;
use flotilla_planner::{Binding, Fault};
use flotilla_policy::{Override, Policy};
use flotilla_sync::HubView;
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequest,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use tracing::{info, warn};

pub use dedicated::signs_of_workloads;
pub use evictions::Pacing;
pub use flotilla_sync::{Probing, hub_id};
pub use install::{InstallError, Webhook, install};
pub use replicas::{Replica, ReplicaError};
pub use restored::mark_restored;
pub use selectors::complaint as selector_complaint;
pub use ways::Ways;

use crate::twins::Twins;

/// Templates in flight. More would only queue up in the apiserver.
const CONCURRENT_TEMPLATES: usize = 32;
/// Fewer than that, so that in a burst delivery outruns reporting.
const CONCURRENT_REPORTS: usize = 8;
const CONCURRENT_OTHERS: usize = 8;

#[derive(Clone, Copy)]
pub struct Settings {
    pub probing: Probing,
    /// How long an agent may be silent before its cluster's readiness is Unknown.
    pub agent_grace: Duration,
    /// The most Normal events to record, on average. Warnings have no limit.
    pub success_events_per_second: u32,
    pub pacing: Pacing,
}

/// Runs the controllers whenever this replica leads. `id` is what [`install`] returned.
pub async fn lead(
    client: Client,
    id: &str,
    settings: Settings,
    ways: Arc<Ways>,
    election: Election,
) -> Infallible {
    loop {
        let mut term = election.win().await;
        info!("this replica leads");
        // Each term lists afresh, since what it knew in an earlier one may be older than what the
        // last leader acted on.
        let hub = Hub::new(&client, term.fence.clone(), id, settings, ways.clone());
        tokio::select! {
            never = Box::pin(hub.run()) => match never {},
            () = term.hold() => warn!("another replica has taken the lead"),
        }
    }
}

struct Hub {
    /// Behind `fence`.
    client: Client,
    fence: Fence,
    began: Instant,
    ways: Arc<Ways>,
    settings: Settings,
    discovery: Discovery,
    /// The Clusters and Works, which the sync workers share.
    view: HubView,
    policies: Twins<Policy>,
    overrides: Twins<Override>,
    /// Indexed by template, and by dependencies as needs.
    bindings: Twins<Binding>,
    /// Indexed by [`Definition::key`].
    definitions: Store<Definition>,
    rebalancers: Store<WorkloadRebalancer>,
    taint_policies: Store<ClusterTaintPolicy>,
    evictions: evictions::Evictions,
    stopwatch: observe::Stopwatch,
    room: room::Room,
    events: events::Recorder,
    templates: templates::Templates,
    members: clusters::Members,
    rbac: rbac::Rbac,
    leases: agents::Leases,
    requests: Store<CertificateSigningRequest>,
    lost_works: works::LostWorks,
    /// What was last decided for each template, on its way to the binding's status.
    verdicts: Mutex<HashMap<ObjectId, aggregate::Verdict>>,
    /// The few templates whose last turn met a fault.
    faults: Mutex<HashMap<ObjectId, Vec<Fault>>>,
    queues: Queues,
}

#[derive(Default)]
struct Queues {
    propagate: Queue<ObjectId>,
    report: Queue<ObjectId>,
    policies: Queue<Key>,
    clusters: Queue<String>,
    works: Queue<Key>,
    requests: Queue<Key>,
    rebalancers: Queue<Key>,
    policy_counts: Queue<Key>,
    override_counts: Queue<Key>,
    /// Clusters whose capacity has come to show the replicas that they started.
    settled: Queue<String>,
}

impl Hub {
    fn new(
        client: &Client,
        fence: Fence,
        id: &str,
        settings: Settings,
        ways: Arc<Ways>,
    ) -> Arc<Self> {
        let (client, all) = (client.behind(&fence), Query::default);
        let policies = |api| Store::new(api, all(), Policy::decode);
        let overrides = |api| Store::new(api, all(), typed);
        let bindings = |api| {
            Store::new(api, all(), typed)
                .indexed_by(|binding: &Binding| vec![binding.subject()])
                .indexed_by_needs(Binding::needs)
        };
        let hub = Arc::new(Self {
            discovery: Discovery::new(client.clone()),
            view: HubView {
                id: id.into(),
                remote: None,
                clusters: Arc::new(Store::new(client.of::<Cluster>(), all(), typed)),
                works: Arc::new(
                    Store::new(client.of::<Work>(), all(), typed)
                        .indexed_by(Work::subjects)
                        .indexed_by_needs(Work::needs),
                ),
                customizations: Arc::new(Store::new(
                    client.of::<ResourceInterpreterCustomization>(),
                    all(),
                    typed,
                )),
            },
            policies: Twins {
                namespaced: policies(client.of::<PropagationPolicy>()),
                cluster_wide: policies(client.of::<ClusterPropagationPolicy>()),
            },
            bindings: Twins {
                namespaced: bindings(client.of::<ResourceBinding>()),
                cluster_wide: bindings(client.of::<ClusterResourceBinding>()),
            },
            overrides: Twins {
                namespaced: overrides(client.of::<OverridePolicy>()),
                cluster_wide: overrides(client.of::<ClusterOverridePolicy>()),
            },
            definitions: Store::new(
                client.of::<CustomResourceDefinition>(),
                all(),
                Definition::decode,
            )
            .indexed_by(|it| vec![Definition::key(&it.group, &it.kind)]),
            rebalancers: Store::new(client.of::<WorkloadRebalancer>(), all(), typed),
            taint_policies: Store::new(client.of::<ClusterTaintPolicy>(), all(), typed),
            evictions: evictions::Evictions::default(),
            stopwatch: observe::Stopwatch::default(),
            room: room::Room::default(),
            events: events::Recorder::new(settings.success_events_per_second),
            templates: templates::Templates::default(),
            members: clusters::Members::default(),
            rbac: rbac::Rbac::new(&client),
            leases: agents::Leases::new(&client),
            requests: agents::request_store(&client),
            lost_works: works::LostWorks::default(),
            verdicts: Mutex::default(),
            faults: Mutex::default(),
            queues: Queues::default(),
            began: Instant::now(),
            client,
            fence,
            ways,
            settings,
        });
        hub.connect_triggers();
        hub
    }

    /// Runs every controller until dropped.
    async fn run(self: Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.discovery.run() => never,
            never = self.view.clusters.run() => never,
            never = self.view.works.run() => never,
            never = self.view.customizations.run() => never,
            never = self.definitions.run() => never,
            never = self.rebalancers.run() => never,
            never = self.taint_policies.run() => never,
            never = self.observe() => never,
            never = self.overrides.run() => never,
            never = self.events.run(&self.client) => never,
            never = self.policies.run() => never,
            never = self.bindings.run() => never,
            never = self.rbac.run() => never,
            never = self.leases.store.run() => never,
            never = self.requests.run() => never,
            never = self.reconcile() => never,
        }
    }

    async fn reconcile(self: &Arc<Self>) -> Infallible {
        // An object that has not been listed yet would pass for one that was deleted.
        self.view.clusters.synced().await;
        self.view.works.synced().await;
        self.view.customizations.synced().await;
        self.definitions.synced().await;
        self.overrides.synced().await;
        self.taint_policies.synced().await;
        self.policies.synced().await;
        self.bindings.synced().await;
        self.leases.store.synced().await;
        for store in self.rbac.stores() {
            store.synced().await;
        }
        self.namespaces_synced().await;
        self.open_ledger();
        let Queues {
            propagate,
            report,
            policies,
            clusters,
            works,
            requests,
            rebalancers,
            policy_counts,
            override_counts,
            settled,
        } = &self.queues;
        tokio::select! {
            never = self.follow_catalog() => never,
            never = self.pace_evictions() => never,
            never = propagate.run(CONCURRENT_TEMPLATES, |id| self.clone().propagate(id)) => never,
            never = report.run(CONCURRENT_REPORTS, |id| self.clone().report(id)) => never,
            never = policies.run(CONCURRENT_OTHERS, |key| self.clone().tend_policy(key)) => never,
            never = clusters.run(CONCURRENT_OTHERS, |name| self.clone().tend_cluster(name)) => never,
            never = works.run(CONCURRENT_OTHERS, |key| self.clone().tend_work(key)) => never,
            never = rebalancers.run(1, |key| self.clone().rebalance(key)) => never,
            never = policy_counts.run(1, |key| self.clone().count_policy(key)) => never,
            never = override_counts.run(1, |key| self.clone().count_override(key)) => never,
            never = settled.run(1, |name| self.clone().settle(name)) => never,
            never = requests.run(1, |key| self.clone().answer_request(key)) => never,
        }
    }
}
