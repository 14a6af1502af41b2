//! Which clusters an object should leave: those with a taint that it does not tolerate, and those
//! in which it stays unhealthy.

use flotilla_api::{
    Cluster,
    binding::{BindingSpec, EvictionTask},
    policy::{PurgeMode, StatePreservationRule},
    work::Health,
};
use flotilla_scheduler::taints;
use jiff::Timestamp;

use super::{
    MovePlanner,
    tasks::{BY_FAILURE, BY_TAINT},
};
use crate::{
    Binding, report_of,
    scheduling_state::{SchedulingState, after, stamp},
};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;

#[derive(Default)]
pub struct DueEvictions {
    pub tasks: Vec<EvictionTask>,
    /// When a taint next makes an eviction due.
    pub toleration_ends: Option<Timestamp>,
    /// When an unhealthy copy next makes an eviction due.
    pub timeout_at: Option<Timestamp>,
}

impl MovePlanner<'_> {
    pub(super) fn due(&self, binding: &mut Binding) -> DueEvictions {
        let mut due = DueEvictions::default();
        self.add_tainted(binding, &mut due);
        self.add_unhealthy(binding, &mut due);
        due
    }

    /// As [`eviction`], for a cluster that is still a member.
    pub(super) fn eviction_from(
        &self,
        name: &str,
        binding: &Binding,
    ) -> Option<(Timestamp, String)> {
        eviction(self.cluster(name)?, &binding.spec, self.now)
    }

    fn add_tainted(&self, binding: &Binding, due: &mut DueEvictions) {
        let rules = binding.spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        for name in binding.chosen() {
            match self.eviction_from(name, binding) {
                Some((end, taint)) if end <= self.now => {
                    let message = format!("the taint {taint} is not tolerated");
                    due.tasks.push(EvictionTask {
                        purge_mode: Some(rules.map(|rules| rules.purge_mode).unwrap_or_default()),
                        ..self.task(binding, name, BY_TAINT, "TaintManager", message)
                    });
                }
                Some((end, _)) => bring_forward(&mut due.toleration_ends, end),
                None => {}
            }
        }
    }

    /// The timers are stored on the binding, so a restart does not reset them.
    fn add_unhealthy(&self, binding: &mut Binding, due: &mut DueEvictions) {
        let rules =
            binding.spec.failover.as_ref().and_then(|failover| failover.application.clone());
        let is_unhealthy = |name: &&String| {
            let report =
                self.children.work_in(name).map(|work| report_of(work, self.cluster(name)));
            rules.is_some() && report.is_some_and(|report| report.health == Some(Health::Unhealthy))
        };
        let unhealthy = Vec::from_iter(binding.chosen().filter(is_unhealthy).cloned());
        let clocks = SchedulingState::edit(binding, |state| {
            state.unhealthy_since.retain(|name, _| unhealthy.contains(name));
            for name in unhealthy {
                state.unhealthy_since.entry(name).or_insert_with(|| stamp(self.now));
            }
            state.unhealthy_since.clone()
        });
        let Some(rules) = rules else { return };
        let seconds =
            rules.decision_conditions.toleration_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let scope = if binding.is_namespaced() { "" } else { "cluster-" };
        let producer = format!("{scope}resource-binding-application-failover-controller");
        for (name, since) in clocks {
            let end = after(&since, seconds.into());
            if end > self.now {
                bring_forward(&mut due.timeout_at, end);
            } else if due.tasks.iter().all(|task| task.from_cluster != name) {
                let message = format!("it has been unhealthy there for over {seconds}s");
                due.tasks.push(EvictionTask {
                    purge_mode: Some(rules.purge_mode),
                    grace_period_seconds: rules.grace_period_seconds,
                    suppress_deletion: (rules.purge_mode == PurgeMode::Never).then_some(true),
                    ..self.task(binding, &name, BY_FAILURE, &producer, message)
                });
            }
        }
    }
}

/// When a taint evicts the object from a cluster, and that taint's name.
pub fn eviction(
    cluster: &Cluster,
    spec: &BindingSpec,
    now: Timestamp,
) -> Option<(Timestamp, String)> {
    let tolerations = spec.placement.as_ref().map_or(&[][..], |rules| &rules.cluster_tolerations);
    taints::eviction(cluster, tolerations, now).map(|(end, taint)| (end, taints::name(taint)))
}

pub fn bring_forward(timer: &mut Option<Timestamp>, to: Timestamp) {
    *timer = Some(timer.map_or(to, |earlier| earlier.min(to)));
}

/// The rules by which a task carries state over.
pub fn rules_for<'a>(task: &EvictionTask, spec: &'a BindingSpec) -> &'a [StatePreservationRule] {
    let preservation = spec.failover.as_ref().and_then(|failover| match &*task.reason {
        BY_TAINT => failover.cluster.as_ref()?.state_preservation.as_ref(),
        _ => failover.application.as_ref()?.state_preservation.as_ref(),
    });
    preservation.map_or(&[], |state| &state.rules)
}
