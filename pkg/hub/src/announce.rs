//! Which change earns which event. Only changes do, so a restart records none.

use flotilla_api::{
    MetaExt, Work,
    condition::{self, APPLIED, Condition, DISPATCHING, IN_SYNC, RENDERED, SCHEDULED, SETTLED},
    keys::annotation,
    work::Health,
};
use flotilla_metrics::METRICS;
use flotilla_planner::{Binding, Changes, Stage, Template, Turn, render};
use flotilla_policy::{Policy, claim};

use crate::{
    Hub,
    aggregate::{Verdict, fault_message},
};

impl Hub {
    /// `template` is as it was before `policy` claimed it.
    pub(crate) fn announce_claim(&self, template: &Template, policy: Option<&Policy>) {
        let marks = &template.metadata;
        let Some(policy) =
            policy.filter(|it| claim::is_claimed(marks) && !claim::is_held_by(marks, it))
        else {
            return;
        };
        let rivals = self.policies.over(marks.namespace());
        let mut holders =
            rivals.iter().filter(|it| claim::is_held_by(marks, it) && !it.metadata.is_deleting());
        if let Some(loser) = holders.find(|it| it.selects(template.candidate()).is_some()) {
            let message = format!("{policy} took it from {loser}");
            self.events.confirm(template, "PreemptPolicySucceed", &message);
        }
    }

    pub(crate) fn announce_turn(
        &self,
        template: &Template,
        old: Option<&Binding>,
        new: Option<&Binding>,
        turn: &Turn,
        earlier: Option<&Verdict>,
    ) {
        let has_said = |type_, message: &str| {
            let said = old.and_then(|old| condition::find(&old.status.conditions, type_));
            said.is_some_and(|said| said.message == message)
        };
        if let Some((reason, message)) = fault_message(&turn.faults)
            && earlier.is_none_or(|earlier| earlier.faults != turn.faults)
            && !has_said(RENDERED, &message)
        {
            let reason = if reason == "OverrideFailed" {
                "ApplyOverridePolicyFailed"
            } else {
                "ApplyPolicyFailed"
            };
            self.events.warn(template, reason, &message);
        }
        if let Some(failure) = turn.decision.as_ref().and_then(|decision| decision.failure.as_ref())
            && earlier.is_none_or(|earlier| !earlier.has_failed())
            && !has_said(SCHEDULED, &failure.message)
        {
            self.events.warn(template, "ScheduleBindingFailed", &failure.message);
        }
        if let Some(stranded) = turn.moving.as_ref().filter(|it| it.stage == Stage::Stranded)
            && earlier.is_none_or(|earlier| earlier.moving != turn.moving)
            && !has_said(SETTLED, &stranded.message)
        {
            self.events.warn(template, "EvictWorkloadFromClusterFailed", &stranded.message);
        }
        let Some(new) = new else { return };
        let old = old.cloned().unwrap_or_default();
        if let Some(dispute) = &turn.dispute
            && earlier.map_or(old.spec != new.spec, |earlier| earlier.dispute != turn.dispute)
        {
            self.events.warn(new, "DependencyPolicyConflict", dispute);
        }
        if old.spec != new.spec || old.metadata.annotations != new.metadata.annotations {
            self.announce_binding(template, &old, new, turn);
        }
    }

    pub(crate) fn announce_works(&self, template: &Template, binding: &Binding, stored: &Changes) {
        if stored.writes.is_empty() {
            return;
        }
        let sent = || format!("Works written: {}", stored.writes.len());
        self.events.note(template, "SyncWorkSucceed", sent);
        self.events.note(binding, "SyncWorkSucceed", sent);
        let mut works = stored.writes.iter().map(|(_, work)| (work, render::overrides_of(work)));
        if let Some((work, overrides)) = works.find(|(_, overrides)| !overrides.is_empty()) {
            let applied =
                || format!("applied {} for {}", overrides.join(", "), render::cluster_of(work));
            self.events.note(template, "ApplyOverridePolicySucceed", applied);
        }
    }

