//! The labels and annotations that record a policy's claim on a template and its binding.

use flotilla_api::{
    MetaExt,
    keys::{annotation, label},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::Policy;

/// The value of [`label::CLAIMED_BY`] and [`label::BINDING_MANAGED_BY`] under a MultiClusterService.
const BY_SERVICE: &str = "MultiClusterService";

/// Whether another controller has taken `object` from all policies.
pub fn is_taken(object: &ObjectMeta) -> bool {
    object.label(label::CLAIMED_BY).is_some_and(|controller| controller != BY_SERVICE)
}

/// Whether this policy has claimed `object`.
pub fn is_held_by(object: &ObjectMeta, policy: &Policy) -> bool {
    // The name counts too: a copy of a policy that the webhook missed has the original's ID.
    object.label(policy.id_label()) == Some(policy.id())
        && object.annotation(policy.name_annotation()) == Some(policy.metadata.name())
}

/// Whether any policy has claimed `object`.
pub fn is_claimed(object: &ObjectMeta) -> bool {
    policy_id(object).is_some()
}

/// The permanent ID of the policy that claims `object`.
pub fn policy_id(object: &ObjectMeta) -> Option<&str> {
    object
        .label(label::POLICY_ID)
        .or(object.label(label::CLUSTER_POLICY_ID))
        .or(object.label(label::SERVICE_ID))
}

/// Makes `policy` the only claimant of `object`, or with `None` removes every claim.
pub fn set(object: &mut ObjectMeta, policy: Option<&Policy>) {
    set_with(object, policy, label::CLAIMED_BY);
}

/// As [`set`], for a binding.
pub fn set_on_binding(binding: &mut ObjectMeta, policy: Option<&Policy>) {
    set_with(binding, policy, label::BINDING_MANAGED_BY);
}

/// `service_label` is the one that says that a MultiClusterService has the object.
fn set_with(object: &mut ObjectMeta, policy: Option<&Policy>, service_label: &str) {
    let [local, global, service] = [label::POLICY_ID, label::CLUSTER_POLICY_ID, label::SERVICE_ID]
        .map(|key| policy.filter(|policy| policy.id_label() == key));
    if service.is_some() || object.label(service_label) == Some(BY_SERVICE) {
        object.set_label(service_label, service.map(|_| BY_SERVICE));
    }
    object.set_label(label::SERVICE_ID, service.map(Policy::id));
    object.set_annotation(annotation::SERVICE_NAMESPACE, service.map(|p| p.metadata.namespace()));
    object.set_annotation(annotation::SERVICE_NAME, service.map(|p| p.metadata.name()));
    object.set_label(label::POLICY_ID, local.map(Policy::id));
    object.set_annotation(annotation::POLICY_NAMESPACE, local.map(|p| p.metadata.namespace()));
    object.set_annotation(annotation::POLICY_NAME, local.map(|p| p.metadata.name()));
    object.set_label(label::CLUSTER_POLICY_ID, global.map(Policy::id));
    object.set_annotation(annotation::CLUSTER_POLICY_NAME, global.map(|p| p.metadata.name()));
}
