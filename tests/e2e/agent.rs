//! The agent at work: cut off, renewed, and within its memory.

use flotilla_api::names::cluster_path;
use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    certificates::{self, is_let_in},
    cluster_proxy,
    harness::{manifests::*, *},
    paths,
};

const SECRET: &str = "-n karmada-system secret/flotilla-agent";

#[test]
fn cut_off_it_repairs_drift_and_deletes_nothing_and_then_jumps_to_the_newest_state() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let proxy = ship.launch(PLAIN, "--link-timeout=6s");
    let member = &ship.member;
    let [drifted, edited, deleted, reprieved] = [(); 4].map(|()| paths::place(member));
    let untouched = member.get("ConfigMap", "default", &reprieved);

    proxy.freeze_all();
    let silent = hub.cluster("ship").until_condition("Ready", "Unknown");
    assert_eq!(silent["reason"], "ClusterStatusUnknown");
    hub.cluster("ship").until_field("/spec/taints/0/key", "cluster.karmada.io/unreachable");
    until(|| hub.run_cli("doctor ship").stdout.contains("the agent has no tunnel open"));
    for command in ["get pods -C ship", "logs web -C ship"] {
        hub.run_cli(command).refused_in_one_line("its agent has no tunnel open");
    }
    for version in 2..6 {
        hub.patch(&format!("configmap/{edited}"), json!({"data": {"v": version.to_string()}}));
    }
    hub.kubectl(&format!("delete configmap/{deleted}"));
    let work = hub.work("ship", "ConfigMap", "default", &reprieved);
    hub.kubectl("label cluster/ship reprieve=yes");
    let by_label = tolerant(on_labelled("reprieve", "yes"));
    hub.patch(&format!("pp/{reprieved}"), json!({"spec": by_label}));
    hub.binding("default", &format!("{reprieved}-configmap")).until(|binding| {
        let applied = &binding["metadata"]["annotations"]["policy.karmada.io/applied-placement"];
        text(applied).contains("reprieve")
    });
    for (label, is_leaving) in [("reprieve-", true), ("reprieve=yes", false)] {
        hub.kubectl(&format!("label cluster/ship {label}"));
        work.until(|work| is_deleting(work) == is_leaving);
    }
    paths::drift_is_repaired(member, &drifted);
    member.kubectl(&format!("delete configmap/{deleted}"));
    member.until_present("ConfigMap", "default", &deleted);
    let path = format!(
        "/api/v1/namespaces/default/configmaps?watch=true&fieldSelector=metadata.name%3D{edited}"
    );
    let mut history = send(&member.route, &path, &[], None);
    assert!(hears(&mut history, r#""v":"1""#));

    proxy.set_open(true);
    let next_change = block_on(history.frame()).unwrap().unwrap().into_data().unwrap();
    assert_contains(&String::from_utf8_lossy(&next_change), r#""v":"5""#);
    member.until_gone("ConfigMap", "default", &deleted);
    work.until_condition("Applied", "True");
    assert_eq!(member.get("ConfigMap", "default", &reprieved), untouched);
    hub.cluster("ship").until_field("/spec/taints", Value::Null);
    hub.until_reachable("ship");
    let log = ship.agent.as_ref().unwrap().output();
    assert_contains(&log, "cut off from the hub");
    assert!(!log.contains("s@same") && !log.contains("PRIVATE KEY"), "{log}");
}

#[test]
fn restarted_while_cut_off_it_repairs_from_its_checkpoint_and_brings_nothing_back() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let proxy = ship.launch(PLAIN, "");
    let [edited, deleted_before, deleted_during] = [(); 3].map(|()| paths::place(&ship.member));
    hub.deliver("default", secret("vault", "hunter2"), on(&["ship"]));
    hub.deliver("default", with_spec(job("once", "task"), json!({"suspend": true})), on(&["ship"]));
    hub.patch(&format!("configmap/{edited}"), json!({"data": {"v": "2"}}));
    hub.kubectl(&format!("delete configmap/{deleted_before}"));
    ship.member.object("ConfigMap", "default", &edited).until_field("/data/v", "2");
    ship.member.until_gone("ConfigMap", "default", &deleted_before);
    let checkpoint = |member: &Member, part: &str| {
        let is_it = |secret: &Value| {
            text(&secret["metadata"]["annotations"]["flotilla.io/work"]).contains(part)
        };
        member.list("Secret", "karmada-system").into_iter().find(is_it).unwrap_or_default()
    };
    until(|| ["/vault-", "/once-"].iter().all(|work| checkpoint(&ship.member, work).is_object()));

    // While its Secret can be neither changed nor removed, an object does not change either.
    let part = checkpoint(&ship.member, &format!("/{edited}-"));
    let refusal = refusal(name_of(&part), "*", "secrets");
    ship.member.apply("", &refusal);
    until(|| ship.member.object("Secret", "karmada-system", name_of(&part)).try_edit().is_err());
    hub.patch(&format!("configmap/{edited}"), json!({"data": {"v": "3"}}));
    hub.until_rejected("ship", "ConfigMap", "default", &edited, "the agent's checkpoint");
    assert_eq!(ship.member.get("ConfigMap", "default", &edited)["data"]["v"], "2");
    ship.member.pipe("delete", &refusal).ok();
    ship.member.object("ConfigMap", "default", &edited).until_field("/data/v", "3");

    // The Job ends and is cleaned up, and the hub never hears of it.
    proxy.set_open(false);
    let failed = |type_| json!({"type": type_, "status": "True", "reason": "DeadlineExceeded"});
    let status = json!({"conditions": [failed("FailureTarget"), failed("Failed")], "startTime": "2026-01-01T00:00:00Z"});
    ship.member.set_status("Job", "default", "once", status);
    let is_finished =
        |part: Value| part["metadata"]["annotations"]["flotilla.io/finished"] == "true";
    until(|| is_finished(checkpoint(&ship.member, "/once-")));
    ship.agent = None;
    ship.member.kubectl(&format!(
        "delete job/once secret/vault configmap/{edited} configmap/{deleted_during}"
    ));
    hub.kubectl(&format!("delete configmap/{deleted_during}"));

    let agent = ship.member.agent("");
    let member = &ship.member;
    assert_eq!(member.until_present("ConfigMap", "default", &edited)["data"]["v"], "3");
    member.until_present("Secret", "default", "vault");
    assert_eq!(member.secret("default", "vault", "password"), "hunter2");
    member.until_present("ConfigMap", "default", &deleted_during);
    assert!(!member.has("ConfigMap", "default", &deleted_before));

    proxy.set_open(true);
    member.until_gone("ConfigMap", "default", &deleted_during);
    assert!(checkpoint(member, &format!("/{deleted_during}-")).is_null());
    hub.object("Job", "default", "once").until_condition("Failed", "True");
    assert!(!member.has("Job", "default", "once"));
    assert!(!agent.output().contains("hunter2"));

    // An agent that its hub has refused must not go on after its next restart.
    hub.kubectl("delete clusterrolebinding/system:karmada:ship:agent --wait=false");
    member.until_gone("Secret", "karmada-system", "flotilla-agent-cluster");
    until(|| checkpoint(member, "/vault-").is_null());
    assert!(is_finished(checkpoint(member, "/once-")));
    hub.kubectl("delete job/once secret/vault pp/once pp/vault");
}

#[test]
fn users_are_themselves_through_the_tunnel_and_a_stalled_stream_holds_up_no_other() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let proxy = ship.launch(PLAIN, "");
    cluster_proxy::callers_are_themselves(hub, &ship.member);

    // Several times what the connection's buffers hold, for a reader that never reads.
    let bulky = |number| config_map(&format!("bulky-{number}"), json!({"v": "x".repeat(900_000)}));
    ship.member.pipe("create -n kube-public", &Vec::from_iter((0..16).map(bulky))).ok();
    let path = cluster_path("ship", "proxy/api/v1/namespaces/kube-public/configmaps");
    let unread = send(&hub.route, &path, &[], None);
    paths::ALL.iter().for_each(|path| path(&ship.member));
    assert!(read(unread).1.len() > 16 * 900_000);
    until(|| proxy.live_tunnels() == 2);
}

