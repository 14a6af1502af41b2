//! Which rollouts to requeue.

use std::time::Duration;

use flotilla_api::{Cluster, MetaExt, ObjectId, keys::label};
use flotilla_control::{Change, Queue};
use flotilla_planner::{Binding, Template, View, rollouts::entry};
use flotilla_policy::kinds_of;
use flotilla_rollout::Rollout;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::RolloutController;
use crate::{
    Manager,
    state::{is_binding_status_change, is_template_status_change},
};

/// Reports that arrive this close together become one write of the status.
const STEP_DELAY: Duration = Duration::from_millis(100);

pub fn register(manager: &mut Manager, controller: RolloutController) {
    let (caches, results) = (controller.caches.clone(), controller.results.clone());
    let checks = controller.checks.works.clone();
    manager
        .controller_with_queue("rollouts", controller.queue.clone(), controller)
        .watches(&caches.rollouts.policies, |_, change, queue| {
            change.versions().for_each(|rollout| enqueue(rollout, queue));
        })
        .watches(&caches.rollouts.revisions, |_, change, queue| {
            change.versions().for_each(|revision| enqueue_owner(&revision.metadata, queue));
        })
        .watches(&caches.rollouts.snapshots, |_, change, queue| {
            change.versions().for_each(|snapshot| enqueue_owner(&snapshot.metadata, queue));
        })
        .watches(&checks, |_, change, queue| {
            change.versions().for_each(|work| enqueue_owner(&work.metadata, queue));
        })
        .watches(&caches.templates.changes, RolloutController::template_changed)
        .watches(&caches.templates.first_lists, |this, _, queue| this.enqueue_all(queue))
        .watches(&caches.bindings, RolloutController::binding_changed)
        .watches(&caches.works, |this, change, queue| {
            change.subjects.iter().for_each(|id| this.enqueue_for(id, queue));
        })
        .watches(&results.error_changes, RolloutController::enqueue_for)
        .watches(&caches.overrides, |this, change, queue| match &*change.key.namespace {
            "" => this.enqueue_all(queue),
            namespace => this.enqueue_over(namespace, queue),
        })
        // Another policy may have been staging what this one selects.
        .watches(&caches.rollouts.policies, |this, change, queue| {
            if change
                .update()
                .is_none_or(|(old, new)| old.metadata.generation != new.metadata.generation)
            {
                this.enqueue_all(queue);
            }
        })
        .watches(&caches.clusters, |this, change, queue| {
            if change.update().is_none_or(|(old, new)| standing(old) != standing(new)) {
                this.enqueue_all(queue);
            }
        });
}

/// What decides a cluster's stage, and whether it is skipped.
fn standing(cluster: &Cluster) -> impl PartialEq {
    (
        &cluster.metadata.labels,
        cluster.metadata.generation,
        cluster.is_ready(),
        cluster.is_leaving(),
    )
}

fn enqueue(rollout: &Rollout, queue: &Queue<String>) {
    // A new policy must record what the members hold before anybody edits it.
    let delay = if rollout.status.phase.is_none() { Duration::ZERO } else { STEP_DELAY };
    queue.add_after(rollout.metadata.uid().into(), delay);
}

fn enqueue_owner(object: &ObjectMeta, queue: &Queue<String>) {
    let owner = object.label(label::ROLLOUT_POLICY).into_iter();
    owner.for_each(|uid| queue.add_after(uid.into(), STEP_DELAY));
}

impl RolloutController {
    fn enqueue_all(&self, queue: &Queue<String>) {
        self.caches.rollouts.policies.all().iter().for_each(|rollout| enqueue(rollout, queue));
    }

    fn enqueue_over(&self, namespace: &str, queue: &Queue<String>) {
        self.caches.rollouts_over(namespace).iter().for_each(|rollout| enqueue(rollout, queue));
    }

    /// Enqueues the policies that stage a template, or may come to.
    fn enqueue_for(&self, id: &ObjectId, queue: &Queue<String>) {
        for rollout in self.caches.rollouts_over(id.namespace.as_deref().unwrap_or_default()) {
            let has_it = |number| {
                self.caches.revision(&rollout, number).is_some_and(|own| entry(&own, id).is_some())
            };
            if kinds_of(&rollout.spec.resource_selectors).contains(&id.group_kind())
                || [rollout.status.revision, rollout.status.stable_revision].into_iter().any(has_it)
            {
                enqueue(&rollout, queue);
            }
        }
    }

    fn template_changed(&self, change: &Change<Template>, queue: &Queue<String>) {
        let Some(template) =
            change.versions().next().filter(|_| !is_template_status_change(change))
        else {
            return;
        };
        let id = template.id();
        self.enqueue_for(&id, queue);
        let overrides =
            (id.kind == "Secret").then(|| self.caches.overrides.over(&change.key.namespace));
        if overrides.iter().flatten().any(|policy| policy.secret().as_ref() == Some(&id)) {
            self.enqueue_all(queue);
        }
    }

    fn binding_changed(&self, change: &Change<Binding>, queue: &Queue<String>) {
        for binding in change.versions().filter(|_| !is_binding_status_change(change)) {
            match binding.spec.required_by.is_empty() {
                true => self.enqueue_for(&binding.subject(), queue),
                false => self.enqueue_over(binding.metadata.namespace(), queue),
            }
        }
    }
}
