//! Metrics and autoscalers with real members. `demo` follows the guide, with an agent too.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn load(data: Value) -> Value {
    config_map("simulated-load", data)
}

#[test]
fn the_hub_joins_the_members_metrics_and_names_the_member_that_has_none() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("metered"));
    for (member, cpu, rps) in [(&fleet.member1, "100m", "7"), (&fleet.edge, "30m", "5")] {
        member.until_created(ns, &pod("same"));
        member.create(ns, &[load(json!({"cpu": cpu, "rps": rps}))]);
    }
    let top = until_it(
        || hub.try_kubectl("top pods -n metered"),
        |top| top.stdout.matches("same").count() == 2,
    );
    assert_contains_all(&top.stdout, &["100m", "30m"]);
    assert_contains(&top.stderr, "the cluster member2 is left out: it has no metrics server");
    let sorted = hub.run_cli("top pods -n metered --sort-by=cpu --no-headers").ok();
    let words = Vec::from_iter(sorted.split_whitespace());
    assert_eq!(words, ["same", "member1", "100m", "20Mi", "same", "edge", "30m", "20Mi"]);
    assert_contains_all(&hub.run_cli("top nodes --clusters=edge").ok(), &["edge-simulated", "0%"]);
    hub.run_cli("top pods -n metered absent").refused(r#"pods "absent" not found"#);

    let get = |api: &str, path: &str| {
        hub.try_kubectl(&format!("get --raw /apis/{api}/namespaces/metered/{path}"))
    };
    get("metrics.k8s.io/v1beta1", "pods/same").refused("several clusters");
    get("metrics.k8s.io/v1beta1", "pods/absent").refused("NotFound");
    let one = get("metrics.k8s.io/v1beta1", "pods/same?clusters=edge").json();
    assert_eq!(one["metadata"]["annotations"]["resource.karmada.io/query-from-cluster"], "edge");
    for (api, path, expected) in [
        ("custom.metrics.k8s.io/v1beta2", "pods/*/rps", json!(["5", "7"])),
        ("custom.metrics.k8s.io/v1beta2", "services/web/rps", json!(["12"])),
        ("external.metrics.k8s.io/v1beta1", "rps", json!(["7"])),
    ] {
        let values = || {
            let list: Value = get(api, path).stdout.parse().unwrap_or_default();
            Value::from_iter(
                list["items"].as_array().into_iter().flatten().map(|item| item["value"].clone()),
            )
        };
        until_it(values, |found| *found == expected);
    }
    hub.kubectl("api-resources");
    assert!(!hub.try_kubectl("get deployments -v=6").stderr.contains("skipped caching discovery"));
    let names = "get --raw /apis/external.metrics.k8s.io/v1beta1";
    until(|| hub.kubectl(names).contains("queue"));
    assert_eq!(hub.try_kubectl(&format!("{names} --as=someone")).json()["resources"], json!([]));
}

#[test]
fn an_autoscaler_follows_custom_metrics_through_a_rollout_and_up_to_its_quota() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("custom-metrics"));
    let (web, target) =
        (deployment("web", 2), json!({"type": "AverageValue", "averageValue": "10"}));
    hub.create(ns, &[quota("team", json!({"overall": {"cpu": "70m"}}))]);
    hub.deliver(ns, web.clone(), divided(on(&["member1", "edge"])));
    hub.create(
        ns,
        &[with_spec(
            rollout("web", &[&web], &[]),
            json!({"stages": [{"name": "all", "approval": true}]}),
        )],
    );
    hub.run_cli("rollout status -n custom-metrics web").ok();
    hub.kubectl("-n custom-metrics set image deploy/web app=nginx:2");
    hub.object("RolloutPolicy", ns, "web").until_field("/status/phase", "WaitingForApproval");

    let service = json!({"apiVersion": "v1", "kind": "Service", "name": "web"});
    let metrics = json!([
        {"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": target}},
        {"type": "Object", "object": {"describedObject": service, "metric": {"name": "waiting"}, "target": target}},
    ]);
    let set_load = |rps, waiting| {
        [&fleet.member1, &fleet.edge]
            .map(|member| member.apply(ns, &[load(json!({"rps": rps, "waiting": waiting}))]))
    };
    set_load("20", "0");
    hub.create(ns, &[federated_hpa("web", json!({"metrics": metrics}))]);
    let copy = fleet.edge.object("Deployment", ns, "web").until_field("/spec/replicas", 2);
    assert_eq!(container(&copy)["image"], "nginx:1");
    set_load("20", "45");
    let autoscaler = hub.object("FederatedHPA", ns, "web");
    autoscaler
        .until_message("ScalingLimited", "cpu in the FederatedResourceQuota team has room for 7");
    hub.object("Deployment", ns, "web").until_field("/status/readyReplicas", 7);
    assert_contains_all(
        &hub.run_cli("explain -n custom-metrics fhpa/web").ok(),
        &["proposes 9", "limit: cpu in the"],
    );
}

