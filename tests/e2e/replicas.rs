//! Several `serve` replicas: one leads, all serve, and losing any part loses nothing.

use std::time::{Duration, Instant};

use flotilla_api::names;
use flotilla_control::Client;
use flotilla_link::{Link, relay, tunnel::AgentTunnel};
use parking_lot::MutexGuard;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn lease(ha_hub: &HaHub) -> Value {
    ha_hub.apiservers[0].direct.get("Lease", "karmada-system", "flotilla-leader")["spec"].take()
}

/// Stops both replicas cleanly. They start again when the result is dropped.
pub fn stop_replicas(ha_hub: &HaHub) -> [MutexGuard<'_, Instance>; 2] {
    let mut replicas = ha_hub.replicas.each_ref().map(|replica| replica.service.hold());
    replicas.iter_mut().for_each(|replica| assert!(replica.daemon.stop(Signal::TERM).success()));
    replicas
}

/// The time until the standby holds the Lease, and until it has delivered a new object.
fn takeover(ha_hub: &HaHub, signal: Signal, name: &str) -> [Duration; 2] {
    let (leader, standby) = ha_hub.leader();
    let (mut leader, before, began) = (leader.service.hold(), lease(ha_hub), Instant::now());
    let status = leader.daemon.stop(signal);
    // One that stops cleanly has let go by the time that it exits.
    assert_eq!(lease(ha_hub)["holderIdentity"] != before["holderIdentity"], status.success());
    standby.gateway.propagate("takeover", empty_map(name), on(&["far"]));
    until(|| lease(ha_hub)["leaseTransitions"] != before["leaseTransitions"]);
    let took_over = began.elapsed();
    ha_hub.far.until_present("ConfigMap", "takeover", name);
    [took_over, began.elapsed()]
}

