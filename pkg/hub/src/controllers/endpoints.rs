//! Carries a Service's endpoints between clusters, for its MultiClusterService and its ServiceExport.
//!
//! ```text
//! provider ──▶ status of its collecting Work ─┬─▶ a Work in each consumer   (MultiClusterService)
//!                                             └─▶ EndpointSlices in the hub (ServiceExport)
//! ```
//!
//! Each step is stored, so a hub that restarts knows all endpoints before it has reached any member.

mod exports;
mod participants;
mod status;
mod works;

use std::{sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, ObjectId, RawObject, Work};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result};
use flotilla_planner::endpoints::SharedPorts;
use k8s_openapi::jiff::Timestamp;

use self::{
    exports::ImportedSlices,
    participants::Participants,
    works::{EndpointWorks, Wanted},
};
use crate::{
    Manager,
    state::{
        Caches, Recorder,
        standalone_works::{alters_membership, new_namespace},
    },
};

const MIGRATION_POLL: Duration = Duration::from_secs(1);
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

/// The present time, and the next at which a provider comes to count as down.
struct Clock {
    now: Timestamp,
    next: Option<Timestamp>,
}

impl Clock {
    fn has_reached(&mut self, time: Option<Timestamp>) -> bool {
        self.next = self.next.into_iter().chain(time.filter(|time| *time > self.now)).min();
        time.is_some_and(|time| time <= self.now)
    }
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
        let id = service_id(&key);
        let [template, export] = [&id, &export_id(&key)].map(|id| self.caches.templates.get(id));
        if declared.is_some_and(|own| own.metadata.is_migrating())
            || [&template, &export].into_iter().flatten().any(|own| own.metadata.is_migrating())
        {
            return Ok(Some(MIGRATION_POLL));
        }

        let mut clock = Clock { now: Timestamp::now(), next: None };
        let participants = declared.map(|own| self.participants(own, &key)).unwrap_or_default();
        let service = template.filter(|own| own.may_leave(&*self.caches));
        let ports = declared
            .zip(service)
            .map(|(own, service)| SharedPorts::of(&service.manifest.to_value(), &own.spec.ports));
        let mut wanted = ports
            .as_ref()
            .map(|ports| self.shared(&key, &participants, ports, &mut clock))
            .unwrap_or_default();

        let (exporters, clusters) =
            (self.exporters(&key, export.as_deref()), self.caches.clusters.all());
        wanted.extend(exporters.iter().map(|own| works::collector(&key, own.name())));
        let exported = Vec::from_iter(exporters.iter().map(|own| {
            let has_endpoints = || self.imported.has_endpoints(&key, own.name());
            let down_from = own.down_from(clusters.iter().map(AsRef::as_ref), has_endpoints);
            (own.name(), own.provides(&key, clock.has_reached(down_from)))
        }));

        let (delivered, imported) =
            tokio::join!(self.works.sync(&key, wanted), self.imported.sync(&key, exported));
        if let Some(declared) = declared {
            self.report(declared, &id, &participants, ports.as_ref()).await?;
        }
        delivered.and(imported)?;
        Ok(clock.next.map(|next| clock.now.duration_until(next).unsigned_abs()))
    }
}

fn service_id(service: &Key) -> ObjectId {
    ObjectId::new("v1", "Service", Some(&service.namespace), &service.name)
}

fn export_id(service: &Key) -> ObjectId {
    ObjectId::new(MULTICLUSTER, "ServiceExport", Some(&service.namespace), &service.name)
}

impl EndpointsController {
    /// A MultiClusterService's Works.
    fn shared(
        &self,
        service: &Key,
        participants: &Participants,
        ports: &SharedPorts,
        clock: &mut Clock,
    ) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for provider in &participants.providers {
            let render = |is_down| {
                let slices = provider.provides(service, is_down)?.dispatched(ports);
                Some(Vec::from_iter(slices.iter().map(RawObject::from)))
            };
            let (while_up, while_down) = (render(false), render(true));
            wanted.push(works::collector(service, provider.name()));
            for consumer in participants.consumers_of(provider) {
                let (from, to) = (provider.name(), consumer.metadata.name());
                let has_endpoints = || {
                    self.works
                        .delivery(service, from, to)
                        .is_some_and(|old| works::has_endpoints(&old))
                };
                let is_down = clock.has_reached(provider.down_from([consumer], has_endpoints));
                let slices = if is_down { &while_down } else { &while_up };
                wanted.push(works::delivery(service, from, to, slices.clone()));
            }
        }
        wanted
    }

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
}
