//! Certificates that run out while all else goes on.

use std::{path::Path, time::Duration};

use flotilla_control::Client;
use flotilla_link::Route;
use flotilla_local::{pki::Authority, ports};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const SERVING: &str = r#"certificate_expiry_timestamp_seconds{certificate="serving"}"#;

/// On a new connection, which takes both certificates.
pub fn is_let_in(route: &Route) -> bool {
    block_on(async { Client::new(route).unwrap().get_text("/api").await.is_ok() })
}

/// For a hub of `up` whose agent in `member` is running.
pub fn authorities_are_rotated(mut hub: Hub, data_dir: &Path, listen: &str, member: &Member) {
    let rotate = |flags| {
        let mut command = flotilla_with(&format!("rotate-ca {flags} --data-dir"), data_dir);
        command.env_remove("FLOTILLA_LOG");
        run(command, "")
    };
    let (old_admin, old_agent) = (hub.route.clone(), member.agent_route());
    let old_kubeconfig = data_dir.with_extension("old");
    std::fs::copy(&hub.kubeconfig, &old_kubeconfig).unwrap();
    rotate("").refused_in_one_line("stop it first");
    hub.daemon.stop(Signal::TERM);
    rotate("").ok();
    let mut hub = Hub::up(data_dir, listen);
    Cluster::new(&old_kubeconfig).kubectl("get clusters");
    assert_ne!(hub.route.config.root_cert, old_agent.config.root_cert);
    until(|| member.agent_route().config.root_cert == hub.route.config.root_cert);

    hub.daemon.stop(Signal::TERM);
    rotate("--finish").ok();
    let hub = Hub::up(data_dir, listen);
    hub.until_reachable(&member.name);
    let mut trusting = old_admin.clone();
    trusting.config.root_cert.clone_from(&hub.route.config.root_cert);
    assert!(!is_let_in(&old_admin) && !is_let_in(&trusting));
    until(|| member.agent_route().config.root_cert == hub.route.config.root_cert);

    // A lost kubeconfig is revoked, and `up` writes another.
    assert_contains(&hub.kubectl("auth whoami"), "[flotilla:admins system:authenticated]");
    hub.run_cli("revoke --user=system:admin").ok();
    until(|| !is_let_in(&hub.route) && is_let_in(&Cluster::new(&hub.kubeconfig).route));
}

#[test]
fn a_revoked_certificate_is_refused_and_its_streams_are_cut() {
    let hub = &shared_federation().hub;
    hub.grant_role("default", "lost", "view");
    let issue = |name: &str| {
        let (issued, file) = (hub.run_cli("kubeconfig --user=lost"), folder("revoked").join(name));
        let serial = issued.stderr.split(['`', ' ']).skip_while(|word| *word != "--serial").nth(1);
        let serial = serial.unwrap().to_owned();
        std::fs::write(&file, issued.ok()).unwrap();
        (HubClient(Cluster::new(&file)), serial)
    };
    let [(first, serial), (second, _)] = ["first", "second"].map(issue);
    let path = "/api/v1/namespaces/default/limitranges?watch=true";
    let mut watch = until_it(|| send(&first.route, path, &[], None), |reply| reply.status() == 200);
    hub.run_cli(&format!("revoke --serial={serial}")).ok();
    assert!(!hears(&mut watch, "the watch must end"));
    let (status, reply) = read(send(&first.route, "/api", &[], None));
    assert!(status == 401 && reply.contains("revoked"), "{status} {reply}");
    assert!(is_let_in(&second.route));

    second.run_cli("revoke --user=system:admin").refused("forbidden");
    hub.run_cli("revoke --user=lost").ok();
    until(|| !is_let_in(&second.route));
    assert!(is_let_in(&issue("third").0.route));
}

