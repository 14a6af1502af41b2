//! A policy's Ready condition: whether all that it affects is rendered, applied and healthy.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{self, Condition, READY},
    keys::annotation,
    work::Health,
};
use flotilla_control::Key;
use flotilla_interpreter::jobs;
use flotilla_link::message::abridge;
use flotilla_planner::{Binding, Claim, Template, View, render::cluster_of, rollouts};
use flotilla_policy::{Override, Policy, helm};
use k8s_openapi::jiff::Timestamp;

use crate::state::{Caches, ReconcileResults, fingerprint};

const MAX_MESSAGE_CHARS: usize = 1000;

/// Why a policy is not ready, from the least to the most pressing. Clients match on the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// This leader has not planned a template yet, so whatever the last one said stands.
    Unknown,
    Suspended,
    Progressing,
    Unreachable,
    Unhealthy,
    ApplyFailed,
    Unschedulable,
    RenderFailed,
    RolloutFailed,
}

/// The most pressing problem among some templates.
pub struct Readiness<'a> {
    caches: &'a Caches,
    results: &'a ReconcileResults,
    problem: Option<(Reason, String)>,
    awaits_hub: bool,
    is_empty: bool,
}

impl<'a> Readiness<'a> {
    /// It covers what the policy governs among `matched`, and the dependencies that it sends along.
    pub fn of_policy(
        caches: &'a Caches,
        results: &'a ReconcileResults,
        policy: &Policy,
        matched: &[Arc<Template>],
    ) -> Self {
        let (mut readiness, mut needs) = (Self::new(caches, results), BTreeSet::new());
        for template in matched {
            let claimant = claimant(caches, template);
            if claimant.as_ref().is_some_and(|own| own.metadata.uid == policy.metadata.uid) {
                readiness.add(template, claimant.as_deref(), &|_| true);
                let bindings =
                    policy.spec.propagate_deps.then(|| caches.bindings.about(&template.id()));
                needs.extend(bindings.iter().flatten().flat_map(|binding| binding.needs()));
            }
        }
        for template in needs.iter().filter_map(|id| caches.template(id)) {
            readiness.add(&template, claimant(caches, &template).as_deref(), &|_| true);
        }
        readiness
    }

    /// It covers the copies of `matched` in the clusters that the override's rules are for.
    pub fn of_override(
        caches: &'a Caches,
        results: &'a ReconcileResults,
        policy: &Override,
        matched: &[Arc<Template>],
    ) -> Self {
        let mut readiness = Self::new(caches, results);
        for template in matched {
            let claimant = claimant(caches, template);
            readiness.add(template, claimant.as_deref(), &|cluster| policy.targets(cluster));
        }
        readiness
    }

    fn new(caches: &'a Caches, results: &'a ReconcileResults) -> Self {
        Self { caches, results, problem: None, awaits_hub: false, is_empty: true }
    }

    /// Whether the propagation controller has work left, whose end no watch may show.
    pub fn awaits_hub(&self) -> bool {
        self.awaits_hub
    }

    pub fn conditions(&self, old: &[Condition], generation: Option<i64>) -> Vec<Condition> {
        let is_current = old.iter().any(|ready| ready.observed_generation == generation);
        let ready = match &self.problem {
            Some((Reason::Unknown, _)) if is_current => return old.into(),
            Some((Reason::Unknown, message)) => {
                Condition::new(READY, false, "Progressing", message)
            }
            Some((reason, message)) => {
                let message = abridge(message, MAX_MESSAGE_CHARS);
                Condition::new(READY, false, &format!("{reason:?}"), message)
            }
            None if self.is_empty => Condition::new(READY, true, "Ready", "it affects nothing"),
            None => {
                Condition::new(READY, true, "Ready", "all that it affects is applied and healthy")
            }
        };
        let mut conditions = old.to_vec();
        condition::set(&mut conditions, Condition { observed_generation: generation, ..ready });
        conditions
    }

