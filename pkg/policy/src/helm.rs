//! Helm's annotations, and the copies of a chart's policies that place its hooks while the chart's own
//! are not installed.

use flotilla_api::{MetaExt, keys::annotation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

const PREFIX: &str = "helm-hooks.";
const HOOK: &str = "helm.sh/hook";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

pub fn copy_name(original: &str) -> String {
    format!("{PREFIX}{original}")
}

/// The name of the chart's own policy, if `policy` is a copy.
pub fn original(policy: &ObjectMeta) -> Option<&str> {
    let original = policy.name().strip_prefix(PREFIX)?;
    policy.annotation(annotation::HELM_RELEASE).map(|_| original)
}

pub fn is_hook(object: &ObjectMeta) -> bool {
    object.annotation(HOOK).is_some()
}

/// Whether Helm leaves the object when its release drops it, or is uninstalled.
pub fn is_kept(object: &ObjectMeta) -> bool {
    object
        .annotation(RESOURCE_POLICY)
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}
