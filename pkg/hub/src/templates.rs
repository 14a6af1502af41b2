//! Watching the users' objects. A kind is watched once a policy, a binding or a Work names it.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId, RawObject};
use flotilla_control::{Key, Query, Resource, Store, Watch};
use flotilla_policy::Candidate;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{Hub, selectors};

pub struct Template {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    /// The object as it leaves the hub, before any mark or share is put in.
    pub manifest: RawObject,
    status: RawObject,
}

impl Template {
    pub fn decode(mut object: Value) -> serde_json::Result<Self> {
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let metadata = ObjectMeta::deserialize(&object["metadata"])?;
        let status = RawObject::from(&object["status"]);
        flotilla_interpreter::prune(&mut object);
        let (api_version, kind) =
            (String::deserialize(&object["apiVersion"])?, String::deserialize(&object["kind"])?);
        Ok(Self { api_version, kind, metadata, manifest: RawObject::from(&object), status })
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(
            &self.api_version,
            &self.kind,
            Some(self.metadata.namespace()),
            self.metadata.name(),
        )
    }

    pub fn candidate(&self) -> Candidate<'_> {
        Candidate { api_version: &self.api_version, kind: &self.kind, metadata: &self.metadata }
    }

    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.metadata.name().into(),
            uid: self.metadata.uid().into(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// The manifest with the generation and status that folding compares against.
    pub fn with_status(&self) -> Value {
        let mut object = self.manifest.to_value();
        object["metadata"]["generation"] = self.metadata.generation.into();
        object["status"] = self.status.to_value();
        object
    }

    /// Whether the two versions differ in anything that propagation looks at.
    pub fn differs_from(&self, other: &Self) -> bool {
        let essence =
            |t: &Self| (t.metadata.uid.clone(), t.metadata.generation, t.metadata.is_deleting());
        essence(self) != essence(other) || self.manifest != other.manifest
    }
}

#[derive(Default)]
pub struct Templates {
    /// By group and kind.
    watches: Mutex<HashMap<(String, String), Watch<Template>>>,
    /// Templates that were seen to go, and whose binding or Works remain. When a CRD is deleted,
    /// its objects go with it and nothing is left to ask.
    pub seen_deleted: Mutex<HashSet<ObjectId>>,
}

impl Templates {
    /// The store of a kind that is being watched.
    pub fn watched(&self, group: &str, kind: &str) -> Option<Arc<Store<Template>>> {
        self.watches.lock().get(&(group.into(), kind.into())).map(|watch| watch.store.clone())
    }

    pub fn get(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.watched(&id.group, &id.kind)?.get(&id.into())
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
                self.revisit(|id| self.templates.watched(&id.group, &id.kind).is_none());
            }
            let _ = catalogs.changed().await;
        }
    }
}
