use flotilla_harness::{assert_contains, manifests::*, text, until};
use flotilla_hub::controllers::{binding_status, policy, propagation, quota as controller};
use serde_json::{Value, json};

use crate::environment::{condition, run};

fn assigning(shares: &[(&str, Value)]) -> Value {
    let share = |(cluster, hard): &(&str, Value)| json!({"clusterName": cluster, "hard": hard});
    json!({"overall": {"cpu": "300m"}, "staticAssignments": Value::from_iter(shares.iter().map(share))})
}

#[test]
fn an_invalid_quota_is_refused_and_a_limit_that_cannot_be_counted_is_warned_of() {
    let (hub, cpu) = (run(&[]), |amount| json!({"cpu": amount}));
    let create =
        |name: &str, spec| hub.pipe("create --dry-run=server -n default", &[quota(name, spec)]);
    for (spec, expected) in [
        (json!({}), "spec.overall: Required"),
        (json!({"overall": {"cpus": 1}}), "cpus is no resource"),
        (json!({"overall": {"cpu": "-1"}}), "negative"),
        (json!({"overall": {"cpu": "1 core"}}), "spec.overall.cpu"),
        (json!({"overall": {"pods": "500m"}}), "whole number"),
        (assigning(&[("A", cpu("1m"))]), "clusterName"),
        (assigning(&[("a", cpu("1m")), ("a", cpu("1m"))]), "only once"),
        (assigning(&[("a", json!({"memory": "1Gi"}))]), "must also be in spec.overall"),
        (assigning(&[("a", cpu("200m")), ("b", cpu("101m"))]), "add up to more cpu"),
    ] {
        create("bad", spec).refused(expected);
    }
    create(&"x".repeat(64), assigning(&[])).refused("63 characters");
    let exact = create("exact", assigning(&[("a", cpu("100m")), ("b", cpu("200m"))]));
    assert_eq!((exact.status.success(), &*exact.stderr), (true, ""));
    let overall = json!({"limits.cpu": 1, "requests.cpu": 1, "nvidia.com/gpu": 1, "pods": 1});
    assert_contains(
        &create("partly", json!({"overall": overall})).stderr,
        "cannot count limits.cpu, so",
    );
}

#[test]
fn an_assignment_reaches_its_cluster_and_goes_even_if_the_hub_was_down_for_the_deletion() {
    let (hub, cpu) = (run(&[controller::register]), json!({"cpu": "100m"}));
    let ns = hub.namespace("assigned");
    hub.add_cluster("early");
    hub.create(ns, &[quota("team", assigning(&[("early", cpu.clone()), ("late", cpu.clone())]))]);
    let work = hub.work("early", "ResourceQuota", ns, "team");
    work.until_field("/spec/workload/manifests/0/spec/hard", cpu.clone());
    hub.add_cluster("late");
    hub.work("late", "ResourceQuota", ns, "team").until_present();

    let identifier = json!({"ordinal": 0, "version": "v1", "kind": "ResourceQuota", "resource": "resourcequotas", "name": "team"});
    let entry = json!({"identifier": identifier, "status": {"hard": cpu, "used": {"cpu": "5m"}}});
    let applied = merged(condition("Applied", "True"), json!({"observedGeneration": 1}));
    hub.set_status(
        "Work",
        &work.namespace,
        &work.name,
        json!({"conditions": [applied], "manifestStatuses": [entry]}),
    );
    let report = json!([{"clusterName": "early", "hard": cpu, "used": {"cpu": "5m"}}]);
    hub.object("FederatedResourceQuota", ns, "team")
        .until_field("/status/aggregatedStatus", report);
    hub.patch(
        "-n assigned federatedresourcequota/team",
        json!({"spec": assigning(&[("early", cpu)])}),
    );
    hub.work("late", "ResourceQuota", ns, "team").until_deleting();

    // As a quota that was deleted while the hub was down leaves it.
    let mut left: Value = work.get().to_string().replace("team", "gone").parse().unwrap();
    left["metadata"]["resourceVersion"].take();
    let name = text(&left["metadata"]["name"]).to_owned();
    hub.create(&work.namespace, &[left]);
    hub.object("Work", &work.namespace, &name).until_deleting();
    hub.kubectl("-n assigned delete federatedresourcequota/team");
    work.until_deleting();
}

#[test]
fn a_burst_takes_exactly_the_quota_and_the_rest_follow_as_it_comes_free() {
    let hub = run(&[
        policy::register,
        propagation::register,
        binding_status::register,
        controller::register,
    ]);
    let ns = hub.namespace("budgeted");
    hub.add_cluster("spender");
    hub.create(ns, &[quota("team", json!({"overall": {"cpu": "50m"}}))]);
    let status = hub.object("FederatedResourceQuota", ns, "team");
    status.until_field("/status/overall/cpu", "50m");
    hub.create_all(ns, (0..12).map(|index| deployment(&format!("web-{index}"), 1)));
    hub.create(ns, &[policy_for_all(&deployment("any", 1), json!({}))]);
    let with_reason = |reason: &str| {
        let mut bindings = hub.list("ResourceBinding", ns);
        bindings.retain(|own| flotilla_harness::condition(own, "Scheduled")["reason"] == reason);
        Vec::from_iter(bindings.iter().map(|own| text(&own["spec"]["resource"]["name"]).to_owned()))
    };
    let until_counts = |placed, refused| {
        until(|| {
            [with_reason("Success").len(), with_reason("QuotaExceeded").len()] == [placed, refused]
        })
    };
    until_counts(5, 7);
    status.until_field("/status/overallUsed", json!({"cpu": "50m"}));
    let words = r#"admission webhook "resourcebinding.karmada.io" denied the request"#;
    hub.until_warning(ns, &with_reason("QuotaExceeded")[0], "ScheduleBindingFailed", words);

    hub.kubectl(&format!("-n budgeted scale deploy/{} --replicas=0", with_reason("Success")[0]));
    until_counts(6, 6);
    hub.kubectl(&format!(
        "-n budgeted delete deploy/{} --wait=false",
        with_reason("QuotaExceeded")[0]
    ));
    hub.patch("-n budgeted federatedresourcequota/team", json!({"spec": {"overall": {"cpu": 1}}}));
    until_counts(11, 0);
    status.until_field("/status/overallUsed", json!({"cpu": "100m"}));
}
