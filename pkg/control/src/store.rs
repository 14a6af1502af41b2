use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Api, Change, Decoder, Error, Key, Listeners, Query, Resource, Result, Source,
    api::text,
    cache::{Cache, Version},
    decode::{typed, typed_from_text},
    meta::without_finalizer,
    nesting,
    reflector::{Identity, Reflector},
};

/// An object that a store had to skip.
#[derive(Clone)]
pub struct Undecodable {
    pub resource: Resource,
    /// Only its name, namespace and UID.
    pub metadata: ObjectMeta,
    pub error: Error,
}

/// A copy of one resource's objects, kept current by [`run`](Self::run) and by its own writes.
pub struct Store<T> {
    pub(crate) reflector: Reflector,
    pub(crate) cache: RwLock<Cache<T>>,
    pub(crate) skipped: RwLock<BTreeMap<Key, Undecodable>>,
    decode: Decoder<T>,
    /// A faster equivalent of `decode`.
    decode_text: Option<fn(&str) -> serde_json::Result<T>>,
    listeners: Listeners<Change<T>>,
}

impl<T> Store<T> {
    pub fn new(api: Api, query: Query, decode: Decoder<T>) -> Self {
        let cache = RwLock::new(Cache::new());
        Self {
            reflector: Reflector::new(api, query),
            cache,
            skipped: RwLock::default(),
            decode,
            decode_text: None,
            listeners: Listeners::default(),
        }
    }

    /// A store of whole objects, as [`typed`] decodes them.
    pub fn whole(api: Api, query: Query) -> Self
    where
        T: Clone + DeserializeOwned,
    {
        Self { decode_text: Some(typed_from_text), ..Self::new(api, query, typed) }
    }

    /// Indexes objects by their subjects, such as a binding by its template.
    pub fn indexed_by(mut self, subjects_of: fn(&T) -> Vec<ObjectId>) -> Self {
        self.cache.get_mut().subjects_of = subjects_of;
        self
    }

    /// Indexes objects by their dependencies.
    pub fn indexed_by_needs(mut self, needs_of: fn(&T) -> Vec<ObjectId>) -> Self {
        self.cache.get_mut().needs_of = needs_of;
        self
    }

    /// Fills a store that will not [`run`](Self::run) with objects that were listed at another time.
    pub fn filled_with(mut self, objects: impl IntoIterator<Item = T>) -> Self
    where
        T: kube::Resource,
    {
        let item = |object: T| (Key::of(object.meta()), (None, Some(Arc::new(object))));
        self.cache.get_mut().listed(None, objects.into_iter().map(item).collect());
        self.reflector.mark_synced();
        self
    }

    /// Adds a listener, which must not block. It may read any store.
    pub fn on_change(&self, listener: impl Fn(&Change<T>) + Send + Sync + 'static) {
        self.listeners.add(listener);
    }

    /// For requests whose replies must not enter the store.
    pub fn api(&self) -> &Api {
        &self.reflector.api
    }

    /// Until this is true, an object that the store lacks is unknown, not absent.
    pub fn is_synced(&self) -> bool {
        self.reflector.is_synced()
    }

    /// Whether it may hold objects that the last leader has since changed or deleted.
    pub fn is_on_standby(&self) -> bool {
        self.reflector.is_on_standby()
    }

    /// Waits for the first list to succeed.
    pub async fn synced(&self) {
        self.reflector.synced().await;
    }

    /// Waits a limited time for the first list, and returns its error if it failed.
    pub async fn try_synced(&self) -> Result<()> {
        self.reflector.try_synced().await
    }

    /// As [`try_synced`](Self::try_synced), for as long as the first list takes.
    pub async fn first_list(&self) -> Result<()> {
        self.reflector.first_list().await
    }

