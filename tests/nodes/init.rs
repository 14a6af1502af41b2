//! `flotilla init` and `deinit`, and the chart's mode `serve-only` on that hub's apiserver.

use serde_json::json;

use crate::{
    cluster::{RealCluster, shell, step, until_routed},
    fixtures::*,
    harness::{manifests::*, *},
};

const NAMESPACE: &str = "karmada-system";

#[test]
fn init_can_be_repeated_and_deinit_keeps_the_data() {
    let _room = room_for_a_small_hub();
    let (host, home) = (&*HOST, folder("init"));
    let cli = |arguments: &str, input: &str| {
        step(arguments);
        let mut command = flotilla_with(&format!("{arguments} --kubeconfig"), &host.kubeconfig);
        command.env("XDG_CONFIG_HOME", &home).current_dir(&home);
        run(command, input)
    };
    cli("init", "").refused_in_one_line("give --image");
    cli(&format!("init --image {IMAGE} --etcd-pvc-size=10"), "")
        .refused_in_one_line("/etcd/storage/size");
    cli(&format!("init --image {IMAGE} --storage-classes-name=slow"), "")
        .refused_in_one_line("no StorageClass slow");
    cli("deinit", "").refused_in_one_line("no Helm release karmada-system/flotilla");
    cli(&format!("init --image {IMAGE} --dry-run"), "").says("nothing was written");
    assert!(!host.has("Namespace", "", NAMESPACE));
    let failed = cli("init --image registry.example/mistyped:1 --timeout=20s", "");
    assert_contains(&failed.stdout, "registry.example/mistyped:1");
    failed.refused_in_one_line("helm failed");

    step("init, until Ctrl-C");
    let mut command = flotilla_with("init --kubeconfig", &host.kubeconfig);
    command.env("XDG_CONFIG_HOME", &home);
    let mut interrupted = Daemon::start(command, &home.join("interrupted.log"));
    interrupted.until_it_says("waits: ");
    shell(&format!("kill -INT -- -{}", interrupted.pid().as_raw_nonzero()));
    interrupted.until_it_says("interrupted; run this again");

    cli(&format!("init --image {IMAGE}"), "").says("Flotilla is ready");
    let hub = HubClient(Cluster::new(&home.join("flotilla/karmada-apiserver.config")));
    assert_eq!(hub.port(), 32443);
    until_routed(&hub);
    hub.run_cli("init --dry-run").refused_in_one_line("leads to a Flotilla hub");
    hub.apply("default", &[secret("kept", "hunter2")]);
    serve_runs_alone(host, &hub);
    cli("backup hub.tar.gz --release flotilla", "").ok();

    cli("deinit", "n\n").refused("nothing was removed");
    cli("deinit", "y\n").ok();
    assert!(!host.has("StatefulSet", NAMESPACE, "flotilla-etcd"));
    cli("init --image registry.example/flotilla:0.1.0 --set restoring=true", "").ok();
    cli("restore hub.tar.gz --release flotila", "").refused_in_one_line("no StatefulSet");
    cli("restore hub.tar.gz --release flotilla", "").refused_in_one_line("overwrites nothing");
    cli("init --set restoring=false", "").says("keeping the keys and the data");
    until_routed(&hub);
    assert_eq!(hub.secret("default", "kept", "password"), "hunter2");
    cli("deinit -f", "").ok();

    step("restoring its backup for `up`");
    let mut restore = flotilla_in(&home.join("data"), "restore");
    restore.arg(home.join("hub.tar.gz"));
    run(restore, "").ok();
    assert_eq!(
        Hub::up(&home.join("data"), "--listen=127.0.0.1:0").secret("default", "kept", "password"),
        "hunter2"
    );
}

fn serve_runs_alone(host: &RealCluster, hub: &HubClient) {
    step("running serve-only on its apiserver");
    let [key, issued] = ["keys", "certificates"]
        .map(|name| move |file| host.secret(NAMESPACE, &format!("flotilla-{name}"), file));
    let files = json!({
        "kubeconfig": host.get("ConfigMap", NAMESPACE, "flotilla-kubeconfigs")["data"]["serve"],
        "serve.crt": issued("serve.crt"), "serve.key": issued("serve.key"),
        "tls.crt": issued("gateway.crt"), "tls.key": issued("gateway.key"),
        "front-proxy.crt": issued("front-proxy.crt"), "front-proxy.key": issued("front-proxy.key"),
        "client-ca.crt": key("ca.crt"), "ca.crt": key("ca.crt"),
    });
    host.apply(
        host.restricted("alone"),
        &[merged(secret("own", ""), json!({"stringData": files}))],
    );
    let external = format!(
        "external.secretName=own,external.frontProxy=true,external.webhookURL=https://flotilla.{NAMESPACE}.svc:5443"
    );
    let gateway = "gateway.service.type=NodePort,gateway.service.nodePort=30003";
    host.helm(&format!("install flotilla deploy/charts/hub -n alone --wait --set image={IMAGE},mode=serve-only,{external},{gateway}")).ok();
    assert_eq!(host.count("Pod", "alone"), 1);
    let whoami = format!("auth whoami --server=https://{}:30003", host.address());
    until(|| hub.try_kubectl(&whoami).stdout.contains("system:admin"));
    host.helm("uninstall flotilla -n alone --wait").ok();
}
