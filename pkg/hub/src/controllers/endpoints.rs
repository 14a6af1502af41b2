//! Carries a Service's endpoints between clusters, for its MultiClusterService and its ServiceExport.
//!
//! ```text
//! provider ──▶ status of its collecting Work ─┬─▶ a Work in each consumer   (MultiClusterService)
//!                                             └─▶ EndpointSlices in the hub (ServiceExport)
//! ```
//!
//! Each step is stored, so a hub that restarts knows all endpoints before it has reached any member.

mod exports;
mod status;
mod works;

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, MultiClusterService, ObjectId, Work, endpoints::CollectedSlice,
};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result};
use flotilla_planner::{
    Template, View,
    endpoints::{Provided, down_from, port_names},
    render,
};
use flotilla_policy::tenants::has_cluster;
use k8s_openapi::jiff::Timestamp;

use self::{exports::ImportedSlices, works::EndpointWorks};
use crate::{
    Manager,
    state::{
        Caches, Recorder,
        standalone_works::{alters_membership, new_namespace},
    },
};

const MULTICLUSTER: &str = "multicluster.x-k8s.io/v1alpha1";

struct EndpointsController {
    caches: Arc<Caches>,
    works: EndpointWorks,
    imported: ImportedSlices,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let caches = manager.shared::<Caches>();
    let imported = ImportedSlices::new(manager);
    let slices = imported.store.clone();
    let controller = EndpointsController {
        caches: caches.clone(),
        works: EndpointWorks::new(manager),
        imported,
        events: manager.shared(),
    };
    manager
        .controller("endpoints", controller)
        .reconciles(&caches.services)
        .watches(&caches.works, EndpointsController::work_changed)
        .watches(&slices, |_, change, queue| {
            change.subjects.iter().for_each(|service| queue.add(service.into()))
        })
        .watches(&caches.clusters, |this, change, queue| {
            let state = |own: &Cluster| {
                let since = own.ready_condition().map(|ready| ready.last_transition_time.0);
                (own.is_ready(), since, own.api_enablements().len())
            };
            if alters_membership(change)
                || change.update().is_some_and(|(old, new)| state(old) != state(new))
            {
                this.enqueue_all(queue);
            }
        })
        .watches(&caches.tenants, |this, _, queue| this.enqueue_all(queue))
        .watches(&caches.templates.first_lists, |this, _, queue| this.enqueue_all(queue))
        .watches(&caches.templates.changes, |this, change, queue| {
            if new_namespace(change).and_then(flotilla_api::names::cluster_of).is_some() {
                this.enqueue_all(queue);
            }
            let is_service = change.versions().any(|template| template.kind == "Service");
            if is_service && this.caches.services.get(&change.key).is_some() {
                queue.add(change.key.clone());
            }
        });
}

/// A cluster whose endpoints are wanted.
struct Provider {
    cluster: Arc<Cluster>,
    /// Its collecting Work, once that exists.
    collector: Option<Arc<Work>>,
}

impl Provider {
    fn name(&self) -> &str {
        self.cluster.metadata.name()
    }

    /// `None` while they are unknown, and what was delivered must stay as it is.
    fn slices(&self) -> Option<&[CollectedSlice]> {
        let collector = self.collector.as_ref().filter(|work| !work.is_unverified())?;
        collector.status.as_ref()?.endpoint_slices.as_deref()
    }

    fn provides<'a>(&'a self, service: &'a Key, is_down: bool) -> Option<Provided<'a>> {
        let (namespace, service, provider) = (&*service.namespace, &*service.name, self.name());
        // A backup may be old, but nothing of a cluster that is down is of use anyway.
        let stored = || self.collector.as_ref()?.status.as_ref()?.endpoint_slices.as_deref();
        let slices = if is_down { stored() } else { self.slices() }?;
        Some(Provided { namespace, service, provider, slices, is_down })
    }
}

/// The clusters that take part in one MultiClusterService.
#[derive(Default)]
struct Participants {
    providers: Vec<Provider>,
    consumers: Vec<Arc<Cluster>>,
    /// The named clusters that cannot, each with an Event's reason and a cause.
    skipped: BTreeMap<String, (&'static str, &'static str)>,
}

impl Reconciler for EndpointsController {
    /// The Service.
    type Key = Key;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let policy = self.caches.services.get(&key);
        let declared = policy.as_ref().and_then(|policy| policy.service.as_deref());
        let declared =
            declared.filter(|own| own.spec.is_cross_cluster() && !own.metadata.is_deleting());
        let services = declared.and_then(|_| self.caches.templates.watch("", "Service"));
        if self.caches.services.is_hidden(&key) || services.is_some_and(|store| !store.is_synced())
        {
            return Ok(None);
        }
        let id = ObjectId::new("v1", "Service", Some(&key.namespace), &key.name);
        let template = self.caches.templates.get(&id);
        let exporters = self.exporters(&key);
        let export = self.caches.templates.get(&export_id(&key));
        let involved = [declared.map(|own| &own.metadata)].into_iter().flatten();
        let mut involved =
            involved.chain([&template, &export].into_iter().flatten().map(|own| &own.metadata));
        if involved.any(|own| own.is_migrating()) {
            return Ok(Some(std::time::Duration::from_secs(1)));
        }

