//! The link to a Push member: its addresses, its cost, and what it does when the connection changes
//! or fails.

use std::{
    net::Ipv6Addr,
    sync::{Arc, Mutex},
};

use flotilla_link::{Link, full, relay};
use flotilla_local::sandbox::proxy::{ProxyAuth, Settings};
use http::{HeaderMap, Request, StatusCode};
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    harness::{manifests::*, *},
    paths,
};

const WATCH: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/site/proxy/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0";

fn join_behind(site: &mut Site, flags: &[&str]) {
    let mut setup = ProxySetup::new(PLAIN, "site.invalid:6443", site.port());
    setup.flags.extend(flags.iter().map(|flag| flag.to_string()));
    site.join_by(setup);
}

#[test]
fn ipv6_literals_work_for_the_proxy_and_the_member() {
    let mut site = site();
    for scheme in ["http", "https", "socks5"] {
        let settings = Settings {
            advertised: "[2001:db8::1]:6443".into(),
            listen: Ipv6Addr::LOCALHOST.into(),
            ..Settings::leading_to(site.port()).unwrap()
        };
        site.join_by(ProxySetup::with(ProxyKind(scheme, ProxyAuth::Password), settings));
        paths::apply(&site.member);
        paths::logs(&site.member);
    }
}

#[test]
fn without_a_proxy_of_its_own_a_member_follows_the_environment() {
    let (site, ConnectivityHub { hub, ambient_proxy: proxy, .. }) = (site(), connectivity_hub());
    let join = |endpoint: &str, no_proxy: &str| {
        let mut command = hub.cli("join site --wait=2m --cluster-kubeconfig");
        command.arg(site.kubeconfig(json!({"server": endpoint}), None));
        command.env("https_proxy", proxy.url()).env("no_proxy", no_proxy);
        run(command, "")
    };
    join(&proxy.endpoint(), "other.test, 0.0.0.0/8")
        .refused_in_one_line("cannot connect to 0.0.0.0");
    join(&proxy.endpoint(), "other.test").ok();
    assert!(hub.get("Cluster", "", "site")["spec"]["proxyURL"].is_null());
    paths::exec(&site.member);

    // The hub's own NO_PROXY names this address, which the proxy would refuse.
    join(&format!("https://0.0.0.0:{}", site.port()), "*").ok();
    paths::apply(&site.member);
    until(|| proxy.live_tunnels() == 0);
}

/// Terminates TLS with an authority of its own, speaks only HTTP/1.1, and serves the member under
/// `/k8s/site`. Returns its port, and keeps the headers of each request that is marked `X-Spy`.
fn front_end(member: &Member, spied: Arc<Mutex<Vec<HeaderMap>>>) -> (u16, AbortOnDropHandle<()>) {
    let behind = Link::http1(&member.route.anonymous()).unwrap();
    let answer = move |request: Request<Incoming>| {
        let (behind, (mut request, back)) = (behind.clone(), relay::onward(request));
        if request.headers().contains_key("x-spy") {
            spied.lock().unwrap().push(request.headers().clone());
        }
        async move {
            let target = request.uri().to_string();
            let Some(inner) = target.strip_prefix("/k8s/site") else {
                return relay::failure(StatusCode::NOT_FOUND, "no such site");
            };
            *request.uri_mut() = inner.parse().unwrap();
            back.pass(behind.send_as_is(request).await.unwrap())
        }
    };
    serve(Some(tls(&connectivity_hub().outsider, &[])), answer)
}

