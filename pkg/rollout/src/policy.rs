//! Reading a rollout policy and its status.

use std::{collections::BTreeSet, fmt, sync::LazyLock};

use flotilla_api::{
    Cluster, MetaExt,
    condition::{self, Condition, READY},
    names,
    rollout::{
        ClusterProgress, ClusterState, REST, RevisionRecord, RevisionResult, RolloutSpec,
        RolloutStatus, Stage, StageStatus,
    },
};
use flotilla_policy::{Candidate, affinity};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString};
use serde::Deserialize;

use crate::window;

/// A RolloutPolicy or, if it has no namespace, a ClusterRolloutPolicy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Rollout {
    pub metadata: ObjectMeta,
    pub spec: RolloutSpec,
    #[serde(default)]
    pub status: RolloutStatus,
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.metadata.name())
    }
}

/// The schema admits only texts that parse.
pub(crate) fn duration(text: &str) -> SignedDuration {
    let parsed = humantime::parse_duration(text).ok();
    parsed.and_then(|duration| duration.try_into().ok()).unwrap_or_default()
}

/// A count, or a percentage of `total` rounded down.
pub(crate) fn amount(value: &IntOrString, total: usize) -> usize {
    match value {
        IntOrString::Int(count) => (*count).try_into().unwrap_or_default(),
        IntOrString::String(text) => {
            text.trim_end_matches('%').parse().map_or(0, |percent: usize| total * percent / 100)
        }
    }
}

impl Rollout {
    pub fn kind(&self) -> &'static str {
        if self.metadata.namespace().is_empty() { "ClusterRolloutPolicy" } else { "RolloutPolicy" }
    }

    pub fn selects(&self, template: Candidate) -> bool {
        flotilla_policy::selects(&self.metadata, &self.spec.resource_selectors, template).is_some()
    }

    /// The namespace of its revisions.
    pub fn home(&self) -> &str {
        match self.metadata.namespace() {
            "" => names::SYSTEM_NAMESPACE,
            namespace => namespace,
        }
    }

    /// The name of one of its RolloutRevisions.
    pub fn revision_name(&self, revision: u32) -> String {
        format!("{}-{revision}", self.metadata.uid())
    }

    /// With `rest`, unless the last stage takes all clusters.
    pub fn stages(&self) -> impl Iterator<Item = &Stage> + Clone {
        static IMPLIED: LazyLock<Stage> =
            LazyLock::new(|| Stage { name: REST.into(), ..Stage::default() });
        let stages = &self.spec.stages;
        let has_rest = stages.last().is_none_or(|last| last.clusters.is_some());
        stages.iter().chain(has_rest.then_some(&*IMPLIED))
    }

    pub fn stage_of(&self, cluster: &Cluster) -> &str {
        let matches = |stage: &&Stage| {
            stage.clusters.iter().all(|wanted| affinity::check(wanted, cluster).is_ok())
        };
        self.stages().find(matches).map_or(REST, |stage| &stage.name)
    }

    /// What is wrong with a window, which the schema cannot check.
    pub fn window_error(&self, now: Timestamp) -> Option<String> {
        self.spec.stages.iter().enumerate().find_map(|(index, stage)| {
            let error = window::next_opening(stage.window.as_ref()?, now).err()?;
            Some(format!("spec.stages[{index}].window: {error}"))
        })
    }

    /// The revision that a cluster is to hold.
    pub fn revision_in(&self, cluster: &Cluster) -> u32 {
        let passed = || {
            let stage = self.stage_status(self.stage_of(cluster));
            stage.map_or(self.status.stable_revision, |stage| stage.passed_revision)
        };
        self.progress_of(cluster.metadata.name()).map_or_else(passed, |own| own.revision)
    }

    pub fn progress_of(&self, cluster: &str) -> Option<&ClusterProgress> {
        let clusters = &self.status.clusters;
        clusters.get(clusters.binary_search_by_key(&cluster, |own| &own.name).ok()?)
    }

    pub fn stage_status(&self, name: &str) -> Option<&StageStatus> {
        self.status.stages.iter().find(|stage| stage.name == name)
    }

    /// The revisions that a cluster has, or may be given next.
    pub fn active_revisions(&self) -> BTreeSet<u32> {
        active_revisions(&self.status)
    }

    /// The record of the latest revision.
    pub fn latest(&self) -> Option<&RevisionRecord> {
        self.status.history.last()
    }

    /// Whether the latest revision failed or was taken back.
    pub fn has_failed(&self) -> bool {
        self.latest().is_some_and(|latest| {
            matches!(latest.result, RevisionResult::Failed | RevisionResult::RolledBack)
        })
    }

    pub fn ready(&self) -> Option<&Condition> {
        condition::find(&self.status.conditions, READY)
    }

    /// The stage that an approval is for by default: the first to ask for one that the latest revision has yet to pass.
    pub fn next_to_approve(&self) -> Option<&Stage> {
        let has_passed = |stage: &Stage| {
            self.stage_status(&stage.name)
                .is_some_and(|own| own.passed_revision == self.status.revision)
        };
        self.stages().find(|stage| stage.approval && !has_passed(stage))
    }

    /// The revision that `undo` goes back to, or why there is none.
    pub fn undo_target(&self, wanted: Option<u32>) -> Result<u32, String> {
        undo_target(&self.status, wanted)
    }

    /// Why a cluster has its revision. `None` if nothing of the release is placed there.
    pub fn explain(&self, cluster: &str) -> Option<String> {
        let ClusterProgress { stage, revision, state, message, .. } = self.progress_of(cluster)?;
        let (latest, status) = (self.status.revision, self.stage_status(stage)?);
        let due = match self.has_failed() {
            true => status.passed_revision,
            false if status.revision == latest => latest,
            false => status.passed_revision,
        };
        let message = message.as_deref().unwrap_or_default();
        let why = match state {
            ClusterState::Skipped => format!("it is skipped, because {message}"),
            ClusterState::Failed => format!("it failed: {message}"),
            _ if *revision < due
                && self.stages().any(|own| own.name == *stage && own.window.is_some()) =>
            {
                format!("it waits for its window and its turn to get revision {due}")
            }
            _ if *revision < due => format!("it waits for its turn to get revision {due}"),
            _ if *revision < latest && self.has_failed() => {
                format!("it does not get revision {latest}, which has been stopped")
            }
            _ if *revision < latest => format!("revision {latest} has yet to arrive"),
            ClusterState::Updating => "it has yet to become healthy".into(),
            ClusterState::Checking => "the stage's check is running".into(),
            ClusterState::Updated => "it is up to date".into(),
        };
        Some(format!("in the stage {stage}, {why}"))
    }
}