        let participants =
            declared.map(|own| self.participants(own, &key, &id)).unwrap_or_default();
        let manifest = template.as_deref().filter(|own| own.may_leave(&*self.caches));
        let manifest = manifest.map(|own: &Template| own.manifest.to_value());
        let ports =
            declared.zip(manifest).map(|(own, service)| port_names(&service, &own.spec.ports));
        let (now, mut wanted) = (Timestamp::now(), Vec::new());
        for provider in participants.providers.iter().filter(|_| ports.is_some()).chain(&exporters)
        {
            wanted.push(works::collector(&key, provider.name()));
        }
        for (provider, consumer) in participants.pairs().filter(|_| ports.is_some()) {
            let old = self.works.delivery(&key, provider.name(), consumer.metadata.name());
            // A consumer that has already dropped the endpoints gets them back only with their cluster.
            let is_down = down_from(&provider.cluster, consumer).is_some_and(|from| from <= now)
                || (!provider.cluster.is_ready() && old.as_deref().is_some_and(works::is_emptied));
            let ports = ports.as_ref().and_then(|ports| ports.as_ref().ok());
            let slices = provider.provides(&key, is_down).zip(ports);
            let slices = slices.map(|(provided, ports)| provided.dispatched(ports));
            wanted.push(works::delivery(&key, provider.name(), consumer.metadata.name(), slices));
        }
        let clusters = self.caches.clusters.all();
        let is_down = |provider: &Provider| {
            !provider.cluster.is_ready()
                && clusters
                    .iter()
                    .filter_map(|other| down_from(&provider.cluster, other))
                    .any(|from| from <= now)
        };
        let exported = exporters.iter().map(|own| (own.name(), own.provides(&key, is_down(own))));
        let (delivered, imported) = tokio::join!(
            self.works.sync(&key, wanted),
            self.imported.sync(&key, exported.collect())
        );
        if let Some(declared) = declared {
            self.report(
                declared,
                &id,
                &participants,
                ports.as_ref().map(|ports| ports.as_ref().err().copied()),
            )
            .await?;
        }
        delivered.and(imported)?;
        let unready =
            participants.providers.iter().chain(&exporters).filter(|own| !own.cluster.is_ready());
        let verdicts = unready
            .flat_map(|own| clusters.iter().filter_map(|other| down_from(&own.cluster, other)));
        Ok(verdicts
            .filter(|from| *from > now)
            .min()
            .map(|from| now.duration_until(from).unsigned_abs()))
    }
}

fn export_id(service: &Key) -> ObjectId {
    ObjectId::new(MULTICLUSTER, "ServiceExport", Some(&service.namespace), &service.name)
}

impl Participants {
    fn pairs(&self) -> impl Iterator<Item = (&Provider, &Cluster)> {
        self.providers.iter().flat_map(|provider| {
            let others = self.consumers.iter().filter(|own| own.metadata.name() != provider.name());
            others.map(move |consumer| (provider, &**consumer))
        })
    }
}

impl EndpointsController {
    /// This also finds the Works of a Service that was deleted while the hub was down.
    fn work_changed(&self, change: &Change<Work>, queue: &Queue<Key>) {
        self.works.index(change).into_iter().for_each(|service| queue.add(service));
        for id in &change.subjects {
            let is_shared = id.group_kind() == ("", "Service")
                && self.caches.services.get(&id.into()).is_some();
            if is_shared || id.group_kind() == ("multicluster.x-k8s.io", "ServiceExport") {
                queue.add(id.into());
            }
        }
    }

    fn enqueue_all(&self, queue: &Queue<Key>) {
        let declared = self.caches.services.all().into_iter().map(|own| Key::of(&own.metadata));
        declared.chain(self.works.services()).for_each(|key| queue.add(key));
    }

    fn provider(&self, service: &Key, cluster: Arc<Cluster>) -> Provider {
        Provider { collector: self.works.collector(service, cluster.metadata.name()), cluster }
    }

    /// The clusters that the Service's ServiceExport was sent to.
    fn exporters(&self, service: &Key) -> Vec<Provider> {
        let mut works = self.caches.works.about(&export_id(service));
        works.retain(|work| render::is_from_binding(work) && !work.is_withdrawn());
        let clusters = works.iter().filter_map(|work| self.caches.cluster_of(work));
        clusters.filter(|own| !own.is_leaving()).map(|own| self.provider(service, own)).collect()
    }

    fn participants(
        &self,
        declared: &MultiClusterService,
        key: &Key,
        id: &ObjectId,
    ) -> Participants {
        let tenant = self.caches.tenant_of(&key.namespace);
        let obstacle = |cluster: &Cluster| {
            if cluster.is_leaving() {
                Some(("ClusterNotFound", "it is leaving"))
            } else if tenant.as_ref().is_some_and(|tenant| !has_cluster(tenant, cluster)) {
                Some(("SyncServiceFailed", "it is not one of the Tenant's clusters"))
            } else if !cluster.accepts(id) {
                Some(("SyncServiceFailed", "it lends only other namespaces"))
            } else if cluster.api_enablements().iter().any(|api| api.group_version == "v1")
                && cluster
                    .api_enablements()
                    .iter()
                    .all(|api| api.group_version != "discovery.k8s.io/v1")
            {
                Some(("APIIncompatible", "it does not serve discovery.k8s.io/v1"))
            } else {
                None
            }
        };
        let mut skipped = BTreeMap::new();
        let [providers, consumers] =
            [declared.spec.providers(), declared.spec.consumers()].map(|named| {
                for name in &named {
                    let cluster = self.caches.clusters.get(&Key::new("", name));
                    let absent = Some(("ClusterNotFound", "it does not exist"));
                    skipped.extend(
                        cluster
                            .map_or(absent, |own| obstacle(&own))
                            .map(|why| (name.to_string(), why)),
                    );
                }
                let mut clusters = self.caches.clusters.all();
                clusters.retain(|own| {
                    (named.is_empty() || named.contains(&own.metadata.name()))
                        && obstacle(own).is_none()
                });
                clusters
            });
        let providers = providers.into_iter().map(|cluster| self.provider(key, cluster)).collect();
        Participants { providers, consumers, skipped }
    }
}
