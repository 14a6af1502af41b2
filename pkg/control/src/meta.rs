//! Comparing and patching metadata.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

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
