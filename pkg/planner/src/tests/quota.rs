//! A namespace's overall quota.

use std::sync::Arc;

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_scheduler::Reservations;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::hub::{Hub, divided, on, on_one_cluster, requesting, workload};
use crate::{EvictionPermit, View, plan, quota, scheduling_state::SchedulingState};

/// The Deployment `web`, with two Pods of one CPU each, in a namespace that may request four.
fn web(spec: Value) -> Hub {
    let mut hub = Hub::with("Deployment", "web", requesting(2, 1, "v1"));
    hub.set_quota(json!({"cpu": 4}));
    hub.govern_all(spec);
    hub.settle();
    hub
}

fn refusal(hub: &Hub, name: &str) -> Option<String> {
    Some(hub.plan(name).decision?.failure?.message)
}

fn used(hub: &Hub) -> Value {
    let used = quota::used(&hub.store.bindings_in("shop"), &Default::default());
    json!(quota::status(&hub.store.quotas[0], &used, &[]).overall_used)
}

fn container(hub: &Hub, cluster: &str) -> Value {
    hub.manifest(cluster, "web")["spec"]["template"]["spec"]["containers"][0].take()
}

#[test]
fn a_workload_is_placed_whole_or_not_at_all_and_arrives_once_there_is_room() {
    let mut hub = web(on(&["a", "b"]));
    assert_eq!((&*hub.copies(), used(&hub)), ("a/web=2 b/web=2", json!({"cpu": "4"})));
    hub.put("Deployment", "api", requesting(1, 1, "v1"));
    assert_eq!(hub.settle(), "a/web=2 b/web=2");
    assert_eq!(hub.binding("api").spec.clusters, []);
    let why =
        "FederatedResourceQuota budget: the namespace would use 6 of cpu, and its limit is 4;";
    assert!(refusal(&hub, "api").unwrap().starts_with(why));
    hub.put("Deployment", "web", requesting(1, 1, "v1"));
    assert_eq!(hub.settle(), "a/api=1 a/web=1 b/api=1 b/web=1");
}

#[test]
fn a_refused_scale_up_or_further_cluster_holds_up_neither_an_edit_nor_a_failover() {
    for spec in [on_one_cluster(on(&["a", "b"])), on_one_cluster(divided(&["a", "b"]))] {
        let mut hub = web(spec);
        let (home, other) = if hub.copies() == "a/web=2" { ("a", "b") } else { ("b", "a") };
        hub.put("Deployment", "web", requesting(5, 1, "v2"));
        assert_eq!(hub.settle(), format!("{home}/web=2"));
        assert_eq!(container(&hub, home)["image"], "v2");
        hub.taint(home);
        assert_eq!(hub.settle(), format!("{other}/web=2"));
        assert!(refusal(&hub, "web").is_some());
        hub.set_quota(json!({"cpu": 5}));
        assert_eq!((hub.settle(), refusal(&hub, "web")), (format!("{other}/web=5"), None));
    }
    let mut hub = web(on(&["a", "b"]));
    hub.govern_all(on(&["a", "b", "c"]));
    hub.put("Deployment", "web", requesting(2, 1, "v2"));
    assert_eq!(hub.settle(), "a/web=2 b/web=2");
    assert_eq!(container(&hub, "b")["image"], "v2");
}

#[test]
fn a_refused_minimum_of_an_autoscaler_holds_up_no_failover() {
    let mut hub = web(on_one_cluster(divided(&["a", "b"])));
    let (home, other) = if hub.copies() == "a/web=2" { ("a", "b") } else { ("b", "a") };
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 9, "maxReplicas": 9});
    hub.put("HorizontalPodAutoscaler", "auto", json!({"spec": spec}));
    hub.govern_all(on_one_cluster(divided(&["a", "b"])));
    hub.settle();
    assert!(refusal(&hub, "web").unwrap().contains("would use 9 of cpu"));
    hub.taint(home);
    assert_eq!(hub.settle(), format!("{other}/auto {other}/web=2"));
}

