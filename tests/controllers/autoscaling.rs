use std::{collections::HashMap, sync::Arc};

use flotilla_harness::{condition, manifests::*, until};
use flotilla_hub::{
    Manager,
    controllers::{cron_hpa, federated_hpa as controller, policy, propagation},
};
use flotilla_link::{Body, LinkError, cluster_routes::AgentTunnels, relay};
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::json;

use crate::environment::{self, Environment, run, run_propagation};

const CONTROLLERS: [fn(&mut Manager); 3] =
    [policy::register, propagation::register, controller::register];

/// Agents that report the length of one queue. A cluster with no entry cannot be reached.
#[derive(Default)]
struct Agents {
    queues: Mutex<HashMap<&'static str, u32>>,
    requests: Mutex<usize>,
}

impl AgentTunnels for Agents {
    fn send<'a>(
        &'a self,
        cluster: &'a str,
        _: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, LinkError>> {
        *self.requests.lock() += 1;
        let reply = self.queues.lock().get(cluster).map(|length| {
            let sample = json!({"Series": {"values": {"{}": length * 1000}, "ready_pods": 1}});
            relay::json(StatusCode::OK, json!({"Ok": [[{"Ok": sample}]]}).to_string())
        });
        std::future::ready(reply.ok_or_else(|| LinkError::Refused("its link is down".into())))
            .boxed()
    }
}

impl Agents {
    /// In the namespace, `web` is divided between the clusters, and wants a replica for each item of the queue.
    fn serving(
        hub: &Environment,
        namespace: &str,
        clusters: [&'static str; 2],
        length: u32,
        window: u32,
    ) -> Arc<Self> {
        let agents = Arc::new(Self::default());
        hub.routes.set_tunnels(Arc::<Self>::downgrade(&agents));
        clusters.into_iter().for_each(|name| hub.add_cluster(name));
        agents.report(&clusters.map(|name| (name, length)));
        let queue = json!({"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": 1}});
        let spec = json!({"metrics": [{"type": "External", "external": queue}], "behavior": {"scaleDown": {"stabilizationWindowSeconds": window}}});
        hub.create(namespace, &with_policy(deployment("web", 2), divided(on(&clusters))));
        hub.create(namespace, &[federated_hpa("web", spec)]);
        hub.object("Deployment", namespace, "web").until_field("/spec/replicas", length);
        agents
    }

