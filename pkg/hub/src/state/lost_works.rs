//! Works that were deleted by accident, until they are recreated.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use flotilla_api::{ObjectId, Work};
use flotilla_control::Key;
use parking_lot::Mutex;

/// Deleted Works that the hub has released and not yet recreated. For a template that no policy
/// claims, such a Work is the only record of the version that the member holds. If the hub dies
/// meanwhile, the binding still says where the copy is.
#[derive(Default)]
pub struct LostWorks(Mutex<HashMap<ObjectId, BTreeMap<Key, Arc<Work>>>>);

impl LostWorks {
    pub fn remember(&self, work: &Work) {
        let mut released = work.clone();
        released.metadata.finalizers = None;
        if let Some(id) = work.subjects().pop() {
            let key = Key::of(&work.metadata);
            self.0.lock().entry(id).or_default().insert(key, Arc::new(released));
        }
    }

    pub fn forget(&self, work: &Work) {
        let key = Key::of(&work.metadata);
        self.0.lock().retain(|_, works| works.remove(&key).is_none() || !works.is_empty());
    }

    pub fn needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        let lost = self.0.lock();
        let works = lost.values().flat_map(BTreeMap::values);
        works.filter(|work| work.needs().contains(id)).cloned().collect()
    }

    pub fn about(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        self.0.lock().get(id).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}
