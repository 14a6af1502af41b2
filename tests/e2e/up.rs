//! `flotilla up`: supervision, and what it keeps on disk.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use flotilla_link::{Link, Route, full};
use flotilla_local::ports;
use http::Request;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::harness::{manifests::*, *};

fn up(data_dir: &Path, arguments: &str) -> Outcome {
    let mut command = flotilla(&format!("up {arguments}"));
    command.arg("--data-dir").arg(data_dir).env("FLOTILLA_LOG", "off");
    if !arguments.contains("--bin-dir") {
        command.arg("--bin-dir").arg(bin_dir());
    }
    run(command, "")
}

/// Over HTTP/1.1, which is all that etcd's peer port speaks.
fn can_get(route: &Route, path: &str) -> bool {
    block_on(Link::http1(route).unwrap().send(Request::get(path).body(full("")).unwrap()))
        .is_ok_and(|reply| reply.status() == 200)
}

#[test]
fn a_hub_survives_its_programs_dying_and_its_own_restart() {
    take_seat();
    let dir = folder("up").join("life cycle");
    let arguments =
        format!("--listen=127.0.0.1:{} --tls-san=hub.example.test", ports::pick().unwrap());
    let mut hub = Hub::up(&dir, &arguments);
    hub.kubectl("create secret generic kept --from-literal=key=value");
    let named = |name: &str| {
        let mut route = hub.route.clone();
        route.config.tls_server_name = Some(name.into());
        can_get(&route, "/version")
    };
    assert!(named("hub.example.test") && !named("other.example.test"));

    let first = hub.daemon.children();
    assert_eq!(first.len(), 3, "{first:?}");
    first.iter().for_each(|(pid, _)| kill_process(*pid, Signal::KILL).unwrap());
    until(|| can_get(&hub.route, "/api/v1/namespaces/default/secrets/kept"));
    let second = until_it(|| hub.daemon.children(), |children| children.len() == 3);
    assert!(second.iter().all(|child| !first.contains(child)));
    // It serves reads of the built-in kinds first, and refuses writes until its admission is ready.
    until_success(|| hub.pipe("apply", &with_policy(empty_map("after"), json!({}))));
    // The controllers have found the new apiserver.
    hub.until_present("ResourceBinding", "default", "after-configmap");

    hub.apply("", &[cluster("ship", json!({"syncMode": "Pull"}))]);
    assert!(hub.daemon.stop(Signal::TERM).success());
    assert!(second.iter().all(|(pid, _)| Daemon::command_line(*pid).is_none()));

    let mut again = Hub::up(&dir, &arguments);
    // `hub` still has the first run's credentials.
    assert_eq!(hub.get("Secret", "default", "kept")["data"]["key"], "dmFsdWU=");
    // Clients take a 404 for the absence of what they asked for.
    let early = flotilla_api::names::cluster_path("ship", "proxy/version");
    assert_eq!(send(&hub.route, &early, &[], None).status(), 503);
    let third = again.daemon.children();
    again.daemon.stop(Signal::KILL);
    until(|| third.iter().all(|(pid, _)| Daemon::command_line(*pid).is_none()));

    fs::write(dir.join("etcd-version"), "3.9\n").unwrap();
    up(&dir, "--listen=127.0.0.1:0").refused_in_one_line("the data was written by etcd 3.9");
    fs::remove_file(dir.join("pki/encryption.json")).unwrap();
    up(&dir, "--listen=127.0.0.1:0")
        .refused_in_one_line("the stored Secrets cannot be read without it");
}

#[test]
fn a_second_hub_is_refused_the_directory_and_the_port() {
    let hub = &shared_federation().hub;
    let address = hub.route.config.cluster_url.authority().unwrap();
    up(hub.kubeconfig.parent().unwrap(), "--listen=127.0.0.1:0")
        .refused_in_one_line("is in use by another flotilla");
    let other = folder("up").join("never made");
    up(&other, &format!("--listen={address}"))
        .refused_in_one_line(&format!("cannot listen on {address}"));
    up(&other, "--listen=127.0.0.1:0 --bin-dir=/no/such/folder")
        .refused_in_one_line("cannot read /no/such/folder");
    assert!(!other.exists());
}