#[test]
fn members_keep_the_last_version_that_was_admitted_whatever_raises_it() {
    let replace = |path: &str, value: Value| json!({"plaintext": [{"path": path, "operator": "replace", "value": value}]});
    let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
    let edits: [&dyn Fn(&mut Hub); 4] = [
        &|hub| hub.put("Deployment", "web", requesting(2, 3, "v2")),
        &|hub| hub.add_override("more", "a", replace("/spec/replicas", 9.into())),
        &|hub| hub.add_override("larger", "a", replace(cpu, "4".into())),
        &|hub| {
            hub.add_override("negative", "b", replace(cpu, "-9".into()));
            hub.add_override("larger", "a", replace(cpu, "5".into()));
        },
    ];
    for edit in edits {
        let mut hub = web(divided(&["a", "b"]));
        let before = (hub.binding("web").spec, container(&hub, "a"));
        edit(&mut hub);
        assert_eq!(hub.settle(), "a/web=1 b/web=1");
        assert_eq!((hub.binding("web").spec, container(&hub, "a")), before);
        assert_eq!(hub.plan("web").errors[0].reason, "QuotaExceeded");
    }
}

#[test]
fn a_new_or_lowered_quota_takes_nothing_away_and_allows_each_step_down() {
    let mut hub = Hub::with("Deployment", "web", requesting(6, 1, "v1"));
    let larger = json!({"path": "/spec/template/spec/containers/0/resources/requests/cpu", "operator": "replace", "value": "2"});
    hub.add_override("larger", "a", json!({"plaintext": [larger]}));
    hub.govern_all(on(&["a"]));
    hub.settle();
    assert_eq!(hub.binding("web").metadata.annotation(annotation::QUOTA_USAGE), None);
    hub.set_quota(json!({"requests.cpu": 1, "pods": 1, "memory": "1Gi", "limits.cpu": 1}));
    assert_eq!((&*hub.settle(), refusal(&hub, "web")), ("a/web=6", None));
    assert_eq!(used(&hub), json!({"requests.cpu": "12", "pods": "6"}));
    for (replicas, expected) in [(5, "a/web=5"), (6, "a/web=5"), (4, "a/web=4")] {
        hub.put("Deployment", "web", requesting(replicas, 1, "v1"));
        assert_eq!(hub.settle(), expected);
    }
}

#[test]
fn a_suspended_or_held_copy_stays_charged_and_a_finished_job_does_not() {
    let mut hub = web(on(&["a"]));
    let mut suspended = on(&["a"]);
    suspended["suspension"] = json!({"dispatching": true});
    hub.govern_all(suspended);
    hub.put("Deployment", "web", requesting(0, 1, "v1"));
    hub.settle();
    assert_eq!(used(&hub), json!({"cpu": "2"}));
    let mut partly = on(&["a", "b"]);
    partly["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": ["a"]}});
    hub.govern_all(partly);
    hub.put("Deployment", "web", requesting(1, 1, "v1"));
    hub.settle();
    assert_eq!(used(&hub), json!({"cpu": "3"}));
    hub.store.quotas.clear();
    hub.settle();
    assert!(SchedulingState::of(&hub.binding("web")).suspended_usage.is_empty());

    let mut hub = web(on(&["a"]));
    let mut too_large = requesting(0, 1, "v1");
    too_large["metadata"] = json!({"annotations": {"note": "x".repeat(256 << 10)}});
    hub.put("Deployment", "web", too_large);
    assert_eq!((&*hub.settle(), used(&hub)), ("a/web=2", json!({"cpu": "2"})));

    let pod = requesting(1, 3, "v1")["spec"]["template"]["spec"].take();
    let mut hub = Hub::with("Job", "once", workload(json!({}), pod));
    hub.set_quota(json!({"cpu": 4}));
    hub.place(on(&["a"]));
    assert_eq!(used(&hub), json!({"cpu": "3"}));
    let status = json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]});
    hub.report("a", "once", json!({"health": "Healthy", "status": status}), &[]);
    hub.run();
    assert_eq!(used(&hub), json!({}));
}

#[test]
fn of_two_workloads_that_are_planned_before_either_is_stored_one_gets_what_is_left() {
    let mut hub = web(on(&["a"]));
    ["one", "two"].iter().for_each(|name| hub.put("Deployment", name, requesting(2, 1, "v1")));
    let (reservations, policy) =
        (Mutex::<Reservations>::default(), Arc::clone(&hub.store.policies[0]));
    let writes = |name| {
        let (template, children, now) =
            (hub.template(name), hub.children(name), Timestamp::UNIX_EPOCH);
        let plan = plan(
            &hub.store,
            template,
            Some(&policy),
            &children,
            &reservations,
            &EvictionPermit::Go,
            now,
        );
        plan.unwrap().works.writes.len()
    };
    assert_eq!(["one", "two", "one", "two"].map(writes), [1, 0, 1, 0]);
    assert_eq!(reservations.lock().reserved_replicas(&hub.id("two")), 0);
}
