//! Descheduling, minimums, preemption, and counts that the members choose.

use flotilla_api::{MetaExt, keys::annotation};
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::hub::{Hub, divided, requesting};
use crate::{MovePhase, Scope};

fn by_capacity(name: &str) -> Value {
    let mut spec = divided(&["a", "b"]);
    spec["placement"]["replicaScheduling"]["weightPreference"] =
        json!({"dynamicWeight": "AvailableReplicas"});
    spec["resourceSelectors"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
    spec
}

impl Hub {
    /// The CPUs that are free in `a` and in `b`.
    pub fn offer(&mut self, cpus: [i32; 2]) {
        for (name, cpu) in ["a", "b"].into_iter().zip(cpus) {
            let capacity = json!({"pools": [{"nodes": [{"count": 1, "free": {"cpu": cpu, "memory": "1Ti", "pods": 100}}]}]});
            self.cluster(name).status.as_mut().unwrap().free_capacity =
                from_value(capacity).unwrap();
        }
    }

    fn at(&mut self, second: i64) -> String {
        self.now = Timestamp::from_second(second).unwrap();
        self.run()
    }

    /// A copy has that many ready replicas, and its report has the fields of `entry`.
    fn runs(&mut self, cluster: &str, name: &str, ready: i32, mut entry: Value) {
        entry["status"] =
            json!({"replicas": ready, "readyReplicas": ready, "availableReplicas": ready});
        entry["health"] =
            if entry["unschedulableReplicas"].is_null() { "Healthy" } else { "Unhealthy" }.into();
        self.report(cluster, name, entry, &[]);
    }
}

/// Each of `a` and `b` has three replicas, of which `a` cannot schedule two.
fn stuck(spec: Value) -> Hub {
    let mut hub = Hub::with("Deployment", "web", requesting(6, 1, "v1"));
    hub.offer([10, 10]);
    assert_eq!(hub.place(spec), "a/web=3 b/web=3");
    hub.runs("a", "web", 1, json!({"unschedulableReplicas": 2}));
    hub.runs("b", "web", 3, json!({}));
    hub
}

#[test]
fn unschedulable_replicas_move_only_as_far_as_another_cluster_has_room() {
    for (room, expected) in [(0, "a/web=3 b/web=3"), (1, "a/web=2 b/web=4"), (9, "a/web=1 b/web=5")]
    {
        let mut hub = stuck(by_capacity("web"));
        hub.offer([10, room]);
        assert_eq!(hub.phase("web") == Some(MovePhase::Stranded), room == 0);
        assert_eq!(hub.settle(), expected);
    }
    let mut fixed = stuck(divided(&["a", "b"]));
    assert_eq!(fixed.settle(), "a/web=3 b/web=3");
}

#[test]
fn a_descheduled_cluster_gets_no_more_for_a_time_that_doubles() {
    let mut hub = stuck(by_capacity("web"));
    assert_eq!(hub.settle(), "a/web=1 b/web=5");
    let grow = |hub: &mut Hub, second, replicas| {
        hub.offer([100, 4]);
        for target in hub.binding("web").spec.clusters {
            hub.runs(&target.name, "web", target.replicas.unwrap(), json!({}));
        }
        hub.put("Deployment", "web", requesting(replicas, 1, "v1"));
        hub.at(second)
    };
    assert_eq!(grow(&mut hub, 600, 7), "a/web=1 b/web=6");
    assert_eq!(grow(&mut hub, 601, 8), "a/web=2 b/web=6");
    hub.runs("a", "web", 1, json!({"unschedulableReplicas": 1}));
    assert_eq!(hub.settle(), "a/web=1 b/web=7");
    assert_eq!(grow(&mut hub, 1801, 9), "a/web=1 b/web=8");
    assert_eq!(grow(&mut hub, 1802, 10), "a/web=2 b/web=8");
}

#[test]
fn a_new_minimum_takes_effect_at_once() {
    let mut hub = Hub::with("Deployment", "web", requesting(6, 1, "v1"));
    hub.offer([100, 3]);
    assert_eq!(hub.place(by_capacity("web")), "a/web=6");
    hub.set_option("all", annotation::MIN_REPLICAS, "2");
    assert_eq!(hub.settle(), "a/web=4 b/web=2");
}

#[test]
fn the_members_counts_become_the_shares_and_then_the_templates_replicas() {
    let mut hub = Hub::with("Deployment", "web", requesting(2, 1, "v1"));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/web=1 b/web=1");
    hub.runs("a", "web", 5, json!({"retainedReplicas": 5}));
    hub.runs("b", "web", 0, json!({"retainedReplicas": 0}));
    assert_eq!((&*hub.at(10), hub.plan("web").scale_to), ("a/web=5 b/web=0", Some(5)));
    hub.put("Deployment", "web", requesting(5, 1, "v1"));
    assert_eq!((&*hub.at(20), hub.plan("web").scale_to), ("a/web=5 b/web=0", None));

    // A user's own count wins.
    hub.put("Deployment", "web", requesting(8, 1, "v1"));
    assert_eq!((&*hub.at(30), hub.plan("web").scale_to), ("a/web=5 b/web=3", None));
}

/// The members' autoscalers have left `a` with five replicas, `b` with none and `c` with one.
fn partly_idle() -> Hub {
    let mut hub = Hub::with("Deployment", "web", requesting(3, 1, "v1"));
    let mut spec = by_capacity("web");
    spec["placement"]["clusterAffinity"] = json!({});
    hub.offer([9, 9]);
    hub.cluster("c").status = hub.cluster("a").status.clone();
    assert_eq!(hub.place(spec), "a/web=1 b/web=1 c/web=1");
    let report = |hub: &mut Hub| {
        for (name, count) in [("a", 5), ("b", 0), ("c", 1)] {
            hub.runs(name, "web", count, json!({"retainedReplicas": count}));
        }
    };
    report(&mut hub);
    hub.run();
    hub.put("Deployment", "web", requesting(6, 1, "v1"));
    assert_eq!(hub.run(), "a/web=5 b/web=0 c/web=1");
    report(&mut hub);
    hub.offer([9, 0]);
    hub
}

#[test]
fn an_idle_copy_stays_through_a_failover_and_an_edit_of_the_replicas() {
    let mut hub = partly_idle();
    hub.taint("c");
    assert_eq!(hub.settle(), "a/web=6 b/web=0");
    let mut hub = partly_idle();
    hub.put("Deployment", "web", requesting(7, 1, "v1"));
    assert!(hub.run().contains("b/web=0"));
}

#[test]
fn a_rebalance_divides_at_least_what_the_user_asked_for() {
    let mut hub = Hub::with("Deployment", "web", requesting(3, 1, "v1"));
    assert_eq!(hub.place(divided(&["a", "b", "c"])), "a/web=1 b/web=1 c/web=1");
    hub.taint("c");
    hub.settle();
    ["a", "b"].iter().for_each(|name| hub.runs(name, "web", 1, json!({"retainedReplicas": 1})));
    hub.run();
    hub.put("Deployment", "web", requesting(2, 1, "v1"));
    hub.untaint("c");
    assert_eq!(hub.run(), "a/web=1 b/web=1");
    let mut binding = hub.binding("web");
    binding.spec.reschedule_triggered_at = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    hub.store.add_binding(binding);
    assert_eq!((&*hub.run(), hub.plan("web").scale_to), ("a/web=1 b/web=1 c/web=1", Some(3)));
}

#[test]
fn a_copy_is_idle_until_every_member_says_that_it_has_no_autoscaler() {
    let mut hub = partly_idle();
    let is_idle =
        |hub: &Hub| hub.manifest("b", "web")["metadata"]["annotations"][annotation::IDLE] == "true";
    ["a", "b", "c"]
        .iter()
        .for_each(|name| hub.report(name, "web", json!({"health": "Unknown"}), &[]));
    hub.run();
    assert!(is_idle(&hub));
    [("a", 5), ("b", 0), ("c", 1)]
        .iter()
        .for_each(|(name, count)| hub.runs(name, "web", *count, json!({})));
    assert_eq!((&*hub.run(), is_idle(&hub)), ("a/web=5 b/web=0 c/web=1", false));
}

/// `batch` fills both clusters, and `web` needs three CPUs.
fn full(class: Value, is_asked: bool) -> Hub {
    filled_by(requesting(8, 1, "v1"), class, is_asked)
}

fn filled_by(batch: Value, class: Value, is_asked: bool) -> Hub {
    let mut hub = Hub::with("Deployment", "batch", batch);
    hub.offer([4, 4]);
    hub.set_policy("batch", by_capacity("batch"));
    assert_eq!(hub.run(), "a/batch=4 b/batch=4");
    ["a", "b"].iter().for_each(|name| hub.runs(name, "batch", 4, json!({})));
    hub.offer([0, 0]);

    let mut object = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}});
    object.as_object_mut().unwrap().extend(class.as_object().unwrap().clone());
    hub.store.kinds.insert(("scheduling.k8s.io".into(), "PriorityClass".into()), Scope::Cluster);
    hub.add(object);
    hub.put("Deployment", "web", requesting(3, 1, "v1"));
    let mut spec = by_capacity("web");
    spec["schedulePriority"] =
        json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": "high"});
    hub.set_policy("web", spec);
    hub.set_option("web", annotation::PREEMPT, &is_asked.to_string());
    hub
}