#[test]
fn a_change_to_its_secret_takes_effect_at_once() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let old = ship.launch(PLAIN, "");
    let new = ProxySetup::new(ProxyKind("socks5", PLAIN.1), "hub.invalid:5443", hub.port()).proxy;
    ship.member.patch(SECRET, json!({"stringData": {"proxyURL": new.url()}}));
    until(|| (old.live_tunnels(), new.live_tunnels()) == (0, 2));
    ship.member.patch(SECRET, json!({"stringData": {"tls.crt": "garbage"}}));
    ship.agent.as_mut().unwrap().until_it_says("has no usable tls.crt");
    paths::apply(&ship.member);
}

#[test]
fn a_namespace_of_workloads_comes_and_goes_in_little_memory() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    hub.create_namespace("cargo");
    let crates = (0..40).map(|number| deployment(&format!("crate-{number}"), 0));
    let policy = policy_for_all(&deployment("", 0), on(&["ship"]));
    hub.pipe("create -n cargo", &Vec::from_iter(crates.chain([policy]))).ok();
    until_count(40, || ship.member.count("Deployment", "cargo"));
    hub.until_fully_applied("cargo", "crate-39-deployment");
    // Without the program's own pages, which in a debug build are several times a release's.
    let used = ship.agent.as_ref().unwrap().memory_kib("RssAnon");
    assert!(used < 16 * 1024, "{used} KiB");
    hub.kubectl("delete namespace/cargo --wait=false");
    until_count(40, || 40 - ship.member.count("Deployment", "cargo"));
    ship.member.until_gone("Namespace", "", "cargo");
    // A namespace's bindings may go before its templates, which is no failure.
    let log = hub.daemon.output();
    let mut refusals = log.lines().filter(|line| line.contains("new content in namespace cargo"));
    assert_eq!(refusals.find(|line| !line.contains("event not recorded")), None);
}

