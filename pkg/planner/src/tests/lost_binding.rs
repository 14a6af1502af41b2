//! A binding that is recreated from its Works.

use flotilla_api::{MetaExt, keys::annotation};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::hub::{Hub, divided, on, on_one_cluster, requesting};
use crate::{MovePhase, lost_binding};

fn governed(kind: &str, template: &Value, policy: Value) -> Hub {
    let mut hub = Hub::with(kind, "web", template.clone());
    hub.govern_all(policy);
    hub
}

/// Has the binding leave its notes, as it does unless its finalizer is forced off.
fn record(hub: &mut Hub) {
    let binding = hub.binding("web");
    for work in lost_binding::to_record(&hub.children("web"), &binding) {
        hub.store.add_work(work);
    }
    assert!(lost_binding::to_record(&hub.children("web"), &binding).is_empty());
}

/// Gives `hub` the Works that are left once the binding of `before` has gone.
fn inherit(mut hub: Hub, mut before: Hub) -> Hub {
    record(&mut before);
    before.children("web").works.into_iter().for_each(|work| hub.store.add_work(work));
    hub
}

fn lose_binding(hub: &mut Hub) {
    hub.store.remove_binding(&hub.binding("web"));
}

/// Two replicas went to `a` under `old`, while `b` was tainted. The binding has gone, and `new` governs.
fn after_loss(kind: &str, template: &Value, policies: [Value; 2]) -> Hub {
    let [mut before, hub] = policies.map(|policy| governed(kind, template, policy));
    before.taint("b");
    assert_eq!(before.settle(), "a/web=2");
    inherit(hub, before)
}

fn database() -> Value {
    let mut database = requesting(2, 1, "v1");
    database["spec"]["volumeClaimTemplates"] = json!([{}]);
    database
}

#[test]
fn the_shares_stay_unless_the_placement_has_changed_and_no_data_would_move() {
    let (web, database) = (requesting(2, 1, "v1"), database());
    for (kind, template, old, expected) in [
        ("Deployment", &web, &["a", "b"][..], "a/web=2"),
        ("Deployment", &web, &["a"], "a/web=1 b/web=1"),
        ("StatefulSet", &database, &["a"], "a/web=2"),
    ] {
        let mut hub = after_loss(kind, template, [divided(old), divided(&["a", "b"])]);
        assert_eq!(hub.settle(), expected, "{kind} from {old:?}");
        assert_eq!(hub.work("a", "web").metadata.annotation(annotation::PLACEMENT_HASH), None);
    }
}

