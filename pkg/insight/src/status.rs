//! The state of each cluster, and whatever needs attention.

use std::collections::BTreeSet;

use flotilla_api::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding, MetaExt,
    ObjectId, OverridePolicy, PropagationPolicy, ResourceBinding, Work,
    binding::ClusterReport,
    condition::{
        self, CLAIMED, Condition, IN_SYNC, INTERPRETED, REMOVED, RENDERED, SCHEDULED, SETTLED,
        SUSPENDED, WITHDRAWN,
    },
    keys::{label, taint::UNSCHEDULABLE},
    quantity::{Quantity, ResourceList},
    work::Health,
};
use flotilla_control::{Partial, Query, typed};
use flotilla_interpreter::json::{items, text};
use flotilla_planner::{Binding, report_of};
use flotilla_policy::is_within_reach;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::CronJob,
    core::v1::Namespace,
};
use serde::Serialize;

use crate::{
    Error, Reader, Result, diagnosis,
    phrases::{ago, symptoms, way_to},
};

/// The status of the objects in one namespace, or in all. What the user may not list is left out,
/// and named in the reader's `forbidden`.
pub async fn status(reader: &mut Reader<'_>, namespace: Option<&str>) -> Result<FleetStatus> {
    let (client, all) = (reader.client, Query::default());
    if let Some(name) = namespace {
        // A tenant may not be allowed to look.
        if let Ok(None) = client.of::<Namespace>().get::<Partial>("", name).await {
            return Err(Error::NotFound(format!("namespace named {name:?}")));
        }
    }
    let clusters = reader.list(client.of::<Cluster>(), &all, typed).await?;
    let local = Query::namespace(namespace.unwrap_or_default());
    let mut bindings = reader.list(client.of::<ResourceBinding>(), &local, typed).await?;
    let mut works = Vec::new();
    if namespace.is_none() {
        bindings.extend(reader.list(client.of::<ClusterResourceBinding>(), &all, typed).await?);
        // The status of every other Work is aggregated in its binding.
        let labels = format!("!{},!{}", label::BINDING_ID, label::CLUSTER_BINDING_ID);
        works = reader.list(client.of::<Work>(), &Query { labels, ..all }, typed).await?;
    }
    let mut fleet = FleetStatus::new(&clusters, &bindings, &works);
    fleet.problems.extend(mistakes(reader, namespace).await?);
    fleet.problems.extend(unselected(reader, &local, &bindings).await);
    fleet.problems.sort_by_key(|problem| problem.state);
    diagnose(reader, &mut fleet.problems).await;
    Ok(fleet)
}

/// The warnings in the policies' statuses.
async fn mistakes(reader: &mut Reader<'_>, namespace: Option<&str>) -> Result<Vec<Problem>> {
    let (hub, mut problems) = (reader.client, Vec::new());
    let mut kinds = vec![hub.of::<PropagationPolicy>(), hub.of::<OverridePolicy>()];
    if namespace.is_none() {
        kinds.extend([hub.of::<ClusterPropagationPolicy>(), hub.of::<ClusterOverridePolicy>()]);
    }
    for api in kinds {
        for policy in reader.list(api, &Query::namespace(namespace.unwrap_or_default()), Ok).await?
        {
            let Some(object) = ObjectId::of(&policy) else { continue };
            problems.extend(items(&policy["status"]["warnings"]).iter().map(|warning| Problem {
                state: State::Misconfigured,
                object: object.clone(),
                cluster: None,
                detail: text(warning).into(),
            }));
        }
    }
    Ok(problems)
}

