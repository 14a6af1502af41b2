//! Keeping a [`Store`] current.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};

use crate::{
    Error, Key, Resource, Store, Undecodable,
    cache::Version,
    reflector::{Identity, PendingList, Sink},
};

/// A store that is kept current in the background until this is dropped.
pub struct Watch<T> {
    pub store: Arc<Store<T>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl<T: Send + Sync + 'static> Watch<T> {
    pub fn start(store: Store<T>) -> Self {
        Self::start_then(store, || ())
    }

    /// Calls `when_synced` once the first list has succeeded.
    pub fn start_then(store: Store<T>, when_synced: impl FnOnce() + Send + 'static) -> Self {
        let store = Arc::new(store);
        let running = store.clone();
        let task = async move {
            let notify = async {
                running.synced().await;
                when_synced();
            };
            tokio::join!(running.run(), notify).0
        };
        Self { store, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }
}

impl<T: Send + Sync> Store<T> {
    /// Keeps the store current until dropped.
    pub async fn run(&self) -> Infallible {
        self.reflector.run(self).await
    }

    /// Skips the echo of our own write, and an object that cannot be decoded.
    fn read_if_new(&self, id: &Identity, raw: &RawValue) -> Option<Arc<T>> {
        let key = id.key();
        let forgive = || self.skipped.write().remove(&key);
        if self.cache.read().get_at(&key, id.version()).is_some() {
            forgive();
            return None;
        }
        let error = match self.decode_text(raw.get()) {
            Ok(object) => {
                forgive();
                return Some(object);
            }
            Err(error) => error,
        };
        let undecodable = Undecodable::report(self.api().resource(), id, error);
        self.skipped.write().insert(key, undecodable);
        None
    }
}

impl Undecodable {
    fn report(resource: &Resource, id: &Identity, error: Error) -> Self {
        let Identity { namespace, name, uid, .. } = id;
        warn!(kind = resource.kind, namespace, name, %error, "skipping an object");
        let metadata = ObjectMeta {
            namespace: Some(namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(name.clone()),
            uid: Some(uid.clone()),
            ..ObjectMeta::default()
        };
        Self { resource: resource.clone(), metadata, error }
    }
}

struct StoreList<'a, T> {
    store: &'a Store<T>,
    items: BTreeMap<Key, (Version, Option<Arc<T>>)>,
}

impl<T: Send + Sync> PendingList for StoreList<'_, T> {
    fn add(&mut self, id: &Identity, object: &RawValue) {
        self.items.insert(id.key(), (id.version(), self.store.read_if_new(id, object)));
    }

    fn end(self: Box<Self>, version: Version, synced: &dyn Fn()) {
        let Self { store, items } = *self;
        store.skipped.write().retain(|key, _| items.contains_key(key));
        let changes = store.cache.write().listed(version, items);
        synced();
        store.notify(changes);
    }
}

impl<T: Send + Sync> Sink for Store<T> {
    fn begin_list(&self) -> Box<dyn PendingList + '_> {
        self.cache.write().begin_list();
        Box::new(StoreList { store: self, items: BTreeMap::new() })
    }

    fn watched(&self, id: &Identity, object: Option<&RawValue>) {
        let object = match object.map(|raw| self.read_if_new(id, raw)) {
            Some(None) => return,
            Some(new) => new,
            None => {
                self.skipped.write().remove(&id.key());
                None
            }
        };
        let change = self.cache.write().watched(id.key(), id.version(), object);
        self.notify(change);
    }

    fn count(&self) -> usize {
        Store::count(self)
    }

    fn replay(&self) {
        let changes = self.cache.read().replay();
        self.notify(changes);
    }
}
