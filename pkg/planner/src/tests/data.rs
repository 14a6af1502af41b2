//! What holds data stays, with all that it needs.

use flotilla_api::{MetaExt, keys::annotation};
use serde_json::{Value, json};

use super::hub::{Hub, condition, directly, divided, on, on_one_cluster, workload};
use crate::MovePhase;

fn report_data(hub: &mut Hub, cluster: &str, name: &str) {
    let holds_data = [condition("HoldsData", "True", "HoldsData")];
    hub.report(cluster, name, json!({"health": "Healthy"}), &holds_data);
}

fn database(replicas: i32, when_scaled: &str) -> Value {
    let retention = json!({"whenScaled": when_scaled, "whenDeleted": "Delete"});
    let spec = json!({"replicas": replicas, "volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": retention});
    workload(spec, json!({"volumes": [{"configMap": {"name": "map"}}]}))
}

#[test]
fn a_retained_copy_keeps_what_it_uses_and_resumes_when_its_cluster_is_chosen_again() {
    let mut hub = Hub::with("StatefulSet", "db", database(1, "Retain"));
    hub.put("ConfigMap", "map", json!({}));
    hub.place(on(&["a"]));
    report_data(&mut hub, "a", "db");
    hub.place(on(&["b"]));
    hub.heal("b", &["db", "map"]);
    assert_eq!(hub.run(), "a/db=1! a/map b/db=1 b/map");
    assert_eq!(hub.place(on(&["a", "b"])), "a/db=1 a/map b/db=1 b/map");
    assert_eq!(hub.work("a", "db").metadata.annotation(annotation::WITHDRAW), None);
}

#[test]
fn a_drain_leaves_what_the_member_says_holds_data_and_a_workload_that_mounts_a_claim() {
    let mounts =
        json!({"volumes": [{"persistentVolumeClaim": {"claimName": "only-in-the-member"}}]});
    for (kind, object, holds_data, expected) in [
        ("Postgres", json!({}), true, "a/app"),
        ("Postgres", json!({}), false, "a/app b/app"),
        ("Deployment", workload(json!({}), mounts), false, "a/app"),
    ] {
        let mut hub = Hub::with(kind, "app", object);
        hub.place(on_one_cluster(on(&["a", "b"])));
        match holds_data {
            true => report_data(&mut hub, "a", "app"),
            false => hub.heal("a", &["app"]),
        }
        hub.taint("a");
        assert_eq!(hub.run(), expected, "{kind}");
    }
}

#[test]
fn a_stateful_set_whose_share_falls_to_zero_stays_at_zero() {
    let mut hub = Hub::with("StatefulSet", "db", database(2, "Retain"));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/db=1 b/db=1");
    hub.put("StatefulSet", "db", database(1, "Retain"));
    let copies = hub.run();
    assert!(["a/db=0 b/db=1", "a/db=1 b/db=0"].contains(&&*copies), "{copies}");
    hub.put("StatefulSet", "db", database(2, "Retain"));
    assert_eq!(hub.run(), "a/db=1 b/db=1");
}

#[test]
fn replicas_whose_claims_go_with_them_are_not_moved_by_an_edit() {
    let mut hub = Hub::with("StatefulSet", "db", database(4, "Delete"));
    hub.place(divided(&["a"]));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/db=4");
    assert_eq!(hub.phase("db"), Some(MovePhase::Stranded));
    // Scaling takes only what the template gives up.
    for (replicas, expected) in [(3, "a/db=3"), (4, "a/db=4"), (8, "a/db=4 b/db=4")] {
        hub.put("StatefulSet", "db", database(replicas, "Delete"));
        assert_eq!(hub.run(), expected);
    }
    hub.put("StatefulSet", "db", database(6, "Delete"));
    assert_eq!((&*hub.run(), hub.phase("db")), ("a/db=3 b/db=3", None));
}

#[test]
fn dividing_whole_copies_or_resuming_a_retained_one_takes_no_claim() {
    let mut hub = Hub::with("StatefulSet", "db", database(4, "Delete"));
    hub.place(on(&["a", "b"]));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/db=4 b/db=4");
    assert_eq!(hub.phase("db"), Some(MovePhase::Stranded));

    report_data(&mut hub, "a", "db");
    hub.heal("b", &["db"]);
    assert_eq!(hub.place(divided(&["b"])), "a/db=4! b/db=4");
    assert_eq!(hub.place(divided(&["a", "c"])), "a/db=4! b/db=4");
    assert_eq!(hub.phase("db"), Some(MovePhase::Stranded));
}

#[test]
fn a_service_stays_with_the_operators_database_that_its_policy_placed() {
    let mut hub = Hub::with("Postgres", "db", json!({}));
    hub.put("Service", "front", json!({"spec": {"selector": {"role": "primary"}}}));
    hub.place(on(&["a"]));
    report_data(&mut hub, "a", "db");
    hub.place(on(&["b"]));
    hub.heal("b", &["db", "front"]);
    assert_eq!(hub.run(), "a/db! a/front b/db b/front");
    hub.remove_work("a", "db");
    assert_eq!(hub.run(), "b/db b/front");
}

#[test]
fn what_must_never_run_twice_does_not_start_while_its_old_copy_is_retained() {
    let mut hub = Hub::with("Postgres", "db", json!({}));
    hub.place(directly("a"));
    report_data(&mut hub, "a", "db");
    assert_eq!(hub.place(directly("b")), "a/db!");
    assert_eq!(hub.phase("db"), Some(MovePhase::AwaitingRemoval));
    hub.remove_work("a", "db");
    assert_eq!(hub.run(), "b/db");
}