#[test]
fn a_directory_of_a_later_format_is_refused() {
    let dir = folder("up/later");
    fs::write(dir.join("format"), "99\n").unwrap();
    up(&dir, "--listen=127.0.0.1:0").refused_in_one_line(r#"has format "99""#);
}

#[test]
fn a_users_own_files_are_not_overwritten() {
    let dir = folder("up/foreign");
    fs::write(dir.join("kubeconfig"), "mine").unwrap();
    up(&dir, "--listen=127.0.0.1:0").refused_in_one_line("choose another --data-dir");
    assert_eq!(fs::read_to_string(dir.join("kubeconfig")).unwrap(), "mine");
    assert_eq!(dir.read_dir().unwrap().count(), 1);
}

#[test]
fn the_data_is_closed_to_other_users() {
    let hub = &shared_federation().hub;
    let dir = hub.kubeconfig.parent().unwrap();
    for (name, mode) in [("kubeconfig", 0o600), ("etcd", 0o700), ("pki", 0o700), ("logs", 0o700)] {
        let permissions = fs::metadata(dir.join(name)).unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode, "{name}");
    }
    assert_eq!(fs::read_to_string(dir.join(".gitignore")).unwrap(), "*\n");
    assert_contains(&fs::read_to_string(&hub.kubeconfig).unwrap(), "client-key-data: LS0t");

    let children = hub.daemon.children();
    let (_, etcd) =
        children.iter().find(|(_, line)| line.contains("--listen-client-urls")).unwrap();
    for flag in ["--listen-client-urls=", "--listen-peer-urls="] {
        let mut route = hub.route.clone();
        let url = etcd.split([' ', ',']).find_map(|word| word.strip_prefix(flag)).unwrap();
        route.config.cluster_url = url.parse().unwrap();
        route.config.accept_invalid_certs = true;
        let [certificate, key] =
            ["pki/etcd.crt", "pki/etcd.key"].map(|name| fs::read(dir.join(name)).unwrap());
        assert!(can_get(&route.with_certificate(&certificate, &key), "/version"), "{flag}");
        assert!(!can_get(&route.anonymous(), "/version"), "{flag} is open to anyone");
        assert!(!can_get(&route, "/version"), "{flag} is open to the hub's users");
    }
}

#[test]
fn secrets_works_overrides_and_revisions_are_encrypted_at_rest() {
    let fleet = shared_federation();
    let ns = fleet.namespace("at-rest");
    let (plain, encoded) = ("w".repeat(60), "d3d3".repeat(20));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "data": {"key": encoded}});
    fleet.hub.apply(ns, &[rollout("key", &[&secret], &[])]);
    fleet.hub.propagate(ns, secret, on(&["edge"]));
    let nothing = json!({"apiVersion": "v1", "kind": "Secret", "name": "at-rest"});
    let own = selecting(overriding("at-rest", plaintext("add", "/data/key", &*plain)), nothing);
    fleet.hub.apply(ns, &[cluster_wide(own.clone()), own]);
    fleet.hub.apply(ns, &[config_map("control", json!({"key": "stored in the clear"}))]);
    assert_eq!(fleet.edge.until_present("Secret", ns, "key")["data"]["key"], encoded);
    assert_eq!(fleet.hub.count("ResourceSnapshot", ns), 1);

    let logs = fs::read_dir(fleet.hub.kubeconfig.with_file_name("etcd/member/wal")).unwrap();
    let stored: String = logs
        .map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned())
        .collect();
    assert!(stored.contains("stored in the clear"));
    assert!(!stored.contains(&plain) && !stored.contains(&encoded));
}

#[test]
fn the_hub_runs_no_workloads_and_waits_for_no_absent_controller() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("inert"));
    hub.kubectl("-n inert run solo --image=nginx:1");
    hub.apply(ns, &[claim("data")]);
    assert!(hub.get("PersistentVolumeClaim", ns, "data")["metadata"]["finalizers"].is_null());
    hub.propagate(ns, deployment("web", 1), on(&["member1"]));
    hub.kubectl("-n inert rollout status deploy/web");
    assert!(hub.list("ReplicaSet", ns).is_empty());
}