/// The workloads that were never placed. A kind that the user may not list is left out.
async fn unselected(reader: &Reader<'_>, scope: &Query, bindings: &[Binding]) -> Vec<Problem> {
    let (hub, mut problems) = (reader.client, Vec::new());
    let labels =
        format!("!{},!{},!{}", label::POLICY_ID, label::CLUSTER_POLICY_ID, label::CLAIMED_BY);
    let query = Query { labels, metadata_only: true, ..scope.clone() };
    let bound = BTreeSet::from_iter(bindings.iter().map(Binding::subject));
    for api in [
        hub.of::<Deployment>(),
        hub.of::<StatefulSet>(),
        hub.of::<DaemonSet>(),
        hub.of::<CronJob>(),
    ] {
        let ids = api.list_whole(&query).await.unwrap_or_default();
        let ids = ids
            .iter()
            .filter_map(ObjectId::of)
            .filter(|id| is_within_reach(id) && !bound.contains(id));
        problems.extend(ids.map(|object| Problem {
            state: State::Unclaimed,
            object,
            cluster: None,
            detail: "no policy selects it, so it runs nowhere".into(),
        }));
    }
    problems
}

async fn diagnose(reader: &Reader<'_>, problems: &mut [Problem]) {
    let mut unhealthy =
        Vec::from_iter(problems.iter_mut().filter(|problem| problem.state == State::Unhealthy));
    let copies = unhealthy
        .iter()
        .map(|problem| (problem.cluster.as_deref().unwrap_or_default(), &problem.object));
    let causes = diagnosis::causes(reader, &Vec::from_iter(copies)).await;
    for (problem, cause) in unhealthy.iter_mut().zip(causes) {
        problem.detail.extend(cause.map(|cause| format!("; {cause}")));
    }
}

#[derive(Serialize)]
pub struct FleetStatus {
    /// Those that are not ready come first.
    pub clusters: Vec<ClusterSummary>,
    /// The number of objects that have a binding.
    pub objects: usize,
    /// The most severe come first.
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSummary {
    pub name: String,
    pub ready: bool,
    pub state: String,
    pub reached: String,
    pub nodes: i32,
    pub ready_nodes: i32,
    pub objects: usize,
    pub cpu: Usage,
    pub memory: Usage,
    pub pods: Usage,
}

/// How much of one resource a cluster's Pods request.
#[derive(Serialize)]
pub struct Usage {
    requested: Quantity,
    allocatable: Quantity,
    pub percent: Option<u32>,
}

#[derive(Serialize)]
pub struct Problem {
    pub state: State,
    pub object: ObjectId,
    pub cluster: Option<String>,
    pub detail: String,
}

/// The kind of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    NotReady,
    Unscheduled,
    Stranded,
    Held,
    Unapplied,
    Unhealthy,
    Misconfigured,
    Unread,
    Unclaimed,
    Drifted,
    Retained,
    InUse,
    Waiting,
    Moving,
    Leaving,
}

impl FleetStatus {
    fn new(clusters: &[Cluster], bindings: &[Binding], unbound: &[Work]) -> Self {
        let mut problems = Vec::from_iter(clusters.iter().filter_map(of_cluster));
        let is_ready = |name: &str| {
            clusters.iter().all(|cluster| cluster.metadata.name() != name || cluster.is_ready())
        };
        for binding in bindings {
            let failed = binding.status.conditions.iter().filter(|condition| !condition.holds());
            problems.extend(failed.filter_map(|failed| of_condition(binding.subject(), failed)));
            let reports = binding.status.aggregated_status.iter();
            // An outage is one problem, and not one for each object that waits for it to end.
            let reports = reports.filter(|report| is_ready(&report.cluster_name));
            problems.extend(reports.filter_map(|report| of_report(binding.subject(), report)));
        }
        for work in unbound.iter().filter(|work| !work.metadata.is_deleting()) {
            let report = report_of(work, None);
            let subject = work.subjects().into_iter().next();
            if let Some(id) = subject.filter(|_| is_ready(&report.cluster_name)) {
                problems.extend(of_report(id, &report));
            }
        }
        let mut clusters =
            Vec::from_iter(clusters.iter().map(|cluster| ClusterSummary::new(cluster, bindings)));
        clusters.sort_by_key(|cluster| cluster.ready);
        Self { clusters, objects: bindings.len(), problems }
    }
}