#[test]
fn status_and_explain_name_what_keeps_a_workload_from_being_scaled_or_placed() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("unscaled"));
    let priority = json!({"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": "absent"}});
    hub.create(ns, &with_policy(deployment("web", 1), priority));
    let rule = json!({"name": "nightly", "schedule": "0 0 29 2 *", "targetMinReplicas": 20});
    let bounds = federated_hpa("web", json!({}));
    hub.create(
        ns,
        &[federated_hpa("typo", json!({})), cron_hpa("night", &bounds, json!([rule])), bounds],
    );
    let cron = hub.object("CronFederatedHPA", ns, "night");
    cron.until_set("/status");
    let missed = json!([{"ruleName": "nightly", "nextExecutionTime": "2024-02-29T00:00:00Z"}]);
    hub.set_status("CronFederatedHPA", ns, "night", json!({"executionHistories": missed}));

    let failure = "minReplicas would be 20, and maxReplicas only 10";
    let expected =
        ["NotScaling", "Deployment unscaled/typo", failure, "its policy has not placed it"];
    until_it(
        || hub.run_cli("status -n unscaled").stdout,
        |text| expected.iter().all(|words| text.contains(words)),
    );
    assert_contains_all(
        &hub.run_cli("explain -n unscaled cronfhpa/night").ok(),
        &["FederatedHPA web", failure, "next run"],
    );
    hub.run_cli("explain -n unscaled fhpa/typo").refused("scaleTargetRef");
    for schedule in ["0 0 0 * * *", "61 * * * *"] {
        let rule = json!([{"name": "a", "schedule": schedule, "targetReplicas": 1}]);
        hub.pipe("create -n unscaled", &[cron_hpa("bad", &deployment("web", 1), rule)])
            .refused("give five");
    }
    hub.kubectl("delete namespace/unscaled --wait=false");
}

#[test]
fn the_template_follows_the_members_own_autoscalers_down_to_zero() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("self-scaled"));
    hub.deliver(ns, deployment("web", 2), divided(on(&["member1", "member2"])));
    let spec = federated_hpa("web", json!({}))["spec"].take();
    let own = object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}));
    for member in [&fleet.member1, &fleet.member2] {
        member.create(ns, std::slice::from_ref(&own));
        hub.work(&member.name, "Deployment", ns, "web")
            .until_set("/status/manifestStatuses/0/retainedReplicas");
    }
    let template = hub.object("Deployment", ns, "web");
    for (member, count, sum) in [
        (&fleet.member1, 4, 5),
        (&fleet.member2, 0, 4),
        (&fleet.member1, 0, 0),
        (&fleet.member2, 2, 2),
    ] {
        member.kubectl(&format!("-n {ns} scale deploy/web --replicas={count}"));
        template.until_field("/spec/replicas", sum);
    }
    hub.until_placed(ns, "web-deployment", "member1=0 member2=2");
    assert_eq!(fleet.member1.get("Deployment", ns, "web")["spec"]["replicas"], 0);
}

#[test]
fn a_replica_that_a_member_cannot_schedule_moves_to_another() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("descheduled"));
    // The test plays the scheduler of that name.
    let elsewhere = plaintext("add", "/spec/template/spec/schedulerName", "choosy");
    hub.apply_override(ns, overriding_in("edge", "choosy", elsewhere));
    hub.deliver(ns, deployment("web", 2), by_capacity(on(&["member1", "edge"])));
    let pods = until_it(|| fleet.edge.list("Pod", ns), |pods| pods.len() == 1);
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    fleet.edge.set_status("Pod", ns, name_of(&pods[0]), json!({"conditions": [refused]}));

    hub.until_warning(ns, "web", "DescheduleBindingSucceed", "edge gives up 1");
    hub.until_placed(ns, "web-deployment", "member1=2");
    fleet.edge.until_gone("Deployment", ns, "web");
    hub.kubectl("-n descheduled scale deploy/web --replicas=4");
    hub.until_placed(ns, "web-deployment", "member1=4");
}
