//! Writes each policy's status: what it matches, whether all of that is ready, and its likely mistakes.

mod readiness;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work, condition::Condition, keys::annotation,
    overrides::OverrideStatus, policy::PropagationStatus,
};
use flotilla_control::{Change, ControllerBuilder, Key, Queue, Reconciler, Requeue, Result};
use flotilla_insight::checks::Rules;
use flotilla_planner::{Binding, Template, View, render};
use flotilla_policy::{claim, is_within_reach};
use flotilla_sync::StatusDeferral;

use self::readiness::Readiness;
use crate::{
    Config, Manager,
    state::{Caches, PolicyWarnings, ReconcileResults, is_template_status_change},
};

/// Changes within this time become one status write.
const STATUS_DELAY: Duration = Duration::from_secs(2);
/// In a burst, the share of updates that go ahead. A burst that is spread over many policies would
/// otherwise cost a write for each template.
const SHARE_IN_A_BURST: f64 = 1.0 / 30.0;

/// What both controllers read.
struct Sources {
    caches: Arc<Caches>,
    results: Arc<ReconcileResults>,
    deferral: Arc<StatusDeferral>,
    warnings: Arc<PolicyWarnings>,
}

struct PolicyStatusController(Arc<Sources>);

struct OverrideStatusController(Arc<Sources>);

pub fn register(manager: &mut Manager) {
    let caches = manager.shared::<Caches>();
    let sources = Arc::new(Sources {
        caches: caches.clone(),
        results: manager.shared(),
        deferral: manager.shared(),
        warnings: manager.shared(),
    });
    status_controller(manager, "policy_statuses", PolicyStatusController(sources.clone()))
        .watches(&caches.policies, |_, change, queue| enqueue(change.key.clone(), queue))
        .watches(&caches.templates.changes, PolicyStatusController::template_changed)
        .watches(&caches.bindings, |this, change, queue| {
            change.versions().for_each(|binding| this.enqueue_claimant(binding, queue));
        });
    status_controller(manager, "override_statuses", OverrideStatusController(sources))
        .watches(&caches.overrides, |_, change, queue| enqueue(change.key.clone(), queue))
        .watches(&caches.templates.changes, |this, change, queue| {
            let template = change.new.as_ref().or(change.old.as_ref());
            if let Some(template) = template.filter(|_| !is_template_status_change(change)) {
                this.enqueue_for(&template.id(), queue);
            }
        })
        .watches(&caches.bindings, |this, change, queue| {
            change.subjects.iter().for_each(|id| this.enqueue_for(id, queue));
        });
}

trait StatusController: Reconciler<Key = Key> {
    /// Enqueues the policies whose status depends on this template.
    fn enqueue_for(&self, id: &ObjectId, queue: &Queue<Key>);
    fn keys(&self) -> Vec<Key>;

    fn enqueue_all(&self, queue: &Queue<Key>) {
        self.keys().into_iter().for_each(|key| enqueue(key, queue));
    }
}

/// Registers a controller with the watches that both need.
fn status_controller<'a, R: StatusController>(
    manager: &'a mut Manager,
    name: &'static str,
    controller: R,
) -> ControllerBuilder<'a, Config, R> {
    let (caches, results) = (manager.shared::<Caches>(), manager.shared::<ReconcileResults>());
    manager
        .controller(name, controller)
        .watches(&results.error_changes, R::enqueue_for)
        .watches(&caches.works, |this, change, queue| {
            with_new_state(change).for_each(|id| this.enqueue_for(id, queue));
        })
        .watches(&caches.clusters, |this, change, queue| {
            if may_match_differently(change) {
                this.enqueue_all(queue);
            }
        })
        .watches(&caches.tenants, |this, change, queue| {
            if change.update().is_none_or(|(old, new)| old.spec != new.spec) {
                this.enqueue_all(queue);
            }
        })
        .watches(&caches.templates.catalog_changes, |this, (), queue| this.enqueue_all(queue))
}

fn enqueue(key: Key, queue: &Queue<Key>) {
    queue.add_after(key, STATUS_DELAY);
}

/// The subjects of a Work whose readiness may have changed.
fn with_new_state(change: &Change<Work>) -> impl Iterator<Item = &ObjectId> {
    let state = |work: &Work| (work.is_well(), work.applied_condition().map(Condition::holds));
    let is_new = change.update().is_some_and(|(old, new)| state(old) != state(new));
    change.subjects.iter().filter(move |_| is_new)
}

