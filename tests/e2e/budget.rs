//! What one workload costs.

use flotilla_bench::propagation;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// Waits for what earlier tests left to finish going.
fn until_quiet(fleet: &Federation) {
    let is_settled = |objects: Vec<Value>| !objects.iter().any(is_deleting);
    until(|| is_settled(fleet.hub.list("Work", "")));
    until(|| fleet.members().iter().all(|member| is_settled(member.list("Namespace", ""))));
}

#[test]
fn a_deployment_on_three_clusters_costs_ten_hub_writes_at_most_and_one_request_to_each() {
    const WORKLOADS: u64 = 20;
    let fleet = exclusive_federation(&["member1", "member2", "edge"]);
    let members = fleet.members().map(|member| (member.name.clone(), member.client.clone()));
    let federation = propagation::Federation::of(fleet.hub.client.clone(), members.into(), vec![]);
    let federation = block_on(federation).unwrap();
    until_quiet(&fleet);
    let run = block_on(propagation::Run::begin(&federation)).unwrap();
    let tunnels = fleet.edge.proxy().tunnels();

    let burst = block_on(run.burst(WORKLOADS as u32)).unwrap();
    // The exclusive federation records every event, which only a larger burst would drop.
    assert!((9 * WORKLOADS..=10 * WORKLOADS).contains(&burst.hub.writes), "{:?}", burst.hub);
    assert!(burst.hub.reads * 10 < WORKLOADS, "{:?}", burst.hub);
    let to_members = burst.members.iter().map(|requests| (requests.all_writes(), requests.reads));
    assert_eq!(Vec::from_iter(to_members), [(WORKLOADS, 0); 3]);
    assert_eq!(fleet.edge.proxy().tunnels(), tunnels, "a request opened a tunnel of its own");

    block_on(federation.clear()).unwrap();
    until(|| fleet.member1.list("Deployment", &federation.namespace).is_empty());
}

#[test]
fn the_benchmark_refuses_at_once_what_it_could_not_measure() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member) = (&fleet.hub.client, &fleet.member1.client);
    let cases = [
        (hub, "nosuch", vec![], "the hub has no Cluster nosuch"),
        (hub, "member1", vec![u32::MAX], "cannot observe the process"),
        (member, "member1", vec![], "is --hub that of a running hub?"),
    ];
    for (hub, name, pids, expected) in cases {
        let members = vec![(name.into(), member.clone())];
        let error =
            block_on(propagation::Federation::of(hub.clone(), members, pids)).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn retrying_a_rejected_manifest_does_not_rewrite_the_others_in_its_work() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("half-rejected"));
    let invalid = with_spec(service("bad"), json!({"type": "Sideways"}));
    let manifests = [deployment("good", 1), invalid].map(|object| in_namespace(object, ns));
    let counts = || (member.writes(&["deployments"]), member.writes(&["services"]));
    until_quiet(&fleet);
    hub.apply("karmada-es-member1", &[work(ns, &manifests)]);
    hub.object("Work", "karmada-es-member1", ns).until_condition("Applied", "False");

    let before = counts();
    let after = until_it(counts, |now| now.1 >= before.1 + 2);
    assert_eq!(after.0, before.0);
    member.patch("-n half-rejected deploy/good", json!({"spec": {"replicas": 5}}));
    member.object("Deployment", ns, "good").until_field("/spec/replicas", 1);
    hub.kubectl("-n karmada-es-member1 delete work/half-rejected");
}
