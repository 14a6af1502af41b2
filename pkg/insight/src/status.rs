//! The state of each cluster, and whatever needs attention.

mod cluster;
mod problem;
mod rollout;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use flotilla_api::{
    Cluster, ClusterOverridePolicy, ClusterPropagationPolicy, MetaExt, ObjectId, OverridePolicy,
    PropagationPolicy, Work, keys::label,
};
use flotilla_control::{Api, Partial, Query, typed};
use flotilla_planner::{Binding, report_of};
use flotilla_policy::{Override, Policy, is_within_reach};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::CronJob,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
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
    let local = Query::namespace(namespace.unwrap_or_default());
    let (workloads, ()) =
        tokio::join!(workloads(reader, &local), reader.start_watches(&local.namespace));
    let clusters = reader.clusters().await?;
    let bindings = reader.bindings(namespace).await?;
    let mut works = Vec::new();
    if namespace.is_none() {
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
    fleet.problems.extend(autoscalers::problems(reader, &local).await);
    fleet.problems.extend(conditions::problems(reader, &local).await);
    fleet.problems.extend(unplaced(workloads, &bindings));
    fleet.problems.sort_by_key(|problem| problem.state);
    Ok(fleet)
}

fn id_in(api: &Api, metadata: &ObjectMeta) -> ObjectId {
    let resource = api.resource();
    ObjectId::new(
        &resource.api_version,
        &resource.kind,
        Some(metadata.namespace()),
        metadata.name(),
    )
}

/// The warnings in the policies' statuses.
async fn mistakes(reader: &mut Reader<'_>, namespace: Option<&str>) -> Result<Vec<Problem>> {
    let (hub, query) = (reader.client, Query::namespace(namespace.unwrap_or_default()));
    let mut kinds = vec![(hub.of::<PropagationPolicy>(), hub.of::<OverridePolicy>())];
    if namespace.is_none() {
        kinds.push((hub.of::<ClusterPropagationPolicy>(), hub.of::<ClusterOverridePolicy>()));
    }
    let mut warnings = Vec::new();
    for (policies, overrides) in kinds {
        for own in reader.list(policies.clone(), &query, Policy::decode).await? {
            let texts = own.status.iter().flat_map(|status| status.warnings.clone());
            warnings.extend(texts.map(|text| (id_in(&policies, &own.metadata), text)));
        }
        for own in reader.list(overrides.clone(), &query, typed::<Override>).await? {
            let texts = own.status.iter().flat_map(|status| status.warnings.clone());
            warnings.extend(texts.map(|text| (id_in(&overrides, &own.metadata), text)));
        }
    }
    let problem =
        |(object, detail)| Problem { state: State::Misconfigured, object, cluster: None, detail };
    Ok(warnings.into_iter().map(problem).collect())
}

/// Those that a policy may claim. A kind that the user may not list is left out.
async fn workloads(reader: &Reader<'_>, scope: &Query) -> Vec<(ObjectId, Arc<Partial>)> {
    let (hub, mut all) = (reader.client, Vec::new());
    let query =
        Query { labels: format!("!{}", label::CLAIMED_BY), metadata_only: true, ..scope.clone() };
    for api in [
        hub.of::<Deployment>(),
        hub.of::<StatefulSet>(),
        hub.of::<DaemonSet>(),
        hub.of::<CronJob>(),
    ] {
        let listed =
            reader.try_list(api.clone(), &query, typed::<Partial>).await.unwrap_or_default();
        all.extend(listed.into_iter().map(|own| (id_in(&api, &own.metadata), own)));
    }
    all
}

/// The workloads that were never placed.
fn unplaced(workloads: Vec<(ObjectId, Arc<Partial>)>, bindings: &[Arc<Binding>]) -> Vec<Problem> {
    let bound = BTreeSet::from_iter(bindings.iter().map(|binding| binding.subject()));
    let problem = |(object, workload): (ObjectId, Arc<Partial>)| {
        let is_claimed = [label::POLICY_ID, label::CLUSTER_POLICY_ID]
            .iter()
            .any(|key| workload.metadata.label(key).is_some());
        let (state, detail) = match is_claimed {
            _ if !is_within_reach(&object) || bound.contains(&object) => return None,
            true if workload.metadata.is_deleting() => return None,
            true => (State::Held, "its policy has not placed it; `flotilla explain` says why"),
            false => (State::Unclaimed, "no policy selects it, so it runs nowhere"),
        };
        Some(Problem { state, object, cluster: None, detail: detail.into() })
    };
    workloads.into_iter().filter_map(problem).collect()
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

#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// Adds the status of another namespace.
    pub fn merge(&mut self, other: Self) {
        for cluster in other.clusters {
            match self.clusters.iter_mut().find(|own| own.name == cluster.name) {
                Some(known) => known.objects += cluster.objects,
                None => self.clusters.push(cluster),
            }
        }
        let is_cluster = |problem: &&Problem| problem.object.kind == "Cluster";
        let known = BTreeSet::from_iter(
            self.problems.iter().filter(is_cluster).map(|problem| problem.object.clone()),
        );
        self.problems.extend(other.problems.into_iter().filter(|new| !known.contains(&new.object)));
        self.problems.sort_by_key(|problem| problem.state);
        self.clusters.sort_by(|a, b| (a.ready, &a.name).cmp(&(b.ready, &b.name)));
        self.objects += other.objects;
        self.rollouts.extend(other.rollouts);
    }

    fn new(clusters: &[Arc<Cluster>], bindings: &[Arc<Binding>], unbound: &[Arc<Work>]) -> Self {
        let mut problems = Vec::from_iter(clusters.iter().filter_map(|own| of_cluster(own)));
        let unready = clusters.iter().filter(|cluster| !cluster.is_ready());
        let unready = BTreeSet::from_iter(unready.map(|cluster| cluster.metadata.name()));
        let is_ready = |name: &str| !unready.contains(name);
        let mut counts = HashMap::<&str, usize>::new();
        for report in bindings.iter().flat_map(|binding| &binding.status.aggregated_status) {
            *counts.entry(&report.cluster_name).or_default() += 1;
        }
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
        let mut clusters = Vec::from_iter(clusters.iter().map(|cluster| {
            ClusterSummary::new(cluster, counts.get(cluster.metadata.name()).copied().unwrap_or(0))
        }));
        clusters.sort_by_key(|cluster| cluster.ready);
        Self { clusters, objects: bindings.len(), rollouts: Vec::new(), problems }
    }
}