#[test]
fn up_renews_its_own_and_an_agent_outlives_a_crash_in_a_renewal_but_not_an_expiry() {
    take_seat();
    let (root, monitor) = (folder("certificates"), ports::pick().unwrap());
    let member = Member::bare(&root, "buoy");
    let arguments = format!(
        "--listen=127.0.0.1:0 --certificate-lifetime=100s --cluster-signing-duration=24s --log-format=json --metrics-bind-address=127.0.0.1:{monitor}"
    );
    let up = Hub::up(&root.join("hub"), &arguments);
    let current = || HubClient(Cluster::new(&up.kubeconfig));
    let (first_expiry, programs) =
        (until_it(|| metric(monitor, SERVING), Option::is_some), up.daemon.children());
    let deliver = |name: &str| {
        current().propagate("default", empty_map(name), json!({}));
        member.until_present("ConfigMap", "default", name)
    };
    current().register(&member, "");
    let mut agent = current().start_agent(&member, "buoy", "");
    let copy = deliver("before");

    // Killed once it has asked for a certificate, and once it has stored one.
    let request = || {
        let mut request = current().get("CertificateSigningRequest", "", "flotilla-agent-buoy");
        request["metadata"]["uid"].take()
    };
    let stored =
        || member.get("Secret", "karmada-system", "flotilla-agent")["data"]["tls.crt"].take();
    for step in [&request as &dyn Fn() -> Value, &stored] {
        let before = step();
        until_it(step, |now| *now != before && !now.is_null());
        agent.stop(Signal::KILL);
        agent = current().start_agent(&member, "buoy", "");
    }

    // The site is offline until its certificate has expired, and the hub's first ones have too.
    agent.signal(Signal::STOP);
    let former = member.agent_route();
    until(|| !is_let_in(&former) && !is_let_in(&up.route));
    agent.signal(Signal::CONT);
    agent.until_it_says("once it expires, register again");
    assert_eq!(member.get("ConfigMap", "default", "before"), copy);
    current().register(&member, "");
    deliver("after");
    assert_eq!(member.get("ConfigMap", "default", "before"), copy);

    assert!(metric(monitor, SERVING) > first_expiry);
    let kept = up.daemon.children().into_iter().filter(|child| programs.contains(child));
    assert_eq!(kept.count(), 2, "only the controller manager starts again");
    let log = up.daemon.output();
    let lines = log.lines().filter(|line| {
        !line.is_empty() && !line.contains("Flotilla is ready") && !line.contains("export")
    });
    let messages = lines.map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].take());
    assert!(Vec::from_iter(messages).contains(&json!("reloaded the certificates")));
}

#[test]
fn serve_reloads_its_files_refuses_bad_ones_and_harms_no_member_when_a_renewal_is_missed() {
    let ha_hub = ha_hub();
    let (dir, ns) = (&ha_hub.plane.dir, ha_hub.namespace("expiring"));
    let direct = &ha_hub.apiservers[0].direct;
    direct.propagate(ns, config_map("map", json!({"v": "1"})), json!({}));
    let copies = || ha_hub.members().map(|member| member.until_present("ConfigMap", ns, "map"));
    let pids = || ha_hub.replicas.each_ref().map(|replica| replica.service.hold().daemon.pid());
    let (before, first_pids) = (copies(), pids());
    let until_both_say = |words| {
        for replica in &ha_hub.replicas {
            replica.service.hold().daemon.until_it_says(words);
        }
    };

    // The apiserver would take every caller for this certificate's own user.
    ha_hub.plane.admin.save(dir, "front-proxy").unwrap();
    until_both_say("does not accept --proxy-client-cert-file as a front proxy's");
    assert_contains(&ha_hub.hub.kubectl("auth whoami"), "system:admin");
    ha_hub.plane.front_proxy.save(dir, "front-proxy").unwrap();

    let elsewhere = std::fs::read_to_string(&ha_hub.near.kubeconfig).unwrap();
    for replica in &ha_hub.replicas {
        dir.write(&format!("serve-{}", replica.monitor), &elsewhere).unwrap();
    }
    until_both_say("now leads to another cluster");

    let replace = |lifetime| {
        let authority =
            Authority::open(dir, "ca").unwrap().signing_for(Duration::from_secs(lifetime));
        authority.server("gateway", &[]).unwrap().save(dir, "gateway").unwrap();
        let user = authority.client("system:admin", Some("system:masters")).unwrap();
        ha_hub.replicas.iter().for_each(|replica| replica.write_kubeconfig(&ha_hub.plane, &user));
    };
    let expiries =
        || ha_hub.replicas.each_ref().map(|replica| metric(replica.monitor, SERVING).unwrap());
    let first = expiries()[0];
    replace(15);
    until_it(expiries, |both| both.iter().all(|expiry| *expiry < first));
    until_both_say("last tenth of its life");
    until(|| ha_hub.replicas.iter().all(|replica| monitor(replica.monitor, "/readyz").0 == 503));
    until(|| !is_let_in(&ha_hub.hub.route));
    direct.patch("-n expiring configmap/map", json!({"data": {"v": "2"}}));
    assert_eq!(copies(), before);

    replace(86_400);
    for (member, old) in ha_hub.members().into_iter().zip(&before) {
        let latest = member.object("ConfigMap", ns, "map").until_field("/data/v", "2");
        assert_eq!(uid(&latest), uid(old));
    }
    ha_hub.until_whole();
    assert_eq!(pids(), first_pids);
}
