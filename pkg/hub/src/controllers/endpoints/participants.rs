//! The clusters that give and get a Service's endpoints.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, MultiClusterService, Work,
    condition::{APPLIED, IN_SYNC},
    endpoints::CollectedSlice,
    names,
};
use flotilla_control::Key;
use flotilla_planner::{
    Template, View,
    endpoints::{Provided, down_from},
    render,
};
use flotilla_policy::{is_within_reach, tenants::has_cluster};
use k8s_openapi::jiff::Timestamp;

use super::{EndpointsController, export_id, service_id};

/// The derived Service's name must be a DNS label.
const MAX_NAME: usize = 63;

/// A cluster whose endpoints are wanted.
pub struct Provider {
    pub cluster: Arc<Cluster>,
    /// Its collecting Work, once that exists.
    pub collector: Option<Arc<Work>>,
}

impl Provider {
    pub fn name(&self) -> &str {
        self.cluster.metadata.name()
    }

    /// `None` while they are unknown, and what was delivered must stay as it is.
    pub fn slices(&self) -> Option<&[CollectedSlice]> {
        self.stored_slices().filter(|_| self.restored_at().is_none())
    }

    pub fn provides<'a>(&'a self, service: &'a Key, is_down: bool) -> Option<Provided<'a>> {
        // A backup may be old, but nothing of a cluster that is down is of use anyway.
        let slices = if is_down { self.stored_slices() } else { self.slices() }?;
        let (namespace, service) = (&*service.namespace, &*service.name);
        Some(Provided { namespace, service, provider: self.name(), slices, is_down })
    }

    pub fn down_from<'a>(
        &self,
        witnesses: impl IntoIterator<Item = &'a Cluster>,
        has_endpoints: impl FnOnce() -> bool,
    ) -> Option<Timestamp> {
        if self.cluster.is_ready() {
            return None;
        }
        down_from(&self.cluster, witnesses, has_endpoints(), self.restored_at())
    }

    fn stored_slices(&self) -> Option<&[CollectedSlice]> {
        self.collector.as_ref()?.status.as_ref()?.endpoint_slices.as_deref()
    }

    /// When its slices came from a backup, unless it has reported since.
    fn restored_at(&self) -> Option<Timestamp> {
        let unverified = self.collector.as_ref().filter(|work| work.is_unverified())?;
        Some(unverified.condition(IN_SYNC)?.last_transition_time.0)
    }
}

/// An Event's reason, and a cause.
type Obstacle = (&'static str, &'static str);

/// The clusters that take part in one MultiClusterService.
#[derive(Default)]
pub struct Participants {
    pub providers: Vec<Provider>,
    pub consumers: Vec<Arc<Cluster>>,
    /// The named clusters that cannot.
    pub skipped: BTreeMap<String, Obstacle>,
}

impl Participants {
    pub fn consumers_of(&self, provider: &Provider) -> impl Iterator<Item = &Cluster> {
        self.consumers
            .iter()
            .map(AsRef::as_ref)
            .filter(|own| own.metadata.name() != provider.name())
    }
}

impl EndpointsController {
    pub(super) fn participants(
        &self,
        declared: &MultiClusterService,
        service: &Key,
    ) -> Participants {
        let mut skipped = BTreeMap::new();
        let [providers, consumers] =
            [declared.spec.providers(), declared.spec.consumers()].map(|named| {
                for name in &named {
                    let obstacle = match self.caches.clusters.get(&Key::new("", name)) {
                        Some(cluster) => self.obstacle(service, &cluster),
                        None => Some(("ClusterNotFound", "it does not exist")),
                    };
                    skipped.extend(obstacle.map(|why| (name.to_string(), why)));
                }
                let mut clusters = self.caches.clusters.all();
                clusters.retain(|own| {
                    (named.is_empty() || named.contains(&own.metadata.name()))
                        && self.obstacle(service, own).is_none()
                });
                clusters
            });
        let providers = providers.into_iter().map(|own| self.provider(service, own)).collect();
        Participants { providers, consumers, skipped }
    }

    /// The clusters that the Service's ServiceExport was sent to.
    pub(super) fn exporters(&self, service: &Key, export: Option<&Template>) -> Vec<Provider> {
        let derived = names::derived_service(&service.name);
        if derived.len() > MAX_NAME || derived.contains('.') {
            let why = format!("it cannot be imported, since no Service can be named {derived}");
            export.inspect(|export| self.events.warn(*export, "SyncDerivedServiceFailed", &why));
            return Vec::new();
        }
        let mut works = self.caches.children(&export_id(service)).works;
        works.retain(|work| {
            let was_never_sent = work.is_suspended() && work.condition(APPLIED).is_none();
            render::is_from_binding(work) && !work.is_withdrawn() && !was_never_sent
        });
        let clusters = works.iter().filter_map(|work| self.caches.cluster_of(work));
        let may_export = |cluster: &Arc<Cluster>| {
            is_within_reach(&service_id(service)) && self.obstacle(service, cluster).is_none()
        };
        clusters.filter(may_export).map(|own| self.provider(service, own)).collect()
    }

    fn provider(&self, service: &Key, cluster: Arc<Cluster>) -> Provider {
        Provider { collector: self.works.collector(service, cluster.metadata.name()), cluster }
    }

    fn obstacle(&self, service: &Key, cluster: &Cluster) -> Option<Obstacle> {
        let tenant = self.caches.tenant_of(&service.namespace);
        let serves =
            |version| cluster.api_enablements().iter().any(|api| api.group_version == version);
        if cluster.is_leaving() {
            Some(("ClusterNotFound", "it is leaving"))
        } else if tenant.is_some_and(|tenant| !has_cluster(&tenant, cluster)) {
            Some(("SyncServiceFailed", "it is not one of the Tenant's clusters"))
        } else if !cluster.accepts(&service_id(service)) {
            Some(("SyncServiceFailed", "it lends only other namespaces"))
        } else if serves("v1") && !serves("discovery.k8s.io/v1") {
            Some(("APIIncompatible", "it does not serve discovery.k8s.io/v1"))
        } else {
            None
        }
    }
}