#[test]
fn certificates_are_renewed_with_no_restart_and_a_tunnel_ends_with_its_own() {
    let root = folder("renewal");
    let member = Member::bare(&root, "buoy");
    let listen = format!("--listen=127.0.0.1:{}", flotilla_local::ports::pick().unwrap());
    let mut hub = Hub::up(&root.join("hub"), &format!("{listen} --cluster-signing-duration=24s"));
    hub.register(&member, "");
    let agent = hub.start_agent(&member, "buoy", "");
    let path = cluster_path("buoy", "proxy/api/v1/namespaces/default/configmaps?watch=true");
    // Each stream outlasts a renewal, and ends with the certificate that its tunnel was opened with.
    let stored = || member.agent_route().certificate();
    for generation in 0..2 {
        let tunnels = || agent.output().matches("the tunnel is open").count();
        let (first, opened) = (stored(), tunnels());
        let (former, mut watch) = (member.agent_route(), send(&hub.route, &path, &[], None));
        until(|| stored() != first && tunnels() > opened);
        let name = format!("after-renewal-{generation}");
        member.create("default", &[empty_map(&name)]);
        assert!(hears(&mut watch, &name));
        until(|| !is_let_in(&former));
        assert!(!hears(&mut watch, "an expired certificate's tunnel must be cut"));
        hub.deliver("default", empty_map(&format!("after-expiry-{generation}")), json!({}));
    }
    let log = agent.output();
    assert!(!log.contains("WARN"), "{log}");

    // A tunnel opened after a renewal must still follow a change of connection settings.
    let mut watch = send(&hub.route, &path, &[], None);
    member.patch(SECRET, json!({"stringData": {"linkTimeout": "30s"}}));
    assert!(!hears(&mut watch, "the tunnel must be replaced"));
    hub.until_reachable("buoy");

    // A certificate of 24 s could expire while the hub is stopped for the rotation.
    hub.daemon.stop(Signal::TERM);
    let hub = Hub::up(&root.join("hub"), &listen);
    hub.register(&member, "");
    hub.until_reachable("buoy");
    certificates::authorities_are_rotated(hub, &root.join("hub"), &listen, &member);
}

#[test]
fn a_withdrawal_outlasts_the_deletion_of_the_execution_namespace() {
    let (mut ship, hub) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let [kept, deleted] = [(); 2].map(|()| paths::place(&ship.member));
    let copy = ship.member.get("ConfigMap", "default", &kept);
    ship.agent = None;
    hub.kubectl(&format!("delete configmap/{deleted}"));
    hub.work("ship", "ConfigMap", "default", &deleted).until_deleting();
    let works = hub.object("Namespace", "", "karmada-es-ship");
    let doomed = works.get();
    hub.kubectl("delete namespace/karmada-es-ship --wait=false");
    hub.object("RoleBinding", &works.name, "system:karmada:ship:agent").until_deleting();

    ship.agent = Some(hub.start_agent(&ship.member, "ship", ""));
    ship.member.until_gone("ConfigMap", "default", &deleted);
    works.until(|new| uid(new) != uid(&doomed));
    paths::apply(&ship.member);
    assert_eq!(uid(&ship.member.get("ConfigMap", "default", &kept)), uid(&copy));
}

#[test]
fn a_secret_that_was_copied_into_another_cluster_is_refused() {
    let (mut ship, other) = (ship(), &connectivity_hub().hub);
    let _proxy = ship.launch(PLAIN, "");
    let data = ship.member.get("Secret", "karmada-system", "flotilla-agent")["data"].take();
    other.create_namespace("restored");
    other.apply("restored", &[object("v1", "Secret", "flotilla-agent", json!({"data": data}))]);
    let agent = flotilla_with("agent -n restored --kubeconfig", &other.kubeconfig);
    run(agent, "").refused("was made for another cluster");
}
