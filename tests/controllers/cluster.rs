use flotilla_harness::{condition, manifests::*};
use flotilla_hub::controllers::cluster;
use serde_json::json;

use crate::environment::{self, run};

#[test]
fn a_pull_cluster_gets_its_namespace_its_agents_rights_and_its_lease() {
    let hub = run(&[cluster::register]);
    hub.create("", &[cluster("fresh", json!({"syncMode": "Pull", "zone": "a"}))]);
    hub.until_present("RoleBinding", "karmada-es-fresh", "system:karmada:fresh:agent");
    let lease = hub.until_present("Lease", "karmada-cluster", "fresh");
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 3600);
    let stored = hub.get("Cluster", "", "fresh");
    assert_eq!(stored["spec"]["zones"], json!(["a"]));
    assert!(condition(&stored, "Ready").is_null());
}

#[test]
fn a_taint_policy_follows_a_condition() {
    let hub = run(&[cluster::register]);
    hub.add_cluster("stormy");
    let when =
        |status| json!([{"conditionType": "Storm", "operator": "In", "statusValues": [status]}]);
    let spec = json!({
        "targetClusters": {"clusterNames": ["stormy"]},
        "addOnConditions": when("True"),
        "removeOnConditions": when("False"),
        "taints": [{"key": "storm", "effect": "NoSchedule"}],
    });
    let policy = json!({"kind": "ClusterTaintPolicy", "metadata": {"name": "storm"}, "spec": spec});
    hub.create("", &[policy]);
    for (status, expected) in [("True", json!("storm")), ("False", json!(null))] {
        let conditions =
            [environment::condition("Ready", "True"), environment::condition("Storm", status)];
        hub.set_status("Cluster", "", "stormy", json!({"conditions": conditions}));
        hub.cluster("stormy").until_field("/spec/taints/0/key", expected);
    }
}
