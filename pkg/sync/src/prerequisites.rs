//! The order among Works: an object arrives after those that it refers to, and leaves before them.

use flotilla_api::{MetaExt, ObjectId, Work};

use crate::{ExecutionSpace, is_conflict, repairs::Repairs, work_status::is_applied};

/// The first of a Work's prerequisites that the member has yet to get.
pub fn first_missing(space: &ExecutionSpace, repairs: &Repairs, work: &Work) -> Option<ObjectId> {
    let has_delivered = |other: &Work, id: &ObjectId| {
        let is_reported = !other.manifest_statuses().is_empty()
            && (other.is_suspended() || other.applied_condition().is_some());
        // In a conflict the member has an object of that name, though not this version of ours.
        is_applied(other) || repairs.was_placed(id, other) || is_conflict(other) || is_reported
    };
    let is_missing = |id: &ObjectId| !space.works_about(id).any(|other| has_delivered(&other, id));
    work.prerequisites().into_iter().find(is_missing)
}

/// Whether an object that refers to `id` is itself on its way out of the member.
pub fn has_departing_dependent(space: &ExecutionSpace, id: &ObjectId) -> bool {
    // The Works of a cluster that leaves are withdrawn in no order.
    let is_leaving = space.is_leaving();
    space.works_needing(id).any(|work| {
        let is_departing =
            work.is_withdrawn() && work.metadata.is_deleting() && !work.is_retained();
        // Data that stays in a leaving cluster keeps its dependencies, once the hub marks them preserved.
        let may_stay = is_leaving && (work.holds_data() || work.is_retained());
        !work.is_released()
            && (may_stay || ((is_leaving || is_departing) && work.prerequisites().contains(id)))
    })
}
