//! The Helm releases that are being installed, upgraded, rolled back or uninstalled.

use std::sync::Arc;

use flotilla_control::{Partial, Query, Shared, Store, typed};
use k8s_openapi::api::core::v1::Secret;

use crate::{Config, Manager, helm_release::PENDING};

pub struct PendingReleases {
    /// The metadata of their Secrets.
    pub secrets: Arc<Store<Partial>>,
}

impl Shared<Config> for PendingReleases {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let labels =
            format!("owner=helm,status in ({})", PENDING.map(|(status, _)| status).join(","));
        let query = Query { labels, metadata_only: true, ..Query::default() };
        let secrets = Store::new(manager.client.of::<Secret>(), query, typed);
        Arc::new(Self { secrets: manager.watch_without_waiting(secrets) })
    }
}