fn may_match_differently(change: &Change<Cluster>) -> bool {
    change.update().is_none_or(|(old, new)| {
        (old.metadata.generation, &old.metadata.labels)
            != (new.metadata.generation, &new.metadata.labels)
    })
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

impl Sources {
    /// A generation's first status is never deferred, since a pipeline may be waiting for it.
    fn is_deferred(&self, observed: i64, generation: Option<i64>) -> bool {
        Some(observed) == generation && self.deferral.is_on() && fastrand::f64() > SHARE_IN_A_BURST
    }
}

impl PolicyStatusController {
    fn template_changed(&self, change: &Change<Template>, queue: &Queue<Key>) {
        if is_template_status_change(change) {
            return;
        }
        for template in change.versions() {
            for policy in self.0.caches.policies.selecting(template.candidate()) {
                enqueue(Key::of(&policy.metadata), queue);
            }
        }
    }

    fn enqueue_claimant(&self, binding: &Binding, queue: &Queue<Key>) {
        let marks = &binding.metadata;
        let local =
            marks.annotation(annotation::POLICY_NAME).map(|name| Key::new(marks.namespace(), name));
        let global =
            || marks.annotation(annotation::CLUSTER_POLICY_NAME).map(|name| Key::new("", name));
        local.or_else(global).into_iter().for_each(|key| enqueue(key, queue));
    }
}

impl StatusController for PolicyStatusController {
    /// Enqueues the policies that place a template, for its own sake or as a dependency.
    fn enqueue_for(&self, id: &ObjectId, queue: &Queue<Key>) {
        let bindings = &self.0.caches.bindings;
        for binding in bindings.about(id).iter().chain(&bindings.needing(id)) {
            self.enqueue_claimant(binding, queue);
        }
    }

    fn keys(&self) -> Vec<Key> {
        self.0.caches.policies.all().iter().map(|policy| Key::of(&policy.metadata)).collect()
    }
}

impl Reconciler for PolicyStatusController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Sources { caches, results, .. } = &*self.0;
        let Caches { policies, templates, .. } = &**caches;
        let live = policies.get(&key).filter(|policy| !policy.metadata.is_deleting());
        let Some(policy) = live else { return Ok(None) };
        let (old, generation) =
            (policy.status.clone().unwrap_or_default(), policy.metadata.generation);
        if self.0.is_deferred(old.observed_generation, generation)
            || templates.watch_kinds_of(&policy).iter().any(|store| !store.is_synced())
        {
            return Ok(Some(STATUS_DELAY));
        }
        let mut matched = templates.in_scope_of(&policy);
        matched.retain(|template| {
            policy.selects(template.candidate()).is_some() && is_within_reach(&template.id())
        });
        let is_claimed = |template: &&Arc<Template>| claim::is_held_by(&template.metadata, &policy);
        let readiness = Readiness::of_policy(caches, results, &policy, &matched);
        let status = PropagationStatus {
            matched: count(matched.iter()),
            claimed: count(matched.iter().filter(is_claimed)),
            observed_generation: generation.unwrap_or_default(),
            conditions: readiness.conditions(&old.conditions, generation),
            warnings: self.0.warnings.of(&Rules::from(&*policy)).await,
        };
        if old != status {
            policies.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(readiness.awaits_hub().then_some(STATUS_DELAY))
    }
}

impl StatusController for OverrideStatusController {
    fn enqueue_for(&self, id: &ObjectId, queue: &Queue<Key>) {
        for policy in self.0.caches.overrides.over(id.namespace.as_deref().unwrap_or_default()) {
            let selectors = &policy.spec.resource_selectors;
            if selectors.is_empty() || selectors.iter().any(|selector| selector.kind == id.kind) {
                enqueue(Key::of(&policy.metadata), queue);
            }
        }
    }

    fn keys(&self) -> Vec<Key> {
        self.0.caches.overrides.all().iter().map(|policy| Key::of(&policy.metadata)).collect()
    }
}

impl Reconciler for OverrideStatusController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Sources { caches, results, .. } = &*self.0;
        let Some(policy) = caches.overrides.get(&key) else { return Ok(None) };
        let (old, generation) =
            (policy.status.clone().unwrap_or_default(), policy.metadata.generation);
        if self.0.is_deferred(old.observed_generation, generation) {
            return Ok(Some(STATUS_DELAY));
        }
        let (rules, propagated) = (Rules::from(&*policy), caches.propagated());
        let (kinds, selected) =
            (BTreeSet::from_iter(propagated.iter().map(ObjectId::group_kind)), rules.kinds());
        let mut kinds = kinds.iter().filter(|kind| selected.is_empty() || selected.contains(kind));
        if kinds.any(|(group, kind)| caches.load(group, kind).is_err()) {
            return Ok(Some(STATUS_DELAY));
        }
        let mut matched = Vec::from_iter(propagated.iter().filter_map(|id| caches.template(id)));
        matched.retain(|template| policy.selects(template.candidate()).is_some());
        let name = policy.to_string();
        let is_refused = |work: &Work| {
            work.applied_condition().is_some_and(|applied| !applied.holds())
                && render::overrides_of(work).contains(&name)
        };
        let has_failed = |id: &ObjectId| {
            results.has_error(id, |error| error.culprit == name)
                || caches.works.any_about(id, is_refused)
        };
        let readiness = Readiness::of_override(caches, results, &policy, &matched);
        let status = OverrideStatus {
            matched: count(matched.iter()),
            failed: count(matched.iter().map(|template| template.id()).filter(has_failed)),
            observed_generation: generation.unwrap_or_default(),
            conditions: readiness.conditions(&old.conditions, generation),
            warnings: self.0.warnings.of(&rules).await,
        };
        if old != status {
            caches.overrides.of(&key.namespace).replace_status(&policy.metadata, &status).await?;
        }
        Ok(readiness.awaits_hub().then_some(STATUS_DELAY))
    }
}
