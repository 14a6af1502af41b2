//! The hub is administrator of every member, and lends that to no one. The checks that need no
//! member are in `tests/controllers/access.rs`.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn not_even_a_cluster_wide_policy_sends_the_members_credentials() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("decoy"));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "member2"}});
    hub.apply(ns, &[cluster_policy("credentials", &[&secret], on(&["edge"])), secret]);
    hub.until_fully_applied(ns, "member2-secret");
    assert!(hub.list("ResourceBinding", "karmada-cluster").is_empty());
    assert!(!fleet.edge.has("Secret", "karmada-cluster", "member2"));
}
