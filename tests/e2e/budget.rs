//! What one workload costs.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// Waits for what earlier tests left to finish going.
fn until_quiet(yard: &Federation) {
    let is_settled = |objects: Vec<Value>| {
        objects.iter().all(|it| it["metadata"]["deletionTimestamp"].is_null())
    };
    until(|| is_settled(yard.hub.list("Work", "")));
    until(|| yard.members().iter().all(|member| is_settled(member.list("Namespace", ""))));
}

#[test]
fn a_deployment_on_three_clusters_costs_ten_hub_writes_at_most_and_one_request_to_each() {
    const WORKLOADS: u64 = 10;
    const KINDS: [&str; 5] =
        ["deployments", "resourcebindings", "works", "propagationpolicies", "clusters"];
    let yard = yard(&["member1", "member2", "edge"]);
    let (hub, ns) = (&yard.hub, yard.namespace("budget"));
    hub.apply(
        ns,
        &[policy(
            "all",
            &[],
            json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]}),
        )],
    );
    let deliver = |names: &[String]| {
        hub.pipe("create -n budget", &Vec::from_iter(names.iter().map(|name| deployment(name, 3))))
            .ok();
        names.iter().for_each(|name| hub.until_fully_applied(ns, &format!("{name}-deployment")));
    };
    let requests = |member: &Member| {
        member.writes(&["deployments"]) + member.requests(&["GET", "LIST"], &["deployments"])
    };
    let counts = || (hub.writes(&KINDS), yard.members().map(requests), yard.edge.proxy().tunnels());
    deliver(&["warm-up".into()]);
    until_quiet(&yard);
    // Whatever joining set in motion has ended once the counts stand still.
    let (before, _) = until_it(|| (counts(), counts()), |(first, second)| first == second);

    deliver(&Vec::from_iter((0..WORKLOADS).map(|number| format!("web-{number}"))));
    let after = counts();
    let hub_writes = after.0 - before.0 - WORKLOADS;
    assert!(hub_writes <= 10 * WORKLOADS, "{hub_writes} hub writes for {WORKLOADS} workloads");
    assert_eq!(after.1, before.1.map(|count| count + WORKLOADS));
    assert_eq!(after.2, before.2, "a request opened a tunnel of its own");
}

#[test]
fn retrying_a_rejected_manifest_does_not_rewrite_the_others_in_its_work() {
    let yard = yard(&["member1"]);
    let (hub, member, ns) = (&yard.hub, &yard.member1, yard.namespace("half-rejected"));
    let placed = |object| merged(object, json!({"metadata": {"namespace": ns}}));
    let invalid = merged(service("bad"), json!({"spec": {"type": "Sideways"}}));
    let manifests = [placed(deployment("good", 1)), placed(invalid)];
    let counts = || (member.writes(&["deployments"]), member.writes(&["services"]));
    until_quiet(&yard);
    hub.apply("karmada-es-member1", &[work(ns, &manifests)]);
    hub.until_condition("Work", "karmada-es-member1", ns, "Applied", "False");

    let before = counts();
    let after = until_it(counts, |now| now.1 >= before.1 + 2);
    assert_eq!(after.0, before.0);
    member.patch("-n half-rejected deploy/good", json!({"spec": {"replicas": 5}}));
    member.until("Deployment", ns, "good", |copy| copy["spec"]["replicas"] == 1);
    hub.kubectl("-n karmada-es-member1 delete work/half-rejected");
}
