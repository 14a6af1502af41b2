use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use flotilla_api::{MetaExt, ObjectId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::watch, time::timeout};

use crate::{
    Api, Change, Error, Key, Query, Resource, Result, api::text, cache::Cache,
    meta::without_finalizer,
};

const FIRST_LIST_WAIT: Duration = Duration::from_secs(10);

/// Shrinks an object to what its readers need.
pub type Decoder<T> = fn(Value) -> serde_json::Result<T>;

/// The decoder that keeps everything in `T` except the bulky record of field owners.
pub fn typed<T: DeserializeOwned>(mut object: Value) -> serde_json::Result<T> {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    serde_json::from_value(object)
}

/// An object that a store had to skip.
#[derive(Clone)]
pub struct Undecodable {
    pub resource: Resource,
    /// Only its name, namespace and UID.
    pub metadata: ObjectMeta,
    pub error: Error,
}

type Listener<T> = Box<dyn Fn(&Change<T>) + Send + Sync>;

/// A copy of one resource's objects, kept current by [`run`](Self::run) and by its own writes.
pub struct Store<T> {
    pub(crate) api: Api,
    pub(crate) query: Query,
    pub(crate) cache: RwLock<Cache<T>>,
    /// `None` until the first list has ended. Once one has succeeded, it stays `Ok`.
    pub(crate) first_list: watch::Sender<Option<Result<()>>>,
    pub(crate) skipped: RwLock<BTreeMap<Key, Undecodable>>,
    decode: Decoder<T>,
    listener: OnceLock<Listener<T>>,
}

impl<T> Store<T> {
    pub fn new(api: Api, query: Query, decode: Decoder<T>) -> Self {
        let cache = RwLock::new(Cache::new());
        Self {
            api,
            query,
            cache,
            first_list: watch::Sender::new(None),
            skipped: RwLock::default(),
            decode,
            listener: OnceLock::new(),
        }
    }

    /// Makes objects findable by the other objects that they are about.
    pub fn indexed_by(mut self, subjects_of: fn(&T) -> Vec<ObjectId>) -> Self {
        self.cache.get_mut().by_subject.named_by = subjects_of;
        self
    }

    /// Makes objects findable by the other objects that they need.
    pub fn indexed_by_needs(mut self, needs_of: fn(&T) -> Vec<ObjectId>) -> Self {
        self.cache.get_mut().by_need.named_by = needs_of;
        self
    }

    /// Sets the one listener, which must not block. It may read any store.
    pub fn on_change(&self, listener: impl Fn(&Change<T>) + Send + Sync + 'static) {
        let is_first = self.listener.set(Box::new(listener)).is_ok();
        debug_assert!(is_first, "a store has one listener");
    }

    /// For requests whose replies must not enter the store.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Until this is true, an object that the store lacks is unknown, not absent.
    pub fn is_synced(&self) -> bool {
        matches!(*self.first_list.borrow(), Some(Ok(())))
    }

    /// Waits for the first list to succeed.
    pub async fn synced(&self) {
        let _ = self.first_list.subscribe().wait_for(|list| matches!(list, Some(Ok(())))).await;
    }

    /// Waits a while for the first list to end, and says why the store is not synced if it is not.
    pub async fn try_synced(&self) -> Result<()> {
        let mut lists = self.first_list.subscribe();
        // The watch may be stopped before it has an answer.
        let ended = timeout(FIRST_LIST_WAIT, lists.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(Result::ok);
        ended
            .and_then(|list| list.clone())
            .unwrap_or_else(|| Err(Error::Unreachable("the first list has not ended".into())))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.cache.read().get(key).cloned()
    }

    /// The objects whose latest version could not be decoded.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.skipped.read().values().cloned().collect()
    }

    /// Whether an object exists of which no version could be decoded.
    pub fn is_hidden(&self, key: &Key) -> bool {
        self.skipped.read().contains_key(key) && self.get(key).is_none()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.cache.read().all().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        self.cache.read().in_namespace(namespace).cloned().collect()
    }

