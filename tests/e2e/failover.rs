//! Leaving a cluster and coming back: taints, taint policies, failing applications, failback and drain.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// Sets a NoExecute taint on each cluster while it is not Ready.
pub fn evict_when_unready() -> Value {
    let ready = |operator| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    let spec = json!({"addOnConditions": ready("NotIn"), "removeOnConditions": ready("In"), "taints": [{"key": "down", "effect": "NoExecute"}]});
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "down", "labels": {"test": "true"}}, "spec": spec})
}

/// Waits until a binding's move is at this stage, and asserts that its message contains `expected`.
#[track_caller]
pub fn until_stage(binding: &ObjectHandle, stage: &str, expected: &str) {
    let stored = binding.until(|stored| condition(stored, "Settled")["reason"] == stage);
    assert_contains(text(&condition(&stored, "Settled")["message"]), expected);
}

#[test]
fn a_no_execute_taint_moves_a_workload_and_its_old_copy_waits_for_the_new_one_to_be_healthy() {
    let fleet = exclusive_federation(&["member1", "member2"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("evicted"));
    let spec = merged(in_order(&["member1", "member2"]), json!({"propagateDeps": true}));
    let web = reading_secret(deployment("web", 1), "login");
    hub.propagate_after(ns, &[secret("login", "x")], web, spec);
    fleet.member1.set_status("Deployment", ns, "web", rolled_out(1));
    hub.until_health(ns, "web-deployment", "Healthy");
    for reason in [
        "ApplyPolicy",
        "GetReplicas",
        "GetDependencies",
        "ScheduleBinding",
        "SyncWork",
        "AggregateStatus",
    ] {
        hub.until_event(ns, "web", &format!("{reason}Succeed"));
    }

    hub.run_cli("taint clusters member1 repair=now:NoExecute").ok();
    hub.until_placed(ns, "web-deployment", "member2=1");
    hub.until_fully_applied(ns, "web-deployment");
    fleet.member2.until_present("Deployment", ns, "web");
    let tasks = &hub.get("ResourceBinding", ns, "web-deployment")["spec"]["gracefulEvictionTasks"];
    assert_eq!(tasks[0]["fromCluster"], "member1");
    assert!(is_managed(&fleet.member1.get("Deployment", ns, "web")));
    assert!(is_managed(&fleet.member1.get("Secret", ns, "login")));

    fleet.member2.set_status("Deployment", ns, "web", rolled_out(1));
    fleet.member1.until_gone("Secret", ns, "login");
    assert!(!fleet.member1.has("Deployment", ns, "web"));
    hub.run_cli("taint clusters member1 repair-").ok();
}

#[test]
fn an_outage_reads_unknown_and_moves_nothing_until_a_policy_asks_and_then_the_workload_returns() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("failover"));
    let preferring = || in_order(&["edge", "member1"]);
    hub.propagate(ns, deployment("web", 5), divided(preferring()));
    hub.run_cli("cordon member1").ok();
    hub.propagate(ns, deployment("blip", 5), divided(json!({})));
    hub.until_placed(ns, "blip-deployment", "edge=5");
    hub.run_cli("uncordon member1").ok();
    let homing = with_policy(empty_map("homing"), preferring());
    hub.apply(ns, &with_option(homing, "failback-after", "1s"));
    edge.set_status("Deployment", ns, "web", rolled_out(5));
    hub.until_health(ns, "web-deployment", "Healthy");
    hub.object("Deployment", ns, "web").until_field("/status/readyReplicas", 5);
    let original = edge.get("Deployment", ns, "web");

    edge.proxy().set_open(false);
    hub.until_health(ns, "web-deployment", "Unknown");
    let report =
        hub.get("ResourceBinding", ns, "web-deployment")["status"]["aggregatedStatus"][0].take();
    assert_eq!(report["lastHeardTime"], hub.get("Cluster", "", "edge")["status"]["lastHeardTime"]);
    assert!(report["lastHeardTime"].is_string(), "{report}");
    assert_eq!(report["status"]["readyReplicas"], 5);
    hub.until("Deployment", ns, "web", |template| {
        template["status"]["replicas"] == 5 && template["status"]["readyReplicas"].is_null()
    });
    for command in ["status", "explain -n failover deploy/web"] {
        hub.run_cli(command).says("last heard from");
    }
    // Scaling during the outage takes nothing from the silent cluster.
    hub.kubectl("-n failover scale deploy/web deploy/blip --replicas=10");
    hub.until_placed(ns, "blip-deployment", "edge=5 member1=5");
    hub.kubectl("-n failover delete deploy/blip");
    hub.until_placed(ns, "web-deployment", "edge=10");
    edge.patch("-n failover deploy/web", json!({"spec": {"minReadySeconds": 0, "replicas": 1}}));
    edge.set_status("Deployment", ns, "web", json!({"readyReplicas": 2, "availableReplicas": 2}));

    hub.apply("", &[evict_when_unready()]);
    hub.until_event("default", "edge", "TaintClusterSucceed");
    hub.until_placed(ns, "homing-configmap", "member1");
    until_stage(&hub.binding(ns, "web-deployment"), "AwaitingReplacement", "healthy in member1");
    hub.work("edge", "ConfigMap", ns, "homing")
        .until_false("Withdrawn", "it waits for edge, which is not Ready");

    // The new Deployment never becomes healthy, so once the cluster is back that move is called off.
    edge.proxy().set_open(true);
    hub.until_placed(ns, "homing-configmap", "edge");
    fleet.member1.until_gone("ConfigMap", ns, "homing");
    edge.until_present("ConfigMap", ns, "homing");
    hub.until_placed(ns, "web-deployment", "edge=10");
    let copy = edge.object("Deployment", ns, "web").until_field("/spec/replicas", 10);
    assert_eq!(uid(&copy), uid(&original));
    hub.object("Deployment", ns, "web").until_field("/status/readyReplicas", 2);
    let generation = json!({"observedGeneration": copy["metadata"]["generation"]});
    edge.set_status("Deployment", ns, "web", merged(rolled_out(10), generation));
    fleet.member1.until_gone("Deployment", ns, "web");
    assert!(hub.get("Cluster", "", "edge")["status"]["lastHeardTime"].is_null());
    hub.kubectl("delete clustertaintpolicy/down");
}

