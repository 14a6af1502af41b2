//! The finalizers on templates: which to add, and which the hub must take off itself.

use flotilla_api::{MetaExt, ObjectId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

/// Held by an object that is being deleted with `--cascade=orphan`.
pub const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
/// Those that the hub's own apiserver and garbage collector take off.
const SYSTEM: [&str; 3] = [ORPHAN, FOREGROUND, "customresourcecleanup.apiextensions.k8s.io"];

/// The finalizers that a propagated template should have, if it lacks one.
///
/// A deletion that gives no `propagationPolicy` orphans a Job's or a ReplicationController's
/// dependents, here its binding, unless the object has this finalizer. An explicit policy still wins.
pub fn with_cascade(id: &ObjectId, metadata: &ObjectMeta) -> Option<Vec<String>> {
    let orphans = matches!(id.group_kind(), ("batch", "Job") | ("", "ReplicationController"));
    let has_policy = metadata.has_finalizer(ORPHAN) || metadata.has_finalizer(FOREGROUND);
    let present = metadata.finalizers.iter().flatten().cloned();
    (orphans && !has_policy).then(|| present.chain([FOREGROUND.into()]).collect())
}

/// The finalizers that are not Kubernetes' own.
pub fn custom(metadata: &ObjectMeta) -> impl Iterator<Item = &str> {
    metadata.finalizers.iter().flatten().map(String::as_str).filter(|name| !SYSTEM.contains(name))
}

/// The finalizers that are left once the custom ones are gone.
pub fn without_custom(metadata: &ObjectMeta) -> Vec<&str> {
    let names = metadata.finalizers.iter().flatten().map(String::as_str);
    names.filter(|name| SYSTEM.contains(name)).collect()
}

/// Whether a finalizer came with the manifest, so that its controller runs in the members. A
/// controller in the hub adds its finalizer to an object whose content is somebody else's.
pub fn is_from_manifest(finalizer: &str, object: &Value) -> bool {
    let mut entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let key = format!("v:{}", Value::from(finalizer));
    entries.any(|entry| {
        let fields = &entry["fieldsV1"];
        let mut top_level = fields.as_object().into_iter().flatten().map(|(name, _)| name);
        let is_author = entry["manager"].as_str().is_some_and(|name| name.starts_with("kubectl"))
            || top_level.any(|name| name != "f:metadata" && name != "f:status");
        is_author && fields["f:metadata"]["f:finalizers"].get(&key).is_some()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_finalizer_is_the_manifests_if_whoever_wrote_the_content_set_it() {
        let finalizer = json!({"f:finalizers": {".": {}, "v:\"example.org/clean-up\"": {}}});
        for (manager, fields, expected) in [
            ("helm", json!({"f:metadata": finalizer, "f:spec": {}}), true),
            ("kubectl-patch", json!({"f:metadata": finalizer}), true),
            ("backup-controller", json!({"f:metadata": finalizer}), false),
            ("helm", json!({"f:metadata": {}, "f:spec": {}}), false),
        ] {
            let object =
                json!({"metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]}});
            assert_eq!(is_from_manifest("example.org/clean-up", &object), expected, "{object}");
        }
    }
}
