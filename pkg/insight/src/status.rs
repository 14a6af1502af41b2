//! The state of each cluster, and whatever needs attention.

mod cluster;
mod problem;
mod rollout;

use std::collections::BTreeSet;

use flotilla_api::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding, MetaExt,
    ObjectId, OverridePolicy, PropagationPolicy, ResourceBinding, Work, keys::label,
};
use flotilla_control::{Query, typed};
use flotilla_interpreter::json::{items, text};
use flotilla_planner::{Binding, report_of};
use flotilla_policy::is_within_reach;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::CronJob,
};
use serde::{Deserialize, Serialize};

use self::problem::{of_cluster, of_condition, of_report};
pub use self::{
    cluster::{ClusterSummary, Usage},
    problem::{Problem, State},
    rollout::{ClusterRevision, RolloutSummary},
};
use crate::{
    Reader, Result, autoscalers, check_namespace, conditions, diagnosis, tenant_reports::ask,
};

/// The status of the objects in one namespace, or in all. What the user may not list is left out,
/// and named in the reader's `forbidden`.
pub async fn status(reader: &mut Reader<'_>, namespace: Option<&str>) -> Result<FleetStatus> {
    let mut fleet = read(reader, namespace).await?;
    if let Some(namespace) = namespace.filter(|_| !reader.forbidden.is_empty())
        && let Some(whole) = ask(reader.client, namespace, "status", &()).await?
    {
        (fleet, reader.forbidden) = (whole, Vec::new());
    }
    diagnose(reader, &mut fleet.problems).await;
    Ok(fleet)
}

/// As much as the hub itself knows.
pub(crate) async fn read(reader: &mut Reader<'_>, namespace: Option<&str>) -> Result<FleetStatus> {
    let (client, all) = (reader.client, Query::default());
    if let Some(name) = namespace {
        check_namespace(client, name).await?;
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
    let mut rollouts = reader.rollouts(namespace.unwrap_or_default()).await?;
    if namespace.is_some() {
        rollouts.retain(|rollout| rollout.metadata.namespace.is_some());
        reader.forbidden.retain(|resource| resource != "clusterrolloutpolicies");
    }
    fleet.rollouts.extend(rollouts.iter().map(|own| RolloutSummary::new(own)));
    fleet.problems.extend(rollouts.iter().flat_map(|own| rollout::problems(own)));
    fleet.problems.extend(mistakes(reader, namespace).await?);
    fleet.problems.extend(autoscalers::problems(client, &local).await);
    fleet.problems.extend(conditions::problems(client, &local).await);
    fleet.problems.extend(unplaced(reader, &local, &bindings).await);
    fleet.problems.sort_by_key(|problem| problem.state);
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
async fn unplaced(reader: &Reader<'_>, scope: &Query, bindings: &[Binding]) -> Vec<Problem> {
    let (hub, mut problems) = (reader.client, Vec::new());
    let query =
        Query { labels: format!("!{}", label::CLAIMED_BY), metadata_only: true, ..scope.clone() };
    let bound = BTreeSet::from_iter(bindings.iter().map(Binding::subject));
    for api in [
        hub.of::<Deployment>(),
        hub.of::<StatefulSet>(),
        hub.of::<DaemonSet>(),
        hub.of::<CronJob>(),
    ] {
        for workload in api.list_whole(&query).await.unwrap_or_default() {
            let is_unplaced = |id: &ObjectId| is_within_reach(id) && !bound.contains(id);
            let Some(object) = ObjectId::of(&workload).filter(is_unplaced) else { continue };
            let metadata = &workload["metadata"];
            let is_claimed = [label::POLICY_ID, label::CLUSTER_POLICY_ID]
                .iter()
                .any(|key| metadata["labels"][key].is_string());
            let (state, detail) = match is_claimed {
                true if metadata["deletionTimestamp"].is_string() => continue,
                true => (State::Held, "its policy has not placed it; `flotilla explain` says why"),
                false => (State::Unclaimed, "no policy selects it, so it runs nowhere"),
            };
            problems.push(Problem { state, object, cluster: None, detail: detail.into() });
        }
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

#[derive(Serialize, Deserialize)]
pub struct FleetStatus {
    /// Those that are not ready come first.
    pub clusters: Vec<ClusterSummary>,
    /// The number of objects that have a binding.
    pub objects: usize,
    pub rollouts: Vec<RolloutSummary>,
    /// The most severe come first.
    pub problems: Vec<Problem>,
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
        Self { clusters, objects: bindings.len(), rollouts: Vec::new(), problems }
    }
}
