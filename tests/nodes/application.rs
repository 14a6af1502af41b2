//! The chart `examples/store`, under a client that follows its Ingresses.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    cluster::{RealCluster, step},
    harness::*,
    workload,
};

const NAMESPACE: &str = "store";
const REQUEST_PERIOD: Duration = Duration::from_millis(50);

#[test]
fn no_request_is_lost_through_an_upgrade_a_drain_and_the_return() {
    let hub = Hub::up(&folder("application").join("hub"), "--listen=127.0.0.1:0");
    let clusters = ["east", "west"].map(|name| RealCluster::start(name, &[]));
    clusters.iter().for_each(|cluster| workload::join(&hub, cluster));
    let helm = |verb: &str, greeting: &str| {
        step(&format!("helm {verb}"));
        let image = "image=registry.example/web,tag=1,port=8080,mirror.cluster=east,mirror.registry=registry.example";
        let values = format!("--set {image},minReplicas=2,greeting={greeting}");
        hub.helm(&format!(
            "{verb} store examples/store -n {NAMESPACE} --create-namespace --wait {values}"
        ))
        .ok();
    };
    let west_has = |kind| clusters[1].has(kind, NAMESPACE, "web");

    let is_over = AtomicBool::new(false);
    let served = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut served = 0;
            while !is_over.load(Relaxed) {
                let count = clusters.iter().filter(|cluster| request(cluster)).count();
                assert!(count > 0 || served == 0, "no cluster has the Ingress");
                served += count;
                thread::sleep(REQUEST_PERIOD);
            }
            served
        });
        let operator = scope.spawn(|| {
            helm("install", "hello");
            helm("upgrade", "welcome");
            step("draining west");
            hub.run_cli("drain west").ok();
            assert!(!west_has("Ingress") && !west_has("Deployment"));
            step("bringing it back");
            hub.run_cli("uncordon west").says("Deployment store/web was moved to east=2");
            hub.run_cli("rebalance -C west").ok();
            until(|| west_has("Ingress"));
            hub.kubectl(&format!(
                "-n {NAMESPACE} wait pp/store --for=condition=Ready --timeout=2m"
            ));
        });
        let operated = operator.join();
        is_over.store(true, Relaxed);
        operated.and(client.join()).unwrap()
    });
    step(&format!("{served} requests, and none lost"));
    assert!(served > 100);
}

/// Does what an ingress controller would, and fails unless a Pod answers. False if there is no Ingress.
fn request(cluster: &RealCluster) -> bool {
    let ingress = cluster.get("Ingress", NAMESPACE, "web");
    if ingress.is_null() {
        return false;
    }
    if ingress["status"]["loadBalancer"]["ingress"].is_null() {
        let status = json!({"loadBalancer": {"ingress": [{"ip": cluster.address()}]}});
        cluster.set_status("Ingress", NAMESPACE, "web", status);
    }
    let slices = cluster.list("EndpointSlice", NAMESPACE);
    let mut endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let ready = endpoints.find(|endpoint| endpoint["conditions"]["ready"] == true);
    let Some(ready) = ready else {
        // Both may have gone since the Ingress was read.
        assert!(
            !cluster.has("Ingress", NAMESPACE, "web"),
            "{} has the Ingress, and no ready Pod",
            cluster.name
        );
        return false;
    };
    assert_contains(&workload::get((text(&ready["addresses"][0]), 8080), "/"), "200 OK");
    true
}
