use flotilla_harness::{Hub, manifests::*, text};
use flotilla_hub::controllers::{binding_status, policy, propagation};
use serde_json::{Value, json};

use crate::environment::{Environment, condition, run};

/// The policy controller starts the watches of the kinds that policies select.
fn run_propagation() -> Environment {
    run(&[policy::register, propagation::register, binding_status::register])
}

/// Reports, as a member's worker would, that a Deployment's Work is applied and has this status.
fn report(hub: &Environment, cluster: &str, namespace: &str, name: &str, status: Value) {
    let (works, work) = Hub::work_key(cluster, "Deployment", namespace, name);
    let generation = hub.until_present("Work", &works, &work)["metadata"]["generation"].take();
    let applied = merged(condition("Applied", "True"), json!({"observedGeneration": generation}));
    let identifier = json!({"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments", "namespace": namespace, "name": name});
    let entry = json!({"identifier": identifier, "health": "Healthy", "status": status});
    hub.set_status(
        "Work",
        &works,
        &work,
        json!({"conditions": [applied], "manifestStatuses": [entry]}),
    );
}

#[test]
fn replicas_are_divided_and_the_members_statuses_add_up() {
    let hub = run_propagation();
    let (ns, clusters) = (hub.namespace("divided"), ["east", "west"]);
    clusters.iter().for_each(|name| hub.add_cluster(name));
    let divided = json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}});
    hub.create(ns, &with_policy(deployment("web", 4), divided));
    for cluster in clusters {
        let (works, work) = Hub::work_key(cluster, "Deployment", ns, "web");
        hub.until("Work", &works, &work, |work| {
            work["spec"]["workload"]["manifests"][0]["spec"]["replicas"] == 2
        });
    }
    clusters.iter().for_each(|cluster| report(&hub, cluster, ns, "web", rolled_out(2)));
    hub.until_fully_applied(ns, "web-deployment");
    hub.until("Deployment", ns, "web", |web| web["status"]["readyReplicas"] == 4);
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
    let moving = hub.until_condition("ResourceBinding", ns, "web-deployment", "Settled", "False");
    let (works, work) = Hub::work_key("old", "Deployment", ns, "web");
    assert_eq!(moving["reason"], "AwaitingReplacement");
    assert!(hub.get("Work", &works, &work)["metadata"]["deletionTimestamp"].is_null());
    report(&hub, "new", ns, "web", rolled_out(1));
    hub.until("Work", &works, &work, |work| work["metadata"]["deletionTimestamp"].is_string());
}

#[test]
fn a_damaged_scheduling_annotation_gets_a_warning() {
    let hub = run_propagation();
    let ns = hub.namespace("damaged");
    hub.add_cluster("only");
    hub.create(ns, &with_policy(config_map("map", json!({})), json!({})));
    hub.until_present("ResourceBinding", ns, "map-configmap");
    hub.kubectl("-n damaged annotate --overwrite rb/map-configmap flotilla.io/schedule={");
    assert!(hub.until_event(ns, "map-configmap", "DecodeFailed").contains("unreadable"));
}

#[test]
fn the_best_policy_claims_and_keeps_its_claim_until_it_goes() {
    let hub = run_propagation();
    let ns = hub.namespace("claims");
    let claimant = |name| {
        let annotations = hub.get("ConfigMap", ns, name)["metadata"]["annotations"].take();
        let own = annotations.get("propagationpolicy.karmada.io/name");
        text(own.unwrap_or(&annotations["clusterpropagationpolicy.karmada.io/name"])).to_owned()
    };
    let [map, first, second] =
        ["contested", "first", "second"].map(|name| config_map(name, json!({})));
    let ranked = |priority| json!({"priority": priority});
    hub.create(
        ns,
        &[cluster_policy("claims-global", &[&map], ranked(99)), policy("low", &[&map], ranked(1))],
    );
    // Once a policy has acted on something, the hub knows it and those before it.
    hub.create(ns, &[policy("high", &[&map, &first], ranked(2)), first]);
    hub.until_present("ResourceBinding", ns, "first-configmap");
    hub.create(ns, std::slice::from_ref(&map));
    hub.until_present("ResourceBinding", ns, "contested-configmap");
    hub.create(ns, &[policy("highest", &[&map, &second], ranked(3)), second]);
    hub.until_present("ResourceBinding", ns, "second-configmap");
    assert_eq!(claimant("contested"), "high");

    hub.until("PropagationPolicy", ns, "highest", |policy| {
        policy["metadata"]["finalizers"].is_array()
    });
    hub.kubectl("-n claims delete pp/high");
    assert_eq!(claimant("contested"), "highest");
    hub.kubectl("-n claims delete pp/low pp/highest");
    assert_eq!(claimant("contested"), "claims-global");
}
