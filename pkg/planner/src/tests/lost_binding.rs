//! A binding that is recreated from its Works.

use flotilla_api::{MetaExt, keys::annotation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::hub::{Hub, divided, requesting};
use crate::lost_binding;

fn governed(kind: &str, template: &Value, policy: Value) -> Hub {
    let mut hub = Hub::with(kind, "web", template.clone());
    hub.govern_all(policy);
    hub
}

/// Gives `hub` the Works that are left once the binding of `before` has gone.
fn inherit(mut hub: Hub, before: &Hub) -> Hub {
    let (binding, children) = (before.binding("web"), before.children("web"));
    children.works.iter().for_each(|work| hub.store.add_work(work.clone()));
    hub.store.add_work(lost_binding::to_record(&children, &binding).unwrap());
    assert!(lost_binding::to_record(&hub.children("web"), &binding).is_none());
    hub
}

/// Two replicas went to `a` under `old`, while `b` was tainted. The binding has gone, and `new` governs.
fn after_loss(kind: &str, template: &Value, policies: [Value; 2]) -> Hub {
    let [mut before, hub] = policies.map(|policy| governed(kind, template, policy));
    before.taint("b");
    assert_eq!(before.settle(), "a/web=2");
    inherit(hub, &before)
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
    let mut hub = inherit(governed("Deployment", &web, divided(&["a", "b"])), &before);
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
    assert_eq!(inherit(hub, &before).settle(), "a/web");
}
