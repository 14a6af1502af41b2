//! Rescheduling after a change to a policy, a label or a rebalancer. The old copy and the old
//! share stay until their replacement is healthy.

use std::collections::BTreeMap;

use flotilla_api::{
    binding::{BindingSpec, EvictionTask, TargetCluster},
    policy::PurgeMode,
};

use super::{MovePhase, MovePlanner, MoveStatus, Outcome, Statefulness, tasks::BY_RESCHEDULING};
use crate::{Binding, schedule, scheduling_state::SchedulingState};

impl MovePlanner<'_> {
    /// Turns the change from `before` to the newly chosen clusters into a graceful move.
    pub(super) fn hand_over(&self, before: &Binding, binding: &mut Binding, outcome: &mut Outcome) {
        if binding.divides() {
            self.keep_emptied(before, binding, outcome);
        }
        if self.statefulness == Statefulness::DataPerReplica
            && let Some(cluster) = self.loses_claims(before, binding)
        {
            let why = "its whenScaled: Delete would delete the claims of the replicas that leave";
            let message = format!("it keeps its share in {cluster}, because {why}");
            outcome.held = Some(MoveStatus { phase: MovePhase::Stranded, message });
            *binding = before.clone();
            if let Some(total) = binding.spec.replicas.filter(|_| before.was_divided()) {
                schedule::rescale(&mut binding.spec.clusters, total, 0);
            }
            outcome.decision.clusters.clone_from(&binding.spec.clusters);
            return;
        }
        let shrunk = shrunk(before, binding);
        let is_direct = must_not_overlap(&binding.spec);
        let shares = before.spec.clusters.iter().map(|target| target.replicas.map(i64::from));
        let is_same_total = binding.spec.replicas.map(i64::from) == shares.sum::<Option<i64>>();
        // Shares that were read from Works may count the replicas of an unfinished move twice.
        let is_recreated = schedule::applied(before).is_none();
        let kept =
            if (is_same_total || is_recreated) && !is_direct { shrunk } else { BTreeMap::new() };
        SchedulingState::edit(binding, |state| state.old_shares = kept);

        // With fewer replicas and no other change, nothing has to arrive anywhere.
        let chosen = &binding.spec.clusters;
        let has_gain = || chosen.iter().any(|new| before.would_gain(new));
        let is_move = !chosen.is_empty() && (!binding.divides() || is_recreated || has_gain());
        let occupied = binding.occupied();
        for TargetCluster { name, .. } in before.occupied() {
            if occupied.iter().any(|target| target.name == name) || self.cluster(&name).is_none() {
                continue;
            }
            let mut tasks = before.spec.graceful_eviction_tasks.iter();
            let earlier = tasks.find(|task| task.from_cluster == name).cloned();
            let has_copy = self.children.work_in(&name).is_some_and(|work| !work.is_withdrawn());
            let new = || {
                let why = match self.why_forbidden(&name) {
                    Some(refusal) => format!("the cluster is {refusal}"),
                    None => "the cluster is no longer chosen".into(),
                };
                let task = self.task(before, &name, BY_RESCHEDULING, "flotilla", why);
                let mode = if is_direct { PurgeMode::Directly } else { PurgeMode::Gracefully };
                EvictionTask { purge_mode: Some(mode), ..task }
            };
            let task = earlier.or_else(|| (is_move && has_copy).then(new));
            binding.spec.graceful_eviction_tasks.extend(task);
        }
        // An unchanged plan must cause no write, so the tasks keep their order.
        let position = |task: &EvictionTask| {
            let mut earlier = before.spec.graceful_eviction_tasks.iter();
            earlier.position(|other| other == task).unwrap_or(usize::MAX)
        };
        binding.spec.graceful_eviction_tasks.sort_by_key(position);
    }

    /// A cluster whose share would shrink, if more replicas are removed than the template scaled down by.
    fn loses_claims(&self, before: &Binding, binding: &Binding) -> Option<String> {
        // The binding does not list a retained copy, but that copy still runs its replicas.
        let left_over = |name: &str| {
            let manifest = self.children.work_in(name)?.spec.workload.manifests.first()?;
            manifest.to_value()["spec"]["replicas"].as_i64()
        };
        let (mut losses, mut returning) = (BTreeMap::new(), 0);
        for new in binding.spec.clusters.iter().filter(|_| binding.divides()) {
            let running = match before.target(&new.name) {
                Some(old) => old.replicas.map(i64::from),
                None => left_over(&new.name).inspect(|replicas| returning += replicas),
            };
            let loss = running.zip(new.replicas).map(|(old, new)| old - i64::from(new));
            losses.extend(loss.filter(|loss| *loss > 0).map(|loss| (&new.name, loss)));
        }
        let shares = before.spec.clusters.iter().filter_map(|old| old.replicas.map(i64::from));
        let earlier = if before.was_divided() { shares.sum() } else { shares.max().unwrap_or(0) };
        let given_up = earlier.max(returning) - i64::from(binding.spec.replicas.unwrap_or(0));
        let first = losses.keys().next().map(|name| name.to_string());
        first.filter(|_| losses.values().sum::<i64>() > given_up)
    }

    /// A cluster that still qualifies keeps its copy at zero replicas, for its claims or its autoscaler.
    fn keep_emptied(&self, before: &Binding, binding: &mut Binding, outcome: &mut Outcome) {
        let occupied = binding.occupied();
        let emptied = before.chosen().filter(|name| {
            occupied.iter().all(|target| target.name != **name)
                && (self.statefulness.has_data() || self.is_idle(before, name))
                && outcome.decision.refusals.iter().all(|(refused, _)| refused != *name)
                && self.cluster(name).is_some()
                && self.children.work_in(name).is_some()
        });
        let emptied = Vec::from_iter(
            emptied.map(|name| TargetCluster { name: name.clone(), replicas: Some(0) }),
        );
        if emptied.is_empty() {
            return;
        }
        let clusters = &mut binding.spec.clusters;
        clusters.extend(emptied);
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        outcome.decision.clusters.clone_from(clusters);
    }
}

/// The chosen clusters that are to run fewer replicas than they do, each with what it runs.
fn shrunk(before: &Binding, binding: &Binding) -> BTreeMap<String, i32> {
    let running = before.with_old_shares();
    let running = running.as_ref().unwrap_or(before);
    let shrinks = |new: &TargetCluster| {
        let old = running.target(&new.name)?.replicas?;
        (new.replicas? < old).then(|| (new.name.clone(), old))
    };
    binding.spec.clusters.iter().filter(|_| binding.divides()).filter_map(shrinks).collect()
}

/// Whether the policy says that the object must never run twice.
fn must_not_overlap(spec: &BindingSpec) -> bool {
    spec.failover.iter().any(|failover| {
        failover.cluster.iter().any(|rules| rules.purge_mode.is_direct())
            || failover.application.iter().any(|rules| rules.purge_mode.is_direct())
    })
}