    fn report(&self, queues: &[(&'static str, u32)]) {
        *self.queues.lock() = queues.iter().copied().collect();
    }

    fn until_asked_again(&self) {
        let before = *self.requests.lock();
        until(|| *self.requests.lock() > before + 8);
    }
}

#[test]
fn a_member_that_does_not_answer_stops_scaling_down_but_not_up() {
    let hub = run(&CONTROLLERS);
    let ns = hub.namespace("unanswered");
    let agents = Agents::serving(&hub, ns, ["near", "remote"], 4, 0);
    let (web, autoscaler) =
        (hub.object("Deployment", ns, "web"), hub.object("FederatedHPA", ns, "web"));
    hub.until_placed(ns, "web-deployment", "near=2 remote=2");
    agents.report(&[("near", 2)]);
    autoscaler.until_message("ScalingLimited", "remote: its link is down");
    hub.until_warning(ns, "web", "MissingSamples", "no replica is removed");
    assert_eq!(web.get()["spec"]["replicas"], 4);
    agents.report(&[("near", 6)]);
    web.until_field("/spec/replicas", 6);
    agents.report(&[("near", 2), ("remote", 2)]);
    web.until_field("/spec/replicas", 2);
    hub.kubectl("-n unanswered delete fhpa/web");
}

#[test]
fn a_new_leader_keeps_the_window_and_writes_nothing_while_the_load_is_steady() {
    let mut hub = run(&CONTROLLERS);
    let ns = hub.namespace("remembered");
    let agents = Agents::serving(&hub, ns, ["east-1", "east-2"], 6, 3600);
    agents.report(&[("east-1", 2), ("east-2", 2)]);
    let held = "the highest proposal of the last 3600s holds it at 6";
    hub.object("FederatedHPA", ns, "web").until_message("AbleToScale", held);
    agents.until_asked_again();
    let before = hub.get("FederatedHPA", ns, "web");

    hub.restart(&CONTROLLERS);
    agents.until_asked_again();
    assert_eq!(hub.get("FederatedHPA", ns, "web"), before);
    assert_eq!(hub.get("Deployment", ns, "web")["spec"]["replicas"], 6);
    hub.kubectl("-n remembered delete fhpa/web");
}

#[test]
fn the_bounds_need_no_metrics_and_two_autoscalers_leave_a_workload_alone() {
    let hub = run(&CONTROLLERS);
    let ns = hub.namespace("bounded");
    hub.create(ns, &[federated_hpa("web", json!({"minReplicas": 3}))]);
    let (web, autoscaler) =
        (hub.object("Deployment", ns, "web"), hub.object("FederatedHPA", ns, "web"));
    autoscaler.until_false("AbleToScale", "Deployment bounded/web");
    hub.create(ns, &[deployment("web", 1)]);
    web.until_field("/spec/replicas", 3);
    autoscaler.until_message("AbleToScale", "no policy places");

    let rival = merged(
        federated_hpa("web", json!({"minReplicas": 5})),
        json!({"metadata": {"name": "rival"}}),
    );
    hub.create(ns, &[rival]);
    hub.object("FederatedHPA", ns, "rival")
        .until_false("ScalingActive", "the FederatedHPA web also scales");
    assert_eq!(web.get()["spec"]["replicas"], 3);
    hub.kubectl("-n bounded delete fhpa/rival");
    hub.kubectl("-n bounded scale deploy/web --replicas=0");
    autoscaler.until(|own| condition(own, "ScalingActive")["reason"] == "ScalingDisabled");
    hub.kubectl("-n bounded delete fhpa/web");
}

#[test]
fn a_run_that_fell_while_the_hub_was_down_is_made_once() {
    let mut hub = run(&[]);
    let ns = hub.namespace("clocked");
    let (web, bounds) = (deployment("web", 1), federated_hpa("other", json!({})));
    let rule = |more| json!([merged(json!({"name": "new-year", "schedule": "@yearly"}), more)]);
    let crons = [
        cron_hpa("count", &web, rule(json!({"targetReplicas": 5}))),
        cron_hpa("bounds", &bounds, rule(json!({"targetMinReplicas": 4}))),
        cron_hpa(
            "lost",
            &deployment("absent", 1),
            rule(json!({"targetReplicas": 5, "failedHistoryLimit": 0})),
        ),
    ];
    hub.create(ns, &[&[web, bounds], &crons[..]].concat());
    for name in ["count", "bounds", "lost"] {
        let missed = json!([{"ruleName": "new-year", "nextExecutionTime": "2020-01-01T00:00:00Z"}]);
        hub.set_status("CronFederatedHPA", ns, name, json!({"executionHistories": missed}));
    }
    hub.restart(&[cron_hpa::register]);
    hub.object("Deployment", ns, "web").until_field("/spec/replicas", 5);
    hub.object("FederatedHPA", ns, "other").until_field("/spec/minReplicas", 4);
    hub.until_warning(ns, "lost", "ScaleFailed", "Deployment clocked/absent");
    let runs = "/status/executionHistories/0/successfulExecutions";
    let made = hub.object("CronFederatedHPA", ns, "count").until_set(runs);
    assert_eq!(made.pointer(runs).unwrap().as_array().unwrap().len(), 1);

    hub.kubectl("-n clocked scale deploy/web --replicas=2");
    hub.restart(&[cron_hpa::register]);
    let more = json!([{"op": "add", "path": "/spec/rules/-", "value": {"name": "more", "schedule": "@yearly", "targetReplicas": 9}}]);
    hub.patch("-n clocked cronfhpa/count", more);
    let again =
        hub.object("CronFederatedHPA", ns, "count").until_set("/status/executionHistories/1");
    assert_eq!(again.pointer(runs), made.pointer(runs));
    assert_eq!(hub.get("Deployment", ns, "web")["spec"]["replicas"], 2);
    hub.kubectl("-n clocked delete fhpa,cronfhpa --all");
}

#[test]
fn an_invalid_autoscaler_is_refused_with_the_cause() {
    let hub = run(&[]);
    let create = |object| hub.pipe("create --dry-run=server -n default -o json", &[object]);
    let metric = |metric| federated_hpa("web", json!({"metrics": [metric]}));
    let cpu =
        |target| metric(json!({"type": "Resource", "resource": {"name": "cpu", "target": target}}));
    let (web, bounds) = (deployment("web", 1), federated_hpa("web", json!({})));
    let rule = |more| merged(json!({"name": "a", "schedule": "@daily"}), more);
    let one = rule(json!({"targetReplicas": 0}));
    for (object, expected) in [
        (federated_hpa("web", json!({"minReplicas": 0})), "spec.minReplicas"),
        (federated_hpa("web", json!({"minReplicas": 11})), "cannot be below minReplicas"),
        (federated_hpa("web", json!({"scaleTargetRef": {"apiVersion": ""}})), "such as apps/v1"),
        (
            federated_hpa(
                "web",
                json!({"behavior": {"scaleUp": {"stabilizationWindowSeconds": 3601}}}),
            ),
            "3600",
        ),
        (
            federated_hpa("web", json!({"behavior": {"scaleUp": {"tolerance": "-0.1"}}})),
            "cannot be negative",
        ),
        (metric(json!({"type": "Pods"})), "the one source that its type names"),
        (cpu(json!({"type": "Value", "value": 1})), "a target's type"),
        (cpu(json!({"type": "Utilization"})), "needs the amount"),
        (cpu(json!({"type": "AverageValue", "averageValue": "0m"})), "above zero"),
        (cron_hpa("web", &web, json!([rule(json!({}))])), "needs targetReplicas"),
        (cron_hpa("web", &web, json!([one, one])), "only once"),
        (cron_hpa("web", &bounds, json!([one])), "needs targetMinReplicas or"),
        (
            cron_hpa(
                "web",
                &bounds,
                json!([rule(json!({"targetMinReplicas": 3, "targetMaxReplicas": 2}))]),
            ),
            "cannot be below",
        ),
    ] {
        create(object).refused(expected);
    }
    let defaulted = create(bounds).json();
    assert_eq!(defaulted["spec"]["minReplicas"], 1);
    assert_eq!(defaulted["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 80);
    create(cron_hpa("web", &web, json!([one]))).ok();
    create(federated_hpa("web", json!({"behavior": {"scaleUp": {"tolerance": "0.05"}}}))).ok();
}

#[test]
fn a_cluster_policy_preempts_in_another_namespace_without_naming_its_victim() {
    let hub = run_propagation();
    let (low, high) = (hub.namespace("preempted"), hub.namespace("preempting"));
    hub.add_cluster("crowded");
    // Other tests' workloads also go to a new cluster, and request no slot.
    let slotted = |name, replicas| {
        let resources = json!({"resources": {"limits": {"example.com/slot": 1}}});
        with_container(deployment(name, replicas), resources)
    };
    let offer = |slots: i32| {
        let capacity = json!({"pools": [{"nodes": [{"count": 1, "free": {"cpu": 1000, "pods": 1000, "example.com/slot": slots}}]}]});
        hub.set_status("Cluster", "", "crowded", json!({"freeCapacity": capacity}));
    };
    let spec = by_capacity(on(&["crowded"]));
    offer(4);
    hub.create(low, &with_policy(slotted("batch", 4), spec.clone()));
    let work = hub.work("crowded", "Deployment", low, "batch");
    let report = |replicas: i32| {
        let generation = work.until_field("/spec/workload/manifests/0/spec/replicas", replicas)["metadata"]["generation"].take();
        let identifier = json!({"ordinal": 0, "version": "v1", "kind": "Deployment", "resource": "deployments", "name": "batch"});
        let entry =
            json!({"identifier": identifier, "health": "Healthy", "status": rolled_out(replicas)});
        let applied = merged(
            environment::condition("Applied", "True"),
            json!({"observedGeneration": generation}),
        );
        hub.set_status(
            "Work",
            &work.namespace,
            &work.name,
            json!({"conditions": [applied], "manifestStatuses": [entry]}),
        );
    };
    report(4);
    offer(0);

    let class = object("scheduling.k8s.io/v1", "PriorityClass", "urgent", json!({"value": 10}));
    let priority = json!({"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": "urgent"}});
    let [web, policy] = with_option(
        with_policy(slotted("urgent", 3), merged(spec, priority)),
        "preempt-lower-priority",
        "true",
    );
    hub.create(high, &[class, cluster_wide(policy), web]);
    report(1);
    hub.until_warning(low, "batch", "Preempted", "to make room for another workload");
    assert!(!hub.binding(high, "urgent-deployment").get().to_string().contains("batch"));
    offer(3);
    hub.until_placed(high, "urgent-deployment", "crowded=3");
    hub.kubectl("delete clusterpropagationpolicy/urgent");
}
