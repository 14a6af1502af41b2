//! A bad image and a bad ConfigMap, under a client that calls the Services outside the canary.

use std::{
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, step},
    harness::{manifests::*, *},
    workload::{self, WEB_IMAGE},
};

const NAMESPACE: &str = "staged";
const REQUEST_PERIOD: Duration = Duration::from_millis(50);

/// It is ready only if its ConfigMap says so. A version that is not takes the cluster's one Pod away.
fn web(image: &str) -> Value {
    let probe = json!({"exec": {"command": ["sh", "-c", "[ $MODE = good ]"]}, "periodSeconds": 1});
    let web = reading_map(with_image(deployment("web", 1), image), "web");
    let web = with_spec(
        with_container(web, json!({"readinessProbe": probe})),
        json!({"strategy": {"type": "Recreate"}}),
    );
    annotated(web, json!({"flotilla.io/restart-on-change": "true"}))
}

fn config(mode: &str) -> Value {
    config_map("web", json!({"MODE": mode}))
}

#[test]
fn a_bad_image_and_a_bad_config_map_reach_only_the_canary() {
    let hub = Hub::up(&folder("rollout").join("hub"), "--listen=127.0.0.1:0");
    let [canary, other] = ["canary", "other"].map(|name| RealCluster::start(name, &[]));
    [&canary, &other].iter().for_each(|cluster| workload::join(&hub, cluster));
    let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": 30080}]);
    let service = with_spec(
        service("web"),
        json!({"type": "NodePort", "selector": {"app": "web"}, "ports": ports}),
    );
    let templates = [web(WEB_IMAGE), service];
    hub.apply(NAMESPACE, &[namespace(NAMESPACE), config("good")]);
    hub.deliver_all(NAMESPACE, "web", &templates, with_dependencies_on(&["canary", "other"]));
    hub.kubectl("-n staged rollout status deploy/web --timeout=2m");
    let policy = rollout("web", &Vec::from_iter(&templates), &[("canary", json!({"soak": "2s"}))]);
    hub.apply(NAMESPACE, &[with_spec(policy, json!({"progressDeadline": "30s"}))]);
    let status = || hub.run_cli("rollout status -n staged web");
    status().says("revision 1 is complete");
    // kube-proxy refuses a connection to a Service that has no ready Pod.
    let is_served = |cluster: &RealCluster| {
        let address = format!("{}:30080", cluster.address()).parse().unwrap();
        TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok()
    };
    until(|| is_served(&other));
    let pod = uid(&other.pods(NAMESPACE, "web-")[0]).to_owned();

    let is_over = AtomicBool::new(false);
    let served = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut served = 0;
            while !is_over.load(Relaxed) {
                assert_contains(&workload::get((&other.address(), 30080), "/"), "200 OK");
                served += 1;
                thread::sleep(REQUEST_PERIOD);
            }
            served
        });
        let operator = scope.spawn(|| {
            for (what, release, cause) in [
                ("a bad image", [config("good"), web("registry.example/absent:1")], "Image"),
                (
                    "a bad ConfigMap",
                    [config("bad"), web(WEB_IMAGE)],
                    "is running, and is not ready",
                ),
            ] {
                step(what);
                hub.apply(NAMESPACE, &release);
                until(|| !is_served(&canary));
                assert_contains(&status().refused("it failed in canary"), cause);
                until(|| is_served(&canary));
            }
        });
        let operated = operator.join();
        is_over.store(true, Relaxed);
        operated.and(client.join()).unwrap()
    });
    step(&format!("{served} requests, and none lost"));
    assert_eq!(other.get("ConfigMap", NAMESPACE, "web")["data"]["MODE"], "good");
    assert_eq!(uid(&other.pods(NAMESPACE, "web-")[0]), pod);
    assert!(served > 100);
}
