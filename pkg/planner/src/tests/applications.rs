//! The parts of one application.

use flotilla_api::{MetaExt, condition::RENDERED, keys::annotation};
use serde_json::{Value, json};

use super::hub::{Hub, condition, divided, on, pod, workload};
use crate::{MovePhase, render};

fn web(replicas: i32) -> Value {
    workload(json!({"replicas": replicas}), pod("v1")["spec"].clone())
}

fn ingress(services: &[&str]) -> Value {
    let paths =
        Vec::from_iter(services.iter().map(|name| json!({"backend": {"service": {"name": name}}})));
    json!({"spec": {"rules": [{"http": {"paths": paths}}]}})
}

/// The Deployment `web` behind the Service `svc` and the Ingress `door`.
fn application(replicas: i32) -> Hub {
    let mut hub = Hub::with("Deployment", "web", web(replicas));
    hub.put("Service", "svc", json!({"spec": {"selector": {"app": "web"}}}));
    hub.put("Ingress", "door", ingress(&["svc"]));
    hub
}

fn holders(hub: &Hub, name: &str) -> String {
    hub.children(name).works.iter().map(|work| render::cluster_of(work)).collect()
}

#[test]
fn a_route_arrives_after_its_workload_is_healthy_and_leaves_before_it() {
    let mut gateway_api = application(1);
    gateway_api.store.templates.retain(|id, _| id.kind != "Ingress");
    let rules = json!([{"backendRefs": [{"name": "svc"}]}]);
    gateway_api.put("HTTPRoute", "door", json!({"spec": {"rules": rules}}));
    [application(1), gateway_api].into_iter().for_each(arrives_last_and_leaves_first);
}

fn arrives_last_and_leaves_first(mut hub: Hub) {
    assert_eq!(hub.place(divided(&["a"])), "a/svc a/web=1");
    assert_eq!(hub.phase("door"), Some(MovePhase::AwaitingWorkload));
    hub.heal("a", &["web"]);
    assert_eq!(hub.run(), "a/door a/svc a/web=1");
    hub.heal("a", &["door", "svc"]);

    assert_eq!(hub.place(divided(&["b"])), "a/door a/svc a/web=1 b/svc b/web=1");
    hub.heal("b", &["web", "svc"]);
    assert_eq!(hub.run(), "a/door a/svc a/web=1 b/door b/svc b/web=1");
    hub.heal("b", &["door"]);
    assert!(hub.plan("web").works.withdrawals.is_empty());
    assert_eq!(hub.run(), "b/door b/svc b/web=1");
}

#[test]
fn a_workload_starts_from_its_autoscalers_minimum_and_only_services_go_everywhere() {
    let mut hub = application(1);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    hub.put(
        "HorizontalPodAutoscaler",
        "hpa",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 2}}),
    );
    hub.put(
        "PodDisruptionBudget",
        "pdb",
        json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}}),
    );
    hub.govern_all(divided(&["a", "b", "c"]));
    hub.settle();
    let running = holders(&hub, "web");
    assert_eq!((running.len(), &*holders(&hub, "svc")), (2, "abc"));
    assert!(["door", "hpa", "pdb"].iter().all(|name| holders(&hub, name) == running));

    hub.put("Deployment", "web", web(0));
    hub.settle();
    assert_eq!(hub.binding("web").spec.replicas, Some(0));
    assert_eq!(holders(&hub, "door"), holders(&hub, "web"));
}

#[test]
fn a_route_that_was_placed_on_its_own_moves_only_when_it_is_rebalanced() {
    let mut hub = application(1);
    hub.put("Ingress", "door", ingress(&[]));
    hub.govern_all(divided(&["a", "b", "c"]));
    hub.settle();
    let mut binding = hub.binding("door");
    binding.metadata.set_annotation(annotation::FOLLOWS, None);
    hub.store.add_binding(binding);
    hub.put("Ingress", "door", ingress(&["svc"]));
    hub.settle();
    assert_eq!(holders(&hub, "door"), "abc");

    let mut binding = hub.binding("door");
    binding.spec.reschedule_triggered_at =
        serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    hub.store.add_binding(binding);
    hub.settle();
    assert_eq!(holders(&hub, "door"), holders(&hub, "web"));
}

