//! Releases the capacity that was reserved for replicas, once their cluster's report counts them.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, names};
use flotilla_control::{Change, Queue, Reconciler, Requeue, Result};
use flotilla_planner::{Binding, View, started_replicas};
use flotilla_scheduler::Reservations;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::unschedulable::UnschedulableQueue;
use crate::{
    Manager,
    state::{Caches, ReconcileResults},
};

/// A report that arrives sooner than this after some Pods started may have been measured before.
const REPORT_LAG: Duration = Duration::from_secs(1);

/// Releases that come this close together requeue the waiting templates once.
const RELEASE_BATCH_DELAY: Duration = Duration::from_millis(200);

/// One template's share in one cluster.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Share {
    cluster: String,
    template: ObjectId,
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {}", self.template, self.cluster)
    }
}

struct ReservationController {
    caches: Arc<Caches>,
    reservations: Arc<Mutex<Reservations>>,
    unschedulable: Arc<UnschedulableQueue>,
    released: Arc<Notify>,
    /// When the hub last heard that more of a share had started.
    started_at: Mutex<HashMap<Share, Instant>>,
    /// If a cluster's capacity is unchanged after this long, it had already counted the Pods.
    timeout: Duration,
}

pub fn register(
    manager: &mut Manager,
    unschedulable: Arc<UnschedulableQueue>,
) -> Arc<Mutex<Reservations>> {
    let (caches, reservations) =
        (manager.shared::<Caches>(), Arc::<Mutex<Reservations>>::default());
    let (results, released) = (manager.shared::<ReconcileResults>(), Arc::<Notify>::default());
    let controller = ReservationController {
        caches: caches.clone(),
        reservations: reservations.clone(),
        unschedulable: unschedulable.clone(),
        released: released.clone(),
        started_at: Mutex::default(),
        timeout: manager.config.settings.probing.period * 2,
    };
    manager
        .controller("reservations", controller)
        .on_start(|this, _| this.reserve_all())
        .watches(&caches.works, ReservationController::work_changed)
        .watches(&results.reconciled, ReservationController::template_planned)
        .watches(&caches.clusters, |this, change, _| this.cluster_changed(change));
    manager.spawn_after_sync(async move {
        loop {
            released.notified().await;
            unschedulable.requeue(|_| true);
            sleep(RELEASE_BATCH_DELAY).await;
        }
    });
    reservations
}

impl Reconciler for ReservationController {
    type Key = Share;

    async fn reconcile(&self, share: Share) -> Result<Requeue> {
        let mut started_at = self.started_at.lock();
        let left = started_at.get(&share).and_then(|time| self.timeout.checked_sub(time.elapsed()));
        if left.is_some() {
            return Ok(left);
        }
        started_at.remove(&share);
        drop(started_at);
        // Read again, because a plan that saw an older status may have reserved more.
        let Share { cluster, template } = &share;
        let keys = self.caches.works.keys_about(template, &names::execution_namespace(cluster));
        let work = keys.iter().find_map(|key| self.caches.works.get(key));
        let started = work.map_or(0, |work| started_replicas(&work));
        let mut reservations = self.reservations.lock();
        reservations.note_started(template, cluster, started);
        if reservations.release(template, cluster) {
            self.released.notify_one();
        }
        Ok(None)
    }
}

impl ReservationController {
    /// The first plan must know of every binding.
    fn reserve_all(&self) {
        let bindings = self.caches.bindings.all();
        for binding in bindings.iter().filter(|binding| !binding.metadata.is_deleting()) {
            let children = self.caches.children(&binding.subject());
            let started = |cluster: &str| children.started(cluster);
            self.reservations.lock().record(&children.id, Some(&binding.spec), started);
        }
    }

    /// A share that grows and shrinks again leaves a surplus, although no more Pods started.
    fn template_planned(&self, template: &ObjectId, queue: &Queue<Share>) {
        let clusters = self.reservations.lock().releasable(template);
        for cluster in clusters {
            queue.add_after(Share { cluster, template: template.clone() }, self.timeout);
        }
    }

    fn work_changed(&self, change: &Change<Work>, queue: &Queue<Share>) {
        let (Some(old), Some(new)) = (&change.old, &change.new) else { return };
        let Some(cluster) = names::cluster_of(&change.key.namespace) else { return };
        let has_replicas = |binding: &Arc<Binding>| {
            binding.spec.replicas.is_some() || !binding.spec.components.is_empty()
        };
        for template in &change.subjects {
            if !self.caches.bindings.about(template).iter().any(has_replicas) {
                continue;
            }
            let started = started_replicas(new);
            if started != started_replicas(old) {
                let share = Share { cluster: cluster.into(), template: template.clone() };
                self.started_at.lock().insert(share.clone(), Instant::now());
                self.reservations.lock().note_started(template, cluster, started);
                queue.add_after(share, self.timeout);
            }
        }
    }

    fn cluster_changed(&self, change: &Change<Cluster>) {
        let [old, new] = [&change.old, &change.new].map(|version| {
            version.as_ref().map(|cluster| (cluster.free_capacity(), cluster.resource_summary()))
        });
        if old == new {
            return;
        }
        let cluster = &change.key.name;
        self.reservations.lock().release_observed(cluster, |template| {
            let share = Share { cluster: cluster.clone(), template: template.clone() };
            self.started_at.lock().get(&share).is_none_or(|time| time.elapsed() >= REPORT_LAG)
        });
        let versions = Vec::from_iter(change.versions().cloned());
        self.unschedulable.requeue(|template| {
            let bindings = self.caches.bindings.about(template);
            bindings.is_empty() || bindings.iter().any(|binding| binding.may_involve(&versions))
        });
    }
}
