//! Eviction tasks: the old copy stays until the new ones work.

use flotilla_api::{
    Cluster, MetaExt,
    binding::{BindingSpec, EvictionTask, TargetCluster},
    cluster::TaintEffect,
    policy::PurgeMode,
};
use flotilla_scheduler::Eviction;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::Trail;

const BY_TAINT: &str = "TaintUntolerated";

pub fn begin(eviction: &Eviction, now: Timestamp) -> EvictionTask {
    EvictionTask {
        from_cluster: eviction.from.name.clone(),
        replicas: eviction.from.replicas,
        purge_mode: Some(PurgeMode::Gracefully),
        reason: BY_TAINT.into(),
        message: Some(format!("the taint {} is not tolerated", eviction.taint)),
        producer: "TaintManager".into(),
        creation_timestamp: Timestamp::from_second(now.as_second()).ok().map(Time),
        ..EvictionTask::default()
    }
}

pub fn why_stranded(stranded: &[Eviction], is_stateful: bool) -> Option<String> {
    let Eviction { from, taint } = stranded.first()?;
    let why = if is_stateful { "it holds data" } else { "no other cluster can take it" };
    Some(format!("it stays in {} despite the taint {taint}, because {why}", from.name))
}

/// Whether a task keeps the old copy in `cluster`.
pub fn keeps(spec: &BindingSpec, cluster: &str) -> bool {
    spec.graceful_eviction_tasks.iter().any(|task| {
        task.from_cluster == cluster
            && !matches!(task.purge_mode, Some(PurgeMode::Directly | PurgeMode::Immediately))
    })
}

/// Whether every chosen cluster is answering, has its Work as stored, and calls it healthy.
pub fn has_arrived(spec: &BindingSpec, trail: &Trail, clusters: &[&Cluster]) -> bool {
    // An object that its operator has yet to look at passes for healthy.
    let mut tasks = spec.graceful_eviction_tasks.iter();
    let has_status = tasks.any(|task| trail.reflected(&task.from_cluster).is_some());
    let is_running_in = |name: &str| {
        clusters.iter().any(|it| it.metadata.name() == name && it.is_ready())
            && trail.work_in(name).is_some_and(|work| work.is_well())
            && (!has_status || trail.reflected(name).is_some())
    };
    !spec.clusters.is_empty() && spec.clusters.iter().all(|target| is_running_in(&target.name))
}

/// Ends each move whose taint is gone, and counts its old copy as placed again.
pub fn call_off(spec: &mut BindingSpec, clusters: &[&Cluster]) {
    let has_recovered = |task: &mut EvictionTask| {
        let mut homes = clusters.iter().filter(|it| it.metadata.name() == task.from_cluster);
        task.reason == BY_TAINT
            && homes
                .any(|home| home.spec.taints.iter().all(|it| it.effect != TaintEffect::NoExecute))
    };
    for task in spec.graceful_eviction_tasks.extract_if(.., has_recovered) {
        if spec.clusters.iter().all(|target| target.name != task.from_cluster) {
            spec.clusters.push(TargetCluster { name: task.from_cluster, replicas: task.replicas });
        }
    }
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
