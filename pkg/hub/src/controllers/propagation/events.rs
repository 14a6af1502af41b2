//! The Events of a template and its binding. Only changes are recorded, so a restart records none.

use flotilla_api::{
    MetaExt, Work,
    condition::{self, RENDERED, SCHEDULED, SETTLED},
    keys::annotation,
};
use flotilla_metrics::METRICS;
use flotilla_planner::{Binding, MovePhase, Plan, Template, render};
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::FailureCause;

use crate::{
    messages::{error_message, first_few},
    state::{ReconcileResult, Recorder, ScopedStores},
};

/// Karmada's clients know a quota's refusal by these words.
const QUOTA_DENIAL: &str =
    r#" (admission webhook "resourcebinding.karmada.io" denied the request)"#;

/// `template` is as it was before `policy` claimed it.
pub fn record_claim(
    events: &Recorder,
    policies: &ScopedStores<Policy>,
    template: &Template,
    policy: Option<&Policy>,
) {
    let marks = &template.metadata;
    let has_preempted =
        |policy: &&Policy| claim::is_claimed(marks) && !claim::is_held_by(marks, policy);
    let Some(policy) = policy.filter(has_preempted) else { return };
    let is_loser =
        |rival: &Policy| claim::is_held_by(marks, rival) && !rival.metadata.is_deleting();
    if let Some(loser) =
        policies.selecting(template.candidate()).iter().find(|rival| is_loser(rival))
    {
        let message = format!("{policy} took it from {loser}");
        events.confirm(template, "PreemptPolicySucceed", &message);
    }
}

pub fn record_plan(
    events: &Recorder,
    template: &Template,
    old: Option<&Binding>,
    new: Option<&Binding>,
    plan: &Plan,
    earlier: Option<&ReconcileResult>,
) {
    let has_said = |type_, message: &str| {
        let said = old.and_then(|old| condition::find(&old.status.conditions, type_));
        said.is_some_and(|said| said.message == message)
    };
    if let Some((reason, message)) = error_message(&plan.errors)
        && earlier.is_none_or(|earlier| earlier.errors != plan.errors)
        && !has_said(RENDERED, &message)
    {
        let suffix = if reason == FailureCause::Quota.reason() { QUOTA_DENIAL } else { "" };
        let reason = match reason {
            "OverrideFailed" => "ApplyOverridePolicyFailed",
            _ => "ApplyPolicyFailed",
        };
        events.warn(template, reason, &(message + suffix));
    }
    if let Some(failure) = plan.decision.as_ref().and_then(|decision| decision.failure.as_ref())
        && earlier.is_none_or(|earlier| earlier.failure_cause() != Some(failure.cause))
        && !has_said(SCHEDULED, &failure.message)
    {
        let is_quota = failure.cause == FailureCause::Quota;
        let message = failure.message.clone() + if is_quota { QUOTA_DENIAL } else { "" };
        events.warn(template, "ScheduleBindingFailed", &message);
        if let Some(binding) = new.filter(|_| is_quota) {
            events.warn(binding, "ScheduleBindingFailed", &message);
        }
    }
    if let Some(stranded) =
        plan.moving.as_ref().filter(|moving| moving.phase == MovePhase::Stranded)
        && earlier.is_none_or(|earlier| earlier.moving != plan.moving)
        && !has_said(SETTLED, &stranded.message)
    {
        events.warn(template, "EvictWorkloadFromClusterFailed", &stranded.message);
    }
    if let Some(damaged) = old.filter(|old| old.has_unreadable_schedule()) {
        let key = annotation::SCHEDULE;
        let message =
            format!("its annotation {key} is unreadable, so its failover timers start afresh");
        events.warn(damaged, "DecodeFailed", &message);
    }
    let Some(new) = new else { return };
    let old = old.cloned().unwrap_or_default();
    if let Some(dispute) = &plan.dispute
        && earlier.map_or(old.spec != new.spec, |earlier| earlier.dispute != plan.dispute)
    {
        events.warn(new, "DependencyPolicyConflict", dispute);
    }
    if old.spec != new.spec || old.metadata.annotations != new.metadata.annotations {
        record_binding(events, template, &old, new, plan);
    }
}

