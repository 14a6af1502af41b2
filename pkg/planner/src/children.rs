use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, Work,
    binding::{ClusterReport, TargetCluster},
    condition::{APPLIED, Condition},
    keys::annotation,
    names,
    work::Health,
};
use flotilla_interpreter::{Interpreter, replicas};

use crate::{Binding, render};

/// One template's existing bindings and Works.
pub struct Children {
    pub id: ObjectId,
    pub bindings: Vec<Arc<Binding>>,
    /// Sorted by cluster. Excludes hand-written Works, which the hub must not change.
    pub works: Vec<Arc<Work>>,
}

impl Children {
    /// `works` are all those that name the template.
    pub fn new(id: &ObjectId, bindings: Vec<Arc<Binding>>, mut works: Vec<Arc<Work>>) -> Self {
        works.retain(|work| {
            work.template_uid().is_some() && names::cluster_of(work.metadata.namespace()).is_some()
        });
        works.sort_by(|a, b| a.metadata.namespace.cmp(&b.metadata.namespace));
        Self { id: id.clone(), bindings, works }
    }

    /// The binding in force.
    pub fn binding(&self) -> Option<&Binding> {
        self.bindings.iter().map(Arc::as_ref).find(|binding| !binding.metadata.is_deleting())
    }

    pub fn work_in(&self, cluster: &str) -> Option<&Arc<Work>> {
        let namespace = names::execution_namespace(cluster);
        let index =
            self.works.partition_point(|work| work.metadata.namespace() < namespace.as_str());
        self.works.get(index).filter(|work| work.metadata.namespace() == namespace)
    }

    /// The status that a member last reflected.
    pub fn reflected(&self, cluster: &str) -> Option<&RawObject> {
        reflected(self.work_in(cluster)?)
    }

    /// Whether a member's copy may be of use to anyone: it has been healthy, or has a ready Pod.
    pub(crate) fn has_served(&self, cluster: &str) -> bool {
        let has_ready_pods = |status: &RawObject| {
            let status = status.to_value();
            ["readyReplicas", "numberReady"].iter().any(|count| status[count].as_i64() > Some(0))
        };
        self.work_in(cluster).is_none_or(|work| !work.was_never_healthy())
            || self.reflected(cluster).is_some_and(has_ready_pods)
    }

    pub(crate) fn holds_data(&self) -> bool {
        self.works.iter().any(|work| work.holds_data())
    }

    /// The first cluster that decides its copy's replicas for itself.
    pub fn scaled_by_member(&self) -> Option<&str> {
        let is_retained = |work: &&Arc<Work>| {
            !work.metadata.is_deleting()
                && work.manifest_statuses().iter().any(|entry| entry.retained_replicas.is_some())
        };
        self.works.iter().find(is_retained).map(|work| render::cluster_of(work))
    }

    /// Whether a copy may be newer than the template, which came from a backup. Any edit of the
    /// template would then replace that copy.
    pub fn is_unverified(&self) -> bool {
        self.works.iter().any(|work| work.is_unverified())
    }

    pub fn started(&self, cluster: &str) -> i32 {
        self.work_in(cluster).map_or(0, |work| started_replicas(work))
    }

    /// Where a policy's Works put the object, and with how many replicas.
    pub(crate) fn placed(&self, interpreter: &Interpreter) -> Vec<TargetCluster> {
        let target = |work: &Arc<Work>| {
            let demand = interpreter.demand(&work.spec.workload.manifests.first()?.to_value());
            let replicas = demand.ok().and_then(|demand| demand.replicas);
            Some(TargetCluster { name: render::cluster_of(work).into(), replicas })
        };
        let placed = self.works.iter().filter(|work| {
            render::is_from_binding(work) && !work.is_withdrawn() && !render::is_dependency(work)
        });
        placed.filter_map(target).collect()
    }
}

pub(crate) fn reflected(work: &Work) -> Option<&RawObject> {
    work.manifest_statuses().first()?.status.as_ref()
}

/// How many replicas a Work's member has started. A member that will start no more counts as done.
pub fn started_replicas(work: &Work) -> i32 {
    let is_halted =
        work.is_suspended() || work.applied_condition().is_some_and(|applied| !applied.holds());
    match work.manifest_statuses().first().map(|entry| &entry.status) {
        _ if is_halted => i32::MAX,
        Some(Some(status)) => replicas::started(&status.to_value()),
        // Its operator has yet to see it.
        Some(None) if work.metadata.annotation(annotation::AWAITS_STATUS).is_some() => 0,
        Some(None) => i32::MAX,
        None => 0,
    }
}

/// The last status of a Work's member. Its health is Unknown if the status may be stale.
pub fn report_of(work: &Work, cluster: Option<&Cluster>) -> ClusterReport {
    let silent_since = cluster.and_then(Cluster::silent_since);
    let is_current = silent_since.is_none() && !work.is_unverified();
    let applied = work.condition(APPLIED);
    let is_applied = applied.is_some_and(Condition::holds);
    let object = work.manifest_statuses().first().filter(|_| is_applied);
    let health = object.and_then(|status| status.health).filter(|_| is_current);
    ClusterReport {
        cluster_name: render::cluster_of(work).into(),
        applied: is_applied,
        applied_message: applied.filter(|_| !is_applied).map(|failed| failed.message.clone()),
        status: object.and_then(|object| object.status.clone()),
        health: Some(health.unwrap_or(Health::Unknown)),
        last_heard_time: silent_since.cloned(),
    }
}
