//! The webhook's defaults and checks, and what kubectl shows of each kind.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const ID: &str = "propagationpolicy.karmada.io/permanent-id";

fn try_create(object: Value) -> Outcome {
    shared_federation().hub.pipe("create --dry-run=server -o json -n default", &[object])
}

fn created(object: Value) -> Value {
    try_create(object).json()
}

#[test]
fn a_script_that_does_not_compile_is_refused() {
    try_create(customization("bad", "example.com", json!({"healthInterpretation": "function ("})))
        .refused("ResourceInterpreterCustomization bad: InterpretHealth");
}

#[test]
fn defaults_show_in_the_reply() {
    let divided =
        policy("plain", &[&service("web")], json!({"placement": {"replicaScheduling": {}}}));
    let policy = created(labelled(divided, json!({ID: "copied"})));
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
    let finalizers = json!(["karmada.io/propagation-policy-controller"]);
    assert_eq!(policy["metadata"]["finalizers"], finalizers);

    let plain = json!({"zone": "a", "taints": [{"key": "k", "effect": "NoExecute"}]});
    let spec = &created(cluster("plain", plain))["spec"];
    assert_eq!((&spec["zone"], &spec["zones"]), (&Value::Null, &json!(["a"])));
    assert!(spec["taints"][0]["timeAdded"].is_string());
    let memory = json!({"name": "memory", "min": "16Gi", "max": "32Gi"});
    assert_eq!(spec["resourceModels"][2]["ranges"][1], memory);
    let models = json!({"resourceModels": [model(1, "2", "4"), model(0, "1", "2000m")]});
    let completed = json!([model(0, "0", "2"), model(1, "2", "9223372036854775807")]);
    assert_eq!(created(cluster("custom", models))["spec"]["resourceModels"], completed);
}

#[test]
fn a_policy_keeps_its_id_and_its_scheduler() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("identity"));
    let labels = || hub.get("PropagationPolicy", ns, "fixed")["metadata"]["labels"].clone();
    hub.apply(ns, &[policy("fixed", &[&service("web")], json!({}))]);
    let before = labels();
    // kubectl reads the version first, so the hub's write of the status can come between.
    let other = [policy("fixed", &[&service("other")], json!({}))];
    until_success(|| hub.pipe("replace -n identity", &other));
    assert_eq!(labels(), before);
    hub.try_kubectl(&format!("-n identity label --overwrite pp/fixed {ID}=x"))
        .refused("cannot be changed");
    hub.try_patch("-n identity pp/fixed", json!({"spec": {"schedulerName": "other"}}))
        .refused("spec.schedulerName");
}

#[test]
fn kubectl_shows_karmadas_short_names_and_columns() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("columns"));
    hub.deliver(ns, empty_map("shown"), on(&["edge"]));
    let work = hub.work("edge", "ConfigMap", ns, "shown").name;
    let cases = [
        ("cluster member1".into(), "NAME VERSION MODE READY AGE CORDON member1 v1.34.3 Push True"),
        ("clusters -o wide".into(), "AGE ZONES REGION PROVIDER API-ENDPOINT PROXY-URL"),
        (
            "pp -n columns".into(),
            "NAME CONFLICT-RESOLUTION PRIORITY AGE MATCHED CLAIMED READY shown Abort 0",
        ),
        ("rb -n columns".into(), "NAME SCHEDULED FULLYAPPLIED AGE shown-configmap True True"),
        (
            format!("wk -n karmada-es-edge {work}"),
            &format!("NAME WORKLOAD-KIND APPLIED AGE {work} ConfigMap True"),
        ),
        ("karmada-io -n columns -o name".into(), "resourcebinding.work.karmada.io/shown-configmap"),
    ];
    for (target, expected) in cases {
        let table = hub.kubectl(&format!("get {target}"));
        assert_contains(&Vec::from_iter(table.split_whitespace()).join(" "), expected);
    }
    hub.kubectl("get cpp,crb");
}
