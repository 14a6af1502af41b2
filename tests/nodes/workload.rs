//! The workload that the tests run, and what users do with it.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use flotilla_local::ports;
use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, step},
    harness::{manifests::*, *},
};

pub const WEB_IMAGE: &str = "registry.example/web:1";

/// It reads the Secret `web`.
pub fn web() -> Value {
    reading_secret(with_image(deployment("web", 1), WEB_IMAGE), "web")
}

/// Places `web` and its Secret, in a new namespace, and waits until the hub says that it runs.
pub fn deploy(hub: &HubClient, namespace: &str, clusters: &[&str]) {
    let objects = [manifests::namespace(namespace), secret("web", "hunter2")];
    hub.propagate_after(namespace, &objects, web(), with_dependencies_on(clusters));
    hub.kubectl(&format!("-n {namespace} rollout status deploy/web --timeout=2m"));
}

pub fn join(hub: &HubClient, member: &RealCluster) {
    hub.flotilla(&format!("join {} --wait=2m", member.name), Some(&member.kubeconfig)).ok();
}

/// `logs`, `exec` and `port-forward`, each through the hub to the container.
pub fn debug(hub: &HubClient, namespace: &str, member: &RealCluster) {
    step(&format!("logs, exec and port-forward in {}", member.name));
    hub.until_reachable(&member.name);
    let pod = name_of(&member.pods(namespace, "web-")[0]).to_owned();
    let target = format!("-C {} -n {namespace} {pod}", member.name);
    hub.run_cli(&format!("logs {target}")).says(&format!("serving as {pod}"));
    hub.run_cli(&format!("exec {target} -- env")).says("password=hunter2");
    let (proxied, input) =
        (hub.proxied(&member.name), String::from_iter((0..5000).map(|line| format!("{line}\n"))));
    for use_websocket in ["true", "false"] {
        let mut cat = hub.cli(&format!("exec -i {target} -- cat"));
        cat.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", use_websocket);
        assert!(run(cat, &input).ok() == input);

        let port = ports::pick().unwrap();
        let mut command =
            proxied.command(&format!("-n {namespace} port-forward {pod} {port}:8080"));
        command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", use_websocket);
        let mut forward = Daemon::start(command, &folder("port-forward").join(port.to_string()));
        forward.until_it_says("Forwarding from");
        assert_contains(&get(("127.0.0.1", port), "/"), &pod);
    }
}

/// The whole reply to an HTTP request.
pub fn get(address: (&str, u16), path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

/// Shows that changes flow to a member, and its reports back.
pub fn deliver_a_map(hub: &HubClient, namespace: &str, name: &str, member: &RealCluster) {
    hub.deliver(namespace, config_map(name, json!({"v": "1"})), on(&[&member.name]));
    assert_eq!(member.get("ConfigMap", namespace, name)["data"]["v"], "1");
}
