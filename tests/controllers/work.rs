use flotilla_harness::manifests::*;
use flotilla_hub::controllers::work;
use serde_json::json;

use crate::environment::{condition, run};

#[test]
fn a_deleted_work_waits_for_its_cluster_and_goes_when_the_cluster_does() {
    const NAMESPACE: &str = "karmada-es-silent";
    let hub = run(&[work::register]);
    hub.add_cluster("silent");
    hub.set_status("Cluster", "", "silent", json!({"conditions": [condition("Ready", "False")]}));
    let map = merged(config_map("map", json!({})), json!({"metadata": {"namespace": "default"}}));
    hub.create(NAMESPACE, &[work("by-hand", &[map])]);
    hub.until("Work", NAMESPACE, "by-hand", |work| work["metadata"]["finalizers"].is_array());

    hub.kubectl("-n karmada-es-silent delete work/by-hand --wait=false");
    let waiting = hub.until_condition("Work", NAMESPACE, "by-hand", "Withdrawn", "False");
    assert_eq!(waiting["reason"], "AwaitingCluster");
    hub.kubectl("delete cluster/silent");
    hub.until_gone("Work", NAMESPACE, "by-hand");
}
