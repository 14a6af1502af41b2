//! The newest known version of each object, merged from lists, watch events and write replies.
//!
//! Those arrive in any order. A version never goes backwards and a deleted object never returns,
//! except that a list is the truth as of its own version, even if that is lower than before.

use std::{collections::BTreeMap, fmt, sync::Arc};

use flotilla_api::{MetaExt, ObjectId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::index::Index;

/// An object's namespace, empty if it has none, and its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &ObjectMeta) -> Self {
        Self::new(object.namespace(), object.name())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}", self.namespace, self.name)
    }
}

impl From<&ObjectId> for Key {
    fn from(id: &ObjectId) -> Self {
        Self::new(id.namespace.as_deref().unwrap_or_default(), &id.name)
    }
}

/// An object was created, updated or deleted.
pub struct Change<T> {
    pub key: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
    /// The index entries of the old and the new object, if the store is indexed.
    pub subjects: Vec<ObjectId>,
    /// The dependencies of the old and the new object, if the store indexes them.
    pub needs: Vec<ObjectId>,
    /// Whether the change came from a list, and so may have been handled already.
    pub is_replay: bool,
}

impl<T> Change<T> {
    /// The old object and the new one, where they exist.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old.iter().chain(&self.new)
    }

    /// Both objects, unless this is a creation or a deletion.
    pub fn update(&self) -> Option<(&Arc<T>, &Arc<T>)> {
        self.old.as_ref().zip(self.new.as_ref())
    }
}

/// A resourceVersion. Those that are not numbers cannot be ordered.
pub type Version = Option<u64>;

fn is_at_least(version: Version, other: Version) -> bool {
    version.zip(other).is_some_and(|(version, other)| version >= other)
}

struct Entry<T> {
    object: Arc<T>,
    version: Version,
    /// Whether the apiserver has yet to be given the object.
    is_assumed: bool,
    /// How many lists had begun when this was stored.
    epoch: u32,
}

pub struct Cache<T> {
    entries: BTreeMap<Arc<Key>, Entry<T>>,
    pub subjects_of: fn(&T) -> Vec<ObjectId>,
    pub needs_of: fn(&T) -> Vec<ObjectId>,
    pub by_subject: Index,
    pub by_need: Index,
    /// The last version that the list or the watch delivered.
    watched_up_to: Version,
    epoch: u32,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            subjects_of: |_| Vec::new(),
            needs_of: |_| Vec::new(),
            by_subject: Index::default(),
            by_need: Index::default(),
            watched_up_to: None,
            epoch: 0,
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<T>> {
        self.entries.get(key).map(|entry| &entry.object)
    }

