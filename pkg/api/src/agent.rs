//! How the agent of a Pull cluster is known to the hub.

use serde::{Deserialize, Serialize};

use crate::names;

/// The group in every agent's certificate. It has no rights of its own.
pub const GROUP: &str = "system:karmada:agents";
/// The group of those who hold a registration token.
pub const TOKEN_GROUP: &str = "system:bootstrappers:flotilla:agents";
/// The namespace of the tokens' Secrets.
pub const TOKEN_NAMESPACE: &str = "kube-system";
/// The key in a token's Secret that says when it expires.
pub const TOKEN_EXPIRATION: &str = "expiration";
/// The signer of agents' certificates.
pub const SIGNER: &str = "kubernetes.io/kube-apiserver-client";

const USER_PREFIX: &str = "system:karmada:agent:";

/// The user of one registration. Registering again makes another, and only the newest has rights.
pub fn user(cluster: &str, registration: &str) -> String {
    format!("{USER_PREFIX}{cluster}:{registration}")
}

/// The cluster that an agent's user names.
pub fn cluster_of(user: &str) -> Option<&str> {
    let (cluster, registration) = user.strip_prefix(USER_PREFIX)?.split_once(':')?;
    // A registration must be a valid cluster name, which rules out special characters.
    [cluster, registration].into_iter().all(names::is_valid_cluster).then_some(cluster)
}

/// The name of the Secret of the token that begins with `id`.
pub fn token_secret(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

/// The name of the one certificate request that a cluster's agent may make.
pub fn renewal(cluster: &str) -> String {
    format!("flotilla-agent-{cluster}")
}

/// What a cluster says of itself when it registers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applicant {
    /// The UID of its kube-system Namespace.
    pub id: String,
    /// Who runs its machines.
    pub provider: Option<String>,
    /// Its region.
    pub region: Option<String>,
    /// The zones that it spans.
    pub zones: Vec<String>,
    /// The namespaces that it lends. With none, it lends all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_names_exactly_one_cluster() {
        assert_eq!(cluster_of(&user("ship", "a1")), Some("ship"));
        for other in [user("ship", ""), user("ship", "a:b"), user("", "a"), "system:admin".into()] {
            assert_eq!(cluster_of(&other), None, "{other}");
        }
    }
}
