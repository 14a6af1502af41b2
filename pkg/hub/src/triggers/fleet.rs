//! What to look at again when a cluster changes.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, ObjectId, names};
use flotilla_control::{Change, Key};
use flotilla_scheduler::taints;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::Hub;

/// A Namespace goes to every cluster, so a round costs more in a larger fleet, and waits longer for
/// the next. Clusters that join or fail together then share one.
const PAUSE_PER_CLUSTER: Duration = Duration::from_millis(2);
/// With more versions than this in one round, sorting out what they affect saves nothing.
const MOST_VERSIONS: usize = 256;

/// The versions of clusters, old and new, whose effects have yet to be looked for.
#[derive(Default)]
pub struct FleetChanges {
    versions: Mutex<Vec<Arc<Cluster>>>,
    added: Notify,
}

impl FleetChanges {
    pub fn add(&self, versions: impl IntoIterator<Item = Arc<Cluster>>) {
        self.versions.lock().extend(versions);
        self.added.notify_one();
    }
}

fn is_same_to_the_scheduler(old: &Cluster, new: &Cluster) -> bool {
    (&old.metadata.labels, old.metadata.generation, old.is_leaving())
        == (&new.metadata.labels, new.metadata.generation, new.is_leaving())
        && old.is_ready() == new.is_ready()
        && taints::effective(old) == taints::effective(new)
        && old.api_enablements() == new.api_enablements()
}

impl Hub {
    pub(super) fn cluster_changed(&self, change: &Change<Cluster>) {
        self.wake_cluster(&change.key.name, change);
        if change.new.as_ref().is_some_and(|new| new.is_leaving()) {
            // That is the word which a Work that was already being deleted may be waiting for.
            for work in self.view.works.in_namespace(&names::execution_namespace(&change.key.name))
            {
                self.members.notify(&change.key.name, &Key::of(&work.metadata));
            }
        }
        let versions = [&change.old, &change.new].map(Option::as_deref);
        let [was, is] = versions.map(|it| it.map(|it| (it.is_ready(), it.is_leaving())));
        if was != is {
            self.assess_fleet();
            self.revisit_works(&change.key.name);
        }
        if !matches!(versions, [Some(old), Some(new)] if is_same_to_the_scheduler(old, new)) {
            self.fleet_changes.add(change.old.iter().chain(&change.new).cloned());
        }
        let [old, new] =
            versions.map(|it| it.map(|it| (it.free_capacity(), it.resource_summary())));
        if old != new {
            self.capacity_changed(&change.key.name);
        }
    }

    pub(crate) async fn follow_fleet(&self) -> Infallible {
        loop {
            self.fleet_changes.added.notified().await;
            let versions = std::mem::take(&mut *self.fleet_changes.versions.lock());
            let affected = match versions.len() > MOST_VERSIONS {
                true => self.propagated(),
                false => self.affected_by(&versions),
            };
            // These have no Work yet if no cluster had joined.
            let namespaces = self.templates.watched("", "Namespace").map(|store| store.all());
            let namespaces = namespaces.into_iter().flatten().map(|it| it.id());
            for id in namespaces.filter(flotilla_policy::is_within_reach).chain(affected) {
                self.queues.propagate.add_background(id);
            }
            let size = self.view.clusters.all().len().try_into().unwrap_or(u32::MAX);
            sleep(PAUSE_PER_CLUSTER.saturating_mul(size)).await;
        }
    }

    /// A binding that is being stored meanwhile is missed here, and gets another turn for being new.
    fn affected_by(&self, versions: &[Arc<Cluster>]) -> BTreeSet<ObjectId> {
        let bindings = self.bindings.all().into_iter().filter(|it| it.may_involve(versions));
        let mut affected = BTreeSet::from_iter(bindings.map(|binding| binding.subject()));
        for name in BTreeSet::from_iter(versions.iter().map(|it| it.metadata.name())) {
            let held = self.view.works.subjects_in(&names::execution_namespace(name));
            affected.extend(held.into_iter().map(|(_, id)| id));
        }
        // Their messages count every cluster.
        let verdicts = self.verdicts.lock();
        affected
            .extend(verdicts.iter().filter(|(_, it)| it.has_failed()).map(|(id, _)| id.clone()));
        affected
    }
}
