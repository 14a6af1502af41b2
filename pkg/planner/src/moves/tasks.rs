//! Eviction tasks: what each waits for, and when it ends.

use std::collections::BTreeMap;

use flotilla_api::binding::{BindingSpec, EvictionTask};
use jiff::Timestamp;

use crate::scheduling_state::after;

/// The reasons of tasks. The first two are Karmada's.
pub const BY_TAINT: &str = "TaintUntolerated";
pub const BY_FAILURE: &str = "ApplicationFailure";
pub const BY_FAILBACK: &str = "Failback";
/// The cluster is healthy, but the placement that avoids an evicted cluster drops this one too.
pub const BY_REGROUPING: &str = "Regrouped";
pub const BY_CALLING_OFF: &str = "CalledOff";
/// An edit to a policy or a cluster, or a rebalancer, chose other clusters.
pub const BY_RESCHEDULING: &str = "Rescheduled";

/// How long a Directly move waits to hear that the old copy is gone. A dead member never confirms.
const DIRECT_TIMEOUT_SECONDS: u64 = 600;

/// Whether some task will end by itself, rather than only keep a copy until a user lets it go.
pub fn is_under_way(spec: &BindingSpec) -> bool {
    spec.graceful_eviction_tasks.iter().any(|task| task.suppress_deletion != Some(true))
}

/// Whether a task keeps the old copy in `cluster`.
pub fn keeps(spec: &BindingSpec, cluster: &str) -> bool {
    spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster && !is_direct(task))
}

/// Whether a failback that is under way brought the object to `cluster`.
pub fn is_returning_to(spec: &BindingSpec, cluster: &str) -> bool {
    bringing_in(spec, cluster).any(|task| task.reason == BY_FAILBACK)
}

/// The tasks that began before `cluster` was chosen.
fn bringing_in<'a>(spec: &'a BindingSpec, cluster: &str) -> impl Iterator<Item = &'a EvictionTask> {
    let tasks = spec.graceful_eviction_tasks.iter();
    tasks.filter(move |task| task.clusters_before_failover.iter().all(|name| name != cluster))
}

pub fn is_direct(task: &EvictionTask) -> bool {
    task.purge_mode.is_some_and(|mode| mode.is_direct())
}

/// The clusters whose old copy must be gone before any other is written.
pub fn to_clear(spec: &BindingSpec, now: Timestamp) -> impl Iterator<Item = &str> {
    let tasks = spec.graceful_eviction_tasks.iter();
    tasks
        .filter(move |task| timeout_at(task).is_some_and(|end| now < end))
        .map(|task| &*task.from_cluster)
}

/// When a Directly move stops waiting for its old copy to go.
pub fn timeout_at(task: &EvictionTask) -> Option<Timestamp> {
    let began = task.creation_timestamp.as_ref().filter(|_| is_direct(task))?;
    Some(after(began, DIRECT_TIMEOUT_SECONDS))
}

/// When time alone next changes what some task does.
pub fn next_change(spec: &BindingSpec, now: Timestamp) -> Option<Timestamp> {
    let ends =
        spec.graceful_eviction_tasks.iter().flat_map(|task| [timeout_at(task), deadline(task)]);
    ends.flatten().filter(|end| now < *end).min()
}

/// The labels that carry state over to the copy in `cluster`, if a move brought that in.
pub fn carried_to(spec: &BindingSpec, cluster: &str) -> BTreeMap<String, String> {
    bringing_in(spec, cluster).flat_map(|task| task.preserved_label_state.clone()).collect()
}

/// When a task ends even if no new copy works.
pub fn deadline(task: &EvictionTask) -> Option<Timestamp> {
    let grace = task.grace_period_seconds.map(|seconds| seconds.try_into().unwrap_or_default());
    // A Directly task keeps no copy, but bars its cluster and carries the state while it lasts.
    let grace = grace.or(is_direct(task).then_some(DIRECT_TIMEOUT_SECONDS * 2))?;
    let began = task.creation_timestamp.as_ref().filter(|_| task.suppress_deletion.is_none())?;
    Some(after(began, grace))
}

pub fn is_over(task: &EvictionTask, has_arrived: bool, now: Timestamp) -> bool {
    match task.suppress_deletion {
        Some(is_suppressed) => !is_suppressed,
        None => has_arrived || deadline(task).is_some_and(|deadline| deadline <= now),
    }
}
