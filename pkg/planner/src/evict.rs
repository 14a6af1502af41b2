//! Eviction tasks: the old copy stays until the new ones work.

use flotilla_api::{
    Work,
    binding::{BindingSpec, EvictionTask},
    condition::Condition,
    policy::PurgeMode,
    work::Health,
};
use flotilla_scheduler::Eviction;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::Trail;

pub fn begin(eviction: &Eviction, now: Timestamp) -> EvictionTask {
    EvictionTask {
        from_cluster: eviction.from.name.clone(),
        replicas: eviction.from.replicas,
        purge_mode: Some(PurgeMode::Gracefully),
        reason: "TaintUntolerated".into(),
        message: Some(format!("the taint {} is not tolerated", eviction.taint)),
        producer: "TaintManager".into(),
        creation_timestamp: Timestamp::from_second(now.as_second()).ok().map(Time),
        ..EvictionTask::default()
    }
}

/// Whether a task keeps the old copy in `cluster`.
pub fn keeps(spec: &BindingSpec, cluster: &str) -> bool {
    spec.graceful_eviction_tasks.iter().any(|task| {
        task.from_cluster == cluster
            && !matches!(task.purge_mode, Some(PurgeMode::Directly | PurgeMode::Immediately))
    })
}

/// Whether every chosen cluster has its Work as stored, and calls it healthy.
pub fn has_arrived(spec: &BindingSpec, trail: &Trail) -> bool {
    let is_well = |work: &Work| {
        work.applied_condition().is_some_and(Condition::holds)
            && work.manifest_statuses().first().is_some_and(|it| it.health == Some(Health::Healthy))
    };
    !spec.clusters.is_empty()
        && spec
            .clusters
            .iter()
            .all(|target| trail.work_in(&target.name).is_some_and(|it| is_well(it)))
}

/// When a task ends even if no new copy works.
pub fn deadline(task: &EvictionTask) -> Option<Timestamp> {
    let grace = SignedDuration::from_secs(task.grace_period_seconds?.into());
    let began = task.creation_timestamp.as_ref().filter(|_| task.suppress_deletion.is_none())?;
    began.0.checked_add(grace).ok()
}

pub fn is_over(task: &EvictionTask, has_arrived: bool, now: Timestamp) -> bool {
    match task.suppress_deletion {
        Some(is_suppressed) => !is_suppressed,
        None => has_arrived || deadline(task).is_some_and(|deadline| deadline <= now),
    }
}
