//! Asking what if: `plan`.

use std::collections::BTreeMap;

use flotilla_control::Query;
use flotilla_insight::Reader;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn plan(hub: &Hub, arguments: &str, objects: &[Value]) -> Outcome {
    hub.pipe_cli(&format!("plan {arguments}"), objects)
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
            copies.insert(key, flotilla_planner::render::without_managed_metadata(manifest));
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
    let web = |replicas, clusters| {
        let web = reading_map(deployment("web", replicas), "settings");
        with_policy(web, divided(with_dependencies_on(clusters)))
    };
    let settings = |data| config_map("settings", data);
    let first =
        [[namespace(ns), settings(json!({"a": "1", "b": "2"}))], web(2, &["member1", "member2"])]
            .concat();
    let actions = plan_and_apply(&fleet, ns, &first);
    let creations = actions.iter().filter(|action| action.starts_with("create"));
    assert_eq!(creations.count(), 7, "{actions:?}");
    assert_eq!(plan(&fleet.hub, "-n planned", &first).ok(), "No cluster would change.\n");

    let tag =
        json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
    let newer = overriding_in("member2", "newer", tag);
    let second = [[newer, settings(json!({"a": "1"}))], web(4, &["member2", "edge"])].concat();
    let shown = plan(&fleet.hub, "-n planned", &second).stdout;
    let lines = [
        "Deployment planned/web: member1=1 member2=1 -> edge=2 member2=2",
        "  delete in member1",
        "-  replicas: 1",
        "image: nginx:2",
        "Plan: 2 to create, 2 to update, 2 to delete.",
    ];
    assert_contains_all(&shown, &lines);
    plan_and_apply(&fleet, ns, &second);
    fleet.edge.object("Deployment", ns, "web").until_field("/spec/replicas", 2);
    fleet.member1.until_gone("ConfigMap", ns, "settings");
}

#[test]
fn plan_masks_secrets_foresees_a_cluster_edit_and_names_what_it_cannot_use() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("foreseen"));
    let by_label =
        json!({"labelSelector": {"matchExpressions": [{"key": ns, "operator": "DoesNotExist"}]}});
    let spec = json!({"placement": {"clusterAffinity": by_label}});
    hub.deliver(ns, secret("login", "hunter2"), spec);
    let edge = labelled(cluster("edge", json!({"syncMode": "Push"})), json!({ns: "yes"}));
    let shown = plan(hub, "-n foreseen", &[secret("login", "hunter3"), edge]).stdout;
    let lines = [
        "edge member1 member2 -> member1 member2",
        "delete in edge",
        "update in member1, member2",
        "*** (after)",
    ];
    assert_contains_all(&shown, &lines);

    let mistyped =
        policy("typo", &[&merged(service("web"), json!({"kind": "Servise"}))], on(&["egde"]));
    let warned = plan(hub, "-n foreseen", &[mistyped]).ok();
    assert_contains_all(&warned, &["the selector for Servise", "no cluster is named egde"]);

    let fine = empty_map("fine");
    let cases = [
        (
            merged(secret("login", "hunter3"), json!({"colour": "red"})),
            "standard input:4: Secret foreseen/login: ",
        ),
        (with_spec(deployment("new", 1), json!({"replica": 2})), "unknown field \"spec.replica\""),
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
    hub.deliver(ns, empty_map("map"), in_order(&["edge", "member1"]));
    let Outcome { stdout, stderr, .. } = plan(hub, "--summary", &[evicting("storm", "edge")]);
    assert!(stdout.contains("ConfigMap plan-taint/map: edge -> member1"), "{stdout}{stderr}");
}

#[test]
fn a_kind_that_goes_after_discovery_does_not_fail_a_plan() {
    const GROUP: &str = "fleeting.test";
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("plan-fleeting"));
    hub.create("", &[widget_crd(GROUP)]);
    let kind = format!("Widget.{GROUP}");
    until(|| hub.api(&kind).is_some());
    let widgets = hub.api(&kind).unwrap();
    hub.apply(ns, &[policy("one", &[&widget(GROUP, "one")], on(&["edge"]))]);
    let mut reader = block_on(Reader::new(&hub.client, |_| {})).unwrap();
    assert!(reader.catalog.preferred(GROUP, "Widget").is_some());

    hub.kubectl(&format!("delete crd/widgets.{GROUP}"));
    let list = || block_on(widgets.list::<Value>(&Query::default()));
    until(|| list().is_err_and(|error| error.code() == Some(404)));
    let planned = block_on(flotilla_insight::plan::plan(&mut reader, &[]));
    assert!(planned.is_ok(), "{:?}", planned.err());
    hub.kubectl("-n plan-fleeting delete pp/one");
}