#[test]
fn a_front_end_with_a_path_prefix_carries_everything_and_sees_no_credential_of_the_hub() {
    let (site, hub, spied) = (site(), &connectivity_hub().hub, Arc::default());
    let (port, _front_end) = front_end(&site.member, Arc::clone(&spied));
    let setup = ProxySetup::new(PLAIN, "front.invalid:443", port);
    let cluster = json!({
        "server": "https://front.invalid/k8s/site/",
        "certificate-authority-data": ByteString(connectivity_hub().outsider.certificate.clone().into()),
    });
    let user = json!({"token": site.member.installer_token()});
    let flags = [setup.flags.as_slice(), &["--link-timeout=6s".into()]].concat();
    site.run_with("join", &site.kubeconfig(cluster, Some(user)), &flags).ok();
    paths::ALL.iter().for_each(|path| path(&site.member));

    let bearer = format!("Bearer {}", hub.user_token("spy", "site", "get"));
    let headers =
        [("X-Spy", "1"), ("Authorization", &bearer), ("Cookie", "a=b"), ("X-Remote-User", "root")];
    let status = |path| {
        let path = flotilla_api::names::cluster_path("site", path);
        send(&hub.route.anonymous(), &path, &headers, None).status()
    };
    assert_eq!(status("proxy/../other"), 400);
    until(|| status("proxy/version") == 200);
    let seen = spied.lock().unwrap().pop().unwrap();
    let impersonator = hub.secret("karmada-cluster", "site-impersonator", "token");
    assert_eq!(seen["authorization"], format!("Bearer {impersonator}"));
    assert_eq!(seen["impersonate-user"], "system:serviceaccount:default:spy");
    for name in ["cookie", "x-remote-user", "proxy-authorization"] {
        assert!(!seen.contains_key(name), "{seen:?}");
    }

    // HTTP/1.1 has no pings, so it is the probe that must notice.
    let parcel = paths::place(&site.member);
    setup.proxy.freeze_present();
    paths::drift_is_repaired(&site.member, &parcel);
}

#[test]
fn one_tunnel_serves_every_kind_and_every_user_until_it_is_full() {
    let (mut site, hub) = (site(), &connectivity_hub().hub);
    join_behind(&mut site, &[]);
    let proxy = &site.setup().proxy;
    until(|| proxy.live_tunnels() == 1);
    let before = proxy.tunnels();

    let plain = ["Secret", "ServiceAccount", "LimitRange", "ResourceQuota"]
        .map(|kind| object("v1", kind, "kinds", json!({})));
    let workloads =
        ["Deployment", "StatefulSet", "ReplicaSet"].map(|kind| workload(kind, "kinds", Some(0)));
    let objects = [&plain[..], &workloads, &[service("kinds")]].concat();
    hub.apply("default", &with_shared_policy("kinds", &objects, on(&["site"])));
    for object in &objects {
        site.member.until_present(text(&object["kind"]), "default", "kinds");
    }
    // The first Namespace starts a watch too. Left to another test, that could begin on one of the
    // extra tunnels below, and hold it open.
    hub.create_namespace("kinds");
    site.member.until_present("Namespace", "", "kinds");
    let member = hub.client.through_proxy("site");
    block_on(futures::future::try_join_all((0..50).map(|_| member.get_text("/version")))).unwrap();
    assert_eq!(proxy.tunnels(), before);

    let link = Link::new(&hub.route).unwrap();
    let open = |_| link.send(Request::get(WATCH).body(full("")).unwrap());
    let watches = block_on(futures::future::try_join_all((0..200).map(open))).unwrap();
    assert!(watches.iter().all(|watch| watch.status() == 200));
    paths::watch(&site.member);
    assert_eq!((proxy.tunnels(), proxy.live_tunnels()), (before + 2, 3));
    drop(watches);
    // One of the worker's own watches may have been renewed on the last tunnel, and hold it open.
    until(|| proxy.live_tunnels() < 3);
}

#[test]
fn a_silently_dead_connection_is_replaced_and_a_dead_road_is_reported() {
    let (mut site, hub) = (site(), &connectivity_hub().hub);
    join_behind(&mut site, &["--link-timeout=6s"]);
    let (proxy, parcel) = (&site.setup().proxy, paths::place(&site.member));
    let mut watch = send(&hub.route, WATCH, &[], None);
    proxy.freeze_present();
    paths::drift_is_repaired(&site.member, &parcel);
    assert!(!hears(&mut watch, "a user's watch must end, so that it is opened again"));

    proxy.freeze_all();
    let message = hub.until_unready("site", "member TLS failed");
    assert_contains(&message, "no answer within 3s");
    proxy.set_open(true);
    hub.cluster("site").until_condition("Ready", "True");
}

