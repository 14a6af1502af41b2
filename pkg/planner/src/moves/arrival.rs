//! Whether the new copies of a move work, so that the old ones may go.

use flotilla_api::{
    Cluster,
    binding::{BindingSpec, EvictionTask},
    condition::Condition,
};
use jiff::Timestamp;

use super::{
    MovePhase, MoveStatus, find, is_evicted,
    tasks::{BY_FAILURE, BY_RESCHEDULING, deadline, is_direct, is_over, timeout_at, to_clear},
};
use crate::{Binding, Children, scheduling_state::SchedulingState};

/// Ends the moves that are over, and says what the others wait for. `is_delivered` is whether
/// every chosen cluster's Work is stored as it should be.
pub fn advance(
    binding: &mut Binding,
    children: &Children,
    clusters: &[&Cluster],
    is_delivered: bool,
    now: Timestamp,
) -> Option<MoveStatus> {
    let spec = binding.spec.clone();
    let arrival = ReplacementCheck { spec: &spec, children, clusters, now };
    let is_delivered = is_delivered
        && !spec.clusters.is_empty()
        && to_clear(&spec, now).all(|name| children.work_in(name).is_none());
    binding.spec.graceful_eviction_tasks.retain(|task| {
        let has_arrived = is_delivered && arrival.awaited_by(task).is_empty();
        find(clusters, &task.from_cluster).is_some()
            && (arrival.is_blocked(task) || !is_over(task, has_arrived, now))
    });
    let awaited = SchedulingState::edit(binding, |state| {
        let shrinking = Vec::from_iter(state.old_shares.keys().map(String::as_str));
        let (from, behind) = (shrinking.first()?, arrival.awaited_for_shares(&shrinking));
        let place = behind.first().copied().unwrap_or("its other clusters");
        let message = format!("{from} keeps its larger share until it is healthy in {place}");
        if is_delivered && behind.is_empty() {
            state.old_shares.clear();
            return None;
        }
        Some(MoveStatus { phase: MovePhase::AwaitingReplacement, message })
    });
    ReplacementCheck { spec: &binding.spec, ..arrival }.progress().or(awaited)
}

/// Checks whether a move's new copies have taken over.
#[derive(Clone, Copy)]
pub struct ReplacementCheck<'a> {
    pub spec: &'a BindingSpec,
    pub children: &'a Children,
    pub clusters: &'a [&'a Cluster],
    pub now: Timestamp,
}

impl<'a> ReplacementCheck<'a> {
    /// The chosen clusters that a task still waits for.
    pub fn awaited_by(&self, task: &EvictionTask) -> Vec<&'a str> {
        let from = &task.from_cluster;
        let needs_health = task.reason == BY_FAILURE || self.children.has_served(from);
        let is_edit = task.reason == BY_RESCHEDULING;
        let mut behind = Vec::from_iter(self.chosen().filter(|name| {
            !self.has_taken_over(name, from, needs_health)
                || (is_edit && is_evicted(self.clusters, name, self.spec, self.now))
        }));
        // A whole copy that already existed takes over nothing, so one healthy copy is enough.
        let is_divided = self.spec.placement.iter().any(|rules| rules.division().is_some());
        if is_edit && !is_divided && behind.len() < self.spec.clusters.len() {
            behind.retain(|name| task.clusters_before_failover.iter().all(|old| old != name));
        }
        behind
    }

    /// The clusters that have yet to run the replicas which the `shrinking` ones give up.
    fn awaited_for_shares(&self, shrinking: &[&str]) -> Vec<&'a str> {
        let is_awaited = |name: &&str| {
            let has_replaced =
                |from: &&str| self.has_taken_over(name, from, self.children.has_served(from));
            !shrinking.contains(name) && !shrinking.iter().all(has_replaced)
        };
        self.chosen().filter(is_awaited).collect()
    }

    /// Whether a Directly move's old copy turned out to hold data, and so goes on running.
    fn is_blocked(&self, task: &EvictionTask) -> bool {
        is_direct(task)
            && self.children.work_in(&task.from_cluster).is_some_and(|old| old.is_retained())
    }

    /// What the most pressing of the tasks waits for.
    fn progress(&self) -> Option<MoveStatus> {
        let tasks = self.spec.graceful_eviction_tasks.iter();
        let task = tasks.min_by_key(|task| task.suppress_deletion.is_some())?;
        let from = &task.from_cluster;
        let removal = format!("no copy is written until the one in {from} is gone");
        let (phase, message) = if task.suppress_deletion.is_some() {
            let how = "set suppressDeletion to false in its binding's eviction task";
            (MovePhase::Kept, format!("the old copy stays in {from} until you {how}"))
        } else if self.is_blocked(task) {
            (MovePhase::AwaitingRemoval, format!("{removal}, and that holds data"))
        } else if let Some(end) =
            timeout_at(task).filter(|end| self.now < *end && self.children.work_in(from).is_some())
        {
            (MovePhase::AwaitingRemoval, format!("{removal}, or until {end}"))
        } else {
            let limit = deadline(task).map(|at| format!(", or until {at}")).unwrap_or_default();
            let place = self.awaited_by(task).first().copied().unwrap_or("its new clusters");
            let message =
                format!("the move from {from} lasts until it is healthy in {place}{limit}");
            (MovePhase::AwaitingReplacement, message)
        };
        Some(MoveStatus { phase, message })
    }

    fn chosen(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.spec.clusters.iter().map(|target| &*target.name)
    }

    /// Whether a cluster is reachable, has applied its stored Work and, if required, reports it healthy.
    fn has_taken_over(&self, name: &str, from: &str, needs_health: bool) -> bool {
        let Some(work) = self.children.work_in(name).filter(|work| !work.is_withdrawn()) else {
            return false;
        };
        // An object that its operator has not reconciled yet can look healthy.
        let has_reported =
            self.children.reflected(from).is_none() || self.children.reflected(name).is_some();
        find(self.clusters, name).is_some_and(Cluster::is_ready)
            && match needs_health {
                true => work.is_well() && has_reported,
                false => work.applied_condition().is_some_and(Condition::holds),
            }
    }
}