#[test]
fn a_route_stays_put_without_its_workload_and_follows_none_beside_a_foreign_backend() {
    let mut hub = application(1);
    hub.govern_all(divided(&["a", "b", "c"]));
    hub.settle();
    let (home, id) = (holders(&hub, "door"), hub.id("svc"));
    hub.store.templates.remove(&id);
    hub.settle();
    assert_eq!(holders(&hub, "door"), home);
    hub.put("Service", "svc", json!({"spec": {"selector": {"app": "web"}}}));
    hub.put("Service", "outside", json!({"spec": {"type": "ExternalName"}}));
    hub.put("Ingress", "door", ingress(&["svc", "outside"]));
    hub.settle();
    assert_eq!(holders(&hub, "door"), "abc");
}

#[test]
fn a_route_that_has_lost_its_policy_does_not_hold_its_workload() {
    let mut hub = application(1);
    hub.govern_all(divided(&["a"]));
    hub.settle();
    let mut spec = divided(&["b"]);
    spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    hub.govern_all(spec);
    assert_eq!(hub.settle(), "a/door a/svc b/web=1");
}

#[test]
fn a_divided_stateful_set_has_unique_ordinals_and_each_cluster_keeps_its_range() {
    let mut hub = Hub::with("StatefulSet", "db", web(3));
    let start =
        |hub: &Hub, cluster| hub.manifest(cluster, "db")["spec"]["ordinals"]["start"].as_i64();
    for (clusters, expected) in [
        (["b", "c"], [None, Some(1000)]),
        (["a", "c"], [Some(2000), Some(1000)]),
        (["a", "b"], [Some(2000), None]),
    ] {
        hub.govern_all(divided(&clusters));
        hub.settle();
        assert_eq!(clusters.map(|cluster| start(&hub, cluster)), expected);
    }

    // These may have Pods and claims in the members already.
    let mut adopting = divided(&["a", "b"]);
    adopting["conflictResolution"] = "Overwrite".into();
    for first in [on(&["a", "b"]), adopting] {
        let mut hub = Hub::with("StatefulSet", "db", web(3));
        for spec in [first, divided(&["a", "b", "c"])] {
            hub.govern_all(spec);
            hub.settle();
            assert_eq!([start(&hub, "a"), start(&hub, "b")], [None, None]);
        }
    }
}

/// The CronJob `nightly`, and a Job as `kubectl create job --from` makes it.
fn cron_job() -> (Hub, Value) {
    let job = workload(json!({}), pod("v1")["spec"].clone());
    let owners =
        json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": "nightly"}]);
    let hub = Hub::with("CronJob", "nightly", json!({"spec": {"jobTemplate": job}}));
    (hub, json!({"metadata": {"ownerReferences": owners}, "spec": job["spec"]}))
}

#[test]
fn a_job_waits_for_its_cron_jobs_copy_and_stays_when_the_cron_job_is_deleted() {
    let (mut hub, job) = cron_job();
    let mut suspended = on(&["b"]);
    suspended["suspension"] = json!({"dispatching": true});
    let selectors = json!([{"apiVersion": "batch/v1", "kind": "CronJob"}]);
    let govern = |hub: &mut Hub, mut spec: Value| {
        spec["resourceSelectors"] = selectors.clone();
        hub.govern_all(spec);
        hub.settle()
    };
    govern(&mut hub, suspended);
    hub.put("Job", "now", job);
    assert_eq!(hub.settle(), "b/nightly");
    assert_eq!(hub.store.followers(&hub.id("nightly")), [hub.id("now")]);
    assert_eq!(govern(&mut hub, on(&["b"])), "b/nightly b/now");

    hub.remove_work("b", "nightly");
    hub.store.templates.retain(|id, _| id.kind != "CronJob");
    assert_eq!(govern(&mut hub, on(&["a", "b", "c"])), "b/now");
}

#[test]
fn a_job_from_a_cron_job_runs_in_one_of_its_clusters_with_its_overrides_once() {
    let (mut hub, job) = cron_job();
    hub.govern_all(on(&["b", "c"]));
    hub.add_override(
        "all",
        "b",
        json!({"argsOverrider": [{"containerName": "app", "operator": "add", "value": ["-v"]}]}),
    );
    hub.settle();
    hub.put("Job", "now", job);
    assert_eq!(hub.settle(), "b/nightly b/now c/nightly");
    assert_eq!(
        hub.manifest("b", "now")["spec"]["template"]["spec"]["containers"][0]["args"],
        json!(["-v"])
    );
    hub.taint("b");
    assert_eq!(hub.settle(), "b/now c/nightly");
    assert_eq!(hub.binding("now").workloads(), Some(vec![hub.id("nightly")]));
}

