//! What goes with a workload, and in what order.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn reader(name: &str) -> Value {
    let sources = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]);
    with_container(deployment(name, 0), json!({"envFrom": sources}))
}

#[test]
fn a_dependency_arrives_first_follows_its_users_and_leaves_after_the_last() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("needs"));
    let users = [
        with_policy(reader("one"), with_dependencies_on(&["edge"])),
        with_policy(reader("two"), with_dependencies_on(&["edge", "member1"])),
    ];
    hub.apply(ns, &[&[config_map("settings", json!({"v": "1"}))], &users.concat()[..]].concat());
    for (member, name) in [(edge, "one"), (&fleet.member1, "two")] {
        let user = member.until_present("Deployment", ns, name);
        assert!(revision(&user) > revision(&member.get("ConfigMap", ns, "settings")));
    }
    // One that was missing is sent when it appears, and edits flow.
    hub.apply(ns, &[secret("login", "x"), config_map("settings", json!({"v": "2"}))]);
    edge.until_present("Secret", ns, "login");
    edge.object("ConfigMap", ns, "settings").until_field("/data/v", "2");

    hub.kubectl("-n needs delete deploy/two");
    fleet.member1.until_gone("ConfigMap", ns, "settings");
    edge.set_finalizers("-n needs deploy/one", &["example.com/slow"]);
    hub.kubectl("-n needs delete deploy/one");
    edge.object("Deployment", ns, "one").until_deleting();
    hub.binding(ns, "settings-configmap").until_field("/spec/requiredBy", Value::Null);
    assert!(is_managed(&edge.get("ConfigMap", ns, "settings")));
    edge.set_finalizers("-n needs deploy/one", &[]);
    edge.until_gone("ConfigMap", ns, "settings");
    edge.until_gone("Secret", ns, "login");
}

#[test]
fn a_workload_waits_while_its_dependency_cannot_be_sent() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("awaited"));
    let broken =
        overriding("broken", json!({"plaintext": [{"path": "/absent", "operator": "remove"}]}));
    hub.apply_override(ns, selecting(broken, json!({"apiVersion": "v1", "kind": "ConfigMap"})));
    let spec = with_dependencies_on(&["edge"]);
    hub.propagate_after(ns, &[empty_map("settings")], reader("web"), spec);
    hub.until_rejected("edge", "Deployment", ns, "web", "it waits for ConfigMap awaited/settings");
    assert!(!fleet.edge.has("Deployment", ns, "web"));
    hub.kubectl("-n awaited delete op/broken");
    fleet.edge.until_present("Deployment", ns, "web");
}

#[test]
fn promote_brings_dependencies_along_unless_the_hub_has_different_ones() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("adopted"));
    let settings = |value| config_map("settings", json!({"v": value}));
    edge.apply(ns, &[settings("edge"), secret("login", "x"), reader("web")]);
    hub.apply(ns, &[settings("hub")]);
    let promote = || hub.run_cli("promote deploy/web -d -n adopted -C edge");
    promote().refused_in_one_line("the hub has a different ConfigMap adopted/settings");
    hub.kubectl("-n adopted delete cm/settings");
    let before = edge.get("Secret", ns, "login");
    promote().ok();
    hub.until_fully_applied(ns, "web-deployment");
    assert_eq!(uid(&edge.until("Secret", ns, "login", is_managed)), uid(&before));
    assert_eq!(hub.get("ConfigMap", ns, "settings")["data"]["v"], "edge");
}

#[test]
fn a_suspended_copy_keeps_the_dependencies_that_it_names_as_they_are() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("frozen-site"));
    let release = |map: &str, value: &str| {
        [config_map(map, json!({"v": value})), reading_map(deployment("web", 0), map)]
    };
    let [settings, web] = release("settings-1", "1");
    hub.propagate_after(ns, &[settings], web, with_dependencies_on(&["edge", "member1"]));
    hub.until_fully_applied(ns, "web-deployment");
    let suspension = json!({"dispatchingOnClusters": {"clusterNames": ["edge"]}});
    hub.patch("-n frozen-site pp/web", json!({"spec": {"suspension": suspension}}));
    hub.work("edge", "ConfigMap", ns, "settings-1").until_condition("Dispatching", "False");

    hub.apply(ns, &release("settings-2", "2"));
    hub.kubectl("-n frozen-site delete configmap/settings-1");
    fleet.member1.until_gone("ConfigMap", ns, "settings-1");
    hub.binding(ns, "web-deployment").until_false("InSync", "(in cluster edge)");
    hub.run_cli("status -n frozen-site").says("Held");
    assert!(is_managed(&edge.get("ConfigMap", ns, "settings-1")));
    assert!(!edge.has("ConfigMap", ns, "settings-2"));

    hub.patch("-n frozen-site pp/web", json!({"spec": {"suspension": null}}));
    edge.until_present("ConfigMap", ns, "settings-2");
    edge.until_gone("ConfigMap", ns, "settings-1");
    hub.binding(ns, "web-deployment").until_no_condition("InSync");
}