pub(crate) fn active_revisions(status: &RolloutStatus) -> BTreeSet<u32> {
    let of_stages = status.stages.iter().flat_map(|stage| [stage.revision, stage.passed_revision]);
    let of_clusters = status.clusters.iter().map(|cluster| cluster.revision);
    let all = of_stages.chain(of_clusters).chain([status.revision, status.stable_revision]);
    all.filter(|revision| *revision > 0).collect()
}

fn is_complete(record: &RevisionRecord) -> bool {
    record.result == RevisionResult::Complete
}

/// The stable revision, if going back to it takes back all of the latest one. An empty revision would
/// take the whole release away.
pub(crate) fn rollback_target(status: &RolloutStatus) -> Option<u32> {
    let stable = status.history.iter().find(|record| record.revision == status.stable_revision)?;
    (stable.objects > 0 && !status.history.last()?.irreversible).then_some(stable.revision)
}

pub(crate) fn undo_target(status: &RolloutStatus, wanted: Option<u32>) -> Result<u32, String> {
    let mut records = status.history.iter().rev();
    let Some(wanted) = wanted else {
        let is_earlier = |record: &&RevisionRecord| {
            record.revision < status.stable_revision && is_complete(record) && record.objects > 0
        };
        let target = match status.history.last().map(|latest| latest.result) {
            Some(RevisionResult::Progressing | RevisionResult::Failed) => rollback_target(status),
            // A second undo must not take a healthy fleet further back by surprise.
            Some(RevisionResult::RolledBack) => {
                let (latest, stable) = (status.revision, status.stable_revision);
                return Err(format!(
                    "revision {latest} is already rolled back to {stable}; --to-revision goes further back"
                ));
            }
            _ => records.find(is_earlier).map(|record| record.revision),
        };
        return target.ok_or(
            "there is no complete revision to go back to that has all of these objects".into(),
        );
    };
    match records.find(|record| record.revision == wanted) {
        None => Err(format!("revision {wanted} is not in the history")),
        Some(record) if !is_complete(record) => {
            Err(format!("revision {wanted} is {:?}, and must be Complete", record.result))
        }
        Some(record) if record.objects == 0 => Err(format!("revision {wanted} has no objects")),
        Some(_) if wanted == status.revision => Err(format!("revision {wanted} is the latest")),
        Some(_) => Ok(wanted),
    }
}
