//! Edits to policies, labels and overrides: nothing that serves goes before its replacement works.

use flotilla_api::{MetaExt, condition::ConditionStatus};
use serde_json::{Value, from_value, json};

use super::hub::{Hub, condition, directly, divided, on, on_one_cluster, workload};
use crate::MovePhase;

/// The Deployment `web`, healthy wherever `spec` puts it.
fn web(replicas: i32, spec: Value, clusters: &[&str]) -> Hub {
    let deployment = workload(json!({"replicas": replicas}), json!({}));
    let mut hub = Hub::with("Deployment", "web", deployment);
    hub.place(spec);
    clusters.iter().for_each(|cluster| hub.heal(cluster, &["web"]));
    hub
}

fn reader(config_map: &str) -> Value {
    workload(json!({"replicas": 1}), json!({"volumes": [{"configMap": {"name": config_map}}]}))
}

fn add_override(hub: &mut Hub, value: &str) {
    let set =
        json!({"plaintext": [{"path": "/data/password", "operator": "replace", "value": value}]});
    hub.store.overrides.clear();
    hub.add_override("password", "a", set);
}

#[test]
fn a_new_placement_is_a_move_which_an_edit_can_take_back() {
    let mut hub = web(2, on(&["a"]), &["a"]);
    assert_eq!(hub.place(on(&["b"])), "a/web=2 b/web=2");
    assert_eq!(hub.phase("web"), Some(MovePhase::AwaitingReplacement));
    assert_eq!(hub.place(on(&["a"])), "a/web=2");
    hub.place(on(&["b"]));
    hub.heal("b", &["web"]);
    assert_eq!((&*hub.run(), hub.phase("web")), ("b/web=2", None));
}

#[test]
fn dropping_a_cluster_needs_one_other_that_works_and_not_all() {
    let mut hub = web(1, on(&["a", "b", "c"]), &["a"]);
    hub.set_ready("c", ConditionStatus::False);
    assert_eq!(hub.place(on(&["b", "c"])), "a/web=1 b/web=1 c/web=1");
    hub.heal("b", &["web"]);
    assert_eq!(hub.run(), "b/web=1 c/web=1");
}

#[test]
fn a_policy_narrowed_to_a_cluster_that_is_being_drained_keeps_the_other_copy() {
    let mut hub = web(1, on(&["a", "b"]), &["a", "b"]);
    hub.taint("b");
    assert_eq!(hub.place(on(&["b"])), "a/web=1 b/web=1");
    hub.untaint("b");
    assert_eq!(hub.run(), "b/web=1");
}

#[test]
fn a_policy_that_matches_nothing_withdraws_nothing_but_a_label_that_goes_does() {
    for (spec, typo) in [(on(&["a"]), on(&["A"])), (divided(&["a"]), divided(&["A"]))] {
        let mut hub = web(2, spec, &["a"]);
        assert_eq!(hub.place(typo), "a/web=2");
        let failure = hub.plan("web").decision.unwrap().failure.unwrap();
        assert!(failure.message.ends_with("the copies stay where they are"), "{failure:?}");
    }
    let labelled = json!({"placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {"tier": "1"}}}}});
    let mut hub = web(2, labelled, &[]);
    hub.cluster("a").metadata.set_label("tier", Some("1"));
    assert_eq!(hub.run(), "a/web=2");
    hub.cluster("a").metadata.set_label("tier", None);
    assert_eq!(hub.run(), "");
}

#[test]
fn a_share_shrinks_only_once_the_cluster_that_takes_over_is_healthy() {
    let mut hub = web(4, divided(&["a"]), &["a"]);
    assert_eq!(hub.place(divided(&["a", "b"])), "a/web=4 b/web=2");
    assert_eq!(hub.phase("web"), Some(MovePhase::AwaitingReplacement));
    hub.heal("b", &["web"]);
    assert_eq!((&*hub.run(), hub.phase("web")), ("a/web=2 b/web=2", None));
    // Scaling down is no move.
    hub.put("Deployment", "web", workload(json!({"replicas": 1}), json!({})));
    assert_eq!(hub.run().split(' ').count(), 1);
}

#[test]
fn an_application_that_must_never_run_twice_leaves_first_after_an_edit_too() {
    let mut hub = web(1, directly("a"), &["a"]);
    hub.govern_all(directly("b"));
    let first = hub.plan("web").works;
    assert_eq!((first.writes.len(), first.withdrawals.len()), (0, 1));
    assert_eq!(hub.run(), "b/web=1");
}

#[test]
fn what_the_old_pods_use_or_are_selected_by_stays_until_they_go() {
    let mut hub = Hub::with("Deployment", "web", reader("map"));
    hub.put("ConfigMap", "map", json!({"data": {"v": "1"}}));
    hub.put("Service", "front", json!({"spec": {"selector": {"app": "web"}}}));
    hub.put("Service", "other", json!({"spec": {"selector": {"app": "other"}}}));
    hub.place(on_one_cluster(on(&["a", "b"])));
    hub.heal("a", &["web", "map", "front", "other"]);
    hub.taint("a");
    hub.run();
    hub.heal("b", &["map", "front", "other"]);
    assert_eq!(hub.run(), "a/front a/map a/web=1 b/front b/map b/other b/web=1");
    assert_eq!(hub.phase("front"), Some(MovePhase::InUse));
    hub.put("ConfigMap", "map", json!({"data": {"v": "2"}}));
    hub.run();
    assert_eq!(hub.manifest("a", "map")["data"]["v"], "2");
    hub.heal("b", &["web"]);
    assert_eq!(hub.run(), "b/front b/map b/other b/web=1");
}

#[test]
fn a_move_does_not_wait_for_health_that_the_old_copy_never_had() {
    let never = [condition("Initialized", "False", "NeverHealthy")];
    let unhealthy = || json!({"health": "Unhealthy"});
    for (entry, history, expected) in [
        (unhealthy(), &never[..], "b/door"),
        (unhealthy(), &[], "a/door b/door"),
        (json!({"health": "Unhealthy", "status": {"readyReplicas": 9}}), &never, "a/door b/door"),
    ] {
        let mut hub = Hub::with("Ingress", "door", json!({}));
        hub.place(on(&["a"]));
        hub.report("a", "door", entry, history);
        assert_eq!(hub.place(on(&["b"])), "a/door b/door");
        hub.report("b", "door", unhealthy(), &never);
        assert_eq!(hub.run(), expected);
    }
}

#[test]
fn dependencies_share_a_suspension() {
    let policy = |suspended: &[&str]| {
        let mut spec = on(&["a", "b"]);
        spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
        spec["propagateDeps"] = true.into();
        spec["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": suspended}});
        spec
    };
    let mut hub = Hub::with("Deployment", "web", reader("map"));
    hub.put("ConfigMap", "map", json!({}));
    hub.place(policy(&["a"]));
    assert_eq!(["a", "b"].map(|cluster| hub.work(cluster, "map").is_suspended()), [true, false]);
    hub.place(policy(&[]));
    assert!(!hub.work("a", "map").is_suspended());
}

