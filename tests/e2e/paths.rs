//! One check for each kind of traffic on a link. Each works on any member of the connectivity hub.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicUsize, Ordering},
};

use flotilla_local::ports;
use serde_json::json;

use crate::harness::{manifests::*, *};

pub const ALL: [fn(&Member); 7] = [probe, apply, watch, cluster_proxy, logs, exec, port_forward];

pub fn probe(member: &Member) {
    let (hub, probes) = (&connectivity_hub().hub, || member.requests(&["GET"], &["namespaces"]));
    let before = probes();
    until(|| probes() > before);
    hub.cluster(&member.name).until_condition("Ready", "True");
    hub.run_cli(&format!("doctor {}", member.name)).says("✓ readiness");
}

/// Places a new ConfigMap, and returns its name.
pub fn place(member: &Member) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("parcel-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let parcel = config_map(&name, json!({"v": "1"}));
    connectivity_hub().hub.deliver("default", parcel, on(&[&member.name]));
    name
}

pub fn apply(member: &Member) {
    assert_eq!(member.get("ConfigMap", "default", &place(member))["data"]["v"], "1");
}

pub fn watch(member: &Member) {
    drift_is_repaired(member, &place(member));
}

pub fn drift_is_repaired(member: &Member, name: &str) {
    member.patch(&format!("configmap/{name}"), json!({"data": {"v": "by hand"}}));
    member.object("ConfigMap", "default", name).until_field("/data/v", "1");
}

pub fn cluster_proxy(member: &Member) {
    let proxied = connectivity_hub().hub.proxied(&member.name);
    let me = proxied.kubectl("auth whoami");
    assert_contains_all(&me, &["flotilla:admin\n", "[flotilla:admins system:authenticated]"]);
    assert_eq!(proxied.get("Pod", "default", "web"), member.get("Pod", "default", "web"));
}

pub fn logs(member: &Member) {
    let logs = connectivity_hub().hub.run_cli(&format!("logs web -C {}", member.name));
    logs.says("app in web is simulated");
}

pub fn exec(member: &Member) {
    let input: String = (0..20_000).map(|number| format!("{number}\n")).collect();
    for (use_websocket, upgrade) in [("true", "Upgrade: websocket"), ("false", "Upgrade: SPDY/3.1")]
    {
        let mut cat =
            connectivity_hub().hub.cli(&format!("exec -i web -C {} -v=8 -- cat", member.name));
        cat.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", use_websocket);
        let echoed = run(cat, &input);
        assert_contains(&echoed.stderr, upgrade);
        assert!(!echoed.stderr.contains("fallback"), "{}", echoed.stderr);
        assert!(echoed.ok() == input);
    }
}

pub fn port_forward(member: &Member) {
    let proxied = connectivity_hub().hub.proxied(&member.name);
    for use_websocket in ["true", "false"] {
        let port = ports::pick().unwrap();
        let mut command =
            proxied.command(&format!("port-forward web --address=127.0.0.1 {port}:80 -v=4"));
        command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", use_websocket);
        let mut forward = Daemon::start(command, &folder("port-forward").join(port.to_string()));
        assert!(!forward.until_it_says("Forwarding from").contains("fallback"));
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"GET /ahoy HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert_contains(&reply, "web heard GET /ahoy");
    }
}