#[test]
fn a_failed_application_moves_directly_once_its_old_copy_has_terminated_and_takes_its_state_along()
{
    let fleet = shared_federation();
    let (hub, old, new, ns) =
        (&fleet.hub, &fleet.member1, &fleet.member2, fleet.namespace("failed"));
    let rules = json!({
        "decisionConditions": {"tolerationSeconds": 3600},
        "purgeMode": "Directly",
        "statePreservation": {"rules": [{"aliasLabelName": "had", "jsonPath": "{.replicas}"}]},
    });
    let failover = json!({"propagateDeps": true, "failover": {"application": rules}});
    let spec = merged(in_order(&["member1", "member2"]), failover);
    hub.propagate(ns, with_image(deployment("job", 2), "broken"), spec);
    hub.object("Deployment", ns, "job").until_field("/status/replicas", 2);
    old.set_finalizers("-n failed deploy/job", &["example.com/saving"]);

    let impatient =
        json!({"failover": {"application": {"decisionConditions": {"tolerationSeconds": 0}}}});
    hub.patch("-n failed pp/job", json!({"spec": impatient}));
    old.object("Deployment", ns, "job").until_deleting();
    until_stage(&hub.binding(ns, "job-deployment"), "AwaitingRemoval", "");
    assert!(!new.has("Deployment", ns, "job"));
    old.set_finalizers("-n failed deploy/job", &[]);
    assert_eq!(new.until_present("Deployment", ns, "job")["metadata"]["labels"]["had"], "2");
    // It fails there too, and has nowhere left to go.
    until_stage(&hub.binding(ns, "job-deployment"), "Stranded", "no other cluster can take it");
    hub.run_cli("status -n failed").says("Stranded");
}

fn add_node(member: &Member, pods: u32) {
    member.add_node("slots", json!({}), json!({"cpu": "8", "pods": pods.to_string()}));
}