#[test]
fn the_hub_renews_its_tokens_unnoticed_and_one_replaced_by_hand_cuts_watches() {
    let (mut site, hub) = (site(), &connectivity_hub().hub);
    join_behind(&mut site, &[]);
    let (member, parcel) = (&site.member, paths::place(&site.member));
    hub.until_reachable("site");
    let mut watch = send(&hub.route, WATCH, &[], None);

    // The hub's own renewal cuts nothing.
    for name in ["site", "site-impersonator"] {
        let read = |key| hub.secret("karmada-cluster", name, key);
        let (old, due) = (read("token"), json!({"tokenRenewTime": "2001-01-01T00:00:00Z"}));
        hub.patch(&format!("-n karmada-cluster secret/{name}"), json!({"stringData": due}));
        until(|| read("token") != old);
        assert!(read("tokenRenewTime") > k8s_openapi::jiff::Timestamp::now().to_string());
    }
    assert!(hears(&mut watch, &paths::place(member)));
    paths::cluster_proxy(member);

    let token = member.kubectl("-n karmada-cluster create token karmada-site");
    hub.patch("-n karmada-cluster secret/site", json!({"stringData": {"token": token}}));
    assert!(!hears(&mut watch, "no stream outlives its link"));
    paths::drift_is_repaired(member, &parcel);
    paths::cluster_proxy(member);
}

#[test]
fn a_header_may_stand_in_the_cluster_or_in_its_secret() {
    let (mut site, hub) = (site(), &connectivity_hub().hub);
    let mut setup =
        ProxySetup::new(ProxyKind("http", ProxyAuth::Header), "site.invalid:6443", site.port());
    let file = folder("headers").join("site");
    std::fs::write(&file, setup.flags[0].replace("--proxy-header=", "X-Other=1\r\n") + "\n")
        .unwrap();
    setup.flags[0] = format!("--proxy-header=@{}", file.display());
    site.join_by(setup);
    let secret = "-n karmada-cluster secret/site";
    let value = hub.secret("karmada-cluster", "site", "proxyHeader.x-site-key");
    hub.patch(secret, json!({"data": {"proxyHeader.x-site-key": null}}));
    hub.until_unready("site", "answered 403 Forbidden");
    let headers = json!({"X-Site-Key": format!("other,{value}")});
    hub.patch("cluster/site", json!({"spec": {"proxyHeader": headers}}));
    hub.cluster("site").until_condition("Ready", "True");
    paths::exec(&site.member);
    hub.patch(secret, json!({"stringData": {"proxyHeader.X-Site-Key": "outranks"}}));
    hub.until_unready("site", "answered 403 Forbidden");

    // Neither was meant for the next proxy.
    join_behind(&mut site, &[]);
    let data = hub.get("Secret", "karmada-cluster", "site")["data"].take();
    let stored = format!("{data}{}", hub.get("Cluster", "", "site")["spec"]);
    assert!(!stored.contains("proxyHeader"), "{stored}");
}

#[test]
fn a_hung_member_delays_no_other() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("hung"));
    hub.deliver(ns, config_map("first", json!({"v": "1"})), json!({}));
    fleet.edge.proxy().freeze_all();
    let maps =
        (0..40).flat_map(|number| with_policy(empty_map(&format!("map-{number}")), json!({})));
    hub.apply(ns, &Vec::from_iter(maps));
    until(|| fleet.member1.list("ConfigMap", ns).into_iter().filter(is_managed).count() == 41);

    // The hung member's request lasts far longer than this test's patience.
    let get = "get configmap first -n hung --operation-scope=members --request-timeout";
    let patient = hub.cli(&format!("{get}=1h"));
    Daemon::start(patient, &folder("hung").join("get")).until_it_says("first   member1");
    let impatient = hub.run_cli(&format!("{get}=5s"));
    assert_contains(&impatient.stdout, "first   member1");
    impatient.refused_in_one_line("error: edge: ");
    fleet.edge.proxy().set_open(true);
}