    fn note(&mut self, reason: Reason, message: impl FnOnce() -> String) {
        if self.problem.as_ref().is_none_or(|(worst, _)| *worst < reason) {
            self.problem = Some((reason, message()));
        }
    }

    fn add(
        &mut self,
        template: &Template,
        policy: Option<&Policy>,
        counts: &dyn Fn(&Cluster) -> bool,
    ) {
        let (marks, caches) = (&template.metadata, self.caches);
        // A failed hook or manual run is left behind, and must not fail every later release.
        if marks.is_deleting()
            || marks.annotation(annotation::DORMANT).is_some()
            || helm::is_hook(marks)
            || template.cron_job().is_some()
        {
            return;
        }
        self.is_empty = false;
        let (id, overrides) = (template.id(), caches.overrides_over(marks.namespace()));
        let (children, result) = (caches.children(&id), self.results.get(&id));
        let cluster = |name: &str| caches.clusters.get(&Key::new("", name)).filter(|it| counts(it));
        let mut errors = result.iter().flat_map(|result| &result.errors);
        let delivered = result.as_ref().and_then(|result| result.delivered);
        if (policy.is_some() || children.binding().is_some())
            && delivered != Some(fingerprint(template, policy, &overrides))
        {
            self.awaits_hub = true;
            let is_inherited = result.is_none() && children.binding().is_some();
            let reason = if is_inherited { Reason::Unknown } else { Reason::Progressing };
            return self.note(reason, || format!("the hub has yet to render {id}"));
        }
        if let Some(error) =
            errors.find(|error| error.cluster.iter().all(|name| cluster(name).is_some()))
        {
            return self.note(Reason::RenderFailed, || format!("{id}: {error}"));
        }
        if let Some(Err(failure)) = result.as_ref().and_then(|result| result.scheduled.as_ref()) {
            return self.note(Reason::Unschedulable, || format!("{id}: {}", failure.message));
        }
        if let Some(pending) =
            children.binding().and_then(|own| rollouts::pending(caches, template, own))
        {
            let reason =
                if pending.has_failed { Reason::RolloutFailed } else { Reason::Progressing };
            return self.note(reason, || format!("{id}: {}", pending.message));
        }
        let held = || children.works.iter().map(|work| cluster_of(work)).collect();
        for name in children.binding().map_or_else(held, Binding::targets) {
            match (cluster(name), children.work_in(name)) {
                (Some(cluster), Some(work)) => self.add_copy(&id, work, &cluster),
                // A Job that has finished gets no further copy.
                (Some(_), None) if !jobs::can_finish(&id) => {
                    self.note(Reason::Progressing, || format!("{id} has yet to be sent to {name}"));
                }
                _ => {}
            }
        }
    }

    fn add_copy(&mut self, id: &ObjectId, work: &Work, cluster: &Cluster) {
        let name = cluster.metadata.name();
        let is_unhealthy =
            work.manifest_statuses().iter().any(|entry| entry.health == Some(Health::Unhealthy));
        match work.applied_condition() {
            _ if work.is_suspended() => {
                self.note(Reason::Suspended, || format!("dispatching {id} to {name} is suspended"));
            }
            _ if cluster.silent_since().is_some() => {
                self.note(Reason::Unreachable, || {
                    format!("{id} is in {name}, which does not answer")
                });
            }
            None => self.note(Reason::Progressing, || format!("{name} has yet to apply {id}")),
            Some(applied) if !applied.holds() => {
                self.note(Reason::ApplyFailed, || format!("{id} in {name}: {}", applied.message));
            }
            Some(_) if is_unhealthy => {
                self.note(Reason::Unhealthy, || format!("{id} is not healthy in {name}"));
            }
            Some(_) if !work.is_well() => {
                self.note(Reason::Progressing, || {
                    format!("{name} has yet to report {id} as healthy")
                });
            }
            Some(_) => {}
        }
    }
}

/// The policy that governs a template, or is about to.
fn claimant(caches: &Caches, template: &Template) -> Option<Arc<Policy>> {
    Claim::winner(caches, template, Timestamp::now())
}
