//! A FederatedHPA under real CPU load, and a real scheduler's refusal.

use std::collections::HashMap;

use flotilla_api::quantity::{Quantity, ResourceList};
use flotilla_control::{Client, Key, Result};
use flotilla_local::sandbox::metrics::{self, Meter, Reading};
use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, step},
    fixtures::PROXY_CA,
    harness::{manifests::*, *},
    workload,
};

/// The figures that metrics-server would collect from the kubelet of this node.
struct Kubelet(String);

impl Meter for Kubelet {
    async fn read(&self, member: &Client, _: &str) -> Result<HashMap<Key, Reading>> {
        let path = format!("/api/v1/nodes/{}/proxy/stats/summary?only_cpu_and_memory=true", self.0);
        let summary: Value = member.get_json(&path, "application/json").await?;
        let reading = |pod: &Value| {
            let container = &pod["containers"][0];
            let nanocores = container["cpu"]["usageNanoCores"].as_i64()?;
            let usage = ResourceList::from([(
                "cpu".into(),
                Quantity::from_millis((nanocores / 1_000_000).into()),
            )]);
            let (end, name) =
                (text(&container["cpu"]["time"]).parse().ok()?, text(&container["name"]).into());
            let key = Key::new(text(&pod["podRef"]["namespace"]), text(&pod["podRef"]["name"]));
            Some((key, Reading { end, seconds: 10, containers: vec![(name, usage)] }))
        };
        Ok(summary["pods"].as_array().into_iter().flatten().filter_map(reading).collect())
    }
}

#[test]
fn load_in_one_cluster_scales_both_and_what_one_cannot_schedule_moves() {
    let flags = "--listen=127.0.0.1:0 --unschedulable-threshold=5s --horizontal-pod-autoscaler-sync-period=5s";
    let hub = Hub::up(&folder("autoscaling").join("hub"), flags);
    let [busy, calm] = ["busy", "calm"].map(|name| RealCluster::start(name, &[]));
    let _servers = [&busy, &calm].map(|member| {
        let kubelet = Kubelet(name_of(&member.list("Node", "")[0]).into());
        let server =
            block_on(metrics::start(member.client.clone(), &PROXY_CA, "192.0.2.1", kubelet));
        workload::join(&hub, member);
        server.unwrap()
    });
    let (ns, both) = ("scaled", on(&["busy", "calm"]));
    let resources = json!({"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "300m"}}});
    let web = with_container(with_image(deployment("web", 2), workload::WEB_IMAGE), resources);
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
    let spec = json!({
        "minReplicas": 2, "maxReplicas": 4, "metrics": [{"type": "Resource", "resource": cpu}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 10}},
    });
    hub.propagate_after(
        ns,
        &[namespace(ns), federated_hpa("web", spec)],
        web,
        divided(both.clone()),
    );
    hub.object("FederatedHPA", ns, "web").until_condition("ScalingActive", "True");
    let until_each_runs = |count: i32| {
        [&busy, &calm].map(|member| {
            member.object("Deployment", ns, "web").until_field("/status/readyReplicas", count)
        })
    };
    until_each_runs(1);

    step("loading the Pod in one cluster");
    let pod = name_of(&busy.pods(ns, "web-")[0]).to_owned();
    let mut spin = busy.command(&format!("-n {ns} exec {pod} -- sh -c"));
    spin.arg("until [ -e /dev/shm/stop ]; do :; done");
    let _load = Daemon::start(spin, &folder("autoscaling").join("load.log"));
    until_each_runs(2);
    eprintln!("{}", hub.run_cli("explain -n scaled deploy/web").ok());
    assert_contains(&hub.kubectl("top pods -n scaled"), &pod);

    step("ending the load");
    let mut stop = busy.command(&format!("-n {ns} exec {pod} -- sh -c"));
    stop.arg(": >/dev/shm/stop");
    run(stop, "").ok();
    until_each_runs(1);

    step("descheduling a Pod whose host port is taken");
    let port = json!({"ports": [{"containerPort": 8080, "hostPort": 8080}]});
    let listener =
        |name| with_container(with_image(deployment(name, 1), workload::WEB_IMAGE), port.clone());
    busy.create("default", &[listener("squatter")]);
    until(|| busy.pods("default", "squatter-").len() == 1);
    let groups = json!({"placement": {"clusterAffinity": {"clusterNames": ["busy"]}}});
    hub.deliver(ns, listener("edge"), by_capacity(groups));
    until_it(
        || hub.run_cli("explain -n scaled deploy/edge").ok(),
        |text| text.contains("no other cluster has room"),
    );
    hub.apply(ns, &[policy("edge", &[&listener("edge")], by_capacity(both))]);
    calm.object("Deployment", ns, "edge").until_field("/status/readyReplicas", 1);
    busy.until_gone("Deployment", ns, "edge");
}
