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
    let has_arrived = |member: &Member, name| member.until_present("Deployment", ns, name);
    for (member, name) in [(edge, "one"), (&fleet.member1, "two")] {
        assert!(
            revision(&has_arrived(member, name))
                > revision(&member.get("ConfigMap", ns, "settings"))
        );
    }
    // One that was missing is sent when it appears, and edits flow.
    hub.apply(ns, &[secret("login", "x"), config_map("settings", json!({"v": "2"}))]);
    edge.until_present("Secret", ns, "login");
    edge.until("ConfigMap", ns, "settings", |copy| copy["data"]["v"] == "2");

    hub.kubectl("-n needs delete deploy/two");
    fleet.member1.until_gone("ConfigMap", ns, "settings");
    edge.patch("-n needs deploy/one", json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    hub.kubectl("-n needs delete deploy/one");
    edge.until("Deployment", ns, "one", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    hub.until("ResourceBinding", ns, "settings-configmap", |binding| {
        binding["spec"]["requiredBy"].is_null()
    });
    assert!(is_managed(&edge.get("ConfigMap", ns, "settings")));
    edge.patch("-n needs deploy/one", json!({"metadata": {"finalizers": null}}));
    edge.until_gone("ConfigMap", ns, "settings");
    edge.until_gone("Secret", ns, "login");
}

#[test]
fn a_workload_waits_while_its_dependency_cannot_be_sent() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("awaited"));
    let selector = json!([{"apiVersion": "v1", "kind": "ConfigMap"}]);
    let rule = json!({"overriders": {"plaintext": [{"path": "/absent", "operator": "remove"}]}});
    let broken =
        override_policy("broken", json!({"resourceSelectors": selector, "overrideRules": [rule]}));
    hub.apply(ns, &[broken]);
    hub.until("OverridePolicy", ns, "broken", |policy| policy["status"].is_object());
    hub.apply(
        ns,
        &[
            &[config_map("settings", json!({}))],
            &with_policy(reader("web"), with_dependencies_on(&["edge"]))[..],
        ]
        .concat(),
    );
    assert_contains(
        &hub.until_rejected("edge", "Deployment", ns, "web"),
        "it waits for ConfigMap awaited/settings",
    );
    assert!(fleet.edge.get("Deployment", ns, "web").is_null());
    hub.kubectl("-n awaited delete op/broken");
    fleet.edge.until_present("Deployment", ns, "web");
}

#[test]
fn promote_brings_dependencies_along_unless_the_hub_has_different_ones() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("adopted"));
    edge.apply(
        ns,
        &[config_map("settings", json!({"v": "edge"})), secret("login", "x"), reader("web")],
    );
    hub.apply(ns, &[config_map("settings", json!({"v": "hub"}))]);
    let promote = || run(hub.cli("promote deploy/web -d -n adopted -C edge"), "");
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
        let web = with_container(
            deployment("web", 0),
            json!({"envFrom": [{"configMapRef": {"name": map}}]}),
        );
        [config_map(map, json!({"v": value})), web]
    };
    let first = release("settings-1", "1");
    hub.apply(
        ns,
        &[&first[..], &[policy("web", &[&first[1]], with_dependencies_on(&["edge", "member1"]))]]
            .concat(),
    );
    hub.until_fully_applied(ns, "web-deployment");
    let suspension = json!({"dispatchingOnClusters": {"clusterNames": ["edge"]}});
    hub.patch("-n frozen-site pp/web", json!({"spec": {"suspension": suspension}}));
    let (works, work) = Hub::work_key("edge", "ConfigMap", ns, "settings-1");
    hub.until_condition("Work", &works, &work, "Dispatching", "False");

    hub.apply(ns, &release("settings-2", "2"));
    hub.kubectl("-n frozen-site delete configmap/settings-1");
    fleet.member1.until_gone("ConfigMap", ns, "settings-1");
    let behind = hub.until_condition("ResourceBinding", ns, "web-deployment", "InSync", "False");
    assert_contains(text(&behind["message"]), "(in cluster edge)");
    assert_contains(&run(hub.cli("status -n frozen-site"), "").ok(), "Held");
    assert!(is_managed(&edge.get("ConfigMap", ns, "settings-1")));
    assert!(edge.get("ConfigMap", ns, "settings-2").is_null());

    hub.patch("-n frozen-site pp/web", json!({"spec": {"suspension": null}}));
    edge.until_present("ConfigMap", ns, "settings-2");
    edge.until_gone("ConfigMap", ns, "settings-1");
    hub.until("ResourceBinding", ns, "web-deployment", |binding| {
        condition(binding, "InSync").is_null()
    });
}
