//! The parts of the status that are for people and their tools.

use flotilla_api::{
    condition::{self, Condition, READY},
    rollout::{ClusterState, RevisionResult, RolloutPhase, Stage},
};

use super::{Stepper, stages::Waiting};
use crate::policy::active_revisions;

const DEFAULT_HISTORY_LIMIT: u32 = 10;

/// The reasons of the Ready condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Complete,
    Progressing,
    Soaking,
    WaitingForWindow,
    WaitingForApproval,
    Paused,
    Unreachable,
    StageEmpty,
    Unschedulable,
    Invalid,
    Failed,
    RolledBack,
}

impl Reason {
    /// Clients and alerts match on these.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "Complete",
            Self::Progressing => "Progressing",
            Self::Soaking => "Soaking",
            Self::WaitingForWindow => "WaitingForWindow",
            Self::WaitingForApproval => "WaitingForApproval",
            Self::Paused => "Paused",
            Self::Unreachable => "Unreachable",
            Self::StageEmpty => "StageEmpty",
            Self::Unschedulable => "Unschedulable",
            Self::Invalid => "Invalid",
            Self::Failed => "Failed",
            Self::RolledBack => "RolledBack",
        }
    }

    /// Whether a rollout waits for something that may never happen by itself.
    pub fn is_stuck(text: &str) -> bool {
        let stuck = [Self::Unreachable, Self::StageEmpty, Self::Unschedulable, Self::Invalid];
        stuck.map(Self::as_str).contains(&text)
    }

    fn phase(self) -> RolloutPhase {
        match self {
            Self::Complete => RolloutPhase::Complete,
            Self::WaitingForApproval => RolloutPhase::WaitingForApproval,
            Self::Paused | Self::Invalid | Self::Failed => RolloutPhase::Paused,
            Self::RolledBack => RolloutPhase::RolledBack,
            _ => RolloutPhase::Progressing,
        }
    }
}

impl Stepper<'_> {
    pub(super) fn summarize(&mut self, waiting: Option<Waiting>) {
        let (rollout, latest) = (self.inputs.rollout, self.status.revision);
        let hold =
            self.hold().filter(|(reason, _)| *reason != Reason::Paused || self.is_under_way());
        let (reason, message) =
            hold.or(waiting).unwrap_or_else(|| match self.status.history.last() {
                Some(record) if record.result == RevisionResult::RolledBack => {
                    let (stable, why) = (self.status.stable_revision, record.message.as_deref());
                    let why = why.unwrap_or_default();
                    (
                        Reason::RolledBack,
                        format!("revision {latest} was rolled back to {stable}: {why}"),
                    )
                }
                _ => (Reason::Complete, format!("revision {latest} is complete")),
            });
        if rollout.ready().is_none_or(|old| old.message != message) {
            match reason {
                _ if Reason::is_stuck(reason.as_str()) => {
                    self.warn("RolloutStuck", message.clone());
                }
                Reason::WaitingForApproval => self.note(reason.as_str(), message.clone()),
                _ => {}
            }
        }
        let generation = rollout.metadata.generation;
        let ready = Condition::new(READY, reason == Reason::Complete, reason.as_str(), message);
        let ready = Condition { observed_generation: generation, ..ready };
        condition::set(&mut self.status.conditions, ready);
        self.status.phase = Some(reason.phase());
        self.status.observed_generation = generation.unwrap_or_default();
        self.status.warnings = self.warnings();
        self.count_clusters();
        self.trim_history();
    }

    fn warnings(&self) -> Vec<String> {
        let warning = |stage: &Stage| {
            let name = &stage.name;
            let is_idle = stage.clusters.is_some()
                && self.status.clusters.iter().any(|cluster| self.runs_workload(cluster))
                && self.members(name).all(|cluster| !self.runs_workload(cluster));
            match self.matches_nothing(stage) {
                true => {
                    Some(format!("the stage {name} matches no cluster, so a rollout stops there"))
                }
                false => is_idle.then(|| {
                    format!(
                        "no cluster of the stage {name} runs the workloads, so it tests nothing"
                    )
                }),
            }
        };
        self.inputs.rollout.stages().filter_map(warning).collect()
    }

    fn count_clusters(&mut self) {
        let wanted = match self.result() {
            Some(RevisionResult::RolledBack) => self.status.stable_revision,
            _ => self.status.revision,
        };
        for stage in &mut self.status.stages {
            (stage.clusters, stage.updated, stage.failed, stage.skipped) = (0, 0, 0, 0);
            for cluster in self.status.clusters.iter().filter(|own| own.stage == stage.name) {
                stage.clusters += 1;
                match cluster.state {
                    ClusterState::Updated if cluster.revision == wanted => stage.updated += 1,
                    ClusterState::Failed => stage.failed += 1,
                    ClusterState::Skipped => stage.skipped += 1,
                    _ => {}
                }
            }
        }
    }

    fn trim_history(&mut self) {
        let limit =
            self.inputs.rollout.spec.revision_history_limit.unwrap_or(DEFAULT_HISTORY_LIMIT);
        let (active, history) = (active_revisions(&self.status), &mut self.status.history);
        let newest = history.iter().rev().map(|record| record.revision);
        let newest_dropped =
            newest.filter(|revision| !active.contains(revision)).nth(limit as usize);
        history.retain(|own| Some(own.revision) > newest_dropped || active.contains(&own.revision));
    }
}
