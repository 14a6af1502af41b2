//! A namespaced kind and its cluster-scoped twin, held as one type.

use std::{convert::Infallible, sync::Arc};

use flotilla_api::ObjectId;
use flotilla_control::{Change, Key, Store, Undecodable};

pub struct Twins<T> {
    pub namespaced: Store<T>,
    pub cluster_wide: Store<T>,
}

impl<T> Twins<T> {
    /// The store for objects in `namespace`, or for cluster-scoped ones if that is empty.
    pub fn of(&self, namespace: &str) -> &Store<T> {
        if namespace.is_empty() { &self.cluster_wide } else { &self.namespaced }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.of(&key.namespace).get(key)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        [self.namespaced.all(), self.cluster_wide.all()].concat()
    }

    /// The cluster-scoped objects, and those in `namespace`.
    pub fn over(&self, namespace: &str) -> Vec<Arc<T>> {
        [self.cluster_wide.all(), self.namespaced.in_namespace(namespace)].concat()
    }

    pub fn needing(&self, id: &ObjectId) -> Vec<Arc<T>> {
        [self.namespaced.needing(id), self.cluster_wide.needing(id)].concat()
    }

    pub fn undecodable(&self) -> Vec<Undecodable> {
        [self.namespaced.undecodable(), self.cluster_wide.undecodable()].concat()
    }

    pub fn on_change(&self, listener: impl Fn(&Change<T>) + Clone + Send + Sync + 'static) {
        self.namespaced.on_change(listener.clone());
        self.cluster_wide.on_change(listener);
    }

    pub async fn synced(&self) {
        self.namespaced.synced().await;
        self.cluster_wide.synced().await;
    }

    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.namespaced.run() => never,
            never = self.cluster_wide.run() => never,
        }
    }
}
