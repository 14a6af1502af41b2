//! Operators' runs, and kinds whose replicas a built-in rule reads.

use std::sync::Arc;

use serde_json::{from_value, json};

use super::hub::{Hub, divided, on, on_one_cluster};

#[test]
fn a_run_that_has_ended_is_neither_moved_nor_counted_in_a_quota() {
    for (state, copies, is_counted) in [("RUNNING", "a/pi b/pi", true), ("FAILED", "a/pi", false)] {
        let mut hub = Hub::with("SparkApplication", "pi", json!({"spec": {"type": "Scala"}}));
        hub.offer([10, 10]);
        hub.set_quota(json!({"cpu": 10}));
        assert_eq!(hub.place(on_one_cluster(on(&["a"]))), "a/pi");
        hub.govern_all(on_one_cluster(on(&["a", "b"])));
        hub.run();
        hub.report(
            "a",
            "pi",
            json!({"health": "Healthy", "status": {"applicationState": {"state": state}}}),
            &[],
        );
        hub.taint("a");
        assert_eq!(hub.run(), copies);
        assert_eq!(hub.binding("pi").quota_usage().contains_key("cpu"), is_counted);
    }
}

#[test]
fn whole_copies_stay_whole_when_their_kind_gains_replicas_whatever_other_scripts_it_has() {
    let mut hub = Hub::with("Workflow", "load", json!({"spec": {}}));
    let health = json!({"healthInterpretation": {"luaScript": "function InterpretHealth() return true end"}});
    let spec = json!({"target": {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}, "customizations": health});
    hub.store
        .customizations
        .push(Arc::new(from_value(json!({"metadata": {"name": "own"}, "spec": spec})).unwrap()));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/load b/load");
    hub.put("Workflow", "load", json!({"spec": {"parallelism": 1}}));
    assert_eq!(hub.run(), "a/load=1 b/load=1");
}

#[test]
fn a_divided_run_keeps_its_shares_when_one_of_them_ends() {
    let mut hub = Hub::with("Workflow", "load", json!({"spec": {"parallelism": 4}}));
    assert_eq!(hub.place(divided(&["a", "b"])), "a/load=2 b/load=2");
    hub.report("a", "load", json!({"status": {"phase": "Succeeded"}}), &[]);
    assert_eq!(hub.run(), "a/load=2 b/load=2");
}
