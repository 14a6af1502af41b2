use flotilla_api::{
    MetaExt,
    keys::{finalizer, label},
    policy::PropagationSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A PropagationPolicy or, if it has no namespace, a ClusterPropagationPolicy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub metadata: ObjectMeta,
    pub spec: PropagationSpec,
}

impl Policy {
    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    /// The label that holds the permanent ID, on the policy and on what it claims.
    pub fn id_label(&self) -> &'static str {
        if self.is_namespaced() { label::POLICY_ID } else { label::CLUSTER_POLICY_ID }
    }

    /// The permanent ID. A policy that admission missed goes by its UID.
    pub fn id(&self) -> &str {
        self.metadata.label(self.id_label()).unwrap_or(self.metadata.uid())
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_namespaced() { finalizer::POLICY } else { finalizer::CLUSTER_POLICY }
    }
}
