//! Finding objects by the other objects that they name.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use flotilla_api::ObjectId;

use crate::Key;

/// It shares its keys with the cache.
#[derive(Default)]
pub struct Index {
    /// Sorted. Most lists have a few keys, for which a tree would take ten times the memory.
    keys: HashMap<Arc<ObjectId>, Vec<Arc<Key>>>,
    /// What each object names, for those that name any. The IDs are those of `keys`.
    named: BTreeMap<Arc<Key>, Box<[Arc<ObjectId>]>>,
}

impl Index {
    /// The objects that name `id`, sorted.
    pub fn keys(&self, id: &ObjectId) -> impl Iterator<Item = &Key> + use<'_> {
        self.keys.get(id).into_iter().flatten().map(Arc::as_ref)
    }

    pub fn count(&self, id: &ObjectId) -> usize {
        self.keys.get(id).map_or(0, Vec::len)
    }

    pub fn keys_in(&self, id: &ObjectId, namespace: &str) -> Vec<Key> {
        let all = self.keys.get(id).map_or(&[][..], Vec::as_slice);
        let from = &all[all.partition_point(|key| key.namespace.as_str() < namespace)..];
        from.iter()
            .take_while(|key| key.namespace == namespace)
            .map(|key| Key::clone(key))
            .collect()
    }

    pub fn named_in(&self, namespace: &str) -> Vec<(Key, ObjectId)> {
        let from = self.named.range(Key::new(namespace, "")..);
        let inside = from.take_while(|(key, _)| key.namespace == namespace);
        let pairs = inside.flat_map(|(key, ids)| ids.iter().map(move |id| (key, id)));
        pairs.map(|(key, id)| (Key::clone(key), ObjectId::clone(id))).collect()
    }

    pub fn named_by(&self, key: &Key) -> Vec<ObjectId> {
        self.named.get(key).into_iter().flatten().map(|id| ObjectId::clone(id)).collect()
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.keys.keys().map(Arc::as_ref)
    }

    /// Records what an object names now. Returns that, and what it named before.
    pub fn set(&mut self, key: &Arc<Key>, current: Vec<ObjectId>) -> Vec<ObjectId> {
        if self.named.get(key).into_iter().flatten().map(Arc::as_ref).eq(&current) {
            return current;
        }
        let mut ids = Vec::new();
        for id in self.named.remove(key).unwrap_or_default() {
            if let Some(keys) = self.keys.get_mut(&id)
                && let Ok(position) = keys.binary_search(key)
            {
                keys.remove(position);
                if keys.is_empty() {
                    self.keys.remove(&id);
                }
            }
            ids.push(Arc::unwrap_or_clone(id));
        }
        let mut shared = Vec::new();
        for id in current {
            let entry = self.keys.entry(Arc::new(id.clone()));
            shared.push(entry.key().clone());
            let keys = entry.or_default();
            if let Err(position) = keys.binary_search(key) {
                keys.insert(position, key.clone());
            }
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        if !shared.is_empty() {
            self.named.insert(key.clone(), shared.into());
        }
        ids
    }
}