#[test]
fn a_workload_that_asks_restarts_where_its_secret_changes_and_after_it() {
    let mut hub = Hub::with("Secret", "key", json!({"data": {"a": "MQ=="}}));
    let asking = json!({"metadata": {"annotations": {annotation::RESTART_ON_CHANGE: "true"}}, "spec": web(1)["spec"]});
    hub.put("Deployment", "web", asking);
    hub.govern_all(on(&["a", "b"]));
    hub.settle();
    let hashes = |hub: &Hub| {
        ["a", "b"].map(|name| {
            hub.manifest(name, "web")["spec"]["template"]["metadata"]["annotations"]
                [annotation::CONFIG_HASH]
                .take()
        })
    };
    let before = hashes(&hub);
    hub.put("Secret", "key", json!({"data": {"a": "Mg=="}}));
    let works = hub.plan("web").works;
    assert!(works.is_partial && works.writes.is_empty());
    hub.settle();
    let after = hashes(&hub);
    assert!(after[0].is_string() && after[0] != before[0] && after[0] == after[1]);
    assert_eq!(hub.work("a", "web").prerequisites(), [hub.id("key")]);

    // A Secret whose own Work is held back restarts nothing, and delays no other edit.
    let mut held = hub.binding("key");
    held.status.conditions =
        serde_json::from_value(json!([condition(RENDERED, "False", "Waiting")])).unwrap();
    hub.store.add_binding(held);
    hub.put("Secret", "key", json!({"data": {"a": "Mw=="}}));
    hub.put("Deployment", "web", web(2));
    assert!(hub.step("web"));
    assert_eq!((hashes(&hub), &*hub.copies()), (after, "a/key a/web=2 b/key b/web=2"));
}

#[test]
fn no_edits_and_drains_leave_a_route_without_its_workload_or_a_copy_without_what_it_names() {
    const CLUSTERS: [&str; 3] = ["a", "b", "c"];
    const OBJECTS: [&str; 4] = ["key", "web", "svc", "door"];
    for seed in 0..60 {
        let (mut random, mut hub) = (fastrand::Rng::with_seed(seed), application(2));
        let selectors = Value::from_iter(
            hub.store
                .templates
                .values()
                .map(|own| json!({"apiVersion": own.api_version, "kind": own.kind})),
        );
        hub.put("Secret", "key", json!({}));
        let govern = |hub: &mut Hub, random: &mut fastrand::Rng| {
            let mut clusters = CLUSTERS;
            random.shuffle(&mut clusters);
            let mut spec =
                (if random.u8(..4) > 0 { divided } else { on })(&clusters[..random.usize(1..=3)]);
            (spec["propagateDeps"], spec["resourceSelectors"]) = (true.into(), selectors.clone());
            hub.govern_all(spec);
        };
        govern(&mut hub, &mut random);
        hub.settle();
        for step in 0..120 {
            let (cluster, name) = (CLUSTERS[random.usize(..3)], OBJECTS[random.usize(..4)]);
            let has = |hub: &Hub, cluster, name| hub.children(name).work_in(cluster).is_some();
            match random.u8(..24) {
                0 => govern(&mut hub, &mut random),
                1 => hub.put("Deployment", "web", web(random.i32(1..5))),
                2 => hub.taint(cluster),
                3 | 4 => hub.untaint(cluster),
                // A member applies a Work only after its prerequisites.
                5..12
                    if has(&hub, cluster, name) && (name != "web" || has(&hub, cluster, "key")) =>
                {
                    hub.heal(cluster, &[name]);
                }
                _ => drop(hub.step(name)),
            }
            let story = || format!("seed {seed}, step {step}: {}", hub.copies());
            assert!(!holders(&hub, "door").is_empty(), "{}", story());
            for cluster in CLUSTERS {
                let runs = has(&hub, cluster, "web")
                    && hub.manifest(cluster, "web")["spec"]["replicas"] != 0;
                assert!(runs || !has(&hub, cluster, "door"), "{}", story());
                let is_applied = runs && hub.work(cluster, "web").status.is_some();
                assert!(!is_applied || has(&hub, cluster, "key"), "{}", story());
            }
        }
        // Once the members have caught up, the route is wherever the workload is.
        CLUSTERS.iter().for_each(|cluster| hub.untaint(cluster));
        for _ in 0..5 {
            hub.run();
            for name in OBJECTS {
                holders(&hub, name)
                    .matches(|_| true)
                    .for_each(|cluster| hub.heal(cluster, &[name]));
            }
        }
        assert_eq!(holders(&hub, "door"), holders(&hub, "web"), "seed {seed}: {}", hub.copies());
    }
}
