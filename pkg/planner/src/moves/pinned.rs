//! Leaving a Job or a Pod where it is, once moving it would lose or repeat some of its work.

use flotilla_api::binding::TargetCluster;
use flotilla_scheduler::{Trigger, still_members};

use super::{MovePhase, MovePlanner, MoveStatus, Outcome};
use crate::{
    Binding,
    jobs::{self, Progress},
    schedule::trigger,
    scheduling_state::SchedulingState,
};

impl MovePlanner<'_> {
    pub(super) fn pin(&self, binding: &mut Binding) -> Outcome {
        let is_running = self.progress == Progress::Started;
        let total = binding.spec.replicas;
        self.call_off_overtaken_moves(binding);
        if is_running && jobs::is_shared_out(self.children, binding) {
            // The share of a cluster that has left stays listed, so the Job is not taken for complete.
            jobs::share_parallelism(&mut binding.spec.clusters, total.unwrap_or_default());
            jobs::record_finished(self.children, binding);
        } else {
            SchedulingState::edit(binding, |state| state.finished.clear());
            // An operator's run that was divided keeps its shares.
            let is_whole = binding.spec.clusters.len() == 1 || !binding.was_divided();
            binding.spec.clusters = still_members(&binding.spec.clusters, self.clusters);
            for target in binding.spec.clusters.iter_mut().filter(|_| is_running && is_whole) {
                target.replicas = total;
            }
        }
        let mut outcome = Outcome::default();
        outcome.decision.clusters.clone_from(&binding.spec.clusters);
        outcome.decision.group = SchedulingState::of(binding).group;
        let message = self.why_it_should_move(binding).filter(|_| is_running);
        outcome.held = message.map(|message| MoveStatus { phase: MovePhase::Stranded, message });
        outcome
    }

    /// Cancels each move whose old copy made progress while it waited to be replaced.
    /// The old copy stays, and a replacement that has made no progress is removed.
    fn call_off_overtaken_moves(&self, binding: &mut Binding) {
        let has_progressed = |name: &str| {
            let work = self.children.work_in(name);
            work.is_some_and(|work| jobs::has_progressed(&self.children.id, work))
        };
        let spec = &mut binding.spec;
        let tasks = &mut spec.graceful_eviction_tasks;
        for task in tasks.extract_if(.., |task| has_progressed(&task.from_cluster)) {
            spec.clusters.retain(|target| {
                target.name != task.from_cluster
                    && (task.clusters_before_failover.contains(&target.name)
                        || has_progressed(&target.name))
            });
            spec.clusters.push(TargetCluster { name: task.from_cluster, replicas: task.replicas });
            spec.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }

    fn why_it_should_move(&self, binding: &Binding) -> Option<String> {
        const RULE: &str = "because moving a Job that has started would lose or repeat work";
        let finished = jobs::finished_shares(binding);
        for name in binding.chosen().filter(|name| !finished.contains_key(*name)) {
            if self.cluster(name).is_none() {
                return Some(format!("its share waits for {name} to join again, {RULE}"));
            }
            let is_done = self
                .children
                .work_in(name)
                .is_some_and(|work| jobs::has_finished(work) || jobs::has_ended(work));
            let eviction = self.eviction_from(name, binding).filter(|_| !is_done);
            if let Some((_, taint)) = eviction.filter(|(end, _)| *end <= self.now) {
                return Some(format!("it stays in {name} despite the taint {taint}, {RULE}"));
            }
        }
        (trigger(binding) != Trigger::Routine)
            .then(|| format!("its new placement has no effect, {RULE}"))
    }
}
