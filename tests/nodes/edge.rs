//! A site at the end of a slow line, which fails.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    cluster::{RealCluster, step},
    fixtures::*,
    harness::{manifests::*, *},
    wan::{self, Wan},
    workload,
};

const AGENTS: &str = "karmada-system";
const NAMESPACE: &str = "rig";
const MAX_IDLE_MEGABYTES_A_DAY: f64 = 25.0;

#[test]
fn a_site_survives_on_its_own_and_then_catches_up() {
    let (hub, site) = (&*UP, &RealCluster::start("rig", &[]));
    let wan = Wan::connect(site);
    site.allow_only("rig", &SQUID);
    site.allow_only(wan::DEVICE, &SQUID);
    step("registering over the line");
    let values = Invitation::new(hub, "rig").values("rig", UP_ADDRESS);
    let more = format!("--set image={IMAGE},proxy.url={}", proxy_url());
    site.helm(&format!(
        "install agent deploy/charts/agent -n {AGENTS} --create-namespace {values} {more}"
    ))
    .ok();
    hub.cluster("rig").until_condition("Ready", "True");
    workload::deploy(hub, NAMESPACE, &["rig"]);
    for name in ["edited", "deleted"] {
        workload::deliver_a_map(hub, NAMESPACE, name, site);
    }
    workload::debug(hub, NAMESPACE, site);
    measure_idling(&wan);
    assert_eq!(condition(&hub.cluster("rig").get(), "Ready")["status"], "True");

    step("cutting the line, and damaging the site while its agent is down");
    wan.set_up(false);
    hub.kubectl(&format!("-n {NAMESPACE} delete configmap/deleted"));
    hub.patch(&format!("-n {NAMESPACE} configmap/edited"), json!({"data": {"v": "2"}}));
    hub.propagate(NAMESPACE, empty_map("added"), tolerant(on(&["rig"])));
    restart_agent(site, &format!("-n {NAMESPACE} delete deploy/web secret/web configmap/edited"));
    site.object("Deployment", NAMESPACE, "web").until_field("/status/readyReplicas", 1);
    assert_eq!(site.secret(NAMESPACE, "web", "password"), "hunter2");
    assert_eq!(site.until_present("ConfigMap", NAMESPACE, "edited")["data"]["v"], "1");
    assert!(site.has("ConfigMap", NAMESPACE, "deleted"));
    assert_eq!(site.list("ConfigMap", AGENTS).len(), 1, "only the cluster's own kube-root-ca.crt");
    let containers = site.containers(NAMESPACE, "web-");
    hub.cluster("rig").until_condition("Ready", "Unknown");

    step("restoring the line");
    let restored = Instant::now();
    wan.set_up(true);
    site.until_gone("ConfigMap", NAMESPACE, "deleted");
    site.object("ConfigMap", NAMESPACE, "edited").until_field("/data/v", "2");
    site.until_present("ConfigMap", NAMESPACE, "added");
    step(&format!("caught up after {} s", restored.elapsed().as_secs()));
    hub.cluster("rig").until_condition("Ready", "True");
    hub.until_fully_applied(NAMESPACE, "added-configmap");

    step("cutting it again");
    wan.set_up(false);
    restart_agent(site, &format!("-n {NAMESPACE} delete configmap/edited configmap/added"));
    assert_eq!(site.until_present("ConfigMap", NAMESPACE, "edited")["data"]["v"], "2");
    site.until_present("ConfigMap", NAMESPACE, "added");
    assert!(!site.has("ConfigMap", NAMESPACE, "deleted"));
    assert_eq!(site.containers(NAMESPACE, "web-"), containers);
}

/// Runs kubectl with `meanwhile` while no agent does.
fn restart_agent(site: &RealCluster, meanwhile: &str) {
    site.kubectl(&format!("-n {AGENTS} scale deploy/flotilla-agent --replicas=0"));
    until(|| site.count("Pod", AGENTS) == 0);
    site.kubectl(meanwhile);
    site.kubectl(&format!("-n {AGENTS} scale deploy/flotilla-agent --replicas=1"));
}

/// At full size it lasts as long as the longest of the agent's periods.
fn measure_idling(wan: &Wan) {
    let period = Duration::from_secs(if is_full_size() { 600 } else { 60 });
    step(&format!("idling for {} s", period.as_secs()));
    // The last streams' connections close first.
    thread::sleep(Duration::from_secs(10));
    let before = wan.bytes();
    thread::sleep(period);
    let a_day = (wan.bytes() - before) as f64 / period.as_secs_f64() * 86_400.0 / 1e6;
    step(&format!("an idle site uses {a_day:.1} MB a day"));
    assert!(a_day < MAX_IDLE_MEGABYTES_A_DAY);
}
