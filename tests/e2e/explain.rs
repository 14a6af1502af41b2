//! Asking why: `explain` and `status`.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn explain_gives_the_policies_each_clusters_reason_and_what_the_members_said() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("explained"));
    let sources = json!([{"secretRef": {"name": "login"}}, {"configMapRef": {"name": "absent"}}]);
    let web = with_container(deployment("web", 3), json!({"envFrom": sources}));
    let weights = [("member1", 2), ("edge", 1)]
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
    let division = json!({"placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": weights}}}});
    let winner =
        policy("winner", &[&web], merged(with_dependencies_on(&["member1", "edge"]), division));
    let tag = overriding_in("edge", "tag", adding_label("a", "b"));
    let loser = policy("loser", &[&web], json!({"priority": -1}));
    hub.apply(ns, &[winner, loser, tag, secret("login", "hunter2"), web]);
    hub.kubectl("-n explained rollout status deploy/web");
    let explain = |arguments: &str| hub.run_cli(&format!("explain {arguments}"));

    let tree = explain("deploy/web -n explained").ok();
    let lines = [
        "Policy: PropagationPolicy winner",
        "not PropagationPolicy loser: the winner claimed it first",
        "member1: 2 replicas",
        "weight 2 of 3",
        "overrides: OverridePolicy tag",
        "says: applied, healthy, 2 of 2 ready",
        "not member2: not in clusterNames",
        "Secret explained/login: sent with it",
        "ConfigMap explained/absent: not sent",
    ];
    assert_contains_all(&tree, &lines);
    let data = explain("-n explained secret login -o json").ok();
    assert!(!data.contains("aHVudGVyMg"));
    let data: Value = serde_json::from_str(&data).unwrap();
    assert_eq!(data["requiredBy"][0]["name"], "web-deployment");
    explain("pp.spec.propagateDeps").says("FIELD: propagateDeps");
    explain("deploy/absent -n explained").refused_in_one_line("has no Deployment named \"absent\"");

    // A tenant may not list Clusters, and gets what the binding records.
    hub.grant_role(ns, "tenant", "view");
    until(|| hub.may(ns, "tenant", "get", "ResourceBinding"));
    let tree = explain("deploy/web -n explained --as=tenant").stdout;
    let lines = ["PropagationPolicy winner", "edge: 1 replica", "you may not list clusters"];
    assert_contains_all(&tree, &lines);
}

#[test]
fn explain_tells_where_a_namespace_on_demand_holds_something() {
    let (fleet, ns) = (shared_federation(), "demanded");
    let hub = &fleet.hub;
    hub.apply(ns, &[labelled(namespace(ns), json!({"flotilla.io/on-demand": "true"}))]);
    hub.deliver(ns, empty_map("settings"), on(&["edge"]));
    let lines = [
        "why: it goes on demand, and holds something there",
        "not member1, member2: it goes on demand, and holds nothing there",
    ];
    assert_contains_all(&hub.run_cli("explain ns/demanded").ok(), &lines);
}

#[test]
fn status_shows_each_cluster_and_whatever_needs_attention() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("surveyed"));
    fleet.edge.apply(ns, &[empty_map("taken")]);
    let broken = with_image(deployment("sick", 1), "broken");
    let objects =
        [(empty_map("lost"), "absent"), (empty_map("taken"), "edge"), (broken, "member1")];
    hub.apply(ns, &objects.map(|(object, cluster)| with_policy(object, on(&[cluster]))).concat());
    hub.until_health(ns, "sick-deployment", "Unhealthy");
    hub.binding(ns, "taken-configmap").until_set("/status/aggregatedStatus/0/appliedMessage");
    hub.object("PropagationPolicy", ns, "lost").until_set("/status/warnings");

    let screen = hub.run_cli("status -n surveyed").ok();
    let words = Vec::from_iter(screen.split_whitespace()).join(" ");
    let parts = [
        "Clusters: 3 of 3 ready. Objects: 3. Problems: 4.",
        "edge Ready via http://127.0.0.1:",
        "member1 Ready directly 1/1 1",
        "░ ",
        "Unscheduled ConfigMap surveyed/lost 0/3 clusters",
        "Unapplied ConfigMap surveyed/taken edge",
        "Unhealthy Deployment surveyed/sick member1",
        "ImagePullBackOff: cannot pull broken",
        "Misconfigured PropagationPolicy surveyed/lost no cluster is named absent",
    ];
    assert_contains_all(&words, &parts);
}
