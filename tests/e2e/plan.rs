//! Asking what if: `plan`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn plan(hub: &Hub, arguments: &str, objects: &[Value]) -> Outcome {
    let documents = Vec::from_iter(objects.iter().map(|object| format!("---\n{object}\n")));
    run(hub.cli(&format!("plan -f - {arguments}")), &documents.concat())
}

/// What each member is told to hold in one namespace, by cluster, kind and name.
type Copies = BTreeMap<[String; 3], Value>;

fn copies(hub: &Hub, namespace: &str) -> Copies {
    let mut copies = Copies::new();
    for mut work in hub.list("Work", "") {
        let manifest = work["spec"]["workload"]["manifests"][0].take();
        let (kind, metadata) = (text(&manifest["kind"]), &manifest["metadata"]);
        if metadata["namespace"] == namespace
            || (kind == "Namespace" && metadata["name"] == namespace)
        {
            let cluster = text(&work["metadata"]["namespace"]).trim_start_matches("karmada-es-");
            let key = [cluster, kind, text(&metadata["name"])].map(String::from);
            copies.insert(key, flotilla_planner::render::unmarked(manifest));
        }
    }
    copies
}

/// Plans, applies, and waits until the Works are exactly what the plan said. Returns its actions.
fn plan_and_apply(fleet: &Federation, namespace: &str, objects: &[Value]) -> Vec<String> {
    let (hub, mut expected) = (&fleet.hub, copies(&fleet.hub, namespace));
    let before = expected.clone();
    let planned = plan(hub, &format!("-n {namespace} -o json"), objects);
    assert_eq!(planned.status.code(), Some(1), "{}", planned.stderr);
    assert_eq!(copies(hub, namespace), before, "the plan wrote something");
    let mut actions = Vec::new();
    for change in
        serde_json::from_str::<Value>(&planned.stdout).unwrap()["changes"].as_array().unwrap()
    {
        let key = [&change["cluster"], &change["object"]["kind"], &change["object"]["name"]]
            .map(|field| text(field).to_owned());
        actions.push(format!("{} {} in {}", text(&change["action"]), key[1], key[0]));
        assert_eq!(expected.remove(&key).unwrap_or_default(), change["before"]);
        expected.extend(change["after"].is_object().then(|| (key, change["after"].clone())));
    }
    hub.apply(namespace, objects);
    until_it(|| copies(hub, namespace), |now| *now == expected);
    actions
}

#[test]
fn what_plan_predicts_is_what_applying_then_does() {
    let fleet = shared_federation();
    let ns = "planned";
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns}});
    let web = |replicas| {
        with_container(
            deployment("web", replicas),
            json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}),
        )
    };
    let divided = |clusters| {
        merged(
            with_dependencies_on(clusters),
            json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}}),
        )
    };
    let settings = |data| config_map("settings", data);
    let first = [
        [namespace, settings(json!({"a": "1", "b": "2"}))],
        with_policy(web(2), divided(&["member1", "member2"])),
    ]
    .concat();
    let actions = plan_and_apply(&fleet, ns, &first);
    assert_eq!(
        actions.iter().filter(|action| action.starts_with("create")).count(),
        7,
        "{actions:?}"
    );
    assert_eq!(plan(&fleet.hub, "-n planned", &first).ok(), "No cluster would change.\n");

    let tag =
        json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
    let newer = override_policy(
        "newer",
        json!({"overrideRules": [{"targetCluster": {"clusterNames": ["member2"]}, "overriders": tag}]}),
    );
    let second =
        [[newer, settings(json!({"a": "1"}))], with_policy(web(4), divided(&["member2", "edge"]))]
            .concat();
    let shown = plan(&fleet.hub, "-n planned", &second).stdout;
    let lines = [
        "Deployment planned/web: member1=1 member2=1 -> edge=2 member2=2",
        "  delete in member1",
        "-  replicas: 1",
        "image: nginx:2",
        "Plan: 2 to create, 2 to update, 2 to delete.",
    ];
    lines.iter().for_each(|line| assert_contains(&shown, line));
    plan_and_apply(&fleet, ns, &second);
    fleet.edge.until("Deployment", ns, "web", |copy| copy["spec"]["replicas"] == 2);
    fleet.member1.until_gone("ConfigMap", ns, "settings");
}

#[test]
fn plan_masks_secrets_foresees_a_cluster_edit_and_names_what_it_cannot_use() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("foreseen"));
    let by_label =
        json!({"labelSelector": {"matchExpressions": [{"key": ns, "operator": "DoesNotExist"}]}});
    hub.apply(
        ns,
        &with_policy(
            secret("login", "hunter2"),
            json!({"placement": {"clusterAffinity": by_label}}),
        ),
    );
    hub.until_fully_applied(ns, "login-secret");
    let labelled = merged(
        cluster("edge", json!({"syncMode": "Push"})),
        json!({"metadata": {"labels": {ns: "yes"}}}),
    );
    let shown = plan(hub, "-n foreseen", &[secret("login", "hunter3"), labelled]).stdout;
    let lines = [
        "edge member1 member2 -> member1 member2",
        "delete in edge",
        "update in member1, member2",
        "*** (after)",
    ];
    lines.iter().for_each(|line| assert_contains(&shown, line));

    let mistyped =
        policy("typo", &[&merged(service("web"), json!({"kind": "Servise"}))], on(&["egde"]));
    let warned = plan(hub, "-n foreseen", &[mistyped]).ok();
    ["the selector for Servise", "no cluster is named egde"]
        .iter()
        .for_each(|line| assert_contains(&warned, line));

    let fine = config_map("fine", json!({}));
    let cases = [
        (
            merged(secret("login", "hunter3"), json!({"colour": "red"})),
            "standard input:4: Secret foreseen/login: ",
        ),
        (
            merged(deployment("new", 1), json!({"spec": {"replica": 2}})),
            "unknown field \"spec.replica\"",
        ),
        (widget("unknown.example.com", "w"), "standard input:4: the hub does not serve Widget"),
    ];
    for (object, expected) in cases {
        let outcome = plan(hub, "-n foreseen", &[fine.clone(), object]);
        assert_eq!(outcome.status.code(), Some(2));
        let all = outcome.refused_in_one_line(expected) + &shown;
        assert!(!all.contains("hunter") && !all.contains("aHVudGVy"), "{all}");
    }
}

#[test]
fn a_taint_policy_that_would_evict_shows_as_a_move() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("plan-taint"));
    hub.apply(ns, &with_policy(config_map("map", json!({})), in_order(&["edge", "member1"])));
    hub.until_fully_applied(ns, "map-configmap");
    let spec = json!({
        "targetClusters": {"clusterNames": ["edge"]},
        "addOnConditions": [{"conditionType": "Ready", "operator": "In", "statusValues": ["True"]}],
        "taints": [{"key": "storm", "effect": "NoExecute"}],
    });
    let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "storm"}, "spec": spec});
    assert_contains(
        &plan(hub, "--summary", &[policy]).stdout,
        "ConfigMap plan-taint/map: edge -> member1",
    );
}
