//! Too much of something: each gets a quick and clear refusal, and harms nothing else.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    path::PathBuf,
};

use flotilla_link::{Link, full};
use flotilla_local::ports;
use http::Request;
use rustix::{
    io::Errno,
    process::{Signal, kill_process},
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{manifests::*, *};

#[test]
fn a_huge_request_or_header_is_refused_and_a_large_one_passes() {
    let hub = &shared_federation().hub;
    let links = [Link::http1(&hub.route).unwrap(), Link::new(&hub.route).unwrap()];
    let status = |link: &Link, headers: usize, each: usize, body: usize| {
        let request = Request::builder().method(if body == 0 { "GET" } else { "POST" }).uri("/api");
        let request = (0..headers).fold(request, |request, number| {
            request.header(format!("x-{number}"), "v".repeat(each))
        });
        let request = request.body(full(vec![b' '; body])).unwrap();
        block_on(link.send(request)).ok().map(|response| response.status().as_u16())
    };
    for link in &links {
        assert_eq!([status(link, 1, 100_000, 0), status(link, 500, 10, 0)], [Some(200); 2]);
        // The server may close the connection before the client has sent all, or read the answer.
        assert!([Some(431), None].contains(&status(link, 1, 600_000, 0)));
    }
    assert_eq!(status(&links[1], 0, 0, 17 << 20), Some(413));
}

#[test]
fn an_object_that_cannot_be_decoded_is_reported_and_blocks_and_frees_nothing() {
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.hub, ha_hub.namespace("garbled"));
    let fallback = policy_for_all(&empty_map(""), on(&["far"]));
    hub.deliver(ns, empty_map("map"), on(&["near"]));
    // As a later release may have stored it, under a schema that allowed more.
    let crd = "crd/propagationpolicies.policy.karmada.io";
    let allowed = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/conflictResolution/enum/-";
    hub.patch(crd, json!([{"op": "add", "path": allowed, "value": "Merge"}]));
    let unknown = json!({"spec": {"conflictResolution": "Merge"}});
    until_success(|| hub.try_patch("-n garbled pp/map", unknown.clone()));
    hub.until_warning(ns, "map", "DecodeFailed", "unknown variant `Merge`");

    // A new leader has never seen it whole, and must not hand its template to another policy.
    let (leader, standby) = ha_hub.leader();
    leader.service.hold().daemon.stop(Signal::TERM);
    standby.gateway.apply(ns, &[fallback, empty_map("other")]);
    ha_hub.far.until_present("ConfigMap", ns, "other");
    until(|| metric(standby.monitor, "undecodable_objects") == Some(1.0));
    hub.until_placed(ns, "map-configmap", "near");
    assert!(!ha_hub.far.has("ConfigMap", ns, "map"));
    hub.patch("-n garbled pp/map", json!({"spec": {"conflictResolution": "Abort"}}));
    until(|| metric(standby.monitor, "undecodable_objects") == Some(0.0));
}

#[test]
fn a_full_disk_or_too_many_connections_get_a_clear_refusal_and_nothing_acknowledged_is_lost() {
    const CONNECTIONS: usize = 20;
    const DISK_MIB: usize = 300;
    take_seat();
    let (disk, port, probes) =
        (folder("limits/disk"), ports::pick().unwrap(), ports::pick().unwrap());
    // A small file system, in a mount namespace that only this hub has.
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c"]).arg(format!(
        r#"mount -t tmpfs -o size={DISK_MIB}m disk "$0" && exec "$@" --data-dir "$0/hub""#
    ));
    command.arg(&disk).args([env!("CARGO_BIN_EXE_flotilla"), "up", "--bin-dir"]).arg(bin_dir());
    command.args([
        format!("--listen=127.0.0.1:{port}"),
        format!("--metrics-bind-address=127.0.0.1:{probes}"),
        format!("--max-connections={CONNECTIONS}"),
    ]);
    let mut daemon = Daemon::start(command, &disk.with_extension("log"));
    daemon.until_it_says("Flotilla is ready");
    let inside =
        PathBuf::from(format!("/proc/{}/root{}", daemon.pid().as_raw_nonzero(), disk.display()));
    let hub = Cluster::new(&inside.join("hub/kubeconfig"));

    let mut idle =
        Vec::from_iter((0..=CONNECTIONS).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()));
    assert_eq!(idle[CONNECTIONS].read(&mut [0]).unwrap(), 0);
    assert!(metric(probes, r#"gateway_refusals_total{limit="connections"}"#) >= Some(1.0));
    drop(idle);
    // The hub frees those places one by one, so any early request may still be refused.
    until(|| hub.api("ConfigMap").is_some());

    let api = hub.api("ConfigMap").unwrap();
    let (mut acknowledged, mut numbers) = (Vec::new(), 0..);
    let mut write = || {
        let name = format!("map-{}", numbers.next().unwrap());
        let map = in_namespace(config_map(&name, json!({"v": "x".repeat(500_000)})), "default");
        block_on(api.create(&map)).map(|_| acknowledged.push(name))
    };
    until_it(&mut write, Result::is_ok).unwrap();
    let mut ballast = fs::File::create(inside.join("ballast")).unwrap();
    let filled = ballast.write_all(&vec![0; DISK_MIB << 20]);
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    let refusal = until_it(&mut write, |result| {
        result.as_ref().is_err_and(|error| error.code() == Some(507))
    });
    assert_contains(&refusal.unwrap_err().to_string(), "is full");
    daemon.until_it_says("is full");
    until_it(|| monitor(probes, "/readyz"), |(code, why)| *code == 503 && why.contains("is full"));
    let etcd =
        daemon.children().into_iter().filter(|(_, line)| line.contains("--listen-peer-urls"));
    for (pid, _) in etcd {
        // The full disk may have ended it first.
        assert!(matches!(kill_process(pid, Signal::KILL), Ok(()) | Err(Errno::SRCH)));
    }

    ballast.set_len(0).unwrap();
    until_it(&mut write, Result::is_ok).unwrap();
    for name in acknowledged {
        let read = || block_on(api.get::<Value>("default", &name));
        let size = |map: Option<Value>| map.map(|map| text(&map["data"]["v"]).len());
        assert_eq!(until_it(|| read().map(size), Result::is_ok).unwrap(), Some(500_000), "{name}");
    }
}
