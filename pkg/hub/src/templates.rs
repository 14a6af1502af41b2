//! Watching the users' objects. A kind is watched once a policy, a binding or a Work names it.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
};

use flotilla_api::ObjectId;
use flotilla_control::{Key, Query, Resource, Store, Watch};
use flotilla_planner::Template;
use parking_lot::Mutex;

use crate::{Hub, selectors};

#[derive(Default)]
pub struct Templates {
    /// By group and kind.
    watches: Mutex<HashMap<(String, String), Watch<Template>>>,
    /// Templates that were seen to go, and whose binding or Works remain. When a CRD is deleted,
    /// its objects go with it and nothing is left to ask.
    pub seen_deleted: Mutex<HashSet<ObjectId>>,
    /// The UIDs of templates that were seen to be deleted with `--cascade=orphan`, until their
    /// bindings say so. The finalizer that shows it may be gone by their next turn.
    pub orphaned: Mutex<HashMap<ObjectId, String>>,
}

impl Templates {
    /// The store of a kind that is being watched.
    pub fn watched(&self, group: &str, kind: &str) -> Option<Arc<Store<Template>>> {
        self.watches.lock().get(&(group.into(), kind.into())).map(|watch| watch.store.clone())
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.watched(&id.group, &id.kind)?.get(&id.into())
    }

    /// The templates that differ from `id` in name at most.
    pub fn like(&self, id: &ObjectId) -> Vec<Arc<Template>> {
        let namespace = id.namespace.as_deref().unwrap_or_default();
        self.watched(&id.group, &id.kind)
            .map(|store| store.in_namespace(namespace))
            .unwrap_or_default()
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Template>> {
        self.watched("", "Namespace")?.get(&Key::new("", name))
    }
}

impl Hub {
    /// The store of a kind, if the hub serves it and it can be a template.
    pub(crate) fn watch_templates(
        self: &Arc<Self>,
        group: &str,
        kind: &str,
    ) -> Option<Arc<Store<Template>>> {
        if let Some(store) = self.templates.watched(group, kind) {
            return Some(store);
        }
        let catalog = self.discovery.current()?;
        let served = catalog.preferred(group, kind).filter(|it| selectors::can_propagate(it))?;
        let mut watches = self.templates.watches.lock();
        let watch = watches
            .entry((group.into(), kind.into()))
            .or_insert_with(|| self.start_watch(&served.resource));
        Some(watch.store.clone())
    }

    fn start_watch(self: &Arc<Self>, resource: &Resource) -> Watch<Template> {
        let (hub, resource) = (Arc::downgrade(self), resource.clone());
        let store =
            Store::new(self.client.api(resource.clone()), Query::default(), Template::decode);
        store.on_change(self.listener(Self::template_changed));
        // A template that went while nobody watched shows only as a binding or Work without one.
        Watch::start_then(store, move || {
            if let Some(hub) = hub.upgrade() {
                hub.revisit(|id| id.group_kind() == (resource.group(), &resource.kind));
            }
        })
    }

    pub(crate) async fn namespaces_synced(self: &Arc<Self>) {
        let mut catalogs = self.discovery.subscribe();
        loop {
            if let Some(namespaces) = self.watch_templates("", "Namespace") {
                return namespaces.synced().await;
            }
            let _ = catalogs.changed().await;
        }
    }

    /// Stops and starts watches as kinds come, go, or change their preferred version.
    pub(crate) async fn follow_catalog(&self) -> Infallible {
        let mut catalogs = self.discovery.subscribe();
        loop {
            if let Some(catalog) = self.discovery.current() {
                self.templates.watches.lock().retain(|(group, kind), watch| {
                    catalog
                        .preferred(group, kind)
                        .is_some_and(|served| served.resource == *watch.store.api().resource())
                });
                self.policies
                    .all()
                    .iter()
                    .for_each(|policy| self.queues.policies.add(Key::of(&policy.metadata)));
                let is_unwatched =
                    |id: &ObjectId| self.templates.watched(&id.group, &id.kind).is_none();
                self.revisit(is_unwatched);
                for binding in
                    self.bindings.all().iter().filter(|it| it.needs().iter().any(is_unwatched))
                {
                    self.queues.propagate.add_background(binding.subject());
                }
            }
            let _ = catalogs.changed().await;
        }
    }
}
