use flotilla_harness::{claimant, is_deleting, manifests::*};
use flotilla_hub::controllers::policy_status;
use serde_json::{Value, json};

use crate::environment::{Environment, condition, run, run_propagation};

/// Reports, as a member's worker would, that a Deployment's Work is applied and has this status.
fn report(hub: &Environment, cluster: &str, namespace: &str, name: &str, status: Value) {
    report_entry(hub, cluster, namespace, name, json!({"health": "Healthy", "status": status}));
}

fn report_entry(hub: &Environment, cluster: &str, namespace: &str, name: &str, entry: Value) {
    let work = hub.work(cluster, "Deployment", namespace, name);
    let generation = work.until_present()["metadata"]["generation"].take();
    let applied = merged(condition("Applied", "True"), json!({"observedGeneration": generation}));
    let identifier = json!({"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments", "namespace": namespace, "name": name});
    let entry = merged(entry, json!({"identifier": identifier}));
    let status = json!({"conditions": [applied], "manifestStatuses": [entry]});
    hub.set_status("Work", &work.namespace, &work.name, status);
}

#[test]
fn replicas_are_divided_and_the_members_statuses_add_up() {
    let hub = run_propagation();
    let (ns, clusters) = (hub.namespace("divided"), ["east", "west"]);
    clusters.iter().for_each(|name| hub.add_cluster(name));
    hub.create(ns, &with_policy(deployment("web", 4), divided(json!({}))));
    for cluster in clusters {
        hub.work(cluster, "Deployment", ns, "web")
            .until_field("/spec/workload/manifests/0/spec/replicas", 2);
    }
    clusters.iter().for_each(|cluster| report(&hub, cluster, ns, "web", rolled_out(2)));
    hub.until_fully_applied(ns, "web-deployment");
    hub.object("Deployment", ns, "web").until_field("/status/readyReplicas", 4);
}

#[test]
fn a_moved_workloads_old_work_stays_until_the_new_one_is_healthy() {
    let hub = run_propagation();
    let ns = hub.namespace("moved");
    ["old", "new"].iter().for_each(|name| hub.add_cluster(name));
    hub.create(ns, &with_policy(deployment("web", 1), on(&["old"])));
    report(&hub, "old", ns, "web", rolled_out(1));
    hub.until_fully_applied(ns, "web-deployment");

    hub.patch("-n moved pp/web", json!({"spec": on(&["new"])}));
    let moving = hub.binding(ns, "web-deployment").until_condition("Settled", "False");
    let work = hub.work("old", "Deployment", ns, "web");
    assert_eq!(moving["reason"], "AwaitingReplacement");
    assert!(!is_deleting(&work.get()));
    report(&hub, "new", ns, "web", rolled_out(1));
    work.until_deleting();
}

#[test]
fn a_policy_is_ready_only_on_known_health_and_again_after_an_edit_that_changes_nothing() {
    let hub = run_propagation();
    let ns = hub.namespace("ready");
    hub.add_cluster("one");
    hub.create(ns, &with_policy(deployment("web", 1), json!({})));
    let policy = hub.object("PropagationPolicy", ns, "web");
    report_entry(&hub, "one", ns, "web", json!({"health": "Unknown"}));
    policy.until_message("Ready", "one has yet to report Deployment ready/web as healthy");
    report(&hub, "one", ns, "web", rolled_out(1));
    policy.until_condition("Ready", "True");

    hub.patch("-n ready pp/web", json!({"spec": {"dependentOverrides": []}}));
    let generation = policy.get()["metadata"]["generation"].take();
    policy.until_field("/status/conditions/0/observedGeneration", generation);
    policy.until_condition("Ready", "True");
}

#[test]
fn an_overrides_first_status_waits_until_its_kinds_are_listed() {
    let hub = run_propagation();
    let ns = hub.namespace("unlisted");
    hub.add_cluster("any");
    hub.create(ns, &with_policy(empty_map("map"), json!({})));
    hub.until_present("ResourceBinding", ns, "map-configmap");
    drop(hub);

    let hub = run(&[policy_status::register]);
    hub.create(ns, &[overriding("all", adding_label("a", "b"))]);
    let stored =
        hub.object("OverridePolicy", ns, "all").until_field("/status/observedGeneration", 1);
    assert_eq!(stored["status"]["matched"], 1);
}

#[test]
fn a_damaged_scheduling_annotation_gets_a_warning() {
    let hub = run_propagation();
    let ns = hub.namespace("damaged");
    hub.add_cluster("only");
    hub.create(ns, &with_policy(empty_map("map"), json!({})));
    hub.until_present("ResourceBinding", ns, "map-configmap");
    hub.kubectl("-n damaged annotate --overwrite rb/map-configmap flotilla.io/schedule={");
    assert!(hub.until_event(ns, "map-configmap", "DecodeFailed").contains("unreadable"));
}

#[test]
fn the_best_policy_claims_and_keeps_its_claim_until_it_goes() {
    let hub = run_propagation();
    let ns = hub.namespace("claims");
    let contested = hub.object("ConfigMap", ns, "contested");
    let [map, first, second] = ["contested", "first", "second"].map(empty_map);
    let ranked = |priority| json!({"priority": priority});
    let global = cluster_policy("claims-global", &[&map], ranked(99));
    hub.create(ns, &[global, policy("low", &[&map], ranked(1))]);
    // Once a policy has acted on something, the hub knows it and those before it.
    hub.create(ns, &[policy("high", &[&map, &first], ranked(2)), first]);
    hub.until_present("ResourceBinding", ns, "first-configmap");
    hub.create(ns, std::slice::from_ref(&map));
    hub.until_present("ResourceBinding", ns, "contested-configmap");
    hub.create(ns, &[policy("highest", &[&map, &second], ranked(3)), second]);
    hub.until_present("ResourceBinding", ns, "second-configmap");
    assert_eq!(claimant(&contested.get()), "high");

    hub.object("PropagationPolicy", ns, "highest").until_set("/metadata/finalizers");
    hub.kubectl("-n claims delete pp/high");
    assert_eq!(claimant(&contested.get()), "highest");
    hub.kubectl("-n claims delete pp/low pp/highest");
    assert_eq!(claimant(&contested.get()), "claims-global");
}

#[test]
fn a_lazy_policy_waits_for_an_edit_and_a_preempting_one_does_not() {
    let hub = run_propagation();
    let ns = hub.namespace("lazy");
    ["first", "second"].iter().for_each(|name| hub.add_cluster(name));
    let map = config_map("map", json!({"v": "1"}));
    let lazy = merged(on(&["first"]), json!({"activationPreference": "Lazy"}));
    hub.create(ns, &with_policy(map.clone(), lazy));
    let lazy_policy = hub.object("PropagationPolicy", ns, "map");
    lazy_policy.until_field("/status/claimed", 1);
    assert!(hub.list("ResourceBinding", ns).is_empty());
    hub.patch("-n lazy cm/map", json!({"data": {"v": "2"}}));
    hub.until_placed(ns, "map-configmap", "first");

    let bold = merged(on(&["second"]), json!({"preemption": "Always", "priority": 1}));
    hub.create(ns, &[policy("bold", &[&map], bold)]);
    hub.until_placed(ns, "map-configmap", "second");
    assert_eq!(lazy_policy.until_field("/status/claimed", 0)["status"]["matched"], 1);
}
