//! Enqueues the templates that Cluster changes affect, in batches.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, ObjectId, names};
use flotilla_control::{Change, Key, Queue, weak_listener};
use flotilla_planner::Template;
use flotilla_scheduler::taints;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{
    Manager,
    state::{Caches, ReconcileResults},
};

/// A Namespace goes to every cluster, so a batch costs more in a larger fleet, and the pause after
/// it is longer. Clusters that join or fail together then share a batch.
const PAUSE_PER_CLUSTER: Duration = Duration::from_millis(2);
/// With more versions than this in one batch, enqueueing every template costs no more.
const MAX_VERSIONS: usize = 256;

pub struct ClusterChanges {
    caches: Arc<Caches>,
    results: Arc<ReconcileResults>,
    /// The propagation controller's queue.
    queue: Queue<ObjectId>,
    /// The old and new versions of the Clusters that changed since the last batch.
    versions: Mutex<Vec<Arc<Cluster>>>,
    added: Notify,
}

fn is_same_to_the_scheduler(old: &Cluster, new: &Cluster) -> bool {
    (&old.metadata.labels, old.metadata.generation, old.is_leaving())
        == (&new.metadata.labels, new.metadata.generation, new.is_leaving())
        && old.is_ready() == new.is_ready()
        && old.lent_namespaces() == new.lent_namespaces()
        && taints::effective(old) == taints::effective(new)
        && old.api_enablements() == new.api_enablements()
}

impl ClusterChanges {
    pub fn start(manager: &mut Manager, queue: Queue<ObjectId>) {
        let changes = Arc::new(Self {
            caches: manager.shared(),
            results: manager.shared(),
            queue,
            versions: Mutex::default(),
            added: Notify::new(),
        });
        changes.caches.clusters.on_change(weak_listener(&changes, Self::cluster_changed));
        changes.caches.templates.changes.add(weak_listener(&changes, Self::template_changed));
        manager.spawn_after_sync(async move { changes.run().await });
    }

    fn add(&self, versions: impl IntoIterator<Item = Arc<Cluster>>) {
        self.versions.lock().extend(versions);
        self.added.notify_one();
    }

    fn cluster_changed(&self, change: &Change<Cluster>) {
        let update = change.update();
        if !update.is_some_and(|(old, new)| is_same_to_the_scheduler(old, new)) {
            self.add(change.versions().cloned());
        }
    }

    /// Works may have been waiting for a cluster's execution namespace.
    fn template_changed(&self, change: &Change<Template>) {
        if let (None, Some(new)) = (&change.old, &change.new)
            && let Some(cluster) = names::cluster_of(&change.key.name)
            && new.id().is_namespace()
        {
            self.add(self.caches.clusters.get(&Key::new("", cluster)));
        }
    }

    async fn run(&self) -> Infallible {
        loop {
            self.added.notified().await;
            let versions = std::mem::take(&mut *self.versions.lock());
            let affected = match versions.len() > MAX_VERSIONS {
                true => self.caches.propagated(),
                false => self.affected_by(&versions),
            };
            // Namespaces have no Work yet if no cluster had joined.
            let store = self.caches.templates.watched("", "Namespace");
            let namespaces = store.iter().flat_map(|store| store.all()).map(|ns| ns.id());
            for id in namespaces.filter(flotilla_policy::is_within_reach).chain(affected) {
                self.queue.add_background(id);
            }
            let size = self.caches.clusters.all().len().try_into().unwrap_or(u32::MAX);
            sleep(PAUSE_PER_CLUSTER.saturating_mul(size)).await;
        }
    }

    /// This misses a binding that is being created, but its creation enqueues the template anyway.
    fn affected_by(&self, versions: &[Arc<Cluster>]) -> BTreeSet<ObjectId> {
        let bindings =
            self.caches.bindings.all().into_iter().filter(|binding| binding.may_involve(versions));
        let mut affected = BTreeSet::from_iter(bindings.map(|binding| binding.subject()));
        for name in BTreeSet::from_iter(versions.iter().map(|cluster| cluster.metadata.name())) {
            let held = self.caches.works.subjects_in(&names::execution_namespace(name));
            affected.extend(held.into_iter().map(|(_, id)| id));
        }
        // An unscheduled template's message counts every cluster, so it changes too.
        affected.extend(self.results.unscheduled());
        affected
    }
}
