//! A namespaced kind and its cluster-scoped form, held as one type.

use std::sync::Arc;

use flotilla_api::{
    ClusterOverridePolicy, ClusterPropagationPolicy, ClusterResourceBinding, MetaExt, ObjectId,
    OverridePolicy, PropagationPolicy, ResourceBinding,
};
use flotilla_control::{Api, Change, Key, Query, Shared, Source, Store, meta, typed};
use flotilla_planner::Binding;
use flotilla_policy::{Candidate, Override, Policy, index};

use crate::{Config, Manager};

pub struct ScopedStores<T> {
    pub namespaced: Arc<Store<T>>,
    pub cluster_wide: Arc<Store<T>>,
}

impl<T> ScopedStores<T> {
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

    pub fn about(&self, id: &ObjectId) -> Vec<Arc<T>> {
        self.of(id.namespace.as_deref().unwrap_or_default()).about(id)
    }
}

impl<T: Send + Sync + 'static> ScopedStores<T> {
    pub(super) fn watch(
        manager: &mut Manager,
        apis: [Api; 2],
        store: fn(Api) -> Store<T>,
    ) -> Arc<Self> {
        let [namespaced, cluster_wide] = apis.map(|api| manager.watch(store(api)));
        Arc::new(Self { namespaced, cluster_wide })
    }
}

impl ScopedStores<Policy> {
    pub fn selecting(&self, template: Candidate) -> Vec<Arc<Policy>> {
        let mut policies = self.cluster_wide.about_any(&index::template_keys(template, ""));
        let local = index::template_keys(template, template.metadata.namespace());
        policies.extend(self.namespaced.about_any(&local));
        policies.retain(|policy| policy.selects(template).is_some());
        policies
    }
}

impl<T> Source for ScopedStores<T> {
    type Event = Change<T>;

    fn subscribe(&self, listener: impl Fn(&Change<T>) + Clone + Send + Sync + 'static) {
        self.namespaced.on_change(listener.clone());
        self.cluster_wide.on_change(listener);
    }
}

impl Shared<Config> for ScopedStores<Policy> {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let hub = &manager.client;
        let apis = [hub.of::<PropagationPolicy>(), hub.of::<ClusterPropagationPolicy>()];
        Self::watch(manager, apis, |api| {
            Store::new(api, Query::default(), Policy::decode).indexed_by(index::policy_keys)
        })
    }
}

impl Shared<Config> for ScopedStores<Override> {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let hub = &manager.client;
        let apis = [hub.of::<OverridePolicy>(), hub.of::<ClusterOverridePolicy>()];
        Self::watch(manager, apis, |api| Store::new(api, Query::default(), typed))
    }
}

/// Indexed by template, and by the templates that it affects as needs.
impl Shared<Config> for ScopedStores<Binding> {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let hub = &manager.client;
        let apis = [hub.of::<ResourceBinding>(), hub.of::<ClusterResourceBinding>()];
        Self::watch(manager, apis, |api| {
            Store::whole(api, Query::default())
                .indexed_by(|binding: &Binding| vec![binding.subject()])
                .indexed_by_needs(Binding::affected)
        })
    }
}

/// Whether nothing but a binding's status changed.
pub fn is_binding_status_change(change: &Change<Binding>) -> bool {
    let versions = change.update();
    versions.is_some_and(|(old, new)| {
        old.spec == new.spec && !meta::differs(&old.metadata, &new.metadata)
    })
}
