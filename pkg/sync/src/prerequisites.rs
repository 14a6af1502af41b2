//! The order among Works: an object arrives after those that it refers to, and leaves before them.

use flotilla_api::{MetaExt, ObjectId, Work, condition::Condition};

use crate::{Member, is_conflict};

impl Member {
    /// The first of a Work's prerequisites that the member has yet to get.
    pub(crate) fn missing_prerequisite(&self, work: &Work) -> Option<ObjectId> {
        work.prerequisites().into_iter().find(|id| {
            let keys = self.hub.works.keys_about(id, &self.namespace);
            !keys.iter().filter_map(|key| self.hub.works.get(key)).any(|other| {
                other.applied_condition().is_some_and(Condition::holds)
                    || self.repairs.was_placed(id, &other.metadata)
                    // The member has an object of that name, though not this version of ours.
                    || is_conflict(&other)
                    || (!other.manifest_statuses().is_empty() && (other.is_suspended() || other.applied_condition().is_some()))
            })
        })
    }

    pub(crate) fn wake_dependents(&self, id: &ObjectId) {
        for key in self.hub.works.keys_needing(id, &self.namespace) {
            self.queue.add(key);
        }
    }

    /// Whether an object that refers to `id` is itself on its way out of the member.
    pub(crate) fn has_departing_dependent(&self, id: &ObjectId) -> bool {
        let keys = self.hub.works.keys_needing(id, &self.namespace);
        let mut dependents = keys.iter().filter_map(|key| self.hub.works.get(key));
        // The Works of a cluster that leaves are withdrawn in no order.
        let is_leaving = self.is_leaving();
        dependents.any(|work| {
            let is_departing =
                work.is_withdrawn() && work.metadata.is_deleting() && !work.is_retained();
            // Data that stays in a leaving cluster keeps all that it uses, once the hub has said so.
            let may_stay = is_leaving && (work.holds_data() || work.is_retained());
            !work.is_released()
                && (may_stay || ((is_leaving || is_departing) && work.prerequisites().contains(id)))
        })
    }
}
