//! Calling the scheduler, and storing on the binding what the next decision needs.

use std::collections::BTreeSet;

use flotilla_api::{
    Cluster, MetaExt, binding::TargetCluster, keys::annotation, placement::Placement,
    policy::DEFAULT_SCHEDULER,
};
use flotilla_scheduler::{
    Decision, Refusal, Request, ShareReason, Trigger, still_members, webster,
};

use crate::{
    Binding,
    moves::{self, MovePlanner, descheduling},
    scheduling_state::SchedulingState,
};

/// Beyond this many clusters, explaining each share would crowd the binding's annotations.
pub const MAX_SHARE_REASONS: usize = 100;

/// The extra constraints that a move puts on a scheduling decision.
#[derive(Clone, Copy)]
pub enum MoveRequest<'a> {
    None,
    /// Exclude these clusters.
    Leave(&'a [String]),
    /// Start from the first group again, with a preference for these clusters.
    Return(&'a [String]),
    /// Place as many of the missing replicas as fit outside these clusters.
    Avoid(&'a [String]),
}

/// Why the hub's own scheduler leaves a binding's clusters alone, if it does.
pub fn why_skipped(binding: &Binding) -> Option<String> {
    let spec = &binding.spec;
    if spec.suspension.as_ref().is_some_and(|paused| paused.scheduling == Some(true)) {
        return Some("scheduling is suspended".into());
    }
    let other =
        spec.scheduler_name.as_deref().filter(|name| !["", DEFAULT_SCHEDULER].contains(name));
    other.map(|name| format!("the scheduler {name} chooses its clusters"))
}

/// The placement that the present clusters were chosen by.
pub fn applied(binding: &Binding) -> Option<Placement> {
    serde_json::from_str(binding.metadata.annotation(annotation::APPLIED_PLACEMENT)?).ok()
}

pub fn trigger(binding: &Binding) -> Trigger {
    let (state, triggered) = (SchedulingState::of(binding), &binding.spec.reschedule_triggered_at);
    let [old, new] = [applied(binding), binding.spec.placement.clone()]
        .map(|placement| placement.map(|placement| in_use(placement, state.group.as_deref())));
    if *triggered > state.rebalanced_at && *triggered >= binding.status.last_scheduled_time {
        Trigger::Rebalance
    } else if old.is_some() && (old != new || state.min_replicas != binding.min_replicas()) {
        Trigger::NewPlacement
    } else {
        Trigger::Routine
    }
}

/// Stores clusters that were chosen without the scheduler, as the answer to the current placement.
pub fn record(binding: &mut Binding, decision: &Decision) {
    let triggered = binding.spec.reschedule_triggered_at.clone();
    SchedulingState {
        rebalanced_at: triggered,
        min_replicas: binding.min_replicas(),
        ..SchedulingState::default()
    }
    .store(binding);
    let placement = serde_json::to_string(&binding.spec.placement).ok();
    binding.metadata.set_annotation(annotation::APPLIED_PLACEMENT, placement.as_deref());
    binding.spec.graceful_eviction_tasks.clear();
    binding.spec.clusters.clone_from(&decision.clusters);
}

impl MovePlanner<'_> {
    pub(crate) fn schedule(&self, binding: &mut Binding, move_request: MoveRequest) -> Decision {
        let Self { is_indivisible, clusters, tenant, now, .. } = *self;
        let (id, spec) = (binding.subject(), &binding.spec);
        let placement = spec.placement.clone().unwrap_or_default();
        let mut state = SchedulingState::of(binding);
        let triggered = &spec.reschedule_triggered_at;
        // Losing the right to a cluster moves an object as an edit to its policy would.
        let is_narrowed = binding.chosen().any(|name| self.why_forbidden(name).is_some());
        let trigger = match trigger(binding) {
            Trigger::Routine if is_narrowed => Trigger::NewPlacement,
            other => other,
        };
        let (trigger, leaving, preferred) = match move_request {
            MoveRequest::None | MoveRequest::Avoid(_) => (trigger, &[][..], &[][..]),
            MoveRequest::Leave(clusters) => (trigger, clusters, &[][..]),
            MoveRequest::Return(clusters) => (Trigger::Rebalance, &[][..], clusters),
        };
        let group = state.group.as_deref().filter(|_| trigger != Trigger::Rebalance);
        let mut full = self.preempted.to_vec();
        // A cluster that may not schedule a replica is still better than one that is failing.
        if leaving.is_empty() && trigger != Trigger::Rebalance {
            full.extend(descheduling::capped(&state, now).map(|(name, _)| name.clone()));
        }
        let mut accepts_part = self.is_autoscaled || state.preempted;
        if let MoveRequest::Avoid(avoided) = move_request {
            full.extend_from_slice(avoided);
            // With what stays behind, the clusters could be more than a constraint allows.
            accepts_part = placement.spread_constraints.is_empty();
        }
        let request = Request {
            id: &id,
            spec,
            placement: &placement,
            tenant,
            group,
            trigger,
            leaving,
            preferred,
            is_indivisible,
            // The members' autoscalers would undo it.
            min_replicas: binding
                .min_replicas()
                .filter(|_| state.adopted.is_none())
                .unwrap_or_default(),
            full: &full,
            accepts_part,
            now,
        };
        let mut decision = self.run_scheduler(&request);
        // With no record of the last placement, the current clusters stand unless it rules one out.
        let is_ruled_out = |(name, why): &(String, Refusal)| {
            matches!(why, Refusal::Affinity(_))
                && decision.clusters.iter().any(|target| target.name == *name)
        };
        if applied(binding).is_none()
            && trigger == Trigger::Routine
            && decision.refusals.iter().any(is_ruled_out)
        {
            let request = Request { trigger: Trigger::NewPlacement, ..request };
            decision = self.run_scheduler(&request);
        }
        // New rules that match nothing are probably a mistake, so the clusters stay. They do not stay
        // when the rules are unchanged and a cluster's labels change.
        let has_new_rules = trigger != Trigger::Routine || applied(binding).is_none();
        if let Some(failure) = decision.failure.as_mut().filter(|_| has_new_rules)
            && decision.clusters.is_empty()
        {
            decision.clusters = still_members(&spec.clusters, clusters);
            decision.clusters.retain(|target| !leaving.contains(&target.name));
            if !decision.clusters.is_empty() {
                failure.message += "; the copies stay where they are";
            }
        }

        if decision.clusters != spec.clusters {
            let kept = decision.is_from_capacity.then(|| decision.share_reasons());
            let kept =
                kept.filter(|reasons| reasons.len() <= MAX_SHARE_REASONS).into_iter().flatten();
            state.share_reasons = kept.map(|(name, how)| (name.into(), how.to_string())).collect();
        } else if decision.failure.is_none() {
            for (name, how) in &state.share_reasons {
                if decision.refusals.iter().all(|(refused, _)| refused != name) {
                    decision.note(name, ShareReason::Earlier(how.clone()));
                }
            }
        }
        if decision.failure.is_none() {
            state.group.clone_from(&decision.group);
            if trigger == Trigger::Rebalance {
                state.rebalanced_at.clone_from(triggered);
                state.descheduled.clear();
            }
            (state.min_replicas, state.preempted) = (binding.min_replicas(), false);
            // A new placement or a rebalance leaves no earlier cluster to fail back to.
            let is_anew = trigger != Trigger::Routine && matches!(move_request, MoveRequest::None);
            let is_away =
                |name: &String| decision.clusters.iter().all(|target| target.name != *name);
            state.displaced_from.retain(|name| !is_anew && is_away(name));
            let json = serde_json::to_string(&placement).ok();
            binding.metadata.set_annotation(annotation::APPLIED_PLACEMENT, json.as_deref());
        }
        state.store(binding);
        binding.spec.clusters.clone_from(&decision.clusters);
        decision
    }

    /// A failure is decided again among all clusters, since its message counts them.
    fn run_scheduler(&self, request: &Request) -> Decision {
        let among = |clusters: &[&Cluster]| {
            flotilla_scheduler::schedule(request, clusters, self.reservations)
        };
        let narrow = self.prefiltered.map(|names| {
            // To the scheduler, a current cluster that it is not given has left the federation.
            let current = request.spec.clusters.iter().map(|target| &target.name);
            let names = BTreeSet::from_iter(names.iter().chain(current));
            among(&Vec::from_iter(names.iter().filter_map(|name| moves::find(self.clusters, name))))
        });
        narrow.filter(|decision| decision.failure.is_none()).unwrap_or_else(|| among(self.clusters))
    }
}

/// Makes the shares add up to `total`, in their present proportions. Unless `total` is 0, none
/// falls below `floor`, even if they then add up to more.
pub fn rescale(clusters: &mut [TargetCluster], total: i32, floor: i32) {
    let weight = |target: &TargetCluster| i64::from(target.replicas.unwrap_or_default().max(floor));
    let weights = Vec::from_iter(clusters.iter().map(|target| (&*target.name, weight(target))));
    let shares = webster::divide(total, &weights, "");
    for (target, share) in clusters.iter_mut().zip(shares) {
        target.replicas = Some(share.max(total.min(floor)));
    }
}

/// A placement without the affinity groups that are not in use, since editing those moves nothing.
fn in_use(mut placement: Placement, group: Option<&str>) -> Placement {
    let terms = &mut placement.cluster_affinities;
    terms.retain(|term| group.is_none_or(|name| name == term.group.affinity_name));
    placement
}
