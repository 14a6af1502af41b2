use flotilla_harness::{manifests::*, uid};
use flotilla_hub::controllers::{cluster, work};
use serde_json::json;

use crate::environment::{condition, run};

#[test]
fn a_deleted_work_waits_for_its_cluster_and_goes_when_the_cluster_does() {
    const NAMESPACE: &str = "karmada-es-silent";
    let hub = run(&[work::register]);
    hub.add_cluster("silent");
    hub.set_status("Cluster", "", "silent", json!({"conditions": [condition("Ready", "False")]}));
    let map = in_namespace(empty_map("map"), "default");
    hub.create(NAMESPACE, &[work("by-hand", &[map])]);
    hub.object("Work", NAMESPACE, "by-hand").until_set("/metadata/finalizers");

    hub.kubectl("-n karmada-es-silent delete work/by-hand --wait=false");
    let waiting = hub.object("Work", NAMESPACE, "by-hand").until_condition("Withdrawn", "False");
    assert_eq!(waiting["reason"], "AwaitingCluster");
    hub.kubectl("delete cluster/silent");
    hub.until_gone("Work", NAMESPACE, "by-hand");
}

#[test]
fn works_that_no_agent_could_reach_do_not_hold_their_namespace() {
    let (hub, works) = (run(&[cluster::register, work::register]), "karmada-es-convert");
    hub.create("", &[cluster("convert", json!({"syncMode": "Push"}))]);
    let doomed = hub.until_present("Namespace", "", works);
    let map = in_namespace(empty_map("stuck"), "default");
    hub.create(works, &[work("stuck", &[map])]);
    hub.object("Work", works, "stuck").until_set("/metadata/finalizers");
    hub.kubectl(&format!("delete namespace/{works} --wait=false"));
    hub.object("Work", works, "stuck").until_deleting();
    hub.patch("cluster/convert", json!({"spec": {"syncMode": "Pull"}}));
    hub.until("Namespace", "", works, |new| uid(new) != uid(&doomed));
}
