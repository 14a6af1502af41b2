use serde_json::{Value, from_value, json};

use super::*;

fn cluster(name: &str, ready: bool, taints: Value) -> Cluster {
    from_value(json!({
        "metadata": {"name": name},
        "spec": {"syncMode": "Push", "taints": taints},
        "status": {
            "conditions": [flotilla_api::condition::Condition::new("Ready", ready, "Test", "")],
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}],
        },
    }))
    .unwrap()
}

/// `a` and `b` are ready, `down` is not, and `gpu` is tainted.
fn decide(
    kind: &str,
    placement: Value,
    replicas: i32,
    current: &[(&str, i32)],
    afresh: bool,
) -> Decision {
    let fleet = [
        cluster("a", true, json!([])),
        cluster("b", true, json!([])),
        cluster("down", false, json!([])),
        cluster("gpu", true, json!([{"key": "gpu", "value": "big", "effect": "NoSchedule"}])),
    ];
    let current: Vec<_> = current
        .iter()
        .map(|&(name, share)| TargetCluster { name: name.into(), replicas: Some(share) })
        .collect();
    let placement = from_value(placement).unwrap();
    let request = Request {
        api_version: "apps/v1",
        kind,
        uid: "",
        replicas: Some(replicas),
        placement: &placement,
        current: &current,
        afresh,
    };
    schedule(&request, &fleet.iter().collect::<Vec<_>>())
}

fn shares(placement: Value, replicas: i32, current: &[(&str, i32)], afresh: bool) -> String {
    let clusters = decide("Deployment", placement, replicas, current, afresh).clusters;
    clusters
        .iter()
        .map(|t| format!("{}={}", t.name, t.replicas.unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

fn divided() -> Value {
    json!({"replicaScheduling": {}})
}

#[test]
fn duplicated_goes_to_every_usable_cluster() {
    assert_eq!(shares(json!({}), 3, &[], true), "a=3 b=3");
}

#[test]
fn tolerations_follow_kubernetes_rules() {
    let cases = [
        (json!({"key": "gpu", "value": "big"}), "a=1 b=1 gpu=1"),
        (json!({"key": "gpu", "value": "small"}), "a=1 b=1"),
        (json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}), "a=1 b=1"),
        (json!({"operator": "Exists"}), "a=1 b=1 down=1 gpu=1"),
    ];
    for (toleration, expected) in cases {
        assert_eq!(shares(json!({"clusterTolerations": [toleration]}), 1, &[], true), expected);
    }
}

#[test]
fn a_cluster_has_its_largest_weight_and_none_without_a_match() {
    let weights = |list: Value| json!({"replicaScheduling": {"weightPreference": {"staticWeightList": list}}});
    let rule = |names: &[&str], weight| json!({"targetCluster": {"clusterNames": names}, "weight": weight});
    assert_eq!(
        shares(weights(json!([rule(&["a", "b"], 1), rule(&["b"], 3)])), 9, &[], true),
        "a=2 b=7"
    );
    assert_eq!(shares(weights(json!([rule(&["b"], 3)])), 9, &[], true), "b=9");
    assert_eq!(shares(weights(json!([rule(&["other"], 3)])), 4, &[], true), "a=2 b=2");
}

#[test]
fn a_complete_division_moves_only_when_asked() {
    assert_eq!(shares(divided(), 4, &[("a", 4)], false), "a=4");
    assert_eq!(shares(divided(), 4, &[("a", 4)], true), "a=2 b=2");
    assert_eq!(shares(divided(), 4, &[("a", 2), ("gone", 2)], false), "a=2 b=2");
}

#[test]
fn an_outage_takes_nothing_from_a_cluster() {
    assert_eq!(shares(json!({}), 2, &[("down", 2)], false), "a=2 b=2 down=2");
    assert_eq!(shares(divided(), 15, &[("down", 5)], false), "a=5 b=5 down=5");
}

#[test]
fn scaling_to_zero_keeps_the_object_where_it_is() {
    assert_eq!(shares(divided(), 0, &[("b", 1)], false), "b=0");
    assert_eq!(shares(divided(), 0, &[], true), "a=0 b=0");
}

#[test]
fn only_a_placement_that_matches_no_cluster_withdraws() {
    let only = |name: &str| json!({"clusterAffinity": {"clusterNames": [name]}});
    assert_eq!(shares(only("nowhere"), 1, &[("a", 1)], true), "");
    assert_eq!(shares(only("down"), 1, &[("a", 1)], true), "a=1");
}

#[test]
fn refusals_are_counted_by_cause() {
    let decision =
        decide("Widget", json!({"clusterAffinity": {"exclude": ["down"]}}), 1, &[], true);
    assert!(!decision.fits);
    assert_eq!(
        decision.why_nothing_fits(),
        "0/4 clusters are available: 1 excluded, 1 with the untolerated taint gpu:NoSchedule, 2 not serving this kind"
    );
}
