//! Each completion of a Job runs once.

use flotilla_api::{MetaExt, keys::annotation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::hub::{Hub, divided, on, workload};
use crate::MovePhase;

fn job(parallelism: i32, mode: &str) -> Value {
    let spec = json!({"parallelism": parallelism, "completions": 12, "completionMode": mode});
    workload(spec, json!({}))
}

fn ended(type_: &str) -> Value {
    json!({"conditions": [{"type": type_, "status": "True"}]})
}

fn running(object: Value, spec: Value) -> Hub {
    let mut hub = Hub::with("Job", "job", object);
    hub.place(spec);
    hub
}

#[test]
fn a_finished_job_is_never_placed_or_moved() {
    for end in ["Complete", "Failed"] {
        let mut hub = running(job(1, "NonIndexed"), on(&["a"]));
        hub.report("a", "job", json!({"status": ended(end)}), &[]);
        hub.taint("a");
        hub.govern_all(on(&["a", "b"]));
        let label = json!({"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]});
        hub.add_override("late", "a", label);
        assert_eq!(hub.run(), "a/job=1");
        assert_eq!(hub.manifest("a", "job")["metadata"]["labels"]["a"], "b");

        // A Work that is lost comes back without its status, and must still say so.
        let mut lost = hub.work("a", "job");
        lost.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        hub.store.add_work(lost);
        assert_eq!(hub.run(), "a/job=1");
        assert!(hub.work("a", "job").metadata.annotation(annotation::OBSERVE_ONLY).is_some());

        // The hub's own status outlasts the cluster.
        let mut finished = job(1, "NonIndexed");
        finished["status"] = ended(end);
        hub.put("Job", "job", finished);
        hub.remove_work("a", "job");
        hub.store.clusters.remove(0);
        assert_eq!(hub.run(), "");
    }
}

#[test]
fn a_namesake_of_a_finished_job_runs() {
    let mut hub = running(job(1, "NonIndexed"), on(&["a"]));
    hub.report("a", "job", json!({"status": ended("Complete")}), &[]);
    let mut namesake = job(1, "NonIndexed");
    namesake["metadata"] = json!({"uid": "another"});
    hub.put("Job", "job", namesake);
    assert_eq!(hub.run(), "a/job=1");
    let work = hub.work("a", "job");
    assert_eq!((work.template_uid(), &work.status), (Some("another"), &None));
}

#[test]
fn a_divided_job_keeps_its_shares_whatever_is_edited() {
    let mut hub = running(job(4, "NonIndexed"), divided(&["a", "b"]));
    let completions = |hub: &Hub| {
        ["a", "b"].map(|cluster| hub.manifest(cluster, "job")["spec"]["completions"].take())
    };
    assert_eq!(hub.place(divided(&["a"])), "a/job=2 b/job=2");
    assert_eq!(hub.phase("job"), Some(MovePhase::Stranded));
    for (parallelism, expected) in
        [(3, "a/job=2 b/job=1"), (0, "a/job=0 b/job=0"), (1, "a/job=1 b/job=1")]
    {
        hub.put("Job", "job", job(parallelism, "NonIndexed"));
        assert_eq!((&*hub.run(), completions(&hub)), (expected, [json!(6), json!(6)]));
    }
    // The share of a cluster that leaves is still awaited.
    hub.remove_work("b", "job");
    hub.store.clusters.remove(1);
    assert_eq!(hub.run(), "a/job=1");
    assert!(hub.binding("job").is_placed_in("b"));
}

#[test]
fn a_finished_share_does_not_run_again_when_its_cluster_rejoins() {
    let mut hub = running(job(4, "NonIndexed"), divided(&["a", "b"]));
    hub.report("a", "job", json!({"status": ended("Complete")}), &[]);
    hub.run();
    hub.remove_work("a", "job");
    let departed = hub.store.clusters.remove(0);
    assert_eq!((&*hub.run(), hub.phase("job")), ("b/job=2", None));
    hub.store.clusters.insert(0, departed);
    assert_eq!(hub.run(), "b/job=2");
    assert_eq!(crate::finished_shares(&hub.binding("job"))["a"], ended("Complete"));
}

#[test]
fn a_job_that_finishes_while_it_waits_to_be_replaced_is_not_replaced() {
    let mut hub = running(job(1, "NonIndexed"), on(&["a"]));
    hub.heal("a", &["job"]);
    assert_eq!(hub.place(on(&["b"])), "a/job=1 b/job=1");
    hub.report("a", "job", json!({"status": ended("Complete")}), &[]);
    assert_eq!(hub.run(), "a/job=1");
    assert!(hub.binding("job").is_placed_in("a"));
}

#[test]
fn a_job_in_one_cluster_moves_whole_and_only_before_its_first_completion() {
    for (succeeded, expected) in [(0, "a/job=4 b/job=4"), (1, "a/job=4")] {
        let mut hub = running(job(4, "NonIndexed"), divided(&["a"]));
        let entry = json!({"health": "Healthy", "status": {"succeeded": succeeded}});
        hub.report("a", "job", entry, &[]);
        assert_eq!(hub.place(divided(&["a", "b"])), "a/job=4");
        hub.taint("a");
        assert_eq!(hub.run(), expected);
    }
}

#[test]
fn an_indexed_job_and_a_cron_job_run_in_one_cluster_and_stay_while_they_can() {
    for (kind, object) in [("Job", job(4, "Indexed")), ("CronJob", json!({}))] {
        let mut hub = Hub::with(kind, "job", object.clone());
        let first = hub.place(divided(&["a", "b"]));
        let home = &first[..1];
        assert_eq!(first.split(' ').count(), 1);
        assert_eq!(hub.manifest(home, "job")["spec"], object["spec"]);
        let mut heavier = divided(&["a", "b", "c"]);
        let weight = |names: Value, weight| json!({"targetCluster": {"clusterNames": names}, "weight": weight});
        heavier["placement"]["replicaScheduling"]["weightPreference"] =
            json!({"staticWeightList": [weight(json!(["a", "b"]), 1), weight(json!(["c"]), 9)]});
        assert_eq!(hub.place(heavier), first);
        hub.taint(home);
        hub.run();
        hub.heal("c", &["job"]);
        assert_eq!(hub.run(), first.replace(&format!("{home}/"), "c/"));
    }
}
