//! Keeping a [`Store`] current.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};

use crate::{
    Key, Store, Undecodable,
    cache::Version,
    reflector::{Identity, Sink},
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

impl<T> Store<T> {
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
        let (Identity { namespace, name, uid, .. }, resource) = (id, self.api().resource().clone());
        warn!(kind = resource.kind, namespace, name, %error, "skipping an object");
        let metadata = ObjectMeta {
            namespace: Some(namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(name.clone()),
            uid: Some(uid.clone()),
            ..ObjectMeta::default()
        };
        self.skipped.write().insert(key, Undecodable { resource, metadata, error });
        None
    }
}

impl<T> Sink for Store<T> {
    type List = BTreeMap<Key, (Version, Option<Arc<T>>)>;

    fn begin_list(&self) -> Self::List {
        self.cache.write().begin_list();
        BTreeMap::new()
    }

    fn add_to_list(&self, list: &mut Self::List, id: &Identity, object: &RawValue) {
        list.insert(id.key(), (id.version(), self.read_if_new(id, object)));
    }

    fn end_list(&self, list: Self::List, version: Version, synced: impl FnOnce()) {
        self.skipped.write().retain(|key, _| list.contains_key(key));
        let changes = self.cache.write().listed(version, list);
        synced();
        self.notify(changes);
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
}
