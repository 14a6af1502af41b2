//! Which followers each workload has, by their bindings. A Work's change then needs no search.

use std::collections::{BTreeSet, HashMap};

use flotilla_api::ObjectId;
use flotilla_control::Change;
use flotilla_planner::Binding;
use parking_lot::Mutex;

#[derive(Default)]
pub struct FollowerIndex(Mutex<HashMap<ObjectId, BTreeSet<ObjectId>>>);

impl FollowerIndex {
    pub fn binding_changed(&self, change: &Change<Binding>) {
        let mut index = self.0.lock();
        if let Some(old) = &change.old {
            for workload in old.workloads().unwrap_or_default() {
                let followers = index.entry(workload.clone()).or_default();
                followers.remove(&old.subject());
                if followers.is_empty() {
                    index.remove(&workload);
                }
            }
        }
        if let Some(new) = &change.new {
            for workload in new.workloads().unwrap_or_default() {
                index.entry(workload).or_default().insert(new.subject());
            }
        }
    }

    pub fn of(&self, workload: &ObjectId) -> BTreeSet<ObjectId> {
        self.0.lock().get(workload).cloned().unwrap_or_default()
    }
}
