//! The life of a hub with `mode: ha`, by the commands in the docs.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use flotilla_control::Client;
use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, step},
    fixtures::*,
    guide::Reader,
    harness::{manifests::*, *},
    monitoring, workload,
};

const INSTALL: &str = "docs/install.md";
const NAMESPACE: &str = "flotilla";

#[test]
fn the_hub_is_installed_disrupted_rotated_backed_up_removed_and_restored() {
    let (host, member) = (&*HOST, &RealCluster::start("member", &[]));
    let reader = Reader::new("hub-chart", host);
    step("installing the chart");
    host.restricted(NAMESPACE);
    reader.follow(INSTALL, "--create-namespace --wait --timeout 10m", &[]);
    let hub = &HubClient(Cluster::new(&reader.folder.join("hub.yaml")));
    until(|| block_on(hub.client.get_text("/readyz")).is_ok());
    workload::join(hub, member);
    workload::deploy(hub, "shop", &["member"]);
    workload::debug(hub, "shop", member);
    let containers = member.containers("shop", "web-");

    monitoring::prometheus_scrapes(host, NAMESPACE);
    losing_the_leader_and_an_etcd_loses_nothing(hub, member);
    host.helm(&format!(
        "upgrade flotilla deploy/charts/hub -n {NAMESPACE} --reuse-values --set mode=single"
    ))
    .refused("mode: etcd cannot");
    let hub = &rotate(&reader, hub, member);

    step("backing up");
    workload::deliver_a_map(hub, "shop", "prices", member);
    reader.follow(INSTALL, "flotilla backup", &[]);
    hub.patch("-n shop configmap/prices", json!({"data": {"v": "2"}}));
    member.object("ConfigMap", "shop", "prices").until_field("/data/v", "2");
    let mut restore = hub.cli(&format!("restore hub.tar.gz --release flotilla -n {NAMESPACE}"));
    restore.current_dir(&reader.folder).env("KUBECONFIG", &host.kubeconfig);
    run(restore, "").refused_in_one_line("restoring=true");

    step("uninstalling");
    let claims = || {
        Vec::from_iter(
            host.list("PersistentVolumeClaim", NAMESPACE)
                .iter()
                .map(|claim| (uid(claim).to_owned(), is_deleting(claim))),
        )
    };
    let before = claims();
    host.helm(&format!("uninstall flotilla -n {NAMESPACE} --wait")).ok();
    until(|| host.pods(NAMESPACE, "flotilla-").is_empty());
    assert!(
        before.len() == 3 && claims() == before && host.has("Secret", NAMESPACE, "flotilla-keys")
    );
    assert_eq!(member.containers("shop", "web-"), containers);

    restoring_undoes_nothing(&reader, hub, member);
    assert_eq!(member.containers("shop", "web-"), containers);
}

fn losing_the_leader_and_an_etcd_loses_nothing(hub: &HubClient, member: &RealCluster) {
    step("deleting the leader's Pod and an etcd Pod, under writes");
    hub.create_namespace("ledger");
    hub.apply("ledger", &[policy_for_all(&empty_map(""), on(&["member"]))]);
    let holder = || {
        text(&hub.get("Lease", "karmada-system", "flotilla-leader")["spec"]["holderIdentity"])
            .to_owned()
    };
    let leader = holder();
    let is_leader = |pod: &Value| leader.contains(&format!("{}:", text(&pod["status"]["podIP"])));
    let pod = HOST.pods(NAMESPACE, "flotilla-serve-").into_iter().find(is_leader).unwrap();

    let (api, is_over) = (hub.api("ConfigMap").unwrap(), AtomicBool::new(false));
    let write = || {
        let mut acknowledged = Vec::new();
        for name in
            (0..).map(|number| format!("entry-{number}")).take_while(|_| !is_over.load(Relaxed))
        {
            if block_on(api.create(&in_namespace(empty_map(&name), "ledger"))).is_ok() {
                acknowledged.push(name);
            }
            thread::sleep(Duration::from_millis(200));
        }
        acknowledged
    };
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(write);
        let disrupt = scope.spawn(|| {
            HOST.kubectl(&format!("-n {NAMESPACE} delete pod {} flotilla-etcd-1", name_of(&pod)));
            until_rolled_out(&HOST, NAMESPACE);
        });
        let disrupted = disrupt.join();
        is_over.store(true, Relaxed);
        disrupted.and(writer.join()).unwrap()
    });
    assert!(acknowledged.len() > 10 && holder() != leader, "{acknowledged:?}");
    for name in &acknowledged {
        assert!(hub.has("ConfigMap", "ledger", name));
        member.until_present("ConfigMap", "ledger", name);
    }
}

/// Returns the hub by its new kubeconfig.
fn rotate(reader: &Reader, old: &HubClient, member: &RealCluster) -> HubClient {
    let page = "docs/operations.md";
    step("rotating the authorities");
    reader.follow(page, "rotate-ca --keys-dir", &[]);
    until_success(|| old.try_kubectl("get clusters"));
    step("ending the rotation");
    reader.follow(page, "rotate-ca --keys-dir", &[("--keys-dir keys", "--keys-dir keys --finish")]);
    let hub = HOST.chart_hub(NAMESPACE);
    workload::deliver_a_map(&hub, "shop", "after-rotation", member);
    // Each of the controller manager's controllers works with its own account's token.
    hub.kubectl("delete namespace/ledger");
    let mut earlier_user = hub.route.clone();
    earlier_user.config.auth_info = old.route.config.auth_info.clone();
    until(|| {
        block_on(async { Client::new(&earlier_user).unwrap().get_text("/api").await }).is_err()
    });
    hub
}

fn restoring_undoes_nothing(reader: &Reader, hub: &HubClient, member: &RealCluster) {
    step("restoring into another namespace");
    let namespace = HOST.restricted("restored");
    reader.follow(INSTALL, "flotilla restore", &[]);
    until_success(|| hub.try_kubectl("get clusters"));
    assert_eq!(hub.secret("shop", "web", "password"), "hunter2");
    until(|| hub.run_cli("drift").stdout.contains("prices"));
    assert_eq!(member.get("ConfigMap", "shop", "prices")["data"]["v"], "2");
    hub.run_cli("drift --repair").ok();
    member.object("ConfigMap", "shop", "prices").until_field("/data/v", "1");

    // A later start is no restore, so it repairs drift as usual.
    HOST.kubectl(&format!("-n {namespace} scale deploy/flotilla-serve --replicas=0"));
    until(|| HOST.list("Pod", namespace).iter().all(|pod| !name_of(pod).contains("serve-")));
    member.patch("-n shop configmap/prices", json!({"data": {"v": "by hand"}}));
    HOST.kubectl(&format!("-n {namespace} scale deploy/flotilla-serve --replicas=1"));
    member.object("ConfigMap", "shop", "prices").until_field("/data/v", "1");
    HOST.helm(&format!("uninstall flotilla -n {namespace}")).ok();
}
