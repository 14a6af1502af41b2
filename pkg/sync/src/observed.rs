//! What is kept of an object that a federation manages in the member.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use flotilla_api::{MetaExt, RawObject};
use flotilla_control::Interner;
use flotilla_interpreter::json::remove;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::{fields, ownership::ManagedMetadata};

static FIELD_SETS: LazyLock<Interner<String>> = LazyLock::new(Interner::default);

/// A member's object, as far as the worker needs it.
pub struct Observed {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    pub is_deleting: bool,
    pub managed: ManagedMetadata,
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
        remove(&mut object, "/metadata", &["managedFields"]);
        let whole = ObjectMeta::deserialize(&object["metadata"])?;
        let (managed, is_deleting) = (ManagedMetadata::of(&whole), whole.is_deleting());
        let ObjectMeta { namespace, name, uid, resource_version, .. } = whole;
        remove(&mut object, "/metadata", &["resourceVersion"]);
        remove(&mut object, "", &["status"]);
        object.hash(&mut hasher);
        let body = RawObject::from(&object);
        Ok(Self {
            namespace,
            name,
            uid,
            resource_version,
            is_deleting,
            managed,
            status,
            body,
            owned,
            fingerprint: hasher.finish(),
        })
    }

    /// The metadata that restricts a write to exactly this version.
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
        if fields::update::is_used_for(merged) {
            return fields::update::is_intact(merged, &self.body.to_value());
        }
        self.owned.as_ref().is_some_and(|owned| {
            let (live, owned) =
                (self.body.to_value(), serde_json::from_str(owned).unwrap_or_default());
            if merged == manifest {
                return fields::are_intact(manifest, &live, &owned);
            }
            let (sent, retained) = fields::split(merged, manifest);
            fields::are_intact(&sent, &live, &owned) && fields::covers(&live, &retained)
        })
    }
}
