//! What a binding's status should say.

use flotilla_api::{
    Work,
    binding::{BindingStatus, ClusterReport},
    condition::{
        self, CLAIMED, Condition, FULLY_APPLIED, HOLDS_DATA, IN_SYNC, INTERPRETED, RENDERED,
        SCHEDULED, SETTLED, WITHDRAWN,
    },
    size,
};
use flotilla_planner::{Binding, Children, render::cluster_of};
use flotilla_policy::claim;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::{
    messages::{error_message, first_few},
    state::ReconcileResult,
};

fn set_scheduled(result: ReconcileResult, status: &mut BindingStatus, generation: Option<i64>) {
    condition::set_failure(&mut status.conditions, RENDERED, error_message(&result.errors));
    let moving = result.moving.map(|moving| (moving.phase.reason(), moving.message));
    condition::set_failure(&mut status.conditions, SETTLED, moving);
    let scheduled = match result.scheduled {
        None => return,
        Some(Err(why)) => Condition::new(SCHEDULED, false, why.cause.reason(), why.message),
        Some(Ok(group)) => {
            if status.scheduler_observed_generation != generation {
                status.scheduler_observed_generation = generation;
                status.last_scheduled_time = Some(Time(Timestamp::now()));
            }
            status.scheduler_observing_affinity_name = group;
            Condition::new(SCHEDULED, true, "Success", "clusters have been chosen")
        }
    };
    condition::set(&mut status.conditions, scheduled);
}

/// `works` are the binding's, sorted by cluster, without those being deleted, and `reports` theirs.
pub fn status(
    binding: &Binding,
    works: &[&Work],
    reports: Vec<ClusterReport>,
    result: Option<ReconcileResult>,
) -> BindingStatus {
    let mut status = binding.status.clone();
    if let Some(result) = result.filter(|result| result.is_for(binding)) {
        set_scheduled(result, &mut status, binding.metadata.generation);
    }
    status.aggregated_status = reports;
    condition::set_failure(&mut status.conditions, IN_SYNC, first_failure(works, IN_SYNC));
    condition::set(&mut status.conditions, fully_applied(binding, works));
    let is_abandoned = binding.has_placement() && !claim::is_claimed(&binding.metadata);
    let message =
        "no policy claims the template: its copies stay as they are, and its edits go nowhere";
    let unclaimed = is_abandoned.then(|| ("NoPolicy", message.into()));
    condition::set_failure(&mut status.conditions, CLAIMED, unclaimed);
    status
}

/// Sets the condition that says where an unwanted copy is retained because it holds data.
pub fn set_retained(status: &mut BindingStatus, children: &Children) {
    let retained = Vec::from_iter(children.works.iter().filter(|work| work.is_retained()));
    let clusters = Vec::from_iter(retained.iter().map(|work| cluster_of(work)));
    let why = retained.first().and_then(|work| work.condition(WITHDRAWN));
    let failure = why.map(|why| {
        let exits = "choose that cluster again, or delete the copy with `flotilla purge`";
        let clusters = first_few(&clusters);
        (HOLDS_DATA, format!("it stays in {clusters}, because {}; {exits}", why.message))
    });
    condition::set_failure(&mut status.conditions, WITHDRAWN, failure);
}

/// Sets the condition that says why the members' statuses could not be read, aggregated or stored whole.
pub fn set_interpreted(
    status: &mut BindingStatus,
    works: &[&Work],
    aggregation: Option<String>,
    is_trimmed: bool,
) {
    let trimmed = "the members' statuses do not fit together, so their largest fields are left out";
    let failure = first_failure(works, INTERPRETED)
        .or(aggregation.map(|why| ("ScriptFailed", why)))
        .or(is_trimmed.then(|| (size::STATUS_TRIMMED, trimmed.into())));
    condition::set_failure(&mut status.conditions, INTERPRETED, failure);
}

/// The reason and the message of the first Work in which a condition is False, and where else it is.
fn first_failure<'a>(works: &[&'a Work], type_: &str) -> Option<(&'a str, String)> {
    let mut failures = works.iter().filter_map(|work| {
        Some((cluster_of(work), work.condition(type_).filter(|condition| !condition.holds())?))
    });
    let (cluster, failed) = failures.next()?;
    let others = match (failures.next(), failures.count()) {
        (None, _) => String::new(),
        (Some((next, _)), 0) => format!("; see also {next}"),
        (Some((next, _)), more) => format!("; see also {next} and {more} more"),
    };
    Some((&*failed.reason, format!("{} (in cluster {cluster}{others})", failed.message)))
}

fn fully_applied(binding: &Binding, works: &[&Work]) -> Condition {
    let has_applied = |cluster: &str| {
        let index = works.binary_search_by_key(&cluster, |work| cluster_of(work));
        index.is_ok_and(|index| works[index].applied_condition().is_some_and(Condition::holds))
    };
    let targets = binding.targets();
    let behind: Vec<_> = targets.iter().filter(|name| !has_applied(name)).collect();
    let message = if targets.is_empty() {
        "no cluster is chosen".into()
    } else if behind.is_empty() {
        let message = "every chosen cluster holds the object";
        return Condition::new(FULLY_APPLIED, true, "FullyAppliedSuccess", message);
    } else {
        format!("not applied in {}", first_few(&behind))
    };
    Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", message)
}

#[cfg(test)]
mod tests {
    use flotilla_planner::{MovePhase, MoveStatus, Plan};

    use super::*;

    #[test]
    fn the_settled_condition_has_the_reasons_that_clients_match_on() {
        let binding = Binding::default();
        for (phase, reason) in [
            (MovePhase::Stranded, "Stranded"),
            (MovePhase::Paced, "Paced"),
            (MovePhase::Paused, "Paused"),
            (MovePhase::AwaitingRemoval, "AwaitingRemoval"),
            (MovePhase::AwaitingReplacement, "AwaitingReplacement"),
            (MovePhase::AwaitingWorkload, "AwaitingWorkload"),
            (MovePhase::Kept, "Kept"),
            (MovePhase::InUse, "InUse"),
        ] {
            let moving = Some(MoveStatus { phase, message: String::new() });
            let result = ReconcileResult::new(Some(&binding), &Plan { moving, ..Plan::default() });
            let conditions = status(&binding, &[], Vec::new(), result).conditions;
            let settled = condition::find(&conditions, SETTLED).unwrap();
            assert_eq!((settled.holds(), &*settled.reason), (false, reason));
        }
    }
}
