//! All the state of a rollout.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::condition::Condition;

/// How far the latest revision has come, and which revision each cluster has.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The rollout's state in one word.
    pub phase: Option<RolloutPhase>,
    /// The latest revision.
    pub revision: u32,
    /// The revision that a rollback returns to, or 0 if there is none.
    pub stable_revision: u32,
    /// The generation that this status describes, or -1 until the hub has seen the policy.
    pub observed_generation: i64,
    /// Ready is True when the latest revision is complete. Otherwise it says what the rollout waits for, or why it failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The likely mistakes in the policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The stages, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The clusters in which the objects are placed, sorted by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterProgress>,
    /// The revisions that are kept, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RevisionRecord>,
    /// The last value of the annotation `flotilla.io/rollout-request` that the hub has handled.
    pub handled_request: Option<String>,
}

/// A rollout's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    /// A revision is on its way.
    Progressing,
    /// A stage waits for an approval.
    WaitingForApproval,
    /// A user or a failure has stopped it.
    Paused,
    /// Every stage has passed the latest revision.
    Complete,
    /// The latest revision was taken back.
    RolledBack,
}

/// How far one stage has come.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StageStatus {
    /// The stage.
    pub name: String,
    /// The latest revision for which it has begun.
    pub revision: u32,
    /// The latest revision that it has passed. A cluster that joins it gets this one.
    pub passed_revision: u32,
    /// When it began to try its revision on a cluster that runs a workload.
    pub start_time: Option<MicroTime>,
    /// When its clusters had all become healthy.
    pub soak_start_time: Option<MicroTime>,
    /// The number of its clusters.
    pub clusters: u32,
    /// Those that became healthy on the latest revision or, after a rollback, on the stable one.
    pub updated: u32,
    /// Those that failed.
    pub failed: u32,
    /// Those that cannot be updated now.
    pub skipped: u32,
}

/// The revision that one cluster is given, and how it fares.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProgress {
    /// The cluster.
    pub name: String,
    /// Its stage.
    pub stage: String,
    /// Its revision. With 0 it keeps whatever it held before the policy was created.
    pub revision: u32,
    /// How it fares on that revision.
    pub state: ClusterState,
    /// When its deadline began to run.
    pub since: Option<MicroTime>,
    /// The replicas with which it was last healthy. They tell scaling from a failure in the soak.
    pub replicas: Option<i64>,
    /// Why it failed or is skipped.
    pub message: Option<String>,
}

/// How a cluster fares on its revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterState {
    /// It has yet to become healthy.
    #[default]
    Updating,
    /// It is healthy, and its stage's check is running.
    Checking,
    /// It became healthy, and passed any check.
    Updated,
    /// It did not.
    Failed,
    /// It is not Ready, or dispatching to it is suspended.
    Skipped,
}

/// What became of one revision.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionRecord {
    /// Its number.
    pub revision: u32,
    /// What became of it.
    pub result: RevisionResult,
    /// How many templates it has.
    pub objects: u32,
    /// Whether it changes a running object that the stable revision lacks. A failure then pauses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub irreversible: bool,
    /// When it was made.
    pub creation_time: Option<Time>,
    /// The annotation `kubernetes.io/change-cause` of a template that it changed.
    pub change_cause: Option<String>,
    /// What failed, where and why.
    pub message: Option<String>,
    /// How often it was resumed after a failure.
    pub retries: u32,
    /// The approvals that it was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
}

/// What became of a revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RevisionResult {
    /// It is on its way.
    #[default]
    Progressing,
    /// Every stage passed it.
    Complete,
    /// It failed, and stays where it is.
    Failed,
    /// It was taken back.
    RolledBack,
    /// A later revision came before it was complete.
    Superseded,
}

/// One user's approval of one revision for one stage.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// The stage.
    pub stage: String,
    /// Who gave it.
    pub user: String,
    /// When the hub saw it.
    pub time: Option<Time>,
}
