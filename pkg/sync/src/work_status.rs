//! What a Work's status says of the member.

use flotilla_api::{
    Work,
    condition::{self, APPLIED, Condition, DISPATCHING, IN_SYNC, INTERPRETED},
    work::ManifestStatus,
};
use flotilla_control::Key;
use flotilla_interpreter::lua;

use crate::{
    Member,
    drift::Dispute,
    interpret::Reading,
    ownership::{self, Owner},
    place::Wanted,
    reconcile::Problem,
};

/// What one turn learnt.
#[derive(Default)]
pub struct Findings {
    pub reports: Vec<ManifestStatus>,
    pub problems: Vec<Problem>,
    /// The first script that failed on a status.
    pub misreading: Option<lua::Error>,
    pub dispute: Option<Dispute>,
}

impl Member {
    /// The entry for an object that this Work placed, and the script that failed on it, if one did.
    pub(crate) async fn report_on(
        &self,
        work: &Work,
        wanted: &Wanted,
    ) -> Option<(ManifestStatus, Option<lua::Error>)> {
        let seen = self.watch(&wanted.resource).get(&Key::from(&wanted.id))?;
        if ownership::owner(&seen, &self.hub.id, work) != Owner::ThisWork {
            return None;
        }
        let Reading { status, health, identity, error } = self.read(wanted, seen).await;
        let (identifier, identity) = (wanted.identifier(), identity.or(wanted.identity.clone()));
        Some((ManifestStatus { identifier, status, health: Some(health), identity }, error))
    }

    pub(crate) async fn write_work_status(
        &self,
        work: &Work,
        found: &Findings,
    ) -> Result<(), Problem> {
        let mut status = work.status.clone().unwrap_or_default();
        status.manifest_statuses.clone_from(&found.reports);
        status.drift = self.journal.of(work);
        let dispatching = if work.is_suspended() {
            Condition::new(DISPATCHING, false, "SuspendDispatching", "dispatching is suspended")
        } else {
            let observed_generation = work.metadata.generation;
            condition::set(
                &mut status.conditions,
                Condition { observed_generation, ..applied(&found.problems) },
            );
            Condition::new(DISPATCHING, true, "Dispatching", "changes flow to the member")
        };
        condition::set(&mut status.conditions, dispatching);
        let failed = found.misreading.as_ref().map(|error| ("ScriptFailed", error.to_string()));
        condition::set_failure(&mut status.conditions, INTERPRETED, failed);
        if let Some(dispute) = &found.dispute {
            condition::set(&mut status.conditions, dispute.condition(work));
        } else if found.problems.is_empty() && !work.is_suspended() {
            condition::set_failure(&mut status.conditions, IN_SYNC, None);
        }
        if self.is_cut_off() {
            return Ok(());
        }
        if work.status.as_ref() != Some(&status) {
            let written = self.hub.works.replace_status(&work.metadata, &status).await;
            written.map_err(Problem::of("the Work's status"))?;
        }
        self.journal.forget(&Key::of(&work.metadata));
        Ok(())
    }
}

fn applied(problems: &[Problem]) -> Condition {
    let messages: Vec<_> = problems.iter().map(Problem::to_string).collect();
    if messages.is_empty() {
        Condition::new(APPLIED, true, "AppliedSuccessful", "the member holds every manifest")
    } else {
        Condition::new(APPLIED, false, "AppliedFailed", messages.join("; "))
    }
}