#[test]
fn a_higher_priority_takes_just_the_room_that_it_needs() {
    let mut hub = full(json!({"value": 10}), true);
    assert_eq!(hub.run(), "a/batch=1 b/batch=4");
    assert!(hub.plan("batch").remark.unwrap().contains("to make room for Deployment shop/web"));
    hub.runs("a", "batch", 1, json!({}));
    hub.offer([3, 0]);
    assert_eq!(hub.at(10), "a/batch=1 a/web=3 b/batch=4");
    assert_eq!(hub.binding("web").metadata.annotation(annotation::PREEMPTION), None);

    hub.runs("a", "web", 3, json!({}));
    hub.offer([0, 3]);
    assert_eq!(hub.at(20), "a/batch=1 a/web=3 b/batch=7");
}

#[test]
fn nothing_is_preempted_unasked_or_in_vain() {
    for (class, is_asked, replicas) in [
        (json!({"value": 10}), false, 3),
        (json!({"value": 0}), true, 3),
        (json!({"value": 10, "preemptionPolicy": "Never"}), true, 3),
        (json!({"value": 10}), true, 9),
    ] {
        let mut hub = full(class.clone(), is_asked);
        hub.put("Deployment", "web", requesting(replicas, 1, "v1"));
        assert_eq!(hub.run(), "a/batch=4 b/batch=4", "{class} {is_asked} {replicas}");
    }
}

#[test]
fn a_preemption_that_makes_no_room_ends_and_backs_off() {
    let mut hub = full(json!({"value": 10}), true);
    assert_eq!(hub.run(), "a/batch=1 b/batch=4");
    hub.runs("a", "batch", 1, json!({}));
    // Two of the three CPUs come free, which is too little for `web`.
    hub.offer([2, 0]);
    assert_eq!(hub.at(300), "a/batch=1 b/batch=4");
    assert!(hub.plan("web").remark.unwrap().contains("it waits for the room"));
    assert_eq!(hub.at(301), "a/batch=3 b/batch=4");
    assert!(hub.plan("web").remark.unwrap().contains("it tries again at 1970-01-01T00:15:02Z"));
}

#[test]
fn a_workload_that_mounts_a_claim_is_never_preempted() {
    let mut batch = requesting(8, 1, "v1");
    batch["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mut hub = filled_by(batch, json!({"value": 10}), true);
    assert_eq!(hub.run(), "a/batch=4 b/batch=4");
    assert_eq!(hub.binding("web").metadata.annotation(annotation::PREEMPTION), None);
    assert_eq!(hub.plan("web").again_at.map(Timestamp::as_second), Some(60));
}
