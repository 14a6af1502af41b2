//! Watching the users' objects. A kind is watched once a policy, a binding or a Work names it.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::{
    Change, Client, Key, Listeners, Query, Resource, Shared, Store, Watch, discovery::Discovery,
};
use flotilla_insight::selectors;
use flotilla_planner::{Template, links::kinds_needed_by};
use flotilla_policy::Policy;
use parking_lot::Mutex;

use crate::{Config, Manager};

/// One store for each kind of template that is in use. Namespaces are always watched.
pub struct TemplateCaches {
    client: Client,
    pub discovery: Discovery,
    /// By group and kind.
    watches: Mutex<HashMap<(String, String), KindWatch>>,
    pub changes: Arc<Listeners<Change<Template>>>,
    /// Notified when a kind's first list has ended.
    pub first_lists: Arc<Listeners<Resource>>,
    /// Notified when kinds are added or removed, after the removed kinds' watches have stopped.
    pub catalog_changes: Listeners<()>,
}

struct KindWatch {
    watch: Watch<Template>,
    /// Whether the last sweep found it unused, and nobody has asked for it since.
    is_idle: bool,
}

impl Shared<Config> for TemplateCaches {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let caches = Arc::new(Self {
            client: manager.client.clone(),
            // A standby's catalog must follow the CRDs too.
            discovery: Discovery::new(manager.client.without_fence()),
            watches: Mutex::default(),
            changes: Arc::default(),
            first_lists: Arc::default(),
            catalog_changes: Listeners::default(),
        });
        let [discovering, following, awaited] = [(); 3].map(|()| caches.clone());
        manager.spawn(async move { discovering.discovery.run().await });
        manager.spawn(async move { following.follow_catalog().await });
        manager.wait_for(async move { awaited.namespaces_synced().await });
        caches
    }
}

impl TemplateCaches {
    /// The store of a kind that is being watched.
    pub fn watched(&self, group: &str, kind: &str) -> Option<Arc<Store<Template>>> {
        self.watches.lock().get(&(group.into(), kind.into())).map(|kind| kind.watch.store.clone())
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.watched(&id.group, &id.kind)?.get(&id.into())
    }

    /// The templates with the same kind and namespace as `id`.
    pub fn like(&self, id: &ObjectId) -> Vec<Arc<Template>> {
        let Some(store) = self.watched(&id.group, &id.kind) else { return Vec::new() };
        store.in_namespace(id.namespace.as_deref().unwrap_or_default())
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Template>> {
        self.watched("", "Namespace")?.get(&Key::new("", name))
    }

    pub fn is_terminating(&self, namespace: &str) -> bool {
        self.namespace(namespace).is_some_and(|namespace| namespace.metadata.is_deleting())
    }

    /// The known templates that are of a kind that the policy needs, and in its scope.
    pub fn in_scope_of(&self, policy: &Policy) -> Vec<Arc<Template>> {
        let stores = kinds_needed_by(policy)
            .into_iter()
            .filter_map(|(group, kind)| self.watched(group, kind));
        let in_scope = |store: Arc<Store<Template>>| match policy.is_namespaced() {
            true => store.in_namespace(policy.metadata.namespace()),
            false => store.all(),
        };
        stores.flat_map(in_scope).collect()
    }

    /// The store of a kind, if the hub serves it and it can be a template.
    pub fn watch(&self, group: &str, kind: &str) -> Option<Arc<Store<Template>>> {
        let (mut watches, key) = (self.watches.lock(), (group.to_owned(), kind.to_owned()));
        if let Some(known) = watches.get_mut(&key) {
            known.is_idle = false;
            return Some(known.watch.store.clone());
        }
        let catalog = self.discovery.current()?;
        let served =
            catalog.preferred(group, kind).filter(|served| selectors::can_propagate(served))?;
        let watch = self.start_watch(served.resource.clone());
        let store = watch.store.clone();
        watches.insert(key, KindWatch { watch, is_idle: false });
        Some(store)
    }

    pub fn watch_kinds_of(&self, policy: &Policy) -> Vec<Arc<Store<Template>>> {
        kinds_needed_by(policy).iter().filter_map(|(group, kind)| self.watch(group, kind)).collect()
    }

    /// Stops the watch of each kind that was unused at this call and at the one before.
    pub fn stop_unused(&self, is_used: impl Fn(&str, &str) -> bool) {
        self.watches.lock().retain(|(group, kind), watch| {
            let is_idle = (&**group, &**kind) != ("", "Namespace") && !is_used(group, kind);
            !(std::mem::replace(&mut watch.is_idle, is_idle) && is_idle)
        });
    }

    fn start_watch(&self, resource: Resource) -> Watch<Template> {
        let api = self.client.api(resource.clone());
        let store = Store::new(api, Query::default(), Template::decode);
        let (changes, first_lists) = (self.changes.clone(), self.first_lists.clone());
        store.on_change(move |change| changes.notify(change));
        Watch::start_then(store, move || first_lists.notify(&resource))
    }

    async fn namespaces_synced(&self) {
        let mut catalogs = self.discovery.subscribe();
        loop {
            if let Some(namespaces) = self.watch("", "Namespace") {
                return namespaces.synced().await;
            }
            let _ = catalogs.changed().await;
        }
    }

    /// Stops watches as kinds go, or change their preferred version.
    async fn follow_catalog(&self) -> Infallible {
        let mut catalogs = self.discovery.subscribe();
        loop {
            if let Some(catalog) = self.discovery.current() {
                self.watches.lock().retain(|(group, kind), KindWatch { watch, .. }| {
                    let served = catalog.preferred(group, kind);
                    served.is_some_and(|served| served.resource == *watch.store.api().resource())
                });
                self.catalog_changes.notify(&());
            }
            let _ = catalogs.changed().await;
        }
    }
}

/// Whether nothing that is sent to members changed, and no finalizer did.
pub fn is_template_status_change(change: &Change<Template>) -> bool {
    change.update().is_some_and(|(old, new)| {
        !old.differs_from(new) && old.metadata.finalizers == new.metadata.finalizers
    })
}
