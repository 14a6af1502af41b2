//! Cancelling a move when the old copies turn out to be the better ones.

use flotilla_api::binding::{EvictionTask, TargetCluster};
use flotilla_scheduler::Trigger;
use jiff::Timestamp;

use super::{
    MovePlanner, ReplacementCheck,
    due::bring_forward,
    tasks::{self, BY_CALLING_OFF, BY_FAILBACK, BY_FAILURE, BY_REGROUPING, BY_TAINT},
};
use crate::{
    Binding,
    schedule::{MoveRequest, trigger},
    scheduling_state::{SchedulingState, after},
};

/// How long the new copies get before a move whose cause has passed is cancelled. Finishing a
/// nearly complete move disturbs less than reversing it.
const EVICTION_TIMEOUT_SECONDS: u64 = 30;
const FAILBACK_TIMEOUT_SECONDS: u64 = 600;

impl MovePlanner<'_> {
    /// Returns when to requeue.
    pub(super) fn call_off(&self, binding: &mut Binding) -> Option<Timestamp> {
        if !tasks::is_under_way(&binding.spec) {
            SchedulingState::edit(binding, |state| state.former_group = None);
            return None;
        }
        let spec = &binding.spec;
        let is_unfit = |target: &TargetCluster| {
            self.cluster(&target.name).is_none()
                || self.eviction_from(&target.name, binding).is_some_and(|(end, _)| end <= self.now)
        };
        let is_open = trigger(binding) != Trigger::Routine;
        let is_futile = spec.clusters.is_empty() || spec.clusters.iter().any(is_unfit);
        let arrival = ReplacementCheck {
            spec,
            children: self.children,
            clusters: self.clusters,
            now: self.now,
        };
        let (mut recheck, mut homes) = (None, Vec::new());
        for task in &spec.graceful_eviction_tasks {
            let Some(overdue) = self.overdue_at(task, binding) else { continue };
            let has_arrived = arrival.awaited_by(task).is_empty();
            if is_open || is_futile || (overdue <= self.now && !has_arrived) {
                homes.push(task.clone());
            } else if self.now < overdue && overdue < Timestamp::MAX {
                bring_forward(&mut recheck, overdue);
            }
        }
        if let Some(undone) = self.try_undoing(binding, homes, is_open) {
            *binding = undone;
        }
        recheck
    }

    /// `None` if the task cannot be cancelled, because its cause lasts or its old copy may be gone.
    fn overdue_at(&self, task: &EvictionTask, binding: &Binding) -> Option<Timestamp> {
        let timeout = match &*task.reason {
            _ if task.suppress_deletion.is_some() => return None,
            BY_TAINT | BY_REGROUPING => EVICTION_TIMEOUT_SECONDS,
            BY_FAILBACK => FAILBACK_TIMEOUT_SECONDS,
            BY_FAILURE | BY_CALLING_OFF => u64::MAX,
            _ => return None,
        };
        let home = &task.from_cluster;
        let is_fit = self.cluster(home).is_some_and(|cluster| cluster.is_ready())
            && self.eviction_from(home, binding).is_none()
            && (tasks::keeps(&binding.spec, home) || self.children.work_in(home).is_some());
        is_fit.then_some(after(task.creation_timestamp.as_ref()?, timeout))
    }

    /// The binding with the clusters of `homes` chosen again, as far as the scheduler agrees. Every
    /// other copy gets or keeps a task, so cancelling never deletes anything by itself.
    fn try_undoing(
        &self,
        binding: &Binding,
        mut homes: Vec<EvictionTask>,
        is_open: bool,
    ) -> Option<Binding> {
        let (oldest, mut undone) = (homes.first()?.clone(), binding.clone());
        let before = &oldest.clusters_before_failover;
        // A new placement may want the new clusters. Otherwise restore those from before the oldest move.
        if !is_open && !before.is_empty() {
            homes.retain(|task| before.contains(&task.from_cluster));
            undone.spec.clusters.retain(|target| before.contains(&target.name));
            SchedulingState::edit(&mut undone, |state| {
                state.group = state.former_group.clone().or(state.group.take())
            });
        }
        let spec = &mut undone.spec;
        spec.graceful_eviction_tasks.retain(|task| !homes.contains(task));
        spec.clusters.retain(|target| homes.iter().all(|task| task.from_cluster != target.name));
        let placed = |task: &EvictionTask| TargetCluster {
            name: task.from_cluster.clone(),
            replicas: task.replicas,
        };
        spec.clusters.extend(homes.iter().map(placed));

        let mut trial = self.trial(&undone, MoveRequest::None);
        homes.retain(|task| trial.binding.is_placed_in(&task.from_cluster));
        if trial.decision.failure.is_some() || homes.is_empty() {
            return None;
        }
        let tasks =
            binding.spec.graceful_eviction_tasks.iter().filter(|task| !homes.contains(task));
        trial.binding.spec.graceful_eviction_tasks = tasks.cloned().collect();
        let dropped =
            self.keep_dropped(binding, &mut trial, BY_CALLING_OFF, "the move to it was called off");
        if oldest.reason == BY_FAILBACK && !is_open {
            SchedulingState::edit(&mut trial.binding, |state| {
                state.displaced_from.extend(dropped);
                state.failed_returns = Some(state.failed_returns.unwrap_or(0).saturating_add(1));
            });
        }
        Some(trial.binding)
    }
}