#[test]
fn an_edit_that_cannot_be_followed_at_first_is_followed_later() {
    let mut policy = divided(&["a", "b"]);
    policy["placement"]["spreadConstraints"] =
        json!([{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]);
    for is_work_deleted in [false, true] {
        let policies = [divided(&["a"]), policy.clone()];
        let mut hub = after_loss("Deployment", &requesting(2, 1, "v1"), policies);
        let mut work = hub.work("a", "web");
        work.metadata.deletion_timestamp = is_work_deleted.then_some(Time(hub.now));
        hub.store.add_work(work);
        hub.taint("b");
        assert_eq!(hub.run(), "a/web=2");
        hub.untaint("b");
        assert_eq!(hub.settle(), "a/web=1 b/web=1", "Work deleted: {is_work_deleted}");
    }
}

#[test]
fn an_edit_that_reached_the_binding_but_not_its_works_is_followed() {
    let web = requesting(2, 1, "v1");
    let mut before = governed("Deployment", &web, divided(&["a"]));
    assert_eq!(before.settle(), "a/web=2");
    before.govern_all(divided(&["a", "b"]));
    before.store.add_binding(before.plan("web").binding.unwrap());
    let mut hub = inherit(governed("Deployment", &web, divided(&["a", "b"])), before);
    assert_eq!(hub.settle(), "a/web=1 b/web=1");
}

#[test]
fn a_new_minimum_is_followed() {
    let policies = [divided(&["a", "b"]), divided(&["a", "b"])];
    let mut hub = after_loss("Deployment", &requesting(2, 1, "v1"), policies);
    hub.set_option("all", annotation::MIN_REPLICAS, "1");
    assert_eq!(hub.settle(), "a/web=1 b/web=1");
}

fn grouped(scheduling: &str, primary: &[&str], backup: &[&str]) -> Value {
    let group = |name, clusters| json!({"affinityName": name, "clusterNames": clusters});
    json!({"placement": {
        "clusterAffinities": [group("primary", primary), group("backup", backup)],
        "replicaScheduling": {"replicaSchedulingType": scheduling},
    }})
}

#[test]
fn a_workload_stays_in_the_group_that_it_failed_over_to() {
    for (kind, template) in [("Deployment", requesting(2, 1, "v1")), ("StatefulSet", database())] {
        for scheduling in ["Duplicated", "Divided"] {
            let policy = grouped(scheduling, &["b"], &["a"]);
            let mut hub = after_loss(kind, &template, [policy.clone(), policy]);
            assert_eq!(hub.settle(), "a/web=2", "{kind}, {scheduling}");
            assert_eq!(hub.work("a", "web").metadata.annotation(annotation::AFFINITY_GROUP), None);
        }
    }
}

#[test]
fn a_narrowed_group_is_not_left_for_a_backup_that_has_the_old_clusters() {
    let [mut before, hub] = [&["a", "b"][..], &["a"]].map(|primary| {
        governed("ConfigMap", &json!({}), grouped("Duplicated", primary, &["a", "b", "c"]))
    });
    assert_eq!(before.settle(), "a/web b/web");
    assert_eq!(inherit(hub, before).settle(), "a/web");
}

#[test]
fn an_old_copy_or_share_stays_until_the_move_that_was_under_way_is_over() {
    let regrouped = grouped("Divided", &["a"], &["b"]);
    for (old, new, is_tainted, during, after) in [
        (on(&["a"]), on(&["b"]), false, "a/web=2 b/web=2", "b/web=2"),
        (divided(&["a"]), divided(&["b"]), false, "a/web=2 b/web=2", "b/web=2"),
        (divided(&["a"]), divided(&["a", "b"]), false, "a/web=2 b/web=1", "a/web=1 b/web=1"),
        (regrouped.clone(), regrouped, true, "a/web=2 b/web=2", "b/web=2"),
    ] {
        for is_recorded in [true, false] {
            let mut hub = governed("Deployment", &requesting(2, 1, "v1"), old.clone());
            assert_eq!(hub.settle(), "a/web=2");
            if is_tainted {
                hub.taint("a");
            }
            assert_eq!(hub.place(new.clone()), during);
            if is_recorded {
                record(&mut hub);
            }
            lose_binding(&mut hub);
            assert_eq!(hub.run(), during, "{new}, recorded: {is_recorded}");
            assert_eq!(hub.settle(), after, "{new}, recorded: {is_recorded}");
        }
    }
}

#[test]
fn a_copy_that_failed_is_neither_chosen_again_nor_deleted_against_its_purge_mode() {
    let rules = json!({"decisionConditions": {"tolerationSeconds": 1}, "purgeMode": "Never"});
    for mut policy in [on(&["a", "b"]), divided(&["a", "b"])].map(on_one_cluster) {
        policy["failover"] = json!({"application": rules});
        let mut hub = governed("Deployment", &requesting(2, 1, "v1"), policy);
        hub.taint("b");
        assert_eq!(hub.settle(), "a/web=2");
        hub.untaint("b");
        hub.report("a", "web", json!({"health": "Unhealthy"}), &[]);
        hub.run();
        hub.now += SignedDuration::from_secs(2);
        assert_eq!(hub.run(), "a/web=2 b/web=2");
        hub.heal("b", &["web"]);
        let (old, works) = (hub.binding("web").spec, hub.children("web").works);
        record(&mut hub);
        lose_binding(&mut hub);
        assert_eq!((&*hub.run(), hub.phase("web")), ("a/web=2 b/web=2", Some(MovePhase::Kept)));
        let new = hub.binding("web").spec;
        assert_eq!(new.clusters, old.clusters);
        assert_eq!(new.graceful_eviction_tasks, old.graceful_eviction_tasks);
        assert_eq!(hub.children("web").works, works, "the notes are gone");
    }
}

#[test]
fn a_note_left_by_an_earlier_binding_is_not_followed() {
    let policy = grouped("Duplicated", &["a"], &["b", "c"]);
    let mut hub = governed("ConfigMap", &json!({}), policy);
    hub.taint("a");
    assert_eq!(hub.settle(), "b/web c/web");
    hub.untaint("a");
    let note = |hub: &mut Hub, cluster, key, value| {
        let mut work = hub.work(cluster, "web");
        work.metadata.set_annotation(key, Some(value));
        hub.store.add_work(work);
    };

    note(&mut hub, "b", annotation::AFFINITY_GROUP, "primary");
    let mut damaged = hub.binding("web");
    damaged.metadata.set_annotation(annotation::APPLIED_PLACEMENT, Some("{"));
    hub.store.add_binding(damaged);
    assert_eq!(hub.settle(), "b/web c/web");

    let task = r#"[{"fromCluster": "c", "reason": "ApplicationFailure", "producer": "test"}]"#;
    note(&mut hub, "c", annotation::EVICTION_TASKS, task);
    record(&mut hub);
    lose_binding(&mut hub);
    assert_eq!(hub.settle(), "b/web c/web");
}
