//! Making the hub's administrators the member's too.
//!
//! No Work carries this binding, since an agent with narrowed rights could neither apply nor withdraw it.

use flotilla_api::{keys::label, names::ADMIN_GROUP};
use flotilla_control::{Client, Partial, Result};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::json;
use tracing::info;

use crate::NAME;

/// The name of the ClusterRoleBinding of the agent in `namespace`.
pub fn admins_binding(namespace: &str) -> String {
    format!("{NAME}:{namespace}:admins")
}

/// Leaves an existing binding unchanged. The chart creates it for an agent that lacks the right.
pub async fn ensure(member: &Client, namespace: &str) -> Result<()> {
    let (bindings, name) = (member.of::<ClusterRoleBinding>(), admins_binding(namespace));
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "metadata": {"name": name, "labels": {label::SYSTEM: "true"}},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": ADMIN_GROUP}],
    });
    let ensured = match bindings.get::<Partial>("", &name).await {
        Ok(None) => bindings.create(&binding).await.map(drop),
        found => found.map(drop),
    };
    match ensured {
        Err(error) if !error.is_transient() => {
            info!(%error, "leaving the rights of {ADMIN_GROUP} to this cluster's own bindings");
            Ok(())
        }
        ensured => ensured,
    }
}
