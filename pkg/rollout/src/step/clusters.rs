//! Following the fleet, and each cluster's state on its revision.

use flotilla_api::{
    MetaExt,
    rollout::{ClusterProgress, ClusterState, Stage, StageStatus},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::Stepper;
use crate::{CheckResult, Health, Report, policy::duration};

const DEFAULT_DEADLINE: &str = "10m";
/// Just after a cluster is given a revision, a render error may still be that of the last one.
const REFUSAL_TIMEOUT: SignedDuration = SignedDuration::from_secs(5);
/// With this, a status in which thousands of clusters have failed still fits in etcd.
const MAX_MESSAGE_CHARS: usize = 300;

/// Gives a cluster a revision, and starts its deadline.
pub(super) fn assign(cluster: &mut ClusterProgress, revision: u32, now: Timestamp) {
    (cluster.revision, cluster.replicas) = (revision, None);
    (cluster.state, cluster.since) = (ClusterState::Updating, Some(MicroTime(now)));
    cluster.message = None;
}

fn enter(cluster: &mut ClusterProgress, state: ClusterState, why: Option<&str>, now: Timestamp) {
    if std::mem::replace(&mut cluster.state, state) != state {
        let has_deadline = matches!(state, ClusterState::Updating | ClusterState::Checking);
        cluster.since = has_deadline.then_some(MicroTime(now));
        cluster.message = why.map(|why| why.chars().take(MAX_MESSAGE_CHARS).collect());
    }
}

impl Stepper<'_> {
    /// Keeps the status's stages in step with the spec's. A new one has passed the stable revision.
    pub(super) fn follow_stages(&mut self) {
        let (rollout, stable) = (self.inputs.rollout, self.status.stable_revision);
        let status_of = |stage: &Stage| {
            rollout.stage_status(&stage.name).cloned().unwrap_or_else(|| StageStatus {
                name: stage.name.clone(),
                revision: stable,
                passed_revision: stable,
                ..StageStatus::default()
            })
        };
        self.status.stages = rollout.stages().map(status_of).collect();
    }

    /// Lists the clusters that have the release. A new one has what the planner has given it.
    pub(super) fn follow_fleet(&mut self) {
        let inputs = self.inputs;
        self.status.clusters.clear();
        for cluster in inputs.clusters {
            let name = cluster.metadata.name();
            if inputs.reports.contains_key(name) {
                let mut progress = inputs.rollout.progress_of(name).cloned().unwrap_or_else(|| {
                    let mut new = ClusterProgress { name: name.into(), ..Default::default() };
                    assign(&mut new, inputs.rollout.revision_in(cluster), inputs.now);
                    new
                });
                progress.stage = inputs.rollout.stage_of(cluster).into();
                self.status.clusters.push(progress);
            }
        }
        self.status.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    }

    /// Returns the clusters that have just failed.
    pub(super) fn observe(&mut self) -> Vec<String> {
        let (mut clusters, mut failed) = (std::mem::take(&mut self.status.clusters), Vec::new());
        for cluster in &mut clusters {
            let report = self.inputs.reports.get(&cluster.name);
            if let Some(report) = report.filter(|report| report.revision == cluster.revision) {
                let before = cluster.state;
                self.observe_one(cluster, report);
                let has_failed = cluster.state == ClusterState::Failed && before != cluster.state;
                failed.extend(has_failed.then(|| cluster.name.clone()));
            }
        }
        self.status.clusters = clusters;
        failed
    }

    fn observe_one(&mut self, cluster: &mut ClusterProgress, report: &Report) {
        use ClusterState::{Checking, Failed, Skipped, Updated, Updating};
        let (rollout, now, latest) = (self.inputs.rollout, self.inputs.now, self.status.revision);
        let mut stages = rollout.stages().zip(&self.status.stages);
        let Some((stage, status)) = stages.find(|(stage, _)| stage.name == cluster.stage) else {
            return;
        };
        let is_unproven = self.is_under_way() && cluster.revision == latest;
        // Once its stage has passed a revision, a cluster's later health is not the rollout's concern.
        let is_on_trial = is_unproven && status.passed_revision != latest;
        let is_settled = cluster.state == Updated && !is_on_trial;
        if cluster.state == Failed && is_unproven {
            return;
        }
        if let Some(why) = &report.unreachable {
            if !is_settled || cluster.revision < status.revision {
                enter(cluster, Skipped, Some(why), now);
            }
            return;
        }
        if is_settled || report.health == Health::Healthy {
            cluster.replicas = is_on_trial.then_some(report.replicas);
        }
        let deadline = rollout.spec.progress_deadline.as_deref().unwrap_or(DEFAULT_DEADLINE);
        let needs_check = is_on_trial && stage.check.is_some() && report.runs_workload;
        let was_healthy = matches!(cluster.state, Updated | Checking);
        let (state, timeout, why) = match (&report.health, &report.check) {
            _ if is_settled => return,
            (Health::Healthy, _) if !needs_check => return enter(cluster, Updated, None, now),
            (Health::Healthy, Some(CheckResult::Passed)) => {
                return enter(cluster, Updated, None, now);
            }
            (Health::Healthy, Some(CheckResult::Failed(why))) => {
                return enter(cluster, Failed, Some(why), now);
            }
            (Health::Healthy, None) => {
                (Checking, duration(deadline), format!("its check did not end within {deadline}"))
            }
            // The Pods that scaling adds are not ready at once.
            (Health::Unhealthy(why), _)
                if was_healthy && cluster.replicas == Some(report.replicas) =>
            {
                return enter(cluster, Failed, Some(&format!("it turned unhealthy: {why}")), now);
            }
            _ if cluster.state == Failed => return,
            (Health::Refused(why), _) => {
                (Updating, REFUSAL_TIMEOUT.min(duration(deadline)), why.clone())
            }
            (Health::Pending(why) | Health::Unhealthy(why), _) => {
                (Updating, duration(deadline), format!("after {deadline}, {why}"))
            }
        };
        enter(cluster, state, None, now);
        if self.has_passed(cluster.since.get_or_insert(MicroTime(now)).0, timeout) {
            enter(cluster, Failed, Some(&why), now);
        }
    }
}
