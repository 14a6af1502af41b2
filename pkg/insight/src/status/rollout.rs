//! A rollout's lines in the fleet's status.

use flotilla_api::{
    MetaExt, ObjectId,
    rollout::{ClusterState, RolloutPhase},
};
use flotilla_rollout::{Reason, Rollout};
use serde::{Deserialize, Serialize};

use super::{Problem, State};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSummary {
    pub object: ObjectId,
    pub phase: Option<RolloutPhase>,
    pub revision: u32,
    pub stable_revision: u32,
    /// What it waits for, or why it failed.
    pub message: String,
    pub clusters: Vec<ClusterRevision>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterRevision {
    pub name: String,
    pub revision: u32,
    pub why: String,
}

fn id(rollout: &Rollout) -> ObjectId {
    let metadata = &rollout.metadata;
    ObjectId::new(
        "flotilla.io/v1alpha1",
        rollout.kind(),
        Some(metadata.namespace()),
        metadata.name(),
    )
}

impl RolloutSummary {
    /// Whether every cluster has the latest revision, which is complete.
    pub fn is_settled(&self) -> bool {
        self.phase == Some(RolloutPhase::Complete)
            && self.clusters.iter().all(|cluster| cluster.revision == self.revision)
    }

    pub fn new(rollout: &Rollout) -> Self {
        let status = &rollout.status;
        let clusters = status.clusters.iter().map(|own| ClusterRevision {
            name: own.name.clone(),
            revision: own.revision,
            why: rollout.explain(&own.name).unwrap_or_default(),
        });
        Self {
            object: id(rollout),
            phase: status.phase,
            revision: status.revision,
            stable_revision: status.stable_revision,
            message: rollout.ready().map(|ready| ready.message.clone()).unwrap_or_default(),
            clusters: clusters.collect(),
        }
    }
}

pub(super) fn problems(rollout: &Rollout) -> Vec<Problem> {
    let problem = |state, cluster, detail: &String| Problem {
        state,
        object: id(rollout),
        cluster,
        detail: detail.clone(),
    };
    let is_stalled = |reason: &str| Reason::is_stuck(reason) || reason == Reason::Failed.as_str();
    let own = rollout.ready().and_then(|ready| match ready.reason.as_str() {
        reason if reason == Reason::RolledBack.as_str() => Some((State::RolledBack, ready)),
        reason => is_stalled(reason).then_some((State::Stalled, ready)),
    });
    let mut problems =
        Vec::from_iter(own.map(|(state, ready)| problem(state, None, &ready.message)));
    // The policy's own message names the clusters of a revision that has failed.
    let clusters = rollout.status.clusters.iter().filter(|_| !rollout.has_failed());
    for failed in clusters.filter(|own| own.state == ClusterState::Failed) {
        let cluster = Some(failed.name.clone());
        problems.extend(failed.message.as_ref().map(|why| problem(State::Stalled, cluster, why)));
    }
    problems
        .extend(rollout.status.warnings.iter().map(|why| problem(State::Misconfigured, None, why)));
    problems
}
