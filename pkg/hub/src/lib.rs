//! The hub's controllers. Internal to Flotilla.
//!
//! ```text
//! template + policy ──propagate──▶ claim ▸ binding ▸ one Work per cluster ──▶ sync workers
//! template's status ◀──── binding's status ◀──report──── Work statuses ◀──────────┘
//! ```
//!
//! Both queues are keyed by template, so all decisions about one object are made in order, in one
//! place. `triggers` says which change wakes which key. `bind`, `render`, `aggregate` and
//! `defaults` decide; the other modules read and write.

pub mod admission;
mod aggregate;
mod bind;
mod clusters;
mod dedicated;
mod defaults;
mod dispatch;
mod events;
mod install;
mod policies;
mod propagate;
mod render;
mod report;
mod retire;
mod selectors;
mod templates;
mod triggers;
mod twins;
mod works;

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use flotilla_api::{
    Cluster, ClusterPropagationPolicy, ClusterResourceBinding, ObjectId, PropagationPolicy,
    ResourceBinding, Work,
};
use flotilla_control::{Client, Key, Query, Queue, Store, discovery::Discovery, typed};
use flotilla_policy::Policy;
use flotilla_sync::HubView;
use parking_lot::Mutex;

pub use dedicated::signs_of_workloads;
pub use flotilla_sync::Probing;
pub use install::{InstallError, Webhook, install};

use crate::{bind::Binding, twins::Twins};

/// Templates in flight. More would only queue up in the apiserver.
const CONCURRENT_TEMPLATES: usize = 32;
/// Fewer than that, so that in a burst delivery outruns reporting.
const CONCURRENT_REPORTS: usize = 8;
const CONCURRENT_OTHERS: usize = 8;

pub struct Hub {
    client: Client,
    probing: Probing,
    discovery: Discovery,
    /// The Clusters and Works, which the sync workers share.
    view: HubView,
    policies: Twins<Policy>,
    /// Indexed by template.
    bindings: Twins<Binding>,
    templates: templates::Templates,
    members: clusters::Members,
    lost_works: works::LostWorks,
    /// What scheduling last decided for each template, on its way to the binding's status.
    verdicts: Mutex<HashMap<ObjectId, aggregate::Verdict>>,
    queues: Queues,
}

#[derive(Default)]
struct Queues {
    propagate: Queue<ObjectId>,
    report: Queue<ObjectId>,
    policies: Queue<Key>,
    clusters: Queue<String>,
    works: Queue<Key>,
}

impl Hub {
    /// `id` is what [`install`] returned.
    pub fn new(client: Client, id: &str, probing: Probing) -> Arc<Self> {
        let all = Query::default;
        let policies = |api| Store::new(api, all(), typed);
        let bindings = |api| {
            Store::new(api, all(), typed).indexed_by(|binding: &Binding| vec![binding.subject()])
        };
        let hub = Arc::new(Self {
            discovery: Discovery::new(client.clone()),
            view: HubView {
                id: id.into(),
                clusters: Arc::new(Store::new(client.of::<Cluster>(), all(), typed)),
                works: Arc::new(
                    Store::new(client.of::<Work>(), all(), typed).indexed_by(Work::subjects),
                ),
            },
            policies: Twins {
                namespaced: policies(client.of::<PropagationPolicy>()),
                cluster_wide: policies(client.of::<ClusterPropagationPolicy>()),
            },
            bindings: Twins {
                namespaced: bindings(client.of::<ResourceBinding>()),
                cluster_wide: bindings(client.of::<ClusterResourceBinding>()),
            },
            templates: templates::Templates::default(),
            members: clusters::Members::default(),
            lost_works: works::LostWorks::default(),
            verdicts: Mutex::default(),
            queues: Queues::default(),
            client,
            probing,
        });
        hub.connect_triggers();
        hub
    }

    /// Runs every controller until dropped.
    pub async fn run(self: Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.discovery.run() => never,
            never = self.view.clusters.run() => never,
            never = self.view.works.run() => never,
            never = self.policies.run() => never,
            never = self.bindings.run() => never,
            never = self.reconcile() => never,
        }
    }

    async fn reconcile(self: &Arc<Self>) -> Infallible {
        // An object that has not been listed yet would pass for one that was deleted.
        self.view.clusters.synced().await;
        self.view.works.synced().await;
        self.policies.synced().await;
        self.bindings.synced().await;
        self.namespaces_synced().await;
        let Queues { propagate, report, policies, clusters, works } = &self.queues;
        tokio::select! {
            never = self.follow_catalog() => never,
            never = propagate.run(CONCURRENT_TEMPLATES, |id| self.clone().propagate(id)) => never,
            never = report.run(CONCURRENT_REPORTS, |id| self.clone().report(id)) => never,
            never = policies.run(CONCURRENT_OTHERS, |key| self.clone().tend_policy(key)) => never,
            never = clusters.run(CONCURRENT_OTHERS, |name| self.clone().tend_cluster(name)) => never,
            never = works.run(CONCURRENT_OTHERS, |key| self.clone().tend_work(key)) => never,
        }
    }
}
