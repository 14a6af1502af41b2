//! What several controllers share. A controller asks its manager for each part that it uses, and a
//! part that nobody asks for is never started.

pub mod agents;
mod caches;
pub mod events;
mod finalizer_timeout;
mod lost_works;
mod pending_releases;
mod policy_warnings;
pub mod quota_status;
pub mod rbac;
mod reconcile_results;
pub mod rollouts;
mod scaler;
mod scoped_stores;
pub mod standalone_works;
mod templates;
pub mod work_writer;
mod workers;

use std::sync::Arc;

use flotilla_api::{Cluster, Work};
use flotilla_control::{Query, Shared, Store, typed};
use flotilla_sync::{StatusDeferral, Webhooks};

pub use self::{
    agents::Agents,
    caches::Caches,
    events::Recorder,
    finalizer_timeout::FinalizerTimeout,
    pending_releases::PendingReleases,
    policy_warnings::PolicyWarnings,
    quota_status::QuotaStatusWriter,
    rbac::Rbac,
    reconcile_results::{ReconcileResult, ReconcileResults, fingerprint},
    rollouts::RolloutCaches,
    scoped_stores::{ScopedStores, is_binding_status_change},
    standalone_works::{StandaloneWorks, new_work_metadata},
    templates::{TemplateCaches, is_template_status_change},
    work_writer::WorkWriter,
    workers::Workers,
};
use crate::{Config, Manager};

impl Shared<Config> for Store<Work> {
    fn start(manager: &mut Manager) -> Arc<Self> {
        manager.watch_last(flotilla_sync::work_store(&manager.client, Query::default()))
    }
}

impl Shared<Config> for Store<Cluster> {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let clusters = Store::new(manager.client.of::<Cluster>(), Query::default(), typed);
        manager.watch(clusters.indexed_by(flotilla_policy::index::cluster_keys))
    }
}

impl Shared<Config> for StatusDeferral {
    fn start(_: &mut Manager) -> Arc<Self> {
        Arc::default()
    }
}

impl Shared<Config> for Webhooks {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Self::new(manager.store(), Some(manager.client.clone()))
    }
}
