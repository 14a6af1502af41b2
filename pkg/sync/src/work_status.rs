//! What a Work's status says of the member.

use flotilla_api::{
    MetaExt, Work,
    condition::{
        self, APPLIED, CONFLICT, Condition, DISPATCHING, HOLDS_DATA, IN_SYNC, INITIALIZED,
        INTERPRETED, SUSPENDED, WITHDRAWN,
    },
    size,
    work::{Health, ManifestStatus},
};
use flotilla_control::Key;
use flotilla_interpreter::lua;
use tracing::info;

use crate::{
    ExecutionSpace,
    drift::{DriftLog, UnresolvedDrift},
    reconcile::Problem,
};

/// What one reconcile found.
#[derive(Default)]
pub struct SyncResult {
    pub reports: Vec<ManifestStatus>,
    pub problems: Vec<Problem>,
    /// The first script that failed on a status.
    pub script_error: Option<lua::Error>,
    pub dispute: Option<UnresolvedDrift>,
    /// Why deleting the objects would lose data.
    pub data: Option<String>,
    /// Whether resuming a suspended Work would change the member.
    pub is_behind: bool,
}

impl SyncResult {
    /// Sets the conditions that a move depends on. `earlier` is the Work before this reconcile.
    fn describe_objects(&self, earlier: &Work, conditions: &mut Vec<Condition>) {
        match &self.data {
            Some(reason) => {
                condition::set(conditions, Condition::new(HOLDS_DATA, true, HOLDS_DATA, reason))
            }
            // A reconcile that failed may not have seen the object.
            None if self.problems.is_empty() => conditions.retain(|old| old.type_ != HOLDS_DATA),
            None => {}
        }
        let is_healthy = |report: &ManifestStatus| report.health == Some(Health::Healthy);
        let has_been_healthy = (!self.reports.is_empty() && self.reports.iter().all(is_healthy))
            || (earlier.condition(DISPATCHING).is_some() && !earlier.was_never_healthy());
        let never =
            (!has_been_healthy).then(|| ("NeverHealthy", "it has not been healthy yet".into()));
        condition::set_failure(conditions, INITIALIZED, never);
    }
}

pub struct WorkStatusWriter<'a> {
    pub space: &'a ExecutionSpace,
    pub drift_log: &'a DriftLog,
}

impl WorkStatusWriter<'_> {
    /// Says that a deleted Work's objects stay, and why.
    pub async fn report_retained(&self, work: &Work, reason: String) -> Result<(), Problem> {
        if work.is_retained() {
            return Ok(());
        }
        info!(work = work.metadata.name(), reason, "kept in the member, since it holds data");
        let mut status = work.status.clone().unwrap_or_default();
        condition::set_failure(&mut status.conditions, WITHDRAWN, Some((HOLDS_DATA, reason)));
        let written = self.space.hub.works.replace_status(&work.metadata, &status).await;
        written.map_err(Problem::of("the Work's status"))
    }

    pub async fn write(&self, work: &Work, found: &SyncResult) -> Result<(), Problem> {
        let mut status = work.status.clone().unwrap_or_default();
        status.manifest_statuses.clone_from(&found.reports);
        status.drift = self.drift_log.of(work);
        let dispatching = if work.is_suspended() {
            Condition::new(DISPATCHING, false, "SuspendDispatching", "dispatching is suspended")
        } else {
            let observed_generation = work.metadata.generation;
            condition::set(
                &mut status.conditions,
                Condition { observed_generation, ..applied(&found.problems) },
            );
            match found.problems.iter().any(Problem::is_conflict) {
                true => {
                    let message =
                        "the member has an object of that name, which this hub may not take over";
                    condition::set(
                        &mut status.conditions,
                        Condition::new(CONFLICT, true, "AlreadyExists", message),
                    );
                }
                false => status.conditions.retain(|old| old.type_ != CONFLICT),
            }
            Condition::new(DISPATCHING, true, "Dispatching", "changes flow to the member")
        };
        condition::set(&mut status.conditions, dispatching);
        let failed = found.script_error.as_ref().map(|error| ("ScriptFailed", error.to_string()));
        let trimmed = trim(work, &mut status.manifest_statuses).then(|| {
            (size::STATUS_TRIMMED, "the status is too large or too deep to report in full".into())
        });
        condition::set_failure(&mut status.conditions, INTERPRETED, failed.or(trimmed));
        if let Some(dispute) = &found.dispute {
            condition::set(&mut status.conditions, dispute.condition(work));
        } else if found.problems.is_empty() && !(work.is_suspended() && work.is_unverified()) {
            let message = "dispatching is suspended, and the copy is not as the hub would have it";
            let behind = found.is_behind.then(|| (SUSPENDED, message.into()));
            condition::set_failure(&mut status.conditions, IN_SYNC, behind);
        }
        found.describe_objects(work, &mut status.conditions);
        if self.space.is_cut_off() {
            return Ok(());
        }
        if work.status.as_ref() != Some(&status) {
            let written = self.space.hub.works.replace_status(&work.metadata, &status).await;
            written.map_err(Problem::of("the Work's status"))?;
        }
        self.drift_log.forget(&Key::of(&work.metadata));
        Ok(())
    }
}

/// Makes the reports fit beside the manifests. Returns whether they lost anything.
fn trim(work: &Work, reports: &mut [ManifestStatus]) -> bool {
    let taken = work.stored_bytes() + size::stored_bytes(&work.drift()) + size::RESERVED_BYTES;
    let mut statuses = Vec::from_iter(reports.iter_mut().map(|report| &mut report.status));
    let deep =
        statuses.iter_mut().filter_map(|status| size::trim_depth(status).then_some(())).count();
    size::trim_size(statuses, size::MAX_OBJECT_BYTES.saturating_sub(taken)) || deep > 0
}

fn applied(problems: &[Problem]) -> Condition {
    let messages: Vec<_> = problems.iter().map(Problem::to_string).collect();
    if messages.is_empty() {
        Condition::new(APPLIED, true, "AppliedSuccessful", "the member holds every manifest")
    } else {
        Condition::new(APPLIED, false, "AppliedFailed", messages.join("; "))
    }
}