pub fn record_works<'a>(
    events: &Recorder,
    template: &Template,
    binding: Option<&Binding>,
    stored: impl ExactSizeIterator<Item = &'a Work>,
) {
    let count = stored.len();
    let Some(binding) = binding.filter(|_| count > 0) else { return };
    let sent = || format!("Works written: {count}");
    events.note(template, "SyncWorkSucceed", sent);
    events.note(binding, "SyncWorkSucceed", sent);
    let mut works = stored.map(|work| (work, render::overrides_of(work)));
    if let Some((work, overrides)) = works.find(|(_, overrides)| !overrides.is_empty()) {
        let applied =
            || format!("applied {} for {}", overrides.join(", "), render::cluster_of(work));
        events.note(template, "ApplyOverridePolicySucceed", applied);
    }
}

fn record_binding(
    events: &Recorder,
    template: &Template,
    old: &Binding,
    new: &Binding,
    plan: &Plan,
) {
    let differs = |key| old.metadata.annotation(key) != new.metadata.annotation(key);
    let claims = [annotation::POLICY_NAME, annotation::CLUSTER_POLICY_NAME];
    if let Some(name) = claims.iter().find_map(|key| new.metadata.annotation(key))
        && (claims.into_iter().any(differs) || old.spec.placement != new.spec.placement)
    {
        let governs = || format!("the policy {name} governs it");
        match old.has_placement() {
            true => events.confirm(template, "ApplyPolicySucceed", &governs()),
            false => events.note(template, "ApplyPolicySucceed", governs),
        }
    }
    if let Some(count) = new.spec.replicas.filter(|_| old.spec.replicas != new.spec.replicas) {
        events.note(template, "GetReplicasSucceed", || format!("it has {count} replicas"));
    }
    let has_moved = old.spec.clusters != new.spec.clusters;
    if has_moved && plan.decision.as_ref().is_some_and(|decision| decision.failure.is_none()) {
        let chosen = || format!("chosen: {}", shares(new));
        events.note(template, "ScheduleBindingSucceed", chosen);
        events.note(new, "ScheduleBindingSucceed", chosen);
    }
    for task in &plan.begun {
        METRICS.evictions.with_label_values(&[&task.reason]).inc();
        let why = task.message.as_ref().unwrap_or(&task.reason);
        let message = format!("leaving {}: {why}", task.from_cluster);
        events.warn(template, "EvictWorkloadFromClusterSucceed", &message);
    }
    if let Some(message) = &plan.descheduled {
        METRICS.evictions.with_label_values(&["Descheduled"]).inc();
        events.warn(template, "DescheduleBindingSucceed", message);
        events.confirm(new, "DescheduleBindingSucceed", message);
    }
    if let Some(message) = &plan.preempted {
        METRICS.evictions.with_label_values(&["Preempted"]).inc();
        events.warn(template, "Preempted", message);
    }
    if let Some(closure) = &plan.dependencies {
        let count = closure.listed.len();
        if count > 0 && (has_moved || differs(annotation::DEPENDENCIES)) {
            let found = || format!("it has {count} dependencies");
            events.note(template, "GetDependenciesSucceed", found);
            let follow = || format!("its dependencies go to {}", shares(new));
            events.note(new, "SyncScheduleResultToDependenciesSucceed", follow);
        }
        for (id, why) in &closure.refused {
            events.warn(template, "GetDependenciesFailed", &format!("{id} is not sent: {why}"));
        }
    }
}

fn shares(binding: &Binding) -> String {
    let shares = binding.spec.clusters.iter().map(|target| match target.replicas {
        Some(count) => format!("{} ({count})", target.name),
        None => target.name.clone(),
    });
    first_few(&shares.collect::<Vec<_>>())
}
