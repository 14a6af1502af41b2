//! Going back: from a move that has not finished, and to a preferred cluster that has recovered.

use flotilla_api::{
    MetaExt,
    binding::{EvictionTask, TargetCluster},
    keys::annotation,
};
use flotilla_scheduler::Occasion;
use jiff::Timestamp;

use super::{
    Mover, Outcome, Trial,
    due::{BY_FAILURE, BY_TAINT, bring_forward},
    tasks,
};
use crate::{
    Binding,
    memory::{Memory, after, stamp},
    schedule::{Wish, occasion},
};

const BY_FAILBACK: &str = "Failback";
/// How long the new copies get, before a move whose cause has passed is called off. A move that is
/// nearly done is less of a disturbance than its reversal.
const EVICTION_PATIENCE_SECONDS: u64 = 30;
const FAILBACK_PATIENCE_SECONDS: u64 = 600;
/// Free capacity wakes only those that have no place, so one that is merely away looks again.
const RETRY_SECONDS: u64 = 60;

impl Mover<'_> {
    /// Ends each move whose old copy is the better one after all. Returns when to ask again.
    pub(super) fn call_off(&self, binding: &mut Binding) -> Option<Timestamp> {
        let spec = &binding.spec;
        let is_unfit = |target: &TargetCluster| {
            self.cluster(&target.name).is_none()
                || self.eviction_from(&target.name, spec).is_some_and(|(end, _)| end <= self.now)
        };
        let is_open = occasion(binding) != Occasion::Routine;
        let is_futile = spec.clusters.is_empty() || spec.clusters.iter().any(is_unfit);
        let has_arrived = tasks::laggards(spec, self.trail, self.clusters).is_empty();
        let (mut recheck, mut ended) = (None, Vec::new());
        for task in &spec.graceful_eviction_tasks {
            let Some(overdue) = self.overdue_at(task, binding) else { continue };
            let is_answering = self.cluster(&task.from_cluster).is_some_and(|it| it.is_ready());
            if is_open || is_futile || (overdue <= self.now && is_answering && !has_arrived) {
                ended.push(task.clone());
            } else if self.now < overdue && overdue < Timestamp::MAX {
                bring_forward(&mut recheck, overdue);
            }
        }
        for task in ended {
            undo(binding, task);
        }
        if binding.spec.graceful_eviction_tasks.is_empty() {
            Memory::edit(binding, |memory| memory.former_group = None);
        }
        recheck
    }

    /// `None` if the task cannot be called off, because its cause lasts or its old copy is gone.
    fn overdue_at(&self, task: &EvictionTask, binding: &Binding) -> Option<Timestamp> {
        let patience = match &*task.reason {
            BY_TAINT => EVICTION_PATIENCE_SECONDS,
            BY_FAILBACK => FAILBACK_PATIENCE_SECONDS,
            BY_FAILURE if task.suppress_deletion.is_none() => u64::MAX,
            _ => return None,
        };
        let home = &task.from_cluster;
        let is_fit = self.cluster(home).is_some()
            && self.eviction_from(home, &binding.spec).is_none()
            && (tasks::keeps(&binding.spec, home) || self.trail.work_in(home).is_some());
        is_fit.then_some(after(task.creation_timestamp.as_ref()?, patience))
    }

    /// Begins the move back to a preferred cluster, once that has been possible for long enough.
    pub(super) fn fail_back(&self, binding: &mut Binding, outcome: &mut Outcome) {
        let wait = binding.metadata.annotation(annotation::FAILBACK_AFTER);
        let wait = wait.and_then(|text| humantime::parse_duration(text).ok());
        let mut memory = Memory::of(binding);
        memory.displaced_from.retain(|name| self.cluster(name).is_some());
        let is_away = !memory.displaced_from.is_empty() || rank(binding, &memory.group) > 0;
        let mut tasks = binding.spec.graceful_eviction_tasks.iter();
        let is_still = tasks.all(|task| task.suppress_deletion == Some(true));
        let wait = wait.filter(|_| is_away && is_still);
        let home = wait.and_then(|_| self.way_home(binding, &memory));
        let since = home.as_ref().map(|(_, recovered)| {
            let first_seen = memory.may_return_since.take().unwrap_or_else(|| stamp(self.now));
            first_seen.max(stamp(*recovered.min(&self.now)))
        });
        memory.may_return_since.clone_from(&since);
        memory.store(binding);

        let Some(wait) = wait else { return };
        let Some(((mut trial, _), since)) = home.zip(since) else {
            return bring_forward(&mut outcome.again_at, after(&stamp(self.now), RETRY_SECONDS));
        };
        let end = after(&since, wait.as_secs());
        if end > self.now {
            return bring_forward(&mut outcome.again_at, end);
        }
        for target in &binding.spec.clusters {
            if !trial.binding.is_placed_in(&target.name) {
                let message = "a cluster that it prefers has recovered".into();
                let task = self.task(binding, &target.name, BY_FAILBACK, "flotilla", message);
                trial.binding.spec.graceful_eviction_tasks.push(task);
            }
        }
        match self.begin(binding, trial, "it is to return to a cluster that it prefers") {
            Ok(decision) => outcome.decision = decision,
            Err(held) => outcome.held = Some(held),
        }
    }

    /// A placement that is nearer home, and when the last of its new clusters became Ready.
    fn way_home(&self, binding: &Binding, memory: &Memory) -> Option<(Trial, Timestamp)> {
        let trial = self.trial(binding, Wish::Return(&memory.displaced_from));
        let names = trial.decision.clusters.iter().map(|target| &target.name);
        let gained = Vec::from_iter(names.filter(|name| !binding.is_placed_in(name)));
        let [old, new] = [&memory.group, &trial.decision.group].map(|it| rank(binding, it));
        let is_nearer =
            new < old || (new == old && gained.iter().any(|it| memory.displaced_from.contains(it)));
        let mut recovered = Timestamp::UNIX_EPOCH;
        for name in gained {
            let ready = self.cluster(name)?.ready_condition().filter(|it| it.holds())?;
            let is_untainted = self.eviction_from(name, &binding.spec).is_none();
            recovered = recovered.max(is_untainted.then_some(ready.last_transition_time.0)?);
        }
        (is_nearer && trial.decision.failure.is_none()).then_some((trial, recovered))
    }
}

/// A group's place among the binding's `clusterAffinities`.
fn rank(binding: &Binding, group: &Option<String>) -> usize {
    let mut terms = binding.spec.placement.iter().flat_map(|it| &it.cluster_affinities);
    terms.position(|term| Some(&term.group.affinity_name) == group.as_ref()).unwrap_or_default()
}

/// Counts a task's old copy as placed again, and the clusters that the move brought in as not.
fn undo(binding: &mut Binding, task: EvictionTask) {
    let spec = &mut binding.spec;
    spec.graceful_eviction_tasks.retain(|other| *other != task);
    // While another move is under way, the newcomers stand in for its cluster too.
    let is_last = spec.graceful_eviction_tasks.is_empty();
    let before = &task.clusters_before_failover;
    spec.clusters.retain(|it| {
        it.name != task.from_cluster && (!is_last || before.is_empty() || before.contains(&it.name))
    });
    spec.clusters.push(TargetCluster { name: task.from_cluster, replicas: task.replicas });
    Memory::edit(binding, |memory| {
        if let Some(group) = memory.former_group.take_if(|_| is_last) {
            memory.group = Some(group);
        }
    });
}
