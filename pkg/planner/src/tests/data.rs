//! What holds data stays, with all that it needs.

use flotilla_api::{MetaExt, keys::annotation};
use serde_json::{Value, json};

use super::stepped::{Stepped, condition, divided, on, workload};
use crate::MovePhase;

fn report_data(hub: &mut Stepped, cluster: &str, name: &str) {
    let holds_data = [condition("HoldsData", "True", "HoldsData")];
    hub.report(cluster, name, json!({"health": "Healthy"}), &holds_data);
}

fn database(replicas: i32, when_scaled: &str) -> Value {
    let retention = json!({"whenScaled": when_scaled, "whenDeleted": "Delete"});
    let spec = json!({"replicas": replicas, "volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": retention});
    workload(spec, json!({"volumes": [{"configMap": {"name": "map"}}]}))
}

fn in_one_of(clusters: &[&str]) -> Value {
    let mut spec = on(clusters);
    spec["placement"]["spreadConstraints"] = json!([{"maxGroups": 1}]);
    spec
}

#[test]
fn a_retained_copy_keeps_what_it_uses_and_resumes_when_its_cluster_is_chosen_again() {
    let mut hub = Stepped::new();
    hub.put("StatefulSet", "db", database(1, "Retain"));
    hub.put("ConfigMap", "map", json!({}));
    hub.govern(on(&["a"]));
    hub.run();
    report_data(&mut hub, "a", "db");
    hub.govern(on(&["b"]));
    hub.run();
    hub.heal("b", &["db", "map"]);
    assert_eq!(hub.run(), "a/db=1! a/map b/db=1 b/map");
    hub.govern(on(&["a", "b"]));
    assert_eq!(hub.run(), "a/db=1 a/map b/db=1 b/map");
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
        let mut hub = Stepped::new();
        hub.put(kind, "app", object);
        hub.govern(in_one_of(&["a", "b"]));
        hub.run();
        if holds_data {
            report_data(&mut hub, "a", "app")
        } else {
            hub.heal("a", &["app"])
        }
        hub.drain("a");
        assert_eq!(hub.run(), expected, "{kind}");
    }
}

#[test]
fn a_stateful_set_whose_share_falls_to_zero_stays_at_zero() {
    let mut hub = Stepped::new();
    hub.put("StatefulSet", "db", database(2, "Retain"));
    hub.govern(divided(&["a", "b"]));
    assert_eq!(hub.run(), "a/db=1 b/db=1");
    hub.put("StatefulSet", "db", database(1, "Retain"));
    let copies = hub.run();
    assert!(["a/db=0 b/db=1", "a/db=1 b/db=0"].contains(&&*copies), "{copies}");
    hub.put("StatefulSet", "db", database(2, "Retain"));
    assert_eq!(hub.run(), "a/db=1 b/db=1");
}

#[test]
fn replicas_whose_claims_go_with_them_are_not_moved_by_an_edit() {
    let mut hub = Stepped::new();
    hub.put("StatefulSet", "db", database(4, "Delete"));
    hub.govern(divided(&["a"]));
    hub.run();
    hub.govern(divided(&["a", "b"]));
    assert_eq!((&*hub.run(), hub.phase("db")), ("a/db=4", Some(MovePhase::Stranded)));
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
    let mut hub = Stepped::new();
    hub.put("StatefulSet", "db", database(4, "Delete"));
    hub.govern(on(&["a", "b"]));
    hub.run();
    hub.govern(divided(&["a", "b"]));
    assert_eq!((&*hub.run(), hub.phase("db")), ("a/db=4 b/db=4", Some(MovePhase::Stranded)));

    report_data(&mut hub, "a", "db");
    hub.heal("b", &["db"]);
    hub.govern(divided(&["b"]));
    assert_eq!(hub.run(), "a/db=4! b/db=4");
    hub.govern(divided(&["a", "c"]));
    assert_eq!((&*hub.run(), hub.phase("db")), ("a/db=4! b/db=4", Some(MovePhase::Stranded)));
}

#[test]
fn a_service_stays_with_the_operators_database_that_its_policy_placed() {
    let mut hub = Stepped::new();
    hub.put("Postgres", "db", json!({}));
    hub.put("Service", "front", json!({"spec": {"selector": {"role": "primary"}}}));
    hub.govern(on(&["a"]));
    hub.run();
    report_data(&mut hub, "a", "db");
    hub.govern(on(&["b"]));
    hub.run();
    hub.heal("b", &["db", "front"]);
    assert_eq!(hub.run(), "a/db! a/front b/db b/front");
    hub.0.copy.remove_work(&hub.work("a", "db"));
    assert_eq!(hub.run(), "b/db b/front");
}

#[test]
fn what_must_never_run_twice_does_not_start_while_its_old_copy_is_retained() {
    let directly = |cluster| {
        let mut spec = on(&[cluster]);
        spec["failover"] = json!({"cluster": {"purgeMode": "Directly"}});
        spec
    };
    let mut hub = Stepped::new();
    hub.put("Postgres", "db", json!({}));
    hub.govern(directly("a"));
    hub.run();
    report_data(&mut hub, "a", "db");
    hub.govern(directly("b"));
    assert_eq!((&*hub.run(), hub.phase("db")), ("a/db!", Some(MovePhase::AwaitingRemoval)));
    hub.0.copy.remove_work(&hub.work("a", "db"));
    assert_eq!(hub.run(), "b/db");
}