#[test]
fn a_standby_takes_over_and_goes_on_with_the_clocks_of_the_last_leader() {
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.hub, ha_hub.namespace("takeover"));
    let rules = json!({"application": {"decisionConditions": {"tolerationSeconds": 3600}}});
    let spec =
        merged(in_order(&["near", "ship"]), json!({"propagateDeps": true, "failover": rules}));
    hub.propagate(ns, with_image(deployment("sick", 1), "broken"), spec);
    let clock = || {
        hub.binding(ns, "sick-deployment").get()["metadata"]["annotations"]["flotilla.io/schedule"]
            .take()
    };
    let started = until_it(clock, |schedule| text(schedule).contains("unhealthySince"));
    let (leader, standby) = ha_hub.leader();
    assert_eq!(metric(standby.monitor, r#"cluster_ready{cluster="far"}"#), None);
    for series in [
        r#"cluster_ready{cluster="far"}"#,
        r#"link_round_trip_seconds{cluster="far"}"#,
        "propagation_seconds_count",
    ] {
        until(|| metric(leader.monitor, series) > Some(0.0));
    }
    assert!(metric(leader.monitor, r#"queue_depth{queue="templates"}"#).is_some());

    for (signal, name) in [(Signal::TERM, "stopped"), (Signal::KILL, "killed")] {
        let [took_over, delivered] = takeover(&ha_hub, signal, name);
        eprintln!(
            "leader {name}: the standby led after {took_over:.1?}, and had delivered after {delivered:.1?}"
        );
        ha_hub.until_whole();
    }
    assert_eq!(until_it(clock, |_| true), started);
}

#[test]
fn every_replica_reaches_every_member_whichever_holds_the_tunnel() {
    let ha_hub = ha_hub();
    ha_hub.hub.propagate(ha_hub.namespace("reached"), pod("web"), on(&["far", "ship"]));
    let has_tunnel = |monitor| metric(monitor, r#"link_up{cluster="ship"}"#) == Some(1.0);
    let holders = || ha_hub.replicas.each_ref().map(|replica| has_tunnel(replica.monitor));
    let index = usize::from(until_it(holders, |[first, second]| first != second)[1]);
    let (holder, other) = (&ha_hub.replicas[index], &ha_hub.replicas[1 - index]);
    let expiry = r#"agent_certificate_expiry_timestamp_seconds{cluster="ship"}"#;
    assert!(metric(holder.monitor, expiry).is_some());
    for member in [&ha_hub.far, &ha_hub.ship] {
        member.object("Pod", "reached", "web").until_field("/status/phase", "Running");
        for gateway in ha_hub.replicas.iter().map(|replica| &replica.gateway) {
            gateway.until_reachable(&member.name);
            let cli = |command: &str| {
                run(gateway.cli(&command.replace("NAME", &member.name)), "ahoy").ok()
            };
            assert_eq!(cli("exec -i -n reached web -C NAME -- cat"), "ahoy");
            assert_contains(&cli("doctor NAME"), "✓ readiness");
        }
    }

    // Only replicas may use the connection between replicas. Even an administrator is refused.
    let mut outsider = holder.gateway.route.clone();
    outsider.config.tls_server_name = Some(flotilla_gateway::PEER_NAME.into());
    outsider.config.accept_invalid_certs = true;
    for route in [outsider.anonymous(), outsider] {
        let answer = block_on(async { Client::new(&route).unwrap().get_text("/ship").await });
        assert_eq!(answer.unwrap_err().code(), None);
    }

    // A newer tunnel to the other replica wins, although the old one is still open.
    let mut route = ha_hub.ship.agent_route();
    (route.proxy, route.config.cluster_url) =
        (None, other.gateway.route.config.cluster_url.clone());
    let (link, path) = (Link::new(&route).unwrap(), names::cluster_path("ship", "tunnel"));
    let answer = |_| async { relay::json(http::StatusCode::OK, "newer") };
    let newer = block_on(async {
        let tunnel = AgentTunnel::open(&link, &path).await.unwrap();
        tokio::spawn(tunnel.serve(std::future::pending(), answer)).abort_handle()
    });
    let proxied = holder.gateway.client.through_proxy("ship");
    until(|| block_on(proxied.get_text("/version")).is_ok_and(|version| version == "newer"));
    newer.abort();
    ha_hub.replicas.iter().for_each(|replica| replica.gateway.until_reachable("ship"));

    let mut dead = holder.service.hold();
    dead.daemon.stop(Signal::TERM);
    other.gateway.until_reachable("ship");
}

#[test]
fn a_former_leader_that_wakes_from_a_pause_does_no_harm() {
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.apiservers[0].direct, ha_hub.namespace("paused"));
    let place = |version: &str, member| {
        hub.propagate(ns, config_map("map", json!({"v": version})), on(&[member]));
    };
    place("1", "near");
    hub.until_fully_applied(ns, "map-configmap");
    let (leader, standby) = ha_hub.leader();
    let mut sleeper = leader.service.hold();
    sleeper.daemon.signal(Signal::STOP);
    // All of this waits in its sockets, and would have it delete, move and downgrade the copy.
    hub.kubectl("-n paused delete configmap/map");
    place("2", "far");
    ha_hub.far.object("ConfigMap", ns, "map").until_field("/data/v", "2");
    place("3", "near");
    ha_hub.far.until_gone("ConfigMap", ns, "map");
    let copy = ha_hub.near.object("ConfigMap", ns, "map").until_field("/data/v", "3");
    let writes = || [&ha_hub.near, &ha_hub.far].map(|member| member.writes(&["configmaps"]));
    let before = writes();

    let heard = sleeper.daemon.output().len();
    sleeper.daemon.signal(Signal::CONT);
    until(|| sleeper.daemon.output()[heard..].contains("another replica has taken the lead"));
    until(|| {
        [leader, standby].map(|replica| metric(replica.monitor, "leader")) == [Some(0.0), Some(1.0)]
    });
    leader.gateway.until_reachable("far");
    assert_eq!((writes(), ha_hub.near.get("ConfigMap", ns, "map")), (before, copy));
}

#[test]
fn a_replica_whose_apiserver_dies_is_not_ready_and_the_others_go_on_without_an_etcd_too() {
    let ha_hub = ha_hub();
    let ns = ha_hub.namespace("degraded");
    let (leader, standby) = ha_hub.leader();
    let index = usize::from(std::ptr::eq(leader, &ha_hub.replicas[1]));
    let mut dead =
        [&ha_hub.apiservers[index].service, &ha_hub.etcds[0]].map(|service| service.hold());
    dead.iter_mut().for_each(|service| service.daemon.signal(Signal::KILL));
    let unready = until_it(|| monitor(leader.monitor, "/readyz"), |(status, _)| *status == 503);
    assert_contains(&unready.1, "the apiserver");
    assert_eq!(monitor(leader.monitor, "/livez").0, 200);
    let objects = with_policy(empty_map("map"), on(&["far"]));
    until_success(|| standby.gateway.pipe("apply -n degraded", &objects));
    ha_hub.far.until_present("ConfigMap", ns, "map");
}
