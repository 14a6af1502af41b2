//! The hub's controllers. Internal to Flotilla.
//!
//! ```text
//! template + policy ──propagation──▶ claim ▸ binding ▸ one Work per cluster ──▶ sync workers
//! template's status ◀── binding's status ◀──binding_status── Work statuses ◀──────────┘
//! ```
//!
//! [`controllers`] lists them, and `state` has what they share. Only the leader runs them. Every
//! replica keeps [`ClusterClients`], and answers [`admission`] reviews.

mod addons;
pub mod admission;
mod cluster_clients;
mod clusters;
pub mod controllers;
mod dedicated;
mod defaults;
mod helm_release;
mod install;
mod messages;
mod metrics_api;
mod policy_checker;
mod replicas;
mod restored;
mod state;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use flotilla_api::{Cluster, Work};
use flotilla_control::{Client, Election, Fence, Store};
use tokio::time::timeout;
use tracing::{info, warn};

pub use addons::AddonRewriter;
pub use cluster_clients::ClusterClients;
pub use controllers::propagation::EvictionRate;
pub use dedicated::signs_of_workloads;
pub use flotilla_autoscaler::{Settings as Autoscaling, sample::Readiness};
pub use flotilla_sync::{Probing, hub_id};
pub use install::{InstallError, Webhook, install};
pub use metrics_api::FleetMetrics;
pub use policy_checker::PolicyChecker;
pub use replicas::{Replica, ReplicaError};
pub use restored::Restore;

/// A replica that leads at once lists once. One that stands by must check its caches again.
const STANDBY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Settings {
    pub probing: Probing,
    /// How long an agent may be silent before its cluster's readiness is Unknown.
    pub agent_grace: Duration,
    /// The most Normal events to record, on average. Warnings have no limit.
    pub success_events_per_second: u32,
    pub eviction_rate: EvictionRate,
    pub autoscaling: Autoscaling,
}

/// The configuration that every controller can read.
#[derive(Clone)]
pub struct Config {
    /// What [`install`] returned.
    pub hub_id: Arc<str>,
    pub settings: Settings,
    pub cluster_clients: Arc<ClusterClients>,
    pub fence: Fence,
}

pub type Manager = flotilla_control::Manager<Config>;

/// A manager with no controllers yet, which writes only while the fence is open.
pub fn manager(client: &Client, config: Config) -> Manager {
    let mut manager = Manager::new(client.behind(&config.fence), config);
    // Started first, so that `store()` gives the ones that have indexes.
    manager.shared::<Store<Work>>();
    manager.shared::<Store<Cluster>>();
    manager
}

/// Runs the controllers whenever this replica leads, and keeps their caches warm meanwhile.
/// `hub_id` is what [`install`] returned.
pub async fn lead(
    client: Client,
    hub_id: &str,
    settings: Settings,
    cluster_clients: Arc<ClusterClients>,
    election: Election,
) -> Infallible {
    loop {
        // Each term has its own caches, so that nothing which a controller remembers is out of date.
        let fence = Fence::default();
        let mut winning = pin!(election.win(&fence));
        let won = timeout(STANDBY_DELAY, &mut winning).await;
        let leading = async {
            let mut term = match won {
                Ok(term) => term,
                Err(_) => winning.await,
            };
            info!("this replica leads");
            term.hold().await
        };
        let (cluster_clients, fence) = (cluster_clients.clone(), fence.clone());
        let config = Config { hub_id: hub_id.into(), settings, cluster_clients, fence };
        let mut manager = manager(&client, config);
        controllers::register_all(&mut manager);
        tokio::select! {
            never = manager.run() => match never {},
            () = leading => warn!("another replica has taken the lead"),
        }
    }
}
