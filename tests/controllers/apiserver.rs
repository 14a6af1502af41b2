//! What the hub relies on its apiserver to do, and to leave undone.

use flotilla_harness::{block_on, manifests::*};
use serde_json::json;

use crate::environment::run;

#[test]
fn a_deletion_that_was_meant_for_a_predecessor_spares_its_namesake() {
    let hub = run(&[]);
    let ns = hub.namespace("namesake");
    hub.apply(ns, &[empty_map("map")]);
    let mut predecessor = hub.get("ConfigMap", ns, "map")["metadata"].take();
    predecessor["resourceVersion"].take();
    hub.pipe("replace --force -n namesake", &[empty_map("map")]).ok();
    // Every deletion of the hub, a worker or the CLI is made by this one call.
    let predecessor = serde_json::from_value(predecessor).unwrap();
    let deleted = block_on(hub.api("ConfigMap").unwrap().delete(&predecessor));
    assert!(deleted.unwrap_err().is_conflict() && hub.has("ConfigMap", ns, "map"));
}

#[test]
fn the_hub_leaves_classes_and_address_families_to_the_members() {
    let hub = run(&[]);
    let ns = hub.namespace("members-classes");
    let classes = json!({"priorityClassName": "high", "runtimeClassName": "kata"});
    hub.apply(ns, &[with_spec(pod("solo"), classes)]);
    assert!(hub.get("Pod", ns, "solo")["spec"]["priority"].is_null());

    hub.apply(ns, &[with_spec(claim("data"), json!({"storageClassName": "fast"}))]);
    hub.set_status("PersistentVolumeClaim", ns, "data", json!({"phase": "Bound"}));
    let larger = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    hub.patch("-n members-classes pvc/data", larger);

    let services = [
        with_spec(service("four"), json!({"ipFamilies": ["IPv4"]})),
        with_spec(service("six"), json!({"ipFamilies": ["IPv6"]})),
        with_spec(service("both"), json!({"ipFamilyPolicy": "RequireDualStack"})),
    ];
    hub.apply(ns, &services);
    assert_eq!(hub.get("Service", ns, "both")["spec"]["ipFamilies"], json!(["IPv4", "IPv6"]));
}
