//! What a Work's status says of the member.

use flotilla_api::{
    ObjectId, Work,
    condition::{self, APPLIED, Condition, DISPATCHING, INTERPRETED},
    work::{ManifestIdentifier, ManifestStatus},
};
use flotilla_control::Key;
use flotilla_interpreter::lua;

use crate::{
    Member,
    interpret::Reading,
    ownership::{self, Owner},
    place::Wanted,
    reconcile::Problem,
};

impl Member {
    /// The entry for an object that this Work placed, and the script that failed on it, if one did.
    pub(crate) async fn report_on(
        &self,
        work: &Work,
        wanted: &Wanted,
        ordinal: usize,
    ) -> Option<(ManifestStatus, Option<lua::Error>)> {
        let seen = self.watch(&wanted.resource).get(&Key::from(&wanted.id))?;
        let ObjectId { group, kind, namespace, name } = wanted.id.clone();
        let identifier = ManifestIdentifier {
            ordinal: ordinal.try_into().ok()?,
            group: (!group.is_empty()).then_some(group),
            version: wanted.resource.version().into(),
            resource: wanted.resource.plural.clone(),
            kind,
            namespace,
            name,
        };
        if ownership::owner(&seen, &self.hub.id, work) != Owner::ThisWork {
            return None;
        }
        let Reading { status, health, error } = self.read(wanted, seen).await;
        Some((ManifestStatus { identifier, status, health: Some(health) }, error))
    }

    pub(crate) async fn write_work_status(
        &self,
        work: &Work,
        reports: Vec<ManifestStatus>,
        misreading: Option<lua::Error>,
        problems: &[Problem],
    ) -> Result<(), Problem> {
        let mut status = work.status.clone().unwrap_or_default();
        status.manifest_statuses = reports;
        let dispatching = if work.is_suspended() {
            Condition::new(DISPATCHING, false, "SuspendDispatching", "dispatching is suspended")
        } else {
            condition::set(
                &mut status.conditions,
                Condition { observed_generation: work.metadata.generation, ..applied(problems) },
            );
            Condition::new(DISPATCHING, true, "Dispatching", "changes flow to the member")
        };
        condition::set(&mut status.conditions, dispatching);
        let failed = misreading.map(|error| ("ScriptFailed", error.to_string()));
        condition::set_failure(&mut status.conditions, INTERPRETED, failed);
        if work.status.as_ref() == Some(&status) || self.is_cut_off() {
            return Ok(());
        }
        self.hub
            .works
            .replace_status(&work.metadata, &status)
            .await
            .map_err(Problem::of("the Work's status"))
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
