use flotilla_harness::{block_on, manifests::*};
use serde_json::json;

use crate::environment::run;

#[test]
fn a_replica_restores_its_own_releases_objects_and_leaves_a_newer_ones() {
    let hub = run(&[]);
    let rules = || hub.get("ClusterRole", "", "flotilla:view")["rules"].take();
    let (own, edited) =
        (rules(), json!([{"apiGroups": ["new.test"], "resources": ["things"], "verbs": ["get"]}]));
    for (release, expected) in [("999.0.0", &edited), ("0.0.1", &own)] {
        let change = annotated(json!({"rules": edited}), json!({"flotilla.io/release": release}));
        hub.patch("clusterrole/flotilla:view", change);
        block_on(flotilla_hub::install(&hub.client, None)).unwrap();
        assert_eq!(rules(), *expected, "{release}");
    }
}
