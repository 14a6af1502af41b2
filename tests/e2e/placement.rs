//! Which clusters get an object, and how many replicas.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn clusters_are_chosen_by_name_label_and_field() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("affinity"));
    hub.propagate(ns, empty_map("map"), json!({}));
    hub.until_placed(ns, "map-configmap", "edge member1 member2");
    let field = |key, operator, value| json!({"fieldSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}});
    let choose = |affinity| {
        hub.patch("-n affinity pp/map", json!([{"op": "add", "path": "/spec/placement", "value": {"clusterAffinity": affinity}}]))
    };
    let cases = [
        (json!({"exclude": ["member1"]}), "edge member2"),
        (field("zone", "In", "eu-2"), "member1"),
        (field("provider", "In", "acme"), "member1 member2"),
        (field("region", "NotIn", "us"), "edge member1"),
    ];
    for (affinity, expected) in cases {
        choose(affinity);
        hub.until_placed(ns, "map-configmap", expected);
    }
    choose(json!({"labelSelector": {"matchLabels": {"affinity-test": "yes"}}}));
    let refusal = hub.binding(ns, "map-configmap").until_condition("Scheduled", "False");
    assert_eq!(refusal["reason"], "NoClusterFit");
    assert_eq!(
        refusal["message"],
        "0/3 clusters are available: 3 not matching the labelSelector; the copies stay where they are"
    );
    hub.until_placed(ns, "map-configmap", "edge member1");

    hub.kubectl("label cluster/edge affinity-test=yes");
    fleet.member1.until_gone("ConfigMap", ns, "map");
    hub.kubectl("label cluster/edge affinity-test-");
    fleet.edge.until_gone("ConfigMap", ns, "map");
}

#[test]
fn replicas_are_divided_by_weight_and_zero_keeps_the_object() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("divided"));
    let weight =
        |cluster, weight| json!({"targetCluster": {"clusterNames": [cluster]}, "weight": weight});
    let weights = json!({"weightPreference": {"staticWeightList": [weight("member1", 1), weight("edge", 3)]}});
    hub.propagate(ns, deployment("web", 9), json!({"placement": {"replicaScheduling": weights}}));
    hub.until_placed(ns, "web-deployment", "edge=7 member1=2");
    let copy = fleet.edge.object("Deployment", ns, "web").until_field("/spec/replicas", 7);

    hub.kubectl("-n divided scale deploy/web --replicas=0");
    hub.until_placed(ns, "web-deployment", "edge=0 member1=0");
    fleet.member1.object("Deployment", ns, "web").until_field("/spec/replicas", 0);
    hub.kubectl("-n divided scale deploy/web --replicas=4");
    let latest = fleet.edge.object("Deployment", ns, "web").until_field("/spec/replicas", 3);
    assert_eq!(uid(&latest), uid(&copy));

    hub.patch("-n divided pp/web", json!({"spec": {"placement": {"replicaScheduling": {"replicaSchedulingType": "Duplicated"}}}}));
    hub.until_placed(ns, "web-deployment", "edge=4 member1=4 member2=4");
}

#[test]
fn another_scheduler_fills_in_the_clusters() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("other-scheduler"));
    hub.propagate(ns, empty_map("map"), json!({"schedulerName": "ours"}));
    hub.until_placed(ns, "map-configmap", "");
    let decision = json!({"spec": {"clusters": [{"name": "member2"}]}});
    hub.patch("-n other-scheduler rb/map-configmap", decision);
    fleet.member2.until_present("ConfigMap", ns, "map");
}

#[test]
fn a_taint_keeps_new_objects_away_and_takes_none() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("taints"));
    hub.propagate(ns, empty_map("before"), json!({}));
    hub.until_placed(ns, "before-configmap", "edge member1");

    let metered = json!({"key": "metered", "effect": "NoSchedule"});
    hub.patch("cluster/edge", json!({"spec": {"taints": [metered]}}));
    hub.cluster("edge").until(|edge| {
        condition(edge, "Ready")["observedGeneration"] == edge["metadata"]["generation"]
    });
    hub.propagate(ns, empty_map("after"), json!({}));
    let tolerant =
        json!({"placement": {"clusterTolerations": [{"key": "metered", "operator": "Exists"}]}});
    hub.propagate(ns, empty_map("tolerant"), tolerant);
    hub.until_placed(ns, "after-configmap", "member1");
    hub.until_placed(ns, "tolerant-configmap", "edge member1");
    hub.until_placed(ns, "before-configmap", "edge member1");

    hub.patch("cluster/edge", json!({"spec": {"taints": null}}));
    fleet.edge.until_present("ConfigMap", ns, "after");
}