    fn announce_binding(&self, template: &Template, old: &Binding, new: &Binding, turn: &Turn) {
        let events = &self.events;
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
        if has_moved && turn.decision.as_ref().is_some_and(|decision| decision.failure.is_none()) {
            let chosen = || format!("chosen: {}", shares(new));
            events.note(template, "ScheduleBindingSucceed", chosen);
            events.note(new, "ScheduleBindingSucceed", chosen);
        }
        for task in &turn.begun {
            METRICS.evictions.with_label_values(&[&task.reason]).inc();
            let why = task.message.as_ref().unwrap_or(&task.reason);
            let message = format!("leaving {}: {why}", task.from_cluster);
            events.warn(template, "EvictWorkloadFromClusterSucceed", &message);
        }
        if let Some(closure) = &turn.dependencies {
            let count = closure.listed.len();
            if count > 0 && (has_moved || differs(annotation::DEPENDENCIES)) {
                events.note(template, "GetDependenciesSucceed", || {
                    format!("it has {count} dependencies")
                });
                let follow = || format!("its dependencies go to {}", shares(new));
                events.note(new, "SyncScheduleResultToDependenciesSucceed", follow);
            }
            for (id, why) in &closure.refused {
                events.warn(template, "GetDependenciesFailed", &format!("{id} is not sent: {why}"));
            }
        }
    }

    fn announce_drift(&self, old: &Work, new: &Work) {
        for drift in new.drift() {
            let earlier = old.drift().iter().find(|it| it.is_like(drift)).map_or(0, |it| it.count);
            let Some(more) = drift.count.checked_sub(earlier).filter(|more| *more > 0) else {
                continue;
            };
            METRICS.count_drift(render::cluster_of(new), drift.repaired, more);
            if earlier == 0 {
                let reason = if drift.repaired { "DriftRepaired" } else { "DriftFound" };
                self.events.warn(
                    new,
                    reason,
                    &format!("{}: {}", drift.identifier.id(), drift.summary()),
                );
            }
        }
        let [before, now] =
            [old, new].map(|it| it.condition(IN_SYNC).filter(|it| it.reason == "Contested"));
        if let Some(fight) = now.filter(|_| before.is_none()) {
            self.events.warn(new, "DriftContested", &fight.message);
        }
    }

    /// Speaks for the Work's worker, which in an agent may not record events.
    pub(crate) fn announce_work(&self, old: &Work, new: &Work) {
        self.announce_drift(old, new);
        if !render::is_from_binding(new) {
            return;
        }
        let turned = |type_| {
            let now = new.condition(type_).map(Condition::holds);
            now.filter(|_| now != old.condition(type_).map(Condition::holds))
        };
        match (turned(APPLIED), new.condition(APPLIED)) {
            (Some(true), Some(it)) => self.events.note(new, "SyncSucceed", || it.message.clone()),
            (Some(false), Some(it)) => self.events.warn(new, "SyncFailed", &it.message),
            _ => {}
        }
        if let Some(is_flowing) = turned(DISPATCHING) {
            // Clients match on these words.
            let message = match is_flowing {
                true => "Work is being dispatched to member clusters.",
                false => "Work dispatching is in a suspended state.",
            };
            // Every new Work begins to flow, at nobody's wish.
            match is_flowing && old.condition(DISPATCHING).is_none() {
                true => self.events.note(new, "WorkDispatching", || message.into()),
                false => self.events.confirm(new, "WorkDispatching", message),
            }
        }
        let [before, now] = [old, new].map(|work| work.manifest_statuses().first());
        if now.is_some_and(|it| it.status.is_some()) && before.is_none_or(|it| it.status.is_none())
        {
            self.events.note(new, "ReflectStatusSucceed", || "the member reports a status".into());
        }
        let [before, now] = [before, now].map(|entry| entry.and_then(|entry| entry.health));
        if let Some(health) = now.filter(|health| now != before && *health != Health::Unknown) {
            self.events.note(new, "InterpretHealthSucceed", || format!("the object is {health:?}"));
        }
    }
}

fn shares(binding: &Binding) -> String {
    let shares = binding.spec.clusters.iter().map(|target| match target.replicas {
        Some(count) => format!("{} ({count})", target.name),
        None => target.name.clone(),
    });
    crate::aggregate::first_few(&shares.collect::<Vec<_>>())
}