#[test]
fn what_helm_keeps_loses_an_override_only_with_an_edit() {
    let kept = |note: &str| json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}, "data": {"password": "placeholder", "note": note}});
    let mut hub = Hub::with("ConfigMap", "login", kept("1"));
    hub.govern_all(on(&["a"]));
    let password = |hub: &mut Hub| {
        hub.run();
        hub.manifest("a", "login")["data"]["password"].take()
    };
    for value in ["first", "second"] {
        add_override(&mut hub, value);
        assert_eq!(password(&mut hub), value);
    }
    hub.store.overrides.clear();
    assert_eq!(password(&mut hub), "second");
    assert_eq!(hub.plan("login").errors[0].culprit, "OverridePolicy password");
    hub.put("ConfigMap", "login", kept("2"));
    assert_eq!(password(&mut hub), "placeholder");
}

#[test]
fn after_a_restore_only_an_edit_of_the_template_reaches_a_copy_that_differs() {
    let edited = |time: &str, note: &str| json!({"metadata": {"creationTimestamp": time}, "data": {"password": "", "note": note}});
    let mut hub = Hub::with("ConfigMap", "login", edited("2026-01-01T00:00:00Z", "old"));
    hub.place(on(&["a"]));
    let mut restored = condition("InSync", "False", "Restored");
    restored["lastTransitionTime"] = "2026-02-01T00:00:00Z".into();
    hub.report("a", "login", json!({}), &[restored]);
    add_override(&mut hub, "new");
    hub.run();
    assert!(hub.work("a", "login").is_unverified());
    hub.put("ConfigMap", "login", edited("2026-03-01T00:00:00Z", "new"));
    hub.run();
    assert_eq!(hub.manifest("a", "login")["data"], json!({"password": "new", "note": "new"}));
}

#[test]
fn an_unclaimed_copy_whose_work_was_lost_gets_one_that_can_delete_it_and_carries_no_edit() {
    let mut hub = web(2, on(&["a"]), &["a"]);
    let lost = hub.work("a", "web");
    hub.store.policies.clear();
    hub.store.remove_work(&lost);
    assert_eq!(hub.run(), "a/web");
    let placeholder = hub.work("a", "web");
    assert_eq!(placeholder.metadata.name, lost.metadata.name);
    assert_eq!(placeholder.template_uid(), lost.template_uid());
    assert_eq!(hub.place(on(&["a"])), "a/web=2");
    assert_eq!(hub.work("a", "web").spec, lost.spec);

    // A rebalancer is an edit too.
    hub.heal("a", &["web"]);
    hub.govern_all(on(&["A"]));
    let mut binding = hub.binding("web");
    binding.spec.reschedule_triggered_at = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    hub.store.add_binding(binding);
    assert_eq!(hub.run(), "a/web=2");
}