fn of_cluster(cluster: &Cluster) -> Option<Problem> {
    let (state, detail) = match (cluster.ready_condition(), cluster.silent_since()) {
        (None, _) => (State::NotReady, "it has not been probed yet".into()),
        (Some(ready), Some(since)) if cluster.status.as_ref()?.kubernetes_version.is_some() => {
            (State::NotReady, format!("last heard from {}: {}", ago(since.0), ready.message))
        }
        (Some(ready), Some(_)) => (State::NotReady, ready.message.clone()),
        _ => (
            State::Leaving,
            condition::find(&cluster.status.as_ref()?.conditions, REMOVED)?.message.clone(),
        ),
    };
    let object =
        ObjectId::new("cluster.karmada.io/v1alpha1", "Cluster", None, cluster.metadata.name());
    Some(Problem { state, object, cluster: None, detail })
}

fn of_condition(object: ObjectId, failed: &Condition) -> Option<Problem> {
    let state = match (failed.type_.as_str(), failed.reason.as_str()) {
        (SCHEDULED, _) => State::Unscheduled,
        (RENDERED, _) | (IN_SYNC, SUSPENDED) => State::Held,
        (INTERPRETED, _) => State::Unread,
        (CLAIMED, _) => State::Unclaimed,
        (SETTLED, "Stranded") => State::Stranded,
        (SETTLED, "InUse") => State::InUse,
        (SETTLED, "AwaitingWorkload") => State::Waiting,
        (SETTLED, _) => State::Moving,
        (WITHDRAWN, _) => State::Retained,
        (IN_SYNC, _) => State::Drifted,
        _ => return None,
    };
    Some(Problem { state, object, cluster: None, detail: failed.message.clone() })
}

fn of_report(object: ObjectId, report: &ClusterReport) -> Option<Problem> {
    let (state, detail) = match &report.applied_message {
        Some(why) => (State::Unapplied, why.clone()),
        None if !report.applied => (State::Unapplied, "the member has not reported on it".into()),
        None if report.health == Some(Health::Unhealthy) => {
            (State::Unhealthy, symptoms(report).join(", "))
        }
        None => return None,
    };
    Some(Problem { state, object, cluster: Some(report.cluster_name.clone()), detail })
}

impl ClusterSummary {
    fn new(cluster: &Cluster, bindings: &[Binding]) -> Self {
        let name = cluster.metadata.name();
        let readiness = match cluster.ready_condition() {
            _ if cluster.is_leaving() => "Leaving",
            Some(ready) if ready.holds() => "Ready",
            _ => "NotReady",
        };
        let taints = &cluster.spec.taints;
        let mark = match taints.iter().any(|taint| taint.key == UNSCHEDULABLE) {
            true => ",Cordoned",
            false if cluster.is_ready() && !taints.is_empty() => ",Tainted",
            false => "",
        };
        let nodes = cluster.status.as_ref().and_then(|status| status.node_summary.as_ref());
        let has_it = |binding: &&Binding| {
            binding.status.aggregated_status.iter().any(|report| report.cluster_name == name)
        };
        Self {
            name: name.into(),
            ready: cluster.is_ready(),
            state: format!("{readiness}{mark}"),
            reached: way_to(cluster),
            nodes: nodes.and_then(|nodes| nodes.total_num).unwrap_or_default(),
            ready_nodes: nodes.and_then(|nodes| nodes.ready_num).unwrap_or_default(),
            objects: bindings.iter().filter(has_it).count(),
            cpu: Usage::new(cluster, "cpu"),
            memory: Usage::new(cluster, "memory"),
            pods: Usage::new(cluster, "pods"),
        }
    }
}

impl Usage {
    fn new(cluster: &Cluster, resource: &str) -> Self {
        let summary = cluster.resource_summary().cloned().unwrap_or_default();
        let amount = |list: &ResourceList| list.get(resource).copied().unwrap_or_default();
        let allocatable = amount(&summary.allocatable);
        let mut requested = amount(&summary.allocated);
        requested += amount(&summary.allocating);
        let percent = requested.millis().saturating_mul(100).checked_div(allocatable.millis());
        let percent = percent.and_then(|percent| percent.try_into().ok());
        Self { requested, allocatable, percent }
    }
}
