//! Defaults, validation and what kubectl shows of each kind.

use flotilla_api::keys::annotation;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn try_create(object: Value) -> Outcome {
    fleet().hub.pipe("create --dry-run=server -o json -n default", &[object])
}

fn created(object: Value) -> Value {
    serde_json::from_str(&try_create(object).ok()).unwrap()
}

fn model(grade: i32, min: &str, max: &str) -> Value {
    json!({"grade": grade, "ranges": [{"name": "cpu", "min": min, "max": max}]})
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
        placement(
            json!({"clusterAffinity": {selector: {"matchExpressions": [{"key": key, "operator": operator}]}}}),
        )
    };
    let groups = |groups| placement(json!({"clusterAffinities": groups}));
    let overflow = |main, name| {
        groups(json!([merged(
            main,
            json!({"affinityName": "a", "overflowAffinities": [{"affinityName": name}]})
        )]))
    };
    let spread = |constraints| placement(json!({"spreadConstraints": constraints}));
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
        (
            scheduling(
                json!({"weightPreference": {"staticWeightList": [{"targetCluster": {}, "weight": 0}]}}),
            ),
            "staticWeightList[0].weight",
        ),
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
        try_create(merged(policy("bad", &[&service("web")], json!({})), json!({"spec": spec})))
            .refused(field);
    }
    for (option, value) in [
        ("failback-after", "soon"),
        ("move-stateful", "yes"),
        ("drift", "off"),
        ("drift-ignore", "spec.replicas"),
    ] {
        let annotations = json!({format!("flotilla.io/{option}"): value});
        let policy = cluster_policy("bad", &[&service("web")], json!({}));
        try_create(merged(policy, json!({"metadata": {"annotations": annotations}})))
            .refused(&format!("{option} must be"));
    }
}

#[test]
fn a_misspelt_field_of_a_policy_is_refused_though_the_client_does_not_validate() {
    let api = |kind| fleet().hub.api(kind).unwrap();
    let web = service("web");
    let placed = |spec| policy("typo", &[&web], spec);
    let rule = json!({"targetCluster": {"clusterName": ["edge"]}, "overriders": {}});
    let cases = [
        (
            placed(json!({"placement": {"clusterAffinity": {"clusterName": ["edge"]}}})),
            "spec.placement.clusterAffinity.clusterName",
        ),
        (merged(placed(json!({})), on(&["edge"])), "placement"),
        (cluster_policy("typo", &[&web], json!({"placment": {}})), "spec.placment"),
        (
            policy(
                "typo",
                &[],
                json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "names": "a"}]}),
            ),
            "spec.resourceSelectors[].names",
        ),
        (
            override_policy("typo", json!({"overrideRules": [rule]})),
            "spec.overrideRules[].targetCluster.clusterName",
        ),
    ];
    for (object, field) in &cases {
        let sent = merged(object.clone(), json!({"metadata": {"namespace": "default"}}));
        let refusal = block_on(api(text(&object["kind"])).try_create(&sent)).unwrap_err();
        assert_contains(&refusal.to_string(), &format!("unknown field \"{field}\""));
    }
}

#[test]
fn a_misspelt_option_of_a_policy_gets_a_warning() {
    let warning = |key: &str, value: &str| {
        let policy = policy("options", &[&service("web")], json!({}));
        let outcome =
            try_create(merged(policy, json!({"metadata": {"annotations": {key: value}}})));
        assert!(outcome.status.success(), "{}", outcome.stderr);
        outcome.stderr
    };
    assert_contains(&warning("flotilla.io/drfit", "report"), "flotilla.io/drfit has no effect");
    for (key, value) in
        annotation::POLICY_OPTIONS.into_iter().zip(["1m", "true", "report", "/spec"])
    {
        assert_eq!(warning(key, value), "");
    }
}

#[test]
fn an_invalid_override_or_script_is_refused_with_the_cause() {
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
    try_create(customization("bad", "example.com", json!({"healthInterpretation": "function ("})))
        .refused("ResourceInterpreterCustomization bad: InterpretHealth");
}

#[test]
fn a_protected_object_cannot_be_deleted_until_its_label_is_removed() {
    const LABEL: &str = "resourcetemplate.karmada.io/deletion-protected";
    let hub = &fleet().hub;
    hub.apply(
        "default",
        &[merged(
            config_map("protected", json!({})),
            json!({"metadata": {"labels": {LABEL: "Always"}}}),
        )],
    );
    hub.try_kubectl("delete configmap/protected").refused("This resource is protected");
    hub.kubectl(&format!("label configmap/protected {LABEL}-"));
    hub.kubectl("delete configmap/protected");
}

