//! The labels and annotations that record a policy's claim on a template and its binding.

use flotilla_api::{
    MetaExt,
    keys::{annotation, label},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::Policy;

/// Whether this policy has claimed `object`.
pub fn is_held_by(object: &ObjectMeta, policy: &Policy) -> bool {
    // The name counts too: a copy of a policy that the webhook missed has the original's ID.
    let name = if policy.is_namespaced() {
        annotation::POLICY_NAME
    } else {
        annotation::CLUSTER_POLICY_NAME
    };
    object.label(policy.id_label()) == Some(policy.id())
        && object.annotation(name) == Some(policy.metadata.name())
}

/// Whether any policy has claimed `object`.
pub fn is_claimed(object: &ObjectMeta) -> bool {
    policy_id(object).is_some()
}

/// The permanent ID of the policy that claims `object`.
pub fn policy_id(object: &ObjectMeta) -> Option<&str> {
    object.label(label::POLICY_ID).or(object.label(label::CLUSTER_POLICY_ID))
}

/// Makes `policy` the only claimant of `object`, or with `None` removes every claim.
pub fn set(object: &mut ObjectMeta, policy: Option<&Policy>) {
    let local = policy.filter(|policy| policy.is_namespaced());
    let global = policy.filter(|policy| !policy.is_namespaced());
    object.set_label(label::POLICY_ID, local.map(Policy::id));
    object.set_annotation(annotation::POLICY_NAMESPACE, local.map(|p| p.metadata.namespace()));
    object.set_annotation(annotation::POLICY_NAME, local.map(|p| p.metadata.name()));
    object.set_label(label::CLUSTER_POLICY_ID, global.map(Policy::id));
    object.set_annotation(annotation::CLUSTER_POLICY_NAME, global.map(|p| p.metadata.name()));
}