    /// The objects about `subject`, sorted by key.
    pub fn about(&self, subject: &ObjectId) -> Vec<Arc<T>> {
        let cache = self.cache.read();
        cache.by_subject.keys(subject).filter_map(|key| cache.get(key)).cloned().collect()
    }

    /// The keys, in one namespace, of the objects about `subject`.
    pub fn keys_about(&self, subject: &ObjectId, namespace: &str) -> Vec<Key> {
        self.cache.read().by_subject.keys_in(subject, namespace)
    }

    /// Everything that some object is about.
    pub fn subjects(&self) -> Vec<ObjectId> {
        self.cache.read().by_subject.ids().cloned().collect()
    }

    /// The objects that need `other`, sorted by key.
    pub fn needing(&self, other: &ObjectId) -> Vec<Arc<T>> {
        let cache = self.cache.read();
        cache.by_need.keys(other).filter_map(|key| cache.get(key)).cloned().collect()
    }

    /// The keys, in one namespace, of the objects that need `other`.
    pub fn keys_needing(&self, other: &ObjectId, namespace: &str) -> Vec<Key> {
        self.cache.read().by_need.keys_in(other, namespace)
    }

    /// Reads an object from the apiserver.
    pub async fn fetch(&self, key: &Key) -> Result<Option<Arc<T>>> {
        self.api.get(&key.namespace, &key.name).await?.map(|object| self.accept(object)).transpose()
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<Arc<T>> {
        self.accept(self.api.create(object).await?)
    }

    /// See [`Api::update`].
    pub async fn update(&self, object: &impl Serialize) -> Result<Arc<T>> {
        self.accept(self.api.update(object).await?)
    }

    /// See [`Api::patch`].
    pub async fn patch(&self, seen: &ObjectMeta, patch: Value) -> Result<Arc<T>> {
        self.accept(self.api.patch(seen, patch).await?)
    }

    /// See [`Api::patch_status`].
    pub async fn patch_status(&self, seen: &ObjectMeta, status: Value) -> Result<()> {
        self.accept_unless_gone(self.api.patch_status(seen, status).await, seen)
    }

    /// See [`Api::replace_status`].
    pub async fn replace_status(&self, seen: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        self.accept_unless_gone(self.api.replace_status(seen, status).await, seen)
    }

    /// See [`Api::delete`].
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<()> {
        match self.api.delete(seen).await? {
            Some(lingering) if !text(&lingering, "deletionTimestamp").is_empty() => {
                self.accept(lingering).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Removes a finalizer, provided that the object has not changed since `seen`.
    pub async fn remove_finalizer(&self, seen: &ObjectMeta, finalizer: &str) -> Result<()> {
        if !seen.has_finalizer(finalizer) {
            return Ok(());
        }
        self.accept_unless_gone(
            self.api.patch(seen, without_finalizer(seen, finalizer)).await,
            seen,
        )
    }

    /// Takes in the reply to a request made through [`api`](Self::api). The object must match the
    /// store's query, or no watch event would ever correct it.
    pub fn accept(&self, object: Value) -> Result<Arc<T>> {
        let key = Key::new(text(&object, "namespace"), text(&object, "name"));
        let version = text(&object, "resourceVersion").parse().ok();
        let object = self.decode(object)?;
        let change = self.cache.write().replied(key, version, object.clone());
        self.announce(change);
        Ok(object)
    }

    fn accept_unless_gone(&self, reply: Result<Value>, seen: &ObjectMeta) -> Result<()> {
        match reply {
            Err(error) if error.is_absent(seen.name()) => Ok(()),
            reply => self.accept(reply?).map(drop),
        }
    }

    pub(crate) fn decode(&self, mut object: Value) -> Result<Arc<T>> {
        self.api.name_kind(&mut object);
        Ok(Arc::new((self.decode)(object)?))
    }

    pub(crate) fn announce(&self, changes: impl IntoIterator<Item = Change<T>>) {
        if let Some(listener) = self.listener.get() {
            changes.into_iter().for_each(|change| listener(&change));
        }
    }
}
