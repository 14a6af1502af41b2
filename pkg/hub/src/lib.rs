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

mod addons;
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
mod fate;
mod finalizers;
mod grounds;
mod helm;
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
mod run;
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
    ResourceInterpreterCustomization, WorkloadRebalancer,
};
use flotilla_control::{
    Client, Election, Fence, Key, Query, Queue, Store, discovery::Discovery, typed,
};
use flotilla_interpreter::Definition;
use flotilla_planner::{Binding, Fault};
use flotilla_policy::{Override, Policy};
use flotilla_sync::{HubView, Rush, Turnstile};
use k8s_openapi::{
    api::certificates::v1::CertificateSigningRequest,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use tracing::{info, warn};

pub use addons::Addons;
pub use dedicated::signs_of_workloads;
pub use evictions::Pacing;
pub use flotilla_sync::{Probing, hub_id};
pub use install::{InstallError, Webhook, install};
pub use replicas::{Replica, ReplicaError};
pub use restored::mark_restored;
pub use selectors::complaint as selector_complaint;
pub use ways::Ways;

use crate::twins::Twins;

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
            never = hub.run() => match never {},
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
    fleet_changes: triggers::FleetChanges,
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
            Store::whole(api, all())
                .indexed_by(|binding: &Binding| vec![binding.subject()])
                .indexed_by_needs(Binding::needs)
        };
        let hub = Arc::new(Self {
            discovery: Discovery::new(client.clone()),
            view: HubView {
                id: id.into(),
                remote: None,
                clusters: Arc::new(Store::new(client.of::<Cluster>(), all(), typed)),
                works: Arc::new(flotilla_sync::work_store(&client, all())),
                rush: Rush::default(),
                starts: Turnstile::default(),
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
            fleet_changes: triggers::FleetChanges::default(),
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
}
