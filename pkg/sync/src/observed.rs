//! Watching the objects that a federation manages in the member.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use flotilla_api::{MetaExt, ObjectId, RawObject, keys::label};
use flotilla_control::{Interner, Query, Resource, Store, Watch, discovery::Catalog};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{Member, fields, ownership::Marks};

static FIELD_SETS: LazyLock<Interner<String>> = LazyLock::new(Interner::default);

/// A member's object, as far as the worker needs it.
pub struct Observed {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    pub is_deleting: bool,
    pub marks: Marks,
    status: Option<RawObject>,
    /// The object without its status.
    body: RawObject,
    /// The fields that we own, if any, as JSON. The copies of one template mostly have the same.
    owned: Option<Arc<String>>,
    /// Changes whenever `body` or `owned` does.
    pub fingerprint: u64,
}

impl Observed {
    pub fn decode(mut object: Value) -> serde_json::Result<Self> {
        let status = object.get("status").map(RawObject::from);
        let mut hasher = DefaultHasher::new();
        let owned = fields::owned(&object);
        owned.hash(&mut hasher);
        let owned = owned.map(|set| FIELD_SETS.share(set.to_string()));
        remove(object.get_mut("metadata"), "managedFields");
        let whole = ObjectMeta::deserialize(&object["metadata"])?;
        let (marks, is_deleting) = (Marks::of(&whole), whole.is_deleting());
        let ObjectMeta { namespace, name, uid, resource_version, .. } = whole;
        remove(object.get_mut("metadata"), "resourceVersion");
        remove(Some(&mut object), "status");
        object.hash(&mut hasher);
        let body = RawObject::from(&object);
        Ok(Self {
            namespace,
            name,
            uid,
            resource_version,
            is_deleting,
            marks,
            status,
            body,
            owned,
            fingerprint: hasher.finish(),
        })
    }

    /// What a write needs to reach exactly this version.
    pub fn identity(&self) -> ObjectMeta {
        ObjectMeta {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
            ..ObjectMeta::default()
        }
    }

    pub fn has_our_fields(&self) -> bool {
        self.owned.is_some()
    }

    /// The object with its status.
    pub fn whole(&self) -> Value {
        let mut object = self.body.to_value();
        if let Some(status) = &self.status {
            object["status"] = status.to_value();
        }
        object
    }

    /// Whether every field of `merged` has that value here, and is still ours unless it is one that
    /// was retained over `manifest`.
    pub fn agrees_with(&self, manifest: &Value, merged: &Value) -> bool {
        self.owned.as_ref().is_some_and(|owned| {
            let (live, (sent, retained)) = (self.body.to_value(), fields::split(merged, manifest));
            let owned = serde_json::from_str(owned).unwrap_or_default();
            fields::are_intact(&sent, &live, &owned) && fields::covers(&live, &retained)
        })
    }
}

fn remove(map: Option<&mut Value>, key: &str) {
    if let Some(Value::Object(map)) = map {
        map.remove(key);
    }
}

/// One watch for each kind that the member's Works contain.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<Resource, Watch<Observed>>>);

impl Watches {
    /// Returns whether any watch was stopped.
    pub fn drop_unserved(&self, catalog: &Catalog) -> bool {
        let is_served =
            |watched: &Resource| catalog.served.iter().any(|served| served.resource == *watched);
        self.0.lock().extract_if(|watched, _| !is_served(watched)).count() > 0
    }
}

impl Member {
    /// The managed objects of one kind. A change to one brings its Work back into the queue.
    pub(crate) fn watch(&self, resource: &Resource) -> Arc<Store<Observed>> {
        let mut watches = self.watches.0.lock();
        if let Some(watch) = watches.get(resource) {
            return watch.store.clone();
        }
        let managed = Query { labels: format!("{}=true", label::MANAGED), ..Query::default() };
        let store = Store::new(self.client.api(resource.clone()), managed, Observed::decode);
        let (works, queue, namespace) =
            (self.hub.works.clone(), self.queue.clone(), self.namespace.clone());
        let Resource { api_version, kind, .. } = resource.clone();
        store.on_change(move |change| {
            let id =
                ObjectId::new(&api_version, &kind, Some(&change.key.namespace), &change.key.name);
            for work in works.keys_about(&id, &namespace) {
                if change.is_replay { queue.add_background(work) } else { queue.add(work) }
            }
            if change.old.is_none() && id.is_namespace() {
                queue.retry_failed();
            }
        });
        watches.entry(resource.clone()).or_insert(Watch::start(store)).store.clone()
    }
}