    pub fn get_at(&self, key: &Key, version: Version) -> Option<&Arc<T>> {
        let entry =
            self.entries.get(key).filter(|entry| version.is_some() && entry.version == version);
        entry.map(|entry| &entry.object)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.entries.values().map(|entry| &entry.object)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The changes that listing every object into an empty cache would give.
    pub fn replay(&self) -> Vec<Change<T>> {
        let created = |(key, entry): (&Arc<Key>, &Entry<T>)| Change {
            key: Key::clone(key),
            old: None,
            new: Some(entry.object.clone()),
            subjects: self.by_subject.named_by(key),
            needs: self.by_need.named_by(key),
            is_replay: true,
        };
        self.entries.iter().map(created).collect()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<T>> {
        let from = self.entries.range(Key::new(namespace, "")..);
        from.take_while(move |(key, _)| key.namespace == namespace).map(|(_, entry)| &entry.object)
    }

    /// Those in `namespace` or, if that is empty, all.
    pub fn with_keys<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<Key>, &'a Arc<T>)> {
        let from = self.entries.range(Key::new(namespace, "")..);
        let inside =
            from.take_while(move |(key, _)| namespace.is_empty() || key.namespace == namespace);
        inside.map(|(key, entry)| (key, &entry.object))
    }

    /// Stores the reply to one of our own requests.
    pub fn replied(&mut self, key: Key, version: Version, object: Arc<T>) -> Option<Change<T>> {
        let is_old_news = is_at_least(self.watched_up_to, version);
        if is_old_news { None } else { self.advance(key, version, Some(object)) }
    }

    /// Adds an object that has yet to be created. Any version from the apiserver replaces it.
    pub fn assume(&mut self, key: Key, object: Arc<T>) -> Option<Change<T>> {
        if self.entries.contains_key(&key) {
            return None;
        }
        let change = self.set(key, None, Some(object))?;
        self.entries.get_mut(&change.key)?.is_assumed = true;
        Some(change)
    }

    pub fn forget_assumed(&mut self, key: Key) -> Option<Change<T>> {
        self.entries.get(&key)?.is_assumed.then(|| self.set(key, None, None))?
    }

    /// Stores a watch event; `None` is a deletion.
    pub fn watched(
        &mut self,
        key: Key,
        version: Version,
        object: Option<Arc<T>>,
    ) -> Option<Change<T>> {
        self.watched_up_to = version;
        self.advance(key, version, object)
    }

    pub fn begin_list(&mut self) {
        self.epoch += 1;
    }

    /// Stores a complete list. An item without an object is unchanged or could not be decoded, and
    /// keeps its cached version.
    pub fn listed(
        &mut self,
        version: Version,
        mut items: BTreeMap<Key, (Version, Option<Arc<T>>)>,
    ) -> Vec<Change<T>> {
        self.watched_up_to = version;
        let mut updates = Vec::new();
        for (key, entry) in self.entries.iter().filter(|(_, entry)| !entry.is_assumed) {
            let is_newer_than_list =
                entry.epoch == self.epoch && !is_at_least(version, entry.version);
            if is_newer_than_list {
                items.remove(&**key);
            } else if !items.contains_key(&**key) {
                updates.push((Key::clone(key), None, None));
            }
        }
        for (key, (version, object)) in items {
            updates.extend(object.map(|object| (key, version, Some(object))));
        }
        let changes =
            updates.into_iter().filter_map(|(key, version, object)| self.set(key, version, object));
        changes.map(|change| Change { is_replay: true, ..change }).collect()
    }

    fn advance(&mut self, key: Key, version: Version, object: Option<Arc<T>>) -> Option<Change<T>> {
        let entry = self.entries.get(&key);
        if object.is_none() && entry.is_some_and(|entry| entry.is_assumed) {
            // An earlier object of that name was deleted.
            return None;
        }
        let known = entry.and_then(|entry| entry.version);
        // A deletion can bear the same version as the reply to the write that completed it.
        let is_old_news = is_at_least(known, version) && (object.is_some() || known != version);
        if is_old_news { None } else { self.set(key, version, object) }
    }

    fn set(&mut self, key: Key, version: Version, new: Option<Arc<T>>) -> Option<Change<T>> {
        let (shared, old) = self.entries.remove_entry(&key).unzip();
        let shared = shared.unwrap_or_else(|| Arc::new(key.clone()));
        let ids = |of: fn(&T) -> Vec<ObjectId>| new.as_deref().map(of).unwrap_or_default();
        let subjects = self.by_subject.set(&shared, ids(self.subjects_of));
        let needs = self.by_need.set(&shared, ids(self.needs_of));
        if let Some(object) = &new {
            let (object, epoch) = (object.clone(), self.epoch);
            self.entries.insert(shared, Entry { object, version, is_assumed: false, epoch });
        }
        let old = old.map(|entry| entry.object);
        let is_change = old.is_some() || new.is_some();
        is_change.then_some(Change { key, old, new, subjects, needs, is_replay: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new("", name)
    }

    fn contents(cache: &Cache<u64>) -> Vec<u64> {
        cache.all().map(|object| **object).collect()
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_write() {
        let mut cache = Cache::new();
        cache.replied(key("a"), Some(5), Arc::new(5));
        assert!(cache.watched(key("a"), Some(3), Some(Arc::new(3))).is_none());
        assert!(cache.watched(key("a"), Some(4), None).is_none());
        assert!(cache.watched(key("a"), Some(5), Some(Arc::new(5))).is_none());
        assert_eq!(contents(&cache), [5]);
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let mut cache = Cache::new();
        cache.watched(key("a"), Some(6), None);
        cache.replied(key("a"), Some(5), Arc::new(5));
        assert_eq!(contents(&cache), [0; 0]);
    }

    #[test]
    fn a_list_reveals_deletions_but_keeps_newer_writes_and_undecodable_objects() {
        let mut cache = Cache::new();
        cache.replied(key("deleted"), Some(1), Arc::new(1));
        cache.replied(key("garbled"), Some(2), Arc::new(2));
        cache.begin_list();
        cache.replied(key("newer"), Some(9), Arc::new(9));
        let changes = cache.listed(Some(8), [(key("garbled"), (Some(7), None))].into());
        assert_eq!(contents(&cache), [2, 9]);
        assert!(matches!(&changes[..], [Change { new: None, key, .. }] if key.name == "deleted"));
    }

    #[test]
    fn a_list_from_a_restored_apiserver_wins() {
        let mut cache = Cache::new();
        cache.watched(key("a"), Some(100), Some(Arc::new(100)));
        cache.begin_list();
        cache.listed(Some(10), [(key("a"), (Some(7), Some(Arc::new(7))))].into());
        cache.replied(key("b"), Some(11), Arc::new(11));
        assert_eq!(contents(&cache), [7, 11]);
    }

    #[test]
    fn an_assumed_object_lasts_until_a_stored_one_replaces_it() {
        let mut cache = Cache::new();
        cache.replied(key("taken"), Some(1), Arc::new(1));
        assert!(cache.assume(key("taken"), Arc::new(0)).is_none());
        for name in ["created", "listed", "refused"] {
            assert!(cache.assume(key(name), Arc::new(0)).is_some());
        }
        assert!(cache.watched(key("created"), Some(2), None).is_none());
        cache.begin_list();
        let items = [("listed", 3), ("taken", 1)]
            .map(|(name, version)| (key(name), (Some(version), Some(Arc::new(version)))));
        cache.listed(Some(3), items.into());
        assert_eq!(contents(&cache), [0, 3, 0, 1]);

        cache.replied(key("created"), Some(4), Arc::new(4));
        let forgotten = ["created", "listed", "refused", "taken"]
            .map(|name| cache.forget_assumed(key(name)).is_some());
        assert_eq!((forgotten, contents(&cache)), ([false, false, true, false], vec![4, 3, 1]));
    }

    #[test]
    fn the_index_follows_an_object() {
        let subject = |number: u64| ObjectId::new("v1", "Thing", None, &number.to_string());
        let mut cache = Cache::new();
        cache.subjects_of =
            |number: &u64| vec![ObjectId::new("v1", "Thing", None, &number.to_string())];
        cache.watched(key("a"), Some(1), Some(Arc::new(1)));
        let change = cache.watched(key("a"), Some(2), Some(Arc::new(2))).unwrap();
        assert_eq!(change.subjects, [subject(1), subject(2)]);
        assert_eq!(cache.by_subject.ids().collect::<Vec<_>>(), [&subject(2)]);
    }
}
