//! Asking the scheduler, and keeping on the binding what the next decision must know of this one.

use std::collections::BTreeMap;

use flotilla_api::{
    Cluster, MetaExt, keys::annotation, placement::Placement, policy::DEFAULT_SCHEDULER,
};
use flotilla_scheduler::{Decision, Ledger, Occasion, Refusal, Request};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::Binding;

/// Beyond this many clusters, the workings would crowd the binding's annotations.
const MOST_WORKINGS: usize = 100;

/// An annotation rather than status, so that it is stored in one write with the clusters.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    /// The `rescheduleTriggeredAt` that was last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    rebalanced_at: Option<Time>,
    /// The arithmetic of shares that came from capacity, which has changed since.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    workings: BTreeMap<String, String>,
}

impl Memory {
    fn of(binding: &Binding) -> Self {
        let stored = binding.metadata.annotation(annotation::SCHEDULE);
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| Self {
            group: binding.status.scheduler_observing_affinity_name.clone(),
            ..Self::default()
        })
    }
}

/// Why the hub's own scheduler leaves a binding's clusters alone, if it does.
pub fn abstention(binding: &Binding) -> Option<String> {
    let spec = &binding.spec;
    if spec.suspension.as_ref().is_some_and(|paused| paused.scheduling == Some(true)) {
        return Some("scheduling is suspended".into());
    }
    let other =
        spec.scheduler_name.as_deref().filter(|name| !["", DEFAULT_SCHEDULER].contains(name));
    other.map(|name| format!("the scheduler {name} chooses its clusters"))
}

fn applied(binding: &Binding) -> Option<Placement> {
    serde_json::from_str(binding.metadata.annotation(annotation::APPLIED_PLACEMENT)?).ok()
}

pub fn occasion(binding: &Binding) -> Occasion {
    let (memory, triggered) = (Memory::of(binding), &binding.spec.reschedule_triggered_at);
    let [old, new] = [applied(binding), binding.spec.placement.clone()]
        .map(|placement| placement.map(|it| in_use(it, memory.group.as_deref())));
    if *triggered > memory.rebalanced_at && *triggered >= binding.status.last_scheduled_time {
        Occasion::Rebalance
    } else if old.is_some() && old != new {
        Occasion::NewPlacement
    } else {
        Occasion::Routine
    }
}

pub fn schedule(
    binding: &mut Binding,
    is_stateful: bool,
    clusters: &[&Cluster],
    ledger: &Ledger,
    now: Timestamp,
) -> Decision {
    let (id, spec) = (binding.subject(), &binding.spec);
    let placement = spec.placement.clone().unwrap_or_default();
    let mut memory = Memory::of(binding);
    let (occasion, triggered) = (occasion(binding), &spec.reschedule_triggered_at);
    let group = memory.group.as_deref().filter(|_| occasion != Occasion::Rebalance);
    let request =
        Request { id: &id, spec, placement: &placement, group, occasion, is_stateful, now };
    let mut decision = flotilla_scheduler::schedule(&request, clusters, ledger);
    // With no record of the last placement, the current clusters stand unless it rules one out.
    let is_ruled_out = |(name, why): &(String, Refusal)| {
        matches!(why, Refusal::Affinity(_)) && decision.clusters.iter().any(|it| it.name == *name)
    };
    if applied(binding).is_none()
        && occasion == Occasion::Routine
        && decision.refusals.iter().any(is_ruled_out)
    {
        let request = Request { occasion: Occasion::NewPlacement, ..request };
        decision = flotilla_scheduler::schedule(&request, clusters, ledger);
    }

    if decision.clusters != spec.clusters {
        let is_kept = decision.is_from_capacity && decision.workings.len() <= MOST_WORKINGS;
        memory.workings = if is_kept { decision.workings.clone() } else { BTreeMap::new() };
    } else if decision.failure.is_none() {
        let refused = |name: &String| decision.refusals.iter().any(|(other, _)| other == name);
        let earlier = memory.workings.iter().filter(|(name, _)| !refused(name));
        let earlier = earlier.map(|(name, how)| (name.clone(), format!("when last placed: {how}")));
        decision.workings.extend(earlier.collect::<Vec<_>>());
    }
    if decision.failure.is_none() {
        memory.group.clone_from(&decision.group);
        if occasion == Occasion::Rebalance {
            memory.rebalanced_at.clone_from(triggered);
        }
        let json = serde_json::to_string(&placement).ok();
        binding.metadata.set_annotation(annotation::APPLIED_PLACEMENT, json.as_deref());
    }
    let json = serde_json::to_string(&memory).ok().filter(|_| memory != Memory::default());
    binding.metadata.set_annotation(annotation::SCHEDULE, json.as_deref());
    binding.spec.clusters.clone_from(&decision.clusters);
    decision
}

/// A placement without the affinity groups that are not in use, since editing those moves nothing.
fn in_use(mut placement: Placement, group: Option<&str>) -> Placement {
    let terms = &mut placement.cluster_affinities;
    terms.retain(|term| group.is_none_or(|name| name == term.group.affinity_name));
    placement
}
