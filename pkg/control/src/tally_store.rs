//! A store for objects that are only summed, such as a member's Pods.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::RwLock;
use serde_json::value::RawValue;
use tracing::warn;

use crate::{
    Api, Decoder, Query, Result,
    cache::Version,
    reflector::{Identity, PendingList, Reflector, Sink},
};

/// Unlike a [`Store`](crate::Store) it keeps no name and no version, so that an object costs little
/// more than its `T`.
pub struct TallyStore<T> {
    reflector: Reflector,
    decode: Decoder<T>,
    /// Keyed by a hash of the name. Among a million objects, a collision has a chance of 1 in 36 million.
    objects: RwLock<HashMap<u64, T>>,
    hasher: RandomState,
    revision: AtomicU64,
}

impl<T: Clone + PartialEq + Send + Sync> TallyStore<T> {
    pub fn new(api: Api, query: Query, decode: Decoder<T>) -> Self {
        let (objects, hasher, revision) = Default::default();
        Self { reflector: Reflector::new(api, query), decode, objects, hasher, revision }
    }

    /// Keeps the store current until dropped.
    pub async fn run(&self) -> Infallible {
        self.reflector.run(self).await
    }

    pub fn is_synced(&self) -> bool {
        self.reflector.is_synced()
    }

    /// See [`Store::try_synced`](crate::Store::try_synced).
    pub async fn try_synced(&self) -> Result<()> {
        self.reflector.try_synced().await
    }

    /// In no order.
    pub fn all(&self) -> Vec<T> {
        self.objects.read().values().cloned().collect()
    }

    /// In no order. `pick` must not use this store.
    pub fn filter_map<U>(&self, pick: impl Fn(&T) -> Option<U>) -> Vec<U> {
        self.objects.read().values().filter_map(pick).collect()
    }

    /// Rises whenever [`all`](Self::all) may have changed.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    fn key(&self, id: &Identity) -> u64 {
        self.hasher.hash_one((&id.namespace, &id.name))
    }

    fn read(&self, id: &Identity, raw: &RawValue) -> Option<T> {
        let decoded = serde_json::from_str(raw.get()).and_then(self.decode);
        let (kind, Identity { namespace, name, .. }) = (&self.reflector.api.resource().kind, id);
        let complain = |error| warn!(kind, namespace, name, %error, "skipping an object");
        decoded.map_err(crate::Error::from).map_err(complain).ok()
    }
}

struct TallyList<'a, T> {
    store: &'a TallyStore<T>,
    items: HashMap<u64, T>,
}

impl<T: Clone + PartialEq + Send + Sync> PendingList for TallyList<'_, T> {
    fn add(&mut self, id: &Identity, object: &RawValue) {
        let (store, key) = (self.store, self.store.key(id));
        let last_readable = || store.objects.read().get(&key).cloned();
        self.items.extend(store.read(id, object).or_else(last_readable).map(|item| (key, item)));
    }

    fn end(self: Box<Self>, _: Version, synced: &dyn Fn()) {
        *self.store.objects.write() = self.items;
        synced();
        self.store.revision.fetch_add(1, Ordering::SeqCst);
    }
}

impl<T: Clone + PartialEq + Send + Sync> Sink for TallyStore<T> {
    fn begin_list(&self) -> Box<dyn PendingList + '_> {
        Box::new(TallyList { store: self, items: HashMap::new() })
    }

    fn watched(&self, id: &Identity, object: Option<&RawValue>) {
        let new = match object.map(|raw| self.read(id, raw)) {
            // The object still exists, so its last decodable version is kept.
            Some(None) => return,
            read => read.flatten(),
        };
        let old = match new.clone() {
            Some(new) => self.objects.write().insert(self.key(id), new),
            None => self.objects.write().remove(&self.key(id)),
        };
        if old != new {
            self.revision.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn count(&self) -> usize {
        self.objects.read().len()
    }

    fn replay(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }
}
