//! Finding objects by the other objects that they name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flotilla_api::ObjectId;

use crate::Key;

pub struct Index<T> {
    pub named_by: fn(&T) -> Vec<ObjectId>,
    keys: HashMap<ObjectId, BTreeSet<Key>>,
    /// What each object names, for those that name any.
    named: BTreeMap<Key, Vec<ObjectId>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { named_by: |_| Vec::new(), keys: HashMap::new(), named: BTreeMap::new() }
    }
}

impl<T> Index<T> {
    /// The objects that name `id`, sorted.
    pub fn keys(&self, id: &ObjectId) -> impl Iterator<Item = &Key> + use<'_, T> {
        self.keys.get(id).into_iter().flatten()
    }

    pub fn keys_in(&self, id: &ObjectId, namespace: &str) -> Vec<Key> {
        let from = self.keys.get(id).into_iter().flat_map(|it| it.range(Key::new(namespace, "")..));
        from.take_while(|key| key.namespace == namespace).cloned().collect()
    }

    pub fn named_in(&self, namespace: &str) -> Vec<(Key, ObjectId)> {
        let from = self.named.range(Key::new(namespace, "")..);
        let inside = from.take_while(|(key, _)| key.namespace == namespace);
        inside.flat_map(|(key, ids)| ids.iter().map(|id| (key.clone(), id.clone()))).collect()
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.keys.keys()
    }

    /// Returns what the object named before, or names now.
    pub fn set(&mut self, key: &Key, object: Option<&T>) -> Vec<ObjectId> {
        let mut current = object.map(self.named_by).unwrap_or_default();
        if current == self.named.get(key).map_or(&[][..], Vec::as_slice) {
            return current;
        }
        current.shrink_to_fit();
        let mut ids = self.named.remove(key).unwrap_or_default();
        for id in &ids {
            if self.keys.get_mut(id).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(id);
            }
        }
        for id in &current {
            self.keys.entry(id.clone()).or_default().insert(key.clone());
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        }
        if !current.is_empty() {
            self.named.insert(key.clone(), current);
        }
        ids
    }
}
