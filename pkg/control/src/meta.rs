//! Comparing and patching metadata.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

/// Whether two versions of an object's metadata differ in more than their resourceVersion.
pub fn differs(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    ObjectMeta { resource_version: other.resource_version.clone(), ..one.clone() } != *other
}

/// The merge patch that takes one finalizer off `object`.
pub fn without_finalizer(object: &ObjectMeta, finalizer: &str) -> Value {
    let rest: Vec<_> =
        object.finalizers.iter().flatten().filter(|other| *other != finalizer).collect();
    json!({"metadata": {"finalizers": rest}})
}

type Strings = Option<std::collections::BTreeMap<String, String>>;

/// The merge patch from one map of labels or annotations to another.
pub fn map_patch(old: &Strings, new: &Strings) -> Map<String, Value> {
    let value = |map: &Strings, key: &str| map.as_ref().and_then(|map| map.get(key).cloned());
    let keys = old.iter().chain(new).flat_map(|map| map.keys());
    keys.filter(|key| value(old, key) != value(new, key))
        .map(|key| (key.clone(), value(new, key).into()))
        .collect()
}
