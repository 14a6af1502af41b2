//! How a revision begins, fails, is taken back and is tried again.

use flotilla_api::{
    MetaExt,
    keys::annotation,
    rollout::{
        Approval, ClusterProgress, ClusterState, OnFailure, RevisionRecord, RevisionResult,
        RolloutAction, RolloutRequest,
    },
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{NewRevision, Stepper, clusters::assign};
use crate::policy::{amount, rollback_target, undo_target};

/// An apiserver stores a `Time` to the second.
fn stamp(now: Timestamp) -> Option<Time> {
    Timestamp::from_second(now.as_second()).ok().map(Time)
}

impl Stepper<'_> {
    pub(super) fn begin(&mut self, new: &NewRevision) {
        let is_complete = new.is_complete_at_once(&self.status);
        // What the last revision changed may have reached every cluster by now.
        let is_inherited =
            self.is_under_way() && self.status.history.last().is_some_and(|own| own.irreversible);
        if self.result() == Some(RevisionResult::Progressing) {
            self.end(RevisionResult::Superseded, None);
        }
        let revision = self.status.revision.saturating_add(1);
        self.status.revision = revision;
        self.status.history.push(RevisionRecord {
            revision,
            objects: new.objects,
            irreversible: new.is_irreversible || is_inherited,
            creation_time: stamp(self.inputs.now),
            change_cause: new.change_cause.clone(),
            ..RevisionRecord::default()
        });
        if is_complete {
            let stable = self.status.stable_revision;
            for cluster in self.status.clusters.iter_mut().filter(|own| own.revision == stable) {
                cluster.revision = revision;
            }
            self.make_stable(revision);
            self.complete();
        } else {
            self.note("RolloutStarted", format!("revision {revision} is on its way"));
        }
    }

    pub(super) fn complete(&mut self) {
        self.status.stable_revision = self.status.revision;
        self.end(RevisionResult::Complete, None);
        self.note("RolloutComplete", format!("revision {} is complete", self.status.revision));
    }

    fn end(&mut self, result: RevisionResult, message: Option<String>) {
        if let Some(latest) = self.status.history.last_mut() {
            (latest.result, latest.message) = (result, message);
        }
    }

    /// Gives every stage a revision at once. A cluster that was behind already still waits its turn.
    fn make_stable(&mut self, revision: u32) {
        let oldest = self.status.stable_revision.min(revision);
        self.status.stable_revision = revision;
        for stage in &mut self.status.stages {
            (stage.revision, stage.passed_revision) = (revision, revision);
            (stage.start_time, stage.soak_start_time) = (None, None);
        }
        for cluster in &mut self.status.clusters {
            if cluster.revision >= oldest && cluster.revision != revision {
                assign(cluster, revision, self.inputs.now);
            }
        }
    }

    /// Ends the latest revision if too many clusters have failed on it.
    pub(super) fn judge(&mut self) {
        if self.result() != Some(RevisionResult::Progressing) {
            return;
        }
        let (spec, status) = (&self.inputs.rollout.spec, &self.status);
        let has_failed = |own: &&ClusterProgress| {
            own.state == ClusterState::Failed && own.revision == status.revision
        };
        let failed = Vec::from_iter(status.clusters.iter().filter(has_failed));
        let Some(first) = failed.first() else { return };
        let begun = status.stages.iter().filter(|stage| stage.revision == status.revision);
        let reached = begun.clone().map(|stage| self.members(&stage.name).count()).sum();
        let allowed = spec.max_failures.as_ref().map_or(0, |limit| amount(limit, reached));
        // However many failures are allowed, a stage in which nothing works has not passed.
        let has_lost_a_stage =
            begun.filter(|stage| stage.passed_revision != status.revision).any(|stage| {
                let mut running = self.members(&stage.name).filter(|own| self.runs_workload(own));
                running.clone().next().is_some() && running.all(|own| has_failed(&own))
            });
        if failed.len() <= allowed && !has_lost_a_stage {
            return;
        }
        let ClusterProgress { name, stage, message, .. } = first;
        let others = match failed.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let why = message.as_deref().unwrap_or_default();
        let message = format!("it failed in {name}{others}, in the stage {stage}: {why}");
        match rollback_target(status) {
            Some(stable) if spec.on_failure == OnFailure::Rollback => {
                self.roll_back(stable, message)
            }
            _ => {
                self.warn(
                    "RolloutFailed",
                    format!("revision {} is paused: {message}", status.revision),
                );
                self.end(RevisionResult::Failed, Some(message));
            }
        }
    }

    fn roll_back(&mut self, to: u32, message: String) {
        let latest = self.status.revision;
        self.warn("RolledBack", format!("revision {latest} was rolled back to {to}: {message}"));
        self.end(RevisionResult::RolledBack, Some(message));
        self.make_stable(to);
    }

    /// Acts on the annotations by which users approve, resume and undo.
    pub(super) fn follow_requests(&mut self) {
        self.record_approvals();
        let text = self.inputs.rollout.metadata.annotation(annotation::ROLLOUT_REQUEST);
        let Some(text) = text.filter(|text| self.status.handled_request.as_deref() != Some(text))
        else {
            return;
        };
        self.status.handled_request = Some(text.into());
        // A copy of a policy may come with the original's request.
        let latest = self.inputs.rollout.status.revision;
        let outcome = match serde_json::from_str::<RolloutRequest>(text) {
            _ if latest == 0 => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(request) if request.revision != self.status.revision => {
                Err(format!("revision {} is not the latest", request.revision))
            }
            Ok(RolloutRequest { action: RolloutAction::Resume, .. }) => self.resume(),
            Ok(RolloutRequest { action: RolloutAction::Undo, to_revision, .. }) => {
                const UNDONE: &str = "a user undid it";
                let earlier = self.status.history.last().and_then(|latest| latest.message.clone());
                let message = match earlier {
                    Some(earlier) if earlier.starts_with(UNDONE) => earlier,
                    Some(failure) => format!("{UNDONE} after {failure}"),
                    None => UNDONE.into(),
                };
                undo_target(&self.status, to_revision).map(|to| self.roll_back(to, message))
            }
        };
        if let Err(why) = outcome {
            let key = annotation::ROLLOUT_REQUEST;
            self.warn("RequestIgnored", format!("the annotation {key} has no effect: {why}"));
        }
    }

    fn resume(&mut self) -> Result<(), String> {
        let revision = self.status.revision;
        let has_failed = |latest: &&mut RevisionRecord| {
            matches!(latest.result, RevisionResult::Failed | RevisionResult::RolledBack)
        };
        let latest = self.status.history.last_mut().filter(has_failed);
        let latest = latest.ok_or_else(|| format!("revision {revision} has not failed"))?;
        latest.retries = latest.retries.saturating_add(1);
        let message = format!("revision {revision} is tried again, for try {}", latest.retries + 1);
        self.end(RevisionResult::Progressing, None);
        for cluster in &mut self.status.clusters {
            if cluster.state == ClusterState::Failed && cluster.revision == revision {
                assign(cluster, revision, self.inputs.now);
            }
        }
        self.status.stages.iter_mut().for_each(|stage| stage.soak_start_time = None);
        self.note("RolloutResumed", message);
        Ok(())
    }

    /// An admission policy has checked that each annotation names the user who wrote it.
    fn record_approvals(&mut self) {
        let (rollout, revision) = (self.inputs.rollout, self.status.revision);
        for stage in rollout.stages().filter(|stage| stage.approval) {
            let key = format!("{}{}", annotation::APPROVAL_PREFIX, stage.name);
            let given = rollout.metadata.annotation(&key);
            if let Some(user) = given.and_then(|text| text.strip_prefix(&format!("{revision}/")))
                && let Some(latest) = self.status.history.last_mut()
                && latest.approvals.iter().all(|known| known.stage != stage.name)
            {
                let (stage, time) = (stage.name.clone(), stamp(self.inputs.now));
                let message = format!("{user} approved revision {revision} for the stage {stage}");
                latest.approvals.push(Approval { stage, user: user.into(), time });
                self.note("Approved", message);
            }
        }
    }
}