    /// Fails while the watch cannot be restarted, so that the objects may be old.
    pub fn check_watch(&self) -> Result<()> {
        self.reflector.check_watch()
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

    pub fn count(&self) -> usize {
        self.cache.read().count()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        self.cache.read().in_namespace(namespace).cloned().collect()
    }

    /// Visits the objects in `namespace` or, if that is empty, all, by key. `visit` must not use this store.
    pub fn for_each(&self, namespace: &str, mut visit: impl FnMut(&Arc<Key>, &Arc<T>)) {
        self.cache.read().with_keys(namespace).for_each(|(key, object)| visit(key, object));
    }

    /// The objects about `subject`, sorted by key.
    pub fn about(&self, subject: &ObjectId) -> Vec<Arc<T>> {
        let cache = self.cache.read();
        cache.by_subject.keys(subject).filter_map(|key| cache.get(key)).cloned().collect()
    }

    /// The objects about any of `subjects`, all as of one moment.
    pub fn about_any(&self, subjects: &[ObjectId]) -> Vec<Arc<T>> {
        let cache = self.cache.read();
        let keys = BTreeSet::from_iter(subjects.iter().flat_map(|id| cache.by_subject.keys(id)));
        keys.into_iter().filter_map(|key| cache.get(key)).cloned().collect()
    }

    pub fn count_about(&self, subject: &ObjectId) -> usize {
        self.cache.read().by_subject.count(subject)
    }

    /// Whether any object about `subject` passes `test`, which must not use this store.
    pub fn any_about(&self, subject: &ObjectId, test: impl Fn(&T) -> bool) -> bool {
        let cache = self.cache.read();
        cache.by_subject.keys(subject).filter_map(|key| cache.get(key)).any(|object| test(object))
    }

    /// The keys, in one namespace, of the objects about `subject`.
    pub fn keys_about(&self, subject: &ObjectId, namespace: &str) -> Vec<Key> {
        self.cache.read().by_subject.keys_in(subject, namespace)
    }

    /// Everything that some object is about.
    pub fn subjects(&self) -> Vec<ObjectId> {
        self.cache.read().by_subject.ids().cloned().collect()
    }

    /// What the objects in one namespace are about, each with its object's key.
    pub fn subjects_in(&self, namespace: &str) -> Vec<(Key, ObjectId)> {
        self.cache.read().by_subject.named_in(namespace)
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
        let found = self.api().get(&key.namespace, &key.name).await?;
        found.map(|object| self.accept(object)).transpose()
    }

    /// Reads one namespace's objects from the apiserver, ahead of the first list.
    pub async fn fetch_namespace(&self, namespace: &str) -> Result<()> {
        let objects = self.api().list(&Query::namespace(namespace)).await?;
        objects.into_iter().try_for_each(|object| self.accept(object).map(drop))
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<Arc<T>> {
        self.accept_text(&self.api().post(object, "").await?)
    }

    /// Shows readers an object that the caller will [`create`](Self::create) later, as
    /// kube-scheduler assumes a Pod. It has no UID until then. No list or watch removes it, and it
    /// replaces no object of the same name.
    pub fn assume(&self, object: T)
    where
        T: kube::Resource,
    {
        let change = self.cache.write().assume(Key::of(object.meta()), Arc::new(object));
        self.notify(change);
    }

    /// Drops an assumed object that will not be created after all.
    pub fn forget_assumed(&self, key: &Key) {
        let change = self.cache.write().forget_assumed(key.clone());
        self.notify(change);
    }

    /// See [`Api::update`].
    pub async fn update(&self, object: &impl Serialize) -> Result<Arc<T>> {
        self.accept(self.api().update(object).await?)
    }

    /// See [`Api::patch`].
    pub async fn patch(&self, seen: &ObjectMeta, patch: Value) -> Result<Arc<T>> {
        self.accept(self.api().patch(seen, patch).await?)
    }

    /// See [`Api::patch_status`].
    pub async fn patch_status(&self, seen: &ObjectMeta, status: Value) -> Result<()> {
        let reply = self.api().patch_status(seen, status).await;
        unless_gone(reply.and_then(|object| self.accept(object)), seen)
    }

    /// See [`Api::replace_status`].
    pub async fn replace_status(&self, seen: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let reply = self.api().replace_status(seen, status).await;
        unless_gone(reply.and_then(|text| self.accept_text(&text)), seen)
    }

    /// See [`Api::update_status`].
    pub async fn update_status(&self, seen: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let reply = self.api().update_status(seen, status).await;
        unless_gone(reply.and_then(|text| self.accept_text(&text)), seen)
    }

    /// See [`Api::delete`].
    pub async fn delete(&self, seen: &ObjectMeta) -> Result<()> {
        match self.api().delete(seen).await? {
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
        unless_gone(self.patch(seen, without_finalizer(seen, finalizer)).await, seen)
    }

    /// Stores the reply to a request made through [`api`](Self::api). The object must match the
    /// store's query, or no watch event would ever correct it.
    pub fn accept(&self, object: Value) -> Result<Arc<T>> {
        let key = Key::new(text(&object, "namespace"), text(&object, "name"));
        let version = text(&object, "resourceVersion").parse().ok();
        self.take_in(key, version, || self.decode(object))
    }

    fn accept_text(&self, object: &str) -> Result<Arc<T>> {
        let id = Identity::of(object)?;
        self.take_in(id.key(), id.version(), || self.decode_text(object))
    }

    fn take_in(
        &self,
        key: Key,
        version: Version,
        decode: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        // The watch may have been quicker than the reply.
        if let Some(known) = self.cache.read().get_at(&key, version) {
            return Ok(known.clone());
        }
        let object = decode()?;
        let change = self.cache.write().replied(key, version, object.clone());
        self.notify(change);
        Ok(object)
    }

    fn decode(&self, mut object: Value) -> Result<Arc<T>> {
        self.api().name_kind(&mut object);
        Ok(Arc::new((self.decode)(object)?))
    }

    pub(crate) fn decode_text(&self, object: &str) -> Result<Arc<T>> {
        match self.decode_text {
            Some(decode) => Ok(Arc::new(decode(object)?)),
            None => self.decode(nesting::parse_value(object)?),
        }
    }

    pub(crate) fn notify(&self, changes: impl IntoIterator<Item = Change<T>>) {
        if !self.reflector.is_on_standby() {
            changes.into_iter().for_each(|change| self.listeners.notify(&change));
        }
    }
}

impl<T> Source for Store<T> {
    type Event = Change<T>;

    fn subscribe(&self, listener: impl Fn(&Change<T>) + Clone + Send + Sync + 'static) {
        self.on_change(listener);
    }
}

fn unless_gone<T>(outcome: Result<T>, seen: &ObjectMeta) -> Result<()> {
    match outcome {
        Err(error) if error.is_absent(seen.name()) => Ok(()),
        outcome => outcome.map(drop),
    }
}
