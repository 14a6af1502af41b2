//! The validation that the hub installs, which the apiserver enforces by itself.

use flotilla_api::keys::annotation;
use flotilla_harness::{Outcome, assert_contains, manifests::*};
use serde_json::{Value, json};

use crate::environment::run;

fn try_create(object: Value) -> Outcome {
    run(&[]).pipe("create --dry-run=server -o json -n default", &[object])
}

#[test]
fn an_invalid_cluster_is_refused_with_the_field_named() {
    let taint = |key, effect| json!({"key": key, "effect": effect});
    let cases = [
        (json!({"syncMode": "Sideways"}), "spec.syncMode"),
        (
            json!({"syncMode": "Pull", "secretRef": {"namespace": "a", "name": "b"}}),
            "the hub never dials a Pull cluster",
        ),
        (json!({"apiEndpoint": "host:6443"}), "spec.apiEndpoint"),
        (json!({"apiEndpoint": "https://u:hunter2@host"}), "spec.apiEndpoint"),
        (json!({"proxyURL": "ftp://u:hunter2@host"}), "spec.proxyURL"),
        (json!({"proxyHeader": {"X-Key": "hunter2\r\nX: y"}}), "spec.proxyHeader"),
        (json!({"secretRef": {"name": "only"}}), "spec.secretRef.namespace"),
        (json!({"secretRef": {"namespace": "a", "name": "a/b"}}), "spec.secretRef.name"),
        (json!({"secretRef": {"namespace": "..", "name": "b"}}), "spec.secretRef.namespace"),
        (json!({"region": "not a label"}), "spec.region"),
        (json!({"zone": "a", "zones": ["b"]}), "spec.zone"),
        (json!({"taints": [taint("k", "PreferNoSchedule")]}), "spec.taints[0].effect"),
        (json!({"taints": [taint("bad key", "NoSchedule")]}), "spec.taints[0].key"),
        (
            json!({"taints": [taint("k", "NoSchedule"), taint("k", "NoSchedule")]}),
            "spec.taints[1]: Duplicate",
        ),
        (
            json!({"resourceModels": [model(0, "0", "1"), model(0, "1", "2")]}),
            "spec.resourceModels: each grade",
        ),
        (
            json!({"resourceModels": [model(0, "0", "1"), model(1, "2", "3")]}),
            "spec.resourceModels: each range must begin",
        ),
    ];
    for (spec, field) in cases {
        assert!(!try_create(cluster("bad", spec)).refused(field).contains("hunter2"), "{field}");
    }
    for name in ["with.dot", &"n".repeat(49)] {
        try_create(cluster(name, json!({}))).refused("metadata.name");
    }
}

#[test]
fn an_invalid_policy_is_refused_with_the_field_named() {
    let placement = |placement| json!({"placement": placement});
    let scheduling = |scheduling| placement(json!({"replicaScheduling": scheduling}));
    let affinity = |selector: &str, key, operator| {
        let expressions = json!([{"key": key, "operator": operator}]);
        placement(json!({"clusterAffinity": {selector: {"matchExpressions": expressions}}}))
    };
    let groups = |groups| placement(json!({"clusterAffinities": groups}));
    let overflow = |main, name| {
        let overflow = json!({"affinityName": "a", "overflowAffinities": [{"affinityName": name}]});
        groups(json!([merged(main, overflow)]))
    };
    let spread = |constraints| placement(json!({"spreadConstraints": constraints}));
    let unweighted = json!({"staticWeightList": [{"targetCluster": {}, "weight": 0}]});
    let by_app = json!({"groupByLabelKey": "app"});
    let cases = [
        (json!({"resourceSelectors": []}), "spec.resourceSelectors"),
        (json!({"conflictResolution": "Merge"}), "spec.conflictResolution"),
        (
            json!({"suspension": {"dispatching": true, "dispatchingOnClusters": {"clusterNames": ["a"]}}}),
            "spec.suspension.dispatchingOnClusters",
        ),
        (affinity("fieldSelector", "colour", "In"), "fieldSelector.matchExpressions[0].key"),
        (affinity("fieldSelector", "zone", "Exists"), "fieldSelector.matchExpressions[0].operator"),
        (affinity("labelSelector", "tier", "In"), "labelSelector.matchExpressions[0].values"),
        (
            placement(json!({"clusterTolerations": [{"key": "k", "operator": "Gt"}]})),
            "clusterTolerations[0].operator",
        ),
        (scheduling(json!({"weightPreference": unweighted})), "staticWeightList[0].weight"),
        (
            json!({"failover": {"application": {"decisionConditions": {}}}}),
            "must be true for application failover",
        ),
        (
            json!({"propagateDeps": true, "failover": {"application": {"decisionConditions": {}, "purgeMode": "Never", "gracePeriodSeconds": 5}}}),
            "applies only to purgeMode Gracefully",
        ),
        (
            json!({"failover": {"cluster": {"statePreservation": {"rules": [{"aliasLabelName": "a b", "jsonPath": "{.a}"}]}}}}),
            "aliasLabelName",
        ),
        (
            json!({"preemption": "Always", "resourceSelectors": [{"apiVersion": "v1", "kind": "Service"}]}),
            "each selector needs a name",
        ),
        (
            groups(json!([{"affinityName": "a"}, {"affinityName": "a"}])),
            "each affinityName may appear only once",
        ),
        (groups(json!([{"affinityName": "not a key"}])), "clusterAffinities[0].affinityName"),
        (overflow(json!({"clusterNames": ["x"]}), "a"), "need names of their own"),
        (overflow(json!({}), "b"), "nowhere to overflow to"),
        (overflow(json!({"clusterNames": ["x"]}), "b"), "dynamicWeight or Aggregated"),
        (spread(json!([{"spreadByField": "cluster", "spreadByLabel": "rack"}])), "not both"),
        (spread(json!([{"minGroups": 3, "maxGroups": 2}])), "maxGroups cannot be below"),
        (spread(json!([{"minGroups": -1}])), "spreadConstraints[0].minGroups"),
        (
            spread(json!([{}, {"spreadByField": "cluster"}])),
            "each spreadByField may appear only once",
        ),
        (spread(json!([{"spreadByField": "zone"}])), "needs a constraint by cluster too"),
        (
            placement(json!({"workloadAffinity": {"affinity": by_app, "antiAffinity": by_app}})),
            "cannot group by the same label",
        ),
    ];
    for (spec, field) in cases {
        try_create(with_spec(policy("bad", &[&service("web")], json!({})), spec)).refused(field);
    }
    for (option, value) in [
        ("failback-after", "soon"),
        ("move-stateful", "yes"),
        ("drift", "off"),
        ("drift-ignore", "spec.replicas"),
    ] {
        let annotations = json!({format!("flotilla.io/{option}"): value});
        let policy = cluster_policy("bad", &[&service("web")], json!({}));
        try_create(annotated(policy, annotations)).refused(&format!("{option} must be"));
    }
}

