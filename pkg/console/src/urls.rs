//! The console's URLs. Every name in one is encoded here.

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::path_segment;
use flotilla_insight::phrases::kind_word;
use flotilla_rollout::Rollout;
use serde::Serialize;

pub const BASE: &str = flotilla_api::names::CONSOLE_PATH;
pub const OVERVIEW: &str = "/console/";
pub const WORKLOADS: &str = "/console/workloads";
pub const ROLLOUTS: &str = "/console/rollouts";
pub const PLAN: &str = "/console/plan";
pub const APPLY: &str = "/console/plan/apply";
pub const SEARCH: &str = "/console/search";
pub const TEAMS: &str = "/console/teams";
pub const CALLBACK: &str = "/console/callback";
pub const SIGN_OUT: &str = "/console/sign-out";

/// Stands for no namespace in a path.
const CLUSTER_SCOPE: &str = "-";

fn segment(text: &str) -> String {
    path_segment(text).unwrap_or_else(|_| CLUSTER_SCOPE.into())
}

/// The namespace that a path's segment gives, or the empty string.
pub fn namespace_in(segment: &str) -> &str {
    if segment == CLUSTER_SCOPE { "" } else { segment }
}

pub fn asset(name: &str) -> String {
    format!("{BASE}/assets/{name}")
}

pub fn cluster(name: &str) -> String {
    format!("{BASE}/clusters/{}", segment(name))
}

pub fn rollout(policy: &Rollout) -> String {
    rollout_named(policy.metadata.namespace(), policy.metadata.name())
}

pub fn rollout_named(namespace: &str, name: &str) -> String {
    format!("{ROLLOUTS}/{}/{}", segment(namespace), segment(name))
}

/// The page that says most about an object of the hub.
pub fn object(id: &ObjectId) -> String {
    let namespace = id.namespace.as_deref().unwrap_or_default();
    match id.group_kind() {
        ("cluster.karmada.io", "Cluster") => cluster(&id.name),
        ("flotilla.io", "RolloutPolicy" | "ClusterRolloutPolicy") => {
            rollout_named(namespace, &id.name)
        }
        _ => {
            let [namespace, kind, name] = [namespace, &kind_word(id), &id.name].map(segment);
            format!("{WORKLOADS}/{namespace}/{kind}/{name}")
        }
    }
}

/// Leaves out the parameters that are empty.
pub fn with_query(path: &str, parameters: &impl Serialize) -> String {
    let all = serde_urlencoded::to_string(parameters).unwrap_or_default();
    let query = Vec::from_iter(all.split('&').filter(|pair| !pair.ends_with('='))).join("&");
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_or_one_parameter() {
        let role = ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRole", None, "a:b?\"<c>#");
        assert_eq!(
            object(&role),
            "/console/workloads/-/clusterrole.rbac.authorization.k8s.io/a%3Ab%3F%22%3Cc%3E%23"
        );
        assert_eq!(cluster("../x"), "/console/clusters/-");
        assert_eq!(with_query("/p", &[("a", "x=&y="), ("b", "")]), "/p?a=x%3D%26y%3D");
    }
}
