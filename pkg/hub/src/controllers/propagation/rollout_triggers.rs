//! Which templates to requeue when a rollout takes a step.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{MetaExt, Work, keys::annotation};
use flotilla_control::Change;
use flotilla_planner::{Binding, View, rollouts};
use flotilla_policy::kinds_of;
use flotilla_rollout::Rollout;

use super::triggers::Triggers;

/// What any of its templates may depend on.
fn outline(rollout: &Rollout) -> impl PartialEq {
    let Rollout { metadata, status, .. } = rollout;
    (metadata.uid(), metadata.generation, metadata.is_deleting(), status.revision)
}

/// What only the templates that differ between its revisions depend on.
fn progress(rollout: &Rollout) -> impl PartialEq {
    let status = &rollout.status;
    let clusters = Vec::from_iter(status.clusters.iter().map(|own| (&own.name, own.revision)));
    let stages =
        Vec::from_iter(status.stages.iter().map(|own| (own.revision, own.passed_revision)));
    (clusters, stages, status.stable_revision, status.phase, rollout.ready().map(|own| &own.reason))
}

impl Triggers {
    pub(super) fn rollout_changed(&self, change: &Change<Rollout>) {
        let update = change.update();
        let is_outline_same = update.is_some_and(|(old, new)| outline(old) == outline(new));
        if is_outline_same && update.is_some_and(|(old, new)| progress(old) == progress(new)) {
            return;
        }
        let (caches, mut ids, mut revisions) = (&*self.caches, BTreeSet::new(), Vec::new());
        let mut is_for_all = !is_outline_same;
        for rollout in change.versions() {
            let active = rollout.active_revisions().into_iter();
            revisions.extend(active.filter_map(|number| caches.revision(rollout, number)));
            is_for_all |= rollout.status.stable_revision == 0
                || rollout.status.clusters.iter().any(|cluster| cluster.revision == 0);
            for (group, kind) in kinds_of(&rollout.spec.resource_selectors) {
                let all =
                    if is_outline_same { Vec::new() } else { caches.templates_of(group, kind) };
                ids.extend(
                    all.iter().filter(|own| rollout.selects(own.candidate())).map(|own| own.id()),
                );
            }
        }
        for revision in &revisions {
            let objects = revision.spec.objects.iter().map(|entry| &entry.object);
            let differs = |id| revisions.iter().any(|other| rollouts::differs(revision, other, id));
            ids.extend(objects.filter(|id| is_for_all || differs(id)).cloned());
        }
        ids.into_iter().for_each(|id| self.enqueue(id, change));
    }

    /// A Work may name an object that only a revision still has, or that a rollout has kept from its cluster.
    pub(super) fn enqueue_withheld_needs(&self, change: &Change<Work>) {
        let Some(work) = change.new.as_ref().filter(|_| !change.needs.is_empty()) else { return };
        let is_staged = work.metadata.annotation(annotation::ROLLOUT_CONTENT).is_some();
        let is_pending = |binding: &Arc<Binding>| {
            binding.metadata.annotation(annotation::ROLLOUT_PENDING).is_some()
        };
        for id in &change.needs {
            let is_unsent = || self.caches.works.keys_about(id, &change.key.namespace).is_empty();
            if (is_staged && self.caches.template(id).is_none())
                || (is_unsent() && self.caches.bindings.about(id).iter().any(is_pending))
            {
                self.enqueue(id.clone(), change);
            }
        }
    }
}
