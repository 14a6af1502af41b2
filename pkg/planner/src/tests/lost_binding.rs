//! A binding that is recreated from its Works.

use flotilla_api::{MetaExt, keys::annotation};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::hub::{Hub, directly, divided, on, on_one_cluster, requesting};
use crate::{MovePhase, lost_binding};

fn governed(kind: &str, template: &Value, policy: Value) -> Hub {
    let mut hub = Hub::with(kind, "web", template.clone());
    hub.govern_all(policy);
    hub
}

/// Has the binding leave its note, as it does unless its finalizer is forced off.
fn record(hub: &mut Hub) {
    let binding = hub.binding("web");
    for work in lost_binding::to_record(&hub.store, &hub.children("web"), &binding) {
        hub.store.add_work(work);
    }
    assert!(lost_binding::to_record(&hub.store, &hub.children("web"), &binding).is_empty());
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
fn the_shares_stay_unless_the_placement_has_changed() {
    for (kind, template) in [("Deployment", requesting(2, 1, "v1")), ("StatefulSet", database())] {
        for (old, expected) in [(&["a", "b"][..], "a/web=2"), (&["a"], "a/web=1 b/web=1")] {
            let mut hub = after_loss(kind, &template, [divided(old), divided(&["a", "b"])]);
            assert_eq!(hub.settle(), expected, "{kind} from {old:?}");
            assert_eq!(hub.work("a", "web").metadata.annotation(annotation::DELETED_BINDING), None);
        }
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
            assert_eq!(hub.work("a", "web").metadata.annotation(annotation::DELETED_BINDING), None);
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
        assert_eq!(hub.children("web").works, works, "the note is gone");
    }
}

#[test]
fn a_directly_move_still_writes_no_copy_until_the_old_one_is_gone() {
    let mut hub = governed("Deployment", &requesting(2, 1, "v1"), directly("a"));
    hub.settle();
    let mut leaving = hub.work("a", "web");
    hub.govern_all(directly("b"));
    hub.store.add_binding(hub.plan("web").binding.unwrap());
    leaving.metadata.set_annotation(annotation::WITHDRAW, Some("the cluster is no longer chosen"));
    leaving.metadata.deletion_timestamp = Some(Time(hub.now));
    hub.store.add_work(leaving);
    record(&mut hub);
    lose_binding(&mut hub);
    assert!(hub.plan("web").works.writes.is_empty());
    assert_eq!(hub.settle(), "b/web=2");
}

#[test]
fn a_note_that_is_out_of_date_drops_no_copy_at_once_and_is_replaced() {
    for is_recorded in [true, false] {
        let mut hub = governed("Deployment", &requesting(2, 1, "v1"), divided(&["a"]));
        hub.settle();
        record(&mut hub);
        let old = hub.work("a", "web").metadata;
        hub.govern_all(divided(&["b"]));
        assert_eq!(hub.settle(), "b/web=2");
        let mut work = hub.work("b", "web");
        let key = annotation::DELETED_BINDING;
        work.metadata.set_annotation(key, old.annotation(key));
        hub.store.add_work(work);
        if is_recorded {
            record(&mut hub);
        }
        lose_binding(&mut hub);
        assert_eq!(hub.place(divided(&["c"])), "b/web=2 c/web=2", "recorded: {is_recorded}");
        assert_eq!(hub.settle(), "c/web=2");
    }
}

#[test]
fn the_clusters_that_a_recreated_binding_drops_are_checked_against_the_apiserver() {
    let mut hub = governed("ConfigMap", &json!({}), on(&["a"]));
    hub.settle();
    record(&mut hub);
    lose_binding(&mut hub);
    hub.govern_all(on(&["b"]));
    assert_eq!(Vec::from_iter(hub.plan("web").dropped.into_keys()), ["a"]);
}

#[test]
fn both_ends_of_a_move_earn_no_more_quota() {
    let mut hub = governed("Deployment", &requesting(2, 1, "v1"), divided(&["a"]));
    hub.set_quota(json!({"cpu": "2"}));
    hub.settle();
    assert_eq!(hub.place(divided(&["b"])), "a/web=2 b/web=2");
    record(&mut hub);
    lose_binding(&mut hub);
    hub.put("Deployment", "web", requesting(4, 1, "v1"));
    assert_eq!(hub.settle(), "b/web=2");
}

#[test]
fn the_note_is_kept_from_an_agent_where_it_can_be() {
    let mut hub = governed("ConfigMap", &json!({}), on(&["a", "b"]));
    hub.cluster("a").spec.sync_mode = serde_json::from_value(json!("Pull")).unwrap();
    hub.settle();
    record(&mut hub);
    let has_note =
        |name| hub.work(name, "web").metadata.annotation(annotation::DELETED_BINDING).is_some();
    assert_eq!(["a", "b"].map(has_note), [false, true]);
}

#[test]
fn whatever_happens_a_binding_that_is_deleted_at_every_step_decides_as_one_that_is_not() {
    let on_failure = |mut policy: Value, mode: &str| {
        let rules = json!({"decisionConditions": {"tolerationSeconds": 60}, "purgeMode": mode});
        policy["failover"] = json!({"application": rules});
        on_one_cluster(policy)
    };
    let policies = [
        on(&["a"]),
        on(&["b", "c"]),
        divided(&["a"]),
        divided(&["a", "b"]),
        divided(&["a", "b", "c"]),
        grouped("Duplicated", &["a"], &["b"]),
        grouped("Divided", &["a", "b"], &["c"]),
        on_failure(on(&["a", "b"]), "Gracefully"),
        on_failure(divided(&["a", "b", "c"]), "Never"),
    ];
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let template = if random.bool() { database() } else { requesting(4, 1, "v1") };
        let kind = if template == database() { "StatefulSet" } else { "Deployment" };
        let mut hubs = [(); 2].map(|()| governed(kind, &template, divided(&["a"])));
        for step in 0..15 {
            let (event, cluster) = (random.u8(..7), ["a", "b", "c"][random.usize(..3)]);
            let policy = &policies[random.usize(..policies.len())];
            if step > 0 {
                record(&mut hubs[1]);
                lose_binding(&mut hubs[1]);
            }
            let [kept, lost] = hubs.each_mut().map(|hub| {
                let has_copy =
                    hub.children("web").work_in(cluster).is_some_and(|own| !own.is_withdrawn());
                match event {
                    _ if step == 0 => {}
                    0 | 1 => hub.govern_all(policy.clone()),
                    2 => hub.taint(cluster),
                    3 => hub.untaint(cluster),
                    4 if has_copy => hub.heal(cluster, &["web"]),
                    5 if has_copy => {
                        hub.report(cluster, "web", json!({"health": "Unhealthy"}), &[])
                    }
                    _ => hub.now += SignedDuration::from_secs(100),
                }
                let copies = hub.run();
                let mut binding = hub.binding("web");
                binding.spec.resource.resource_version = None;
                (copies, binding.spec, binding.metadata.annotations)
            });
            assert_eq!(kept, lost, "seed {seed}, step {step}");
        }
    }
}