#[test]
fn defaults_show_in_the_reply() {
    const ID: &str = "propagationpolicy.karmada.io/permanent-id";
    let divided =
        policy("plain", &[&service("web")], json!({"placement": {"replicaScheduling": {}}}));
    let policy = created(merged(divided, json!({"metadata": {"labels": {ID: "copied"}}})));
    let expected = json!({
        "resourceSelectors": [{"apiVersion": "v1", "kind": "Service", "name": "web", "namespace": "default"}],
        "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}},
        "priority": 0,
        "preemption": "Never",
        "schedulerName": "default-scheduler",
        "conflictResolution": "Abort",
    });
    assert_eq!(policy["spec"], expected);
    assert_eq!(text(&policy["metadata"]["labels"][ID]).len(), 36);
    assert_eq!(
        policy["metadata"]["finalizers"],
        json!(["karmada.io/propagation-policy-controller"])
    );

    let spec = &created(cluster(
        "plain",
        json!({"zone": "a", "taints": [{"key": "k", "effect": "NoExecute"}]}),
    ))["spec"];
    assert_eq!((&spec["zone"], &spec["zones"]), (&Value::Null, &json!(["a"])));
    assert!(spec["taints"][0]["timeAdded"].is_string());
    assert_eq!(
        spec["resourceModels"][2]["ranges"][1],
        json!({"name": "memory", "min": "16Gi", "max": "32Gi"})
    );
    let custom = created(cluster(
        "custom",
        json!({"resourceModels": [model(1, "2", "4"), model(0, "1", "2000m")]}),
    ));
    assert_eq!(
        custom["spec"]["resourceModels"],
        json!([model(0, "0", "2"), model(1, "2", "9223372036854775807")])
    );
}

#[test]
fn a_policy_keeps_its_id_and_its_scheduler() {
    let fleet = fleet();
    let (hub, ns) = (&fleet.hub, fleet.namespace("identity"));
    let labels = || hub.get("PropagationPolicy", ns, "fixed")["metadata"]["labels"].clone();
    hub.apply(ns, &[policy("fixed", &[&service("web")], json!({}))]);
    let before = labels();
    hub.pipe("replace -n identity", &[policy("fixed", &[&service("other")], json!({}))]).ok();
    assert_eq!(labels(), before);
    hub.try_kubectl(
        "-n identity label --overwrite pp/fixed propagationpolicy.karmada.io/permanent-id=x",
    )
    .refused("cannot be changed");
    hub.try_patch("-n identity pp/fixed", json!({"spec": {"schedulerName": "other"}}))
        .refused("spec.schedulerName");
}

#[test]
fn kubectl_shows_karmadas_short_names_and_columns() {
    let fleet = fleet();
    let (hub, ns) = (&fleet.hub, fleet.namespace("columns"));
    hub.apply(ns, &with_policy(config_map("shown", json!({})), on(&["edge"])));
    hub.until_fully_applied(ns, "shown-configmap");
    let (works, work) = Hub::work_key("edge", "ConfigMap", ns, "shown");
    let cases = [
        ("cluster member1".into(), "NAME VERSION MODE READY AGE member1 v1.34.3 Push True"),
        ("clusters -o wide".into(), "AGE ZONES REGION PROVIDER API-ENDPOINT PROXY-URL"),
        (
            "pp -n columns".into(),
            "NAME CONFLICT-RESOLUTION PRIORITY AGE MATCHED CLAIMED shown Abort 0",
        ),
        ("rb -n columns".into(), "NAME SCHEDULED FULLYAPPLIED AGE shown-configmap True True"),
        (
            format!("wk -n {works} {work}"),
            &format!("NAME WORKLOAD-KIND APPLIED AGE {work} ConfigMap True"),
        ),
        ("karmada-io -n columns -o name".into(), "resourcebinding.work.karmada.io/shown-configmap"),
    ];
    for (target, expected) in cases {
        assert_contains(
            &hub.kubectl(&format!("get {target}")).split_whitespace().collect::<Vec<_>>().join(" "),
            expected,
        );
    }
    hub.kubectl("get cpp,crb");
}
