//! Moving replicas that a member cannot schedule to clusters that have room.
//!
//! The member's reason may be one that its capacity does not show, such as Pod anti-affinity. So it
//! counts as full for a while afterwards, and for longer each time.

use flotilla_api::{Cluster, binding::TargetCluster};
use flotilla_scheduler::Trigger;
use jiff::Timestamp;

use super::{
    MovePhase, MovePlanner, MoveStatus, Outcome, ProposedMove, Statefulness, due::bring_forward,
};
use crate::{
    Binding,
    schedule::{MoveRequest, trigger},
    scheduling_state::{Descheduled, SchedulingState, after, backoff_end, stamp},
};

/// Until then, a member may still count Pods that it has given up.
const SETTLE_SECONDS: u64 = 60;
/// A cluster that has not been descheduled for this long starts with a clean record.
const MEMORY_SECONDS: u64 = 24 * 3600;

/// The clusters that are to get no more replicas, each with the time when that ends.
pub fn capped(
    state: &SchedulingState,
    now: Timestamp,
) -> impl Iterator<Item = (&String, Timestamp)> {
    let ends = state
        .descheduled
        .iter()
        .map(|(name, record)| (name, backoff_end(&record.at, record.times)));
    ends.filter(move |(_, end)| now < *end)
}

impl MovePlanner<'_> {
    pub(super) fn deschedule(&self, binding: &mut Binding, outcome: &mut Outcome) {
        if !binding.divides_by_capacity() || self.statefulness == Statefulness::DataPerReplica {
            return;
        }
        let mut state = SchedulingState::of(binding);
        state.descheduled.retain(|_, record| self.now < after(&record.at, MEMORY_SECONDS));
        state.store(binding);
        capped(&state, self.now).for_each(|(_, end)| bring_forward(&mut outcome.again_at, end));
        // A member that keeps its own count would not give the replicas up.
        if outcome.decision.failure.is_some()
            || outcome.held.is_some()
            || trigger(binding) != Trigger::Routine
            || self.children.scaled_by_member().is_some()
        {
            return;
        }
        let stuck = binding
            .spec
            .clusters
            .iter()
            .filter_map(|target| Some((target.name.clone(), self.stuck_in(target, &state)?)));
        let (clusters, counts): (Vec<_>, Vec<_>) = stuck.unzip();
        for (name, count) in clusters.iter().zip(counts) {
            let settled =
                state.descheduled.get(name).map(|record| after(&record.at, SETTLE_SECONDS));
            if let Some(time) = settled.filter(|time| self.now < *time) {
                bring_forward(&mut outcome.again_at, time);
                continue;
            }
            let Some((trial, moved)) = self.try_descheduling(binding, name, count, &clusters)
            else {
                let message = format!(
                    "{name} cannot schedule {count} of its replicas, and no other cluster has room for them"
                );
                outcome.held = Some(MoveStatus { phase: MovePhase::Stranded, message });
                continue;
            };
            let what = format!("{name} gives up {moved} of its replicas, which it cannot schedule");
            match self.begin(binding, trial, &what) {
                Ok(decision) => {
                    (outcome.decision, outcome.held, outcome.descheduled) =
                        (decision, None, Some(what))
                }
                Err(held) => outcome.held = Some(held),
            }
            return;
        }
    }

    /// How many replicas of a share are unschedulable. The surge Pods of a rolling update do not count.
    fn stuck_in(&self, target: &TargetCluster, state: &SchedulingState) -> Option<i32> {
        let (name, share) = (&target.name, target.replicas?);
        let report =
            self.children.work_in(name).filter(|work| !work.is_suspended())?.current_status()?;
        let unschedulable = report
            .unschedulable_replicas
            .filter(|_| self.cluster(name).is_some_and(Cluster::is_ready))?;
        let already_moved = state.old_shares.get(name).map_or(0, |running| running - share);
        let ready = report
            .status
            .as_ref()
            .and_then(|status| status.to_value()["readyReplicas"].as_i64())
            .unwrap_or_default();
        let unready = i64::from(share) - ready.clamp(0, share.max(0).into());
        Some(unschedulable.saturating_sub(already_moved).min(unready as i32))
            .filter(|count| *count > 0)
    }

    /// Also returns how many of `count` replicas found a place outside the `stuck` clusters.
    fn try_descheduling(
        &self,
        binding: &Binding,
        from: &str,
        count: i32,
        stuck: &[String],
    ) -> Option<(ProposedMove, i32)> {
        let (mut lowered, share) = (binding.clone(), binding.target(from)?.replicas?);
        lowered.set_share(from, share - count);
        let mut trial = self.trial(&lowered, MoveRequest::Avoid(stuck));
        let moved = trial.binding.placed_replicas() - lowered.placed_replicas();
        if moved <= 0 {
            return None;
        }
        if trial.decision.failure.take().is_some() {
            trial.binding.set_share(from, share - moved);
            trial.decision.clusters.clone_from(&trial.binding.spec.clusters);
        }
        SchedulingState::edit(&mut trial.binding, |state| {
            let times =
                state.descheduled.get(from).map_or(0, |earlier| earlier.times).saturating_add(1);
            state.descheduled.insert(from.into(), Descheduled { at: stamp(self.now), times });
        });
        Some((trial, moved))
    }
}
