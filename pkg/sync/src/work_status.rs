//! What a Work's status says of the member.

use flotilla_api::{
    MetaExt, ObjectId, Work,
    condition::{
        self, APPLIED, CONFLICT, Condition, DISPATCHING, HOLDS_DATA, IN_SYNC, INITIALIZED,
        INTERPRETED, RETRYING, SUSPENDED, WITHDRAWN,
    },
    size,
    work::{Health, ManifestStatus, WorkStatus},
};
use flotilla_control::Key;
use flotilla_interpreter::lua;
use tracing::info;

use crate::{
    ExecutionSpace,
    drift::{DriftLog, UnresolvedDrift},
    problem::Problem,
};

/// Whether the member has accepted every manifest of the current spec.
pub fn is_applied(work: &Work) -> bool {
    work.applied_condition().is_some_and(Condition::holds)
}

/// Whether a Work's object is somebody else's in the member.
pub fn is_conflict(work: &Work) -> bool {
    work.applied_condition().is_some() && work.condition(CONFLICT).is_some()
}

pub fn last_report<'a>(work: &'a Work, id: &ObjectId) -> Option<&'a ManifestStatus> {
    work.manifest_statuses().iter().find(|report| report.identifier.id() == *id)
}

/// What one reconcile found.
#[derive(Default)]
pub struct SyncResult {
    pub reports: Vec<ManifestStatus>,
    pub problems: Vec<Problem>,
    /// The first script that failed on a status.
    pub script_error: Option<lua::Error>,
    pub drift: Option<UnresolvedDrift>,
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

/// Says that a deleted Work's objects stay, and why.
pub async fn report_retained(
    space: &ExecutionSpace,
    work: &Work,
    reason: String,
) -> Result<(), Problem> {
    if work.is_retained() {
        return Ok(());
    }
    info!(work = work.metadata.name(), reason, "kept in the member, since it holds data");
    let mut status = work.status.clone().unwrap_or_default();
    condition::set_failure(&mut status.conditions, WITHDRAWN, Some((HOLDS_DATA, reason)));
    replace(space, work, &status).await
}

pub async fn write(
    space: &ExecutionSpace,
    drift_log: &DriftLog,
    work: &Work,
    found: &SyncResult,
) -> Result<(), Problem> {
    let mut status = work.status.clone().unwrap_or_default();
    status.manifest_statuses.clone_from(&found.reports);
    status.drift = drift_log.of(work);
    let dispatching = if work.is_suspended() {
        Condition::new(DISPATCHING, false, "SuspendDispatching", "dispatching is suspended")
    } else {
        set_applied(&mut status.conditions, work, &found.problems);
        Condition::new(DISPATCHING, true, "Dispatching", "changes flow to the member")
    };
    condition::set(&mut status.conditions, dispatching);
    let failed = found.script_error.as_ref().map(|error| ("ScriptFailed", error.to_string()));
    let trimmed = trim(work, &mut status.manifest_statuses).then(|| {
        (size::STATUS_TRIMMED, "the status is too large or too deep to report in full".into())
    });
    condition::set_failure(&mut status.conditions, INTERPRETED, failed.or(trimmed));
    if let Some(drift) = &found.drift {
        condition::set(&mut status.conditions, drift.condition(work));
    } else if found.problems.is_empty() && !(work.is_suspended() && work.is_unverified()) {
        let message = "dispatching is suspended, and the copy is not as the hub would have it";
        let behind = found.is_behind.then(|| (SUSPENDED, message.into()));
        condition::set_failure(&mut status.conditions, IN_SYNC, behind);
    }
    found.describe_objects(work, &mut status.conditions);
    if space.is_cut_off() {
        return Ok(());
    }
    if work.status.as_ref() != Some(&status) {
        replace(space, work, &status).await?;
    }
    drift_log.forget(&Key::of(&work.metadata));
    Ok(())
}

async fn replace(space: &ExecutionSpace, work: &Work, status: &WorkStatus) -> Result<(), Problem> {
    let written = space.write_status(&space.hub.works, &work.metadata, status).await;
    written.map_err(Problem::of("the Work's status"))
}

/// Makes the reports fit beside the manifests. Returns whether they lost anything.
fn trim(work: &Work, reports: &mut [ManifestStatus]) -> bool {
    let taken = work.stored_bytes() + size::stored_bytes(&work.drift()) + size::RESERVED_BYTES;
    let mut statuses = Vec::from_iter(reports.iter_mut().map(|report| &mut report.status));
    let deep =
        statuses.iter_mut().filter_map(|status| size::trim_depth(status).then_some(())).count();
    size::trim_size(statuses, size::MAX_OBJECT_BYTES.saturating_sub(taken)) || deep > 0
}

/// Sets Applied, and Conflict and Retrying for readers that must tell those causes from the others.
fn set_applied(conditions: &mut Vec<Condition>, work: &Work, problems: &[Problem]) {
    let messages: Vec<_> = problems.iter().map(Problem::to_string).collect();
    let applied = if messages.is_empty() {
        Condition::new(APPLIED, true, "AppliedSuccessful", "the member holds every manifest")
    } else {
        Condition::new(APPLIED, false, "AppliedFailed", messages.join("; "))
    };
    let observed_generation = work.metadata.generation;
    condition::set(conditions, Condition { observed_generation, ..applied });
    if problems.iter().any(Problem::is_conflict) {
        let message = "the member has an object of that name, which this hub may not take over";
        condition::set(conditions, Condition::new(CONFLICT, true, "AlreadyExists", message));
    } else {
        conditions.retain(|old| old.type_ != CONFLICT);
    }
    if !problems.is_empty() && problems.iter().all(Problem::is_transient) {
        let message = "the member may accept the same manifests later";
        condition::set(conditions, Condition::new(RETRYING, true, "TransientFailure", message));
    } else {
        conditions.retain(|old| old.type_ != RETRYING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Failure;

    #[test]
    fn a_conflict_is_known_by_its_condition_whatever_the_message_says() {
        let (mut status, conflict) = (WorkStatus::default(), Failure::Conflict("is not ours"));
        let same_words = conflict.to_string();
        for (failure, message, expected) in
            [(conflict, "reworded", true), (Failure::Terminating, &same_words, false)]
        {
            set_applied(&mut status.conditions, &Work::default(), &[Problem::of("web")(failure)]);
            status.conditions.iter_mut().for_each(|condition| condition.message = message.into());
            let work = Work { status: Some(status.clone()), ..Work::default() };
            assert_eq!(is_conflict(&work), expected, "{message}");
            assert_eq!(work.condition(RETRYING).is_none(), expected, "{message}");
        }
    }
}