#[test]
fn a_misspelt_field_of_a_policy_is_refused_though_the_client_does_not_validate() {
    let hub = run(&[]);
    let web = service("web");
    let placed = |spec| policy("typo", &[&web], spec);
    let selector = json!({"apiVersion": "v1", "kind": "Secret", "names": "a"});
    let rule = json!({"targetCluster": {"clusterName": ["edge"]}, "overriders": {}});
    let cases = [
        (
            placed(json!({"placement": {"clusterAffinity": {"clusterName": ["edge"]}}})),
            "spec.placement.clusterAffinity.clusterName",
        ),
        (merged(placed(json!({})), on(&["edge"])), "placement"),
        (cluster_policy("typo", &[&web], json!({"placment": {}})), "spec.placment"),
        (selecting(placed(json!({})), selector), "spec.resourceSelectors[].names"),
        (
            override_policy("typo", json!({"overrideRules": [rule]})),
            "spec.overrideRules[].targetCluster.clusterName",
        ),
    ];
    for (object, field) in &cases {
        let refusal = hub.try_create("default", object).unwrap_err();
        assert_contains(&refusal.to_string(), &format!("unknown field \"{field}\""));
    }
}

#[test]
fn a_misspelt_option_of_a_policy_gets_a_warning() {
    let warning = |key: &str, value: &str| {
        let class =
            json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": "high"});
        let policy = policy("options", &[&service("web")], json!({"schedulePriority": class}));
        let outcome = try_create(annotated(policy, json!({key: value})));
        assert!(outcome.status.success(), "{}", outcome.stderr);
        outcome.stderr
    };
    assert_contains(&warning("flotilla.io/drfit", "report"), "flotilla.io/drfit has no effect");
    for (key, value) in
        annotation::POLICY_OPTIONS.into_iter().zip(["1m", "true", "report", "/spec", "2", "true"])
    {
        assert_eq!(warning(key, value), "");
    }
}

#[test]
fn an_invalid_override_is_refused_with_the_cause() {
    let rule = |overriders| json!({"overrideRules": [{"overriders": overriders}]});
    let labels = |value| rule(json!({"labelsOverrider": [{"operator": "add", "value": value}]}));
    let field =
        |field| rule(json!({"fieldOverrider": [merged(json!({"fieldPath": "/data/a"}), field)]}));
    let cases = [
        (
            json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "namespace": "other"}]}),
            "selects only in its own namespace",
        ),
        (
            merged(labels(json!({"a": "b"})), json!({"targetCluster": {"exclude": ["a"]}})),
            "cannot be set together",
        ),
        (labels(json!({"not a key": "b"})), "invalid key"),
        (labels(json!({"a": "not a value"})), "no label may have"),
        (field(json!({})), "either json or yaml"),
        (field(json!({"json": [{"subPath": "/a", "operator": "add"}]})), "need a value"),
        (field(json!({"json": [{"subPath": "a", "operator": "remove"}]})), "json[0].subPath"),
    ];
    for (spec, cause) in cases {
        try_create(override_policy("bad", spec)).refused(cause);
    }
}

#[test]
fn a_protected_object_cannot_be_deleted_until_its_label_is_removed() {
    const LABEL: &str = "resourcetemplate.karmada.io/deletion-protected";
    let hub = run(&[]);
    hub.apply("default", &[labelled(empty_map("protected"), json!({LABEL: "Always"}))]);
    hub.try_kubectl("delete configmap/protected").refused("This resource is protected");
    hub.kubectl(&format!("label configmap/protected {LABEL}-"));
    hub.kubectl("delete configmap/protected");
}