#[test]
fn evicted_workloads_share_out_the_room_that_is_left_before_any_pod_exists() {
    let fleet = exclusive_federation(&["member1", "member2", "edge"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("refugees"));
    let by_room = json!({"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    add_node(&fleet.edge, 15);
    let spec = json!({"placement": {"replicaScheduling": by_room}});
    hub.apply(ns, &[policy_for_all(&deployment("", 1), spec)]);
    hub.create_all(ns, (0..15).map(|number| deployment(&format!("web-{number}"), 1)));
    let counts = || fleet.members().map(|member| member.count("Deployment", ns));
    until_it(counts, |counts| *counts == [0, 0, 15]);

    (0..15).for_each(|number| {
        fleet.edge.set_status("Deployment", ns, &format!("web-{number}"), rolled_out(1))
    });
    (0..15).for_each(|number| hub.until_health(ns, &format!("web-{number}-deployment"), "Healthy"));

    add_node(&fleet.member1, 10);
    add_node(&fleet.member2, 5);
    hub.set_tainted("edge", true);
    until_it(counts, |counts| *counts == [10, 5, 15]);
    hub.kubectl("-n refugees delete deploy --all --wait=false");
    hub.set_tainted("edge", false);
    fleet.members().iter().for_each(|member| drop(member.kubectl("delete node/slots")));
}

#[test]
fn drain_says_what_would_happen_then_empties_the_cluster_and_data_moves_only_by_choice() {
    let fleet = exclusive_federation(&["member1", "member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("drained"));
    let preferring = || in_order(&["member1", "member2"]);
    let door = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "door"}, "spec": {"defaultBackend": {"service": {"name": "db", "port": {"number": 80}}}}});
    let objects = [
        with_policy(empty_map("mover"), preferring()),
        with_policy(empty_map("fixture"), tolerant(preferring())),
        with_policy(claim("data"), preferring()),
        with_policy(door, preferring()),
        with_policy(stateful_set("db", 1), preferring()),
        [service("db"), policy("db-service", &[&service("db")], preferring())],
    ];
    hub.apply(ns, &objects.concat());
    for binding in
        ["mover-configmap", "fixture-configmap", "door-ingress", "db-statefulset", "db-service"]
    {
        hub.until_fully_applied(ns, binding);
    }
    member.set_status("PersistentVolumeClaim", ns, "data", json!({"phase": "Bound"}));
    hub.until_health(ns, "data-persistentvolumeclaim", "Healthy");
    let drain = |flags: &str| hub.run_cli(&format!("drain member1 {flags}"));

    let dry_run = drain("--dry-run");
    let lines = [
        "drained/mover: it would leave for member2",
        "drained/fixture: it stays, because its policy tolerates",
        "Service drained/db: it stays, because an object that stays needs it",
        "it holds data",
    ];
    assert_contains_all(&dry_run.stdout, &lines);
    dry_run.refused_in_one_line("objects that cannot leave member1");
    assert!(hub.get("Cluster", "", "member1")["spec"]["taints"].is_null());

    assert_contains(&drain("").stdout, "ConfigMap drained/mover left for member2");
    // The Ingress never had an address, so its move waits for none.
    assert!(!member.has("ConfigMap", ns, "mover"));
    assert!(!member.has("Ingress", ns, "door"));
    until_stage(&hub.binding(ns, "db-service"), "InUse", "");
    hub.until_warning(ns, "data", "EvictWorkloadFromClusterFailed", "it holds data");
    hub.kubectl("-n drained annotate pp/data flotilla.io/move-stateful=true");
    until_stage(&hub.binding(ns, "data-persistentvolumeclaim"), "AwaitingReplacement", "");
    drain("--timeout=1ms").refused_in_one_line("until it is healthy in member2");
    fleet.member2.set_status("PersistentVolumeClaim", ns, "data", json!({"phase": "Bound"}));
    hub.binding(ns, "data-persistentvolumeclaim").until_condition("Withdrawn", "False");
    assert!(is_managed(&member.get("PersistentVolumeClaim", ns, "data")));
    hub.kubectl("-n drained delete sts/db");
    member.until_gone("Service", ns, "db");
    assert!(is_managed(&member.get("ConfigMap", ns, "fixture")));
    hub.run_cli("uncordon member1").ok();
    assert!(hub.get("Cluster", "", "member1")["spec"]["taints"].is_null());
    hub.run_cli("drain absent").refused_in_one_line("no cluster is named absent");
}
