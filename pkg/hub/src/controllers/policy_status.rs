//! Writes each policy's status: how many objects it matches.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, overrides::OverrideStatus, policy::PropagationStatus};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result};
use flotilla_planner::Template;
use flotilla_policy::{claim, is_within_reach};
use flotilla_sync::StatusDeferral;

use crate::{
    Manager,
    state::{Caches, ReconcileResults, is_template_status_change},
};

/// Recounts within this time become one status write.
const COUNT_DELAY: Duration = Duration::from_secs(2);
/// In a burst, the share of recounts that go ahead. A burst that is spread over many policies would
/// otherwise cost a write for each template.
const SHARE_IN_A_BURST: f64 = 1.0 / 30.0;

struct PolicyStatusController {
    caches: Arc<Caches>,
    deferral: Arc<StatusDeferral>,
}

struct OverrideStatusController {
    caches: Arc<Caches>,
    results: Arc<ReconcileResults>,
    deferral: Arc<StatusDeferral>,
}

pub fn register(manager: &mut Manager) {
    let (caches, results) = (manager.shared::<Caches>(), manager.shared::<ReconcileResults>());
    let controller = PolicyStatusController { caches: caches.clone(), deferral: manager.shared() };
    manager
        .controller("policy_statuses", controller)
        .watches(&caches.policies, |_, change, queue| {
            queue.add_after(change.key.clone(), COUNT_DELAY)
        })
        .watches(&caches.templates.changes, PolicyStatusController::template_changed);

    let controller = OverrideStatusController {
        caches: caches.clone(),
        results: results.clone(),
        deferral: manager.shared(),
    };
    manager
        .controller("override_statuses", controller)
        .watches(&caches.overrides, |_, change, queue| {
            queue.add_after(change.key.clone(), COUNT_DELAY)
        })
        .watches(&results.error_changes, OverrideStatusController::recount)
        .watches(&caches.templates.changes, |this, change, queue| {
            let template = change.new.as_ref().or(change.old.as_ref());
            if let Some(template) = template.filter(|_| !is_template_status_change(change)) {
                this.recount(&template.id(), queue);
            }
        })
        .watches(&caches.bindings, |this, change, queue| {
            if change.old.is_none() || change.new.is_none() {
                change.subjects.iter().for_each(|id| this.recount(id, queue));
            }
        });
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

fn is_deferred(deferral: &StatusDeferral) -> bool {
    deferral.is_on() && fastrand::f64() > SHARE_IN_A_BURST
}

impl PolicyStatusController {
    fn template_changed(&self, change: &Change<Template>, queue: &Queue<Key>) {
        if is_template_status_change(change) {
            return;
        }
        for policy in self.caches.policies.over(&change.key.namespace) {
            let mut versions = change.versions();
            if versions.any(|template| policy.selects(template.candidate()).is_some()) {
                queue.add_after(Key::of(&policy.metadata), COUNT_DELAY);
            }
        }
    }
}

impl Reconciler for PolicyStatusController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Caches { policies, templates, .. } = &*self.caches;
        let live = policies.get(&key).filter(|policy| !policy.metadata.is_deleting());
        let Some(policy) = live else { return Ok(None) };
        let must_wait = policy.status.is_some() && is_deferred(&self.deferral);
        if must_wait || templates.watch_kinds_of(&policy).iter().any(|store| !store.is_synced()) {
            return Ok(Some(COUNT_DELAY));
        }
        let mut matched = templates.in_scope_of(&policy);
        matched.retain(|template| {
            policy.selects(template.candidate()).is_some() && is_within_reach(&template.id())
        });
        let claimed =
            count(matched.iter().filter(|template| claim::is_held_by(&template.metadata, &policy)));
        let status = PropagationStatus { matched: count(matched.iter()), claimed };
        if policy.status.as_ref() != Some(&status) {
            policies.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(None)
    }
}

impl OverrideStatusController {
    fn recount(&self, id: &ObjectId, queue: &Queue<Key>) {
        for policy in self.caches.overrides.over(id.namespace.as_deref().unwrap_or_default()) {
            let selectors = &policy.spec.resource_selectors;
            if selectors.is_empty() || selectors.iter().any(|selector| selector.kind == id.kind) {
                queue.add_after(Key::of(&policy.metadata), COUNT_DELAY);
            }
        }
    }
}

impl Reconciler for OverrideStatusController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Caches { overrides, templates, .. } = &*self.caches;
        let Some(policy) = overrides.get(&key) else { return Ok(None) };
        if policy.status.is_some() && is_deferred(&self.deferral) {
            return Ok(Some(COUNT_DELAY));
        }
        let mut matched = self.caches.propagated();
        matched.retain(|id| {
            templates.get(id).is_some_and(|template| policy.selects(template.candidate()).is_some())
        });
        let name = policy.to_string();
        let blaming = self.results.with_errors(|error| error.culprit == name);
        let failed = count(blaming.iter().filter(|id| matched.contains(id)));
        let status = OverrideStatus { matched: count(matched.iter()), failed };
        if policy.status.as_ref() != Some(&status) {
            overrides.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(None)
    }
}
