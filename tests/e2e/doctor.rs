//! Failures name the hop, in the Ready condition and in `flotilla doctor`.

use flotilla_local::{ports, sandbox::proxy::ProxyAuth};
use serde_json::{Value, json};

use crate::harness::{manifests::merged, *};

const STEPS: [&str; 9] = [
    "proxy DNS",
    "proxy TCP",
    "proxy TLS",
    "CONNECT",
    "member TLS",
    "authentication",
    "authorization",
    "readiness",
    "cluster proxy",
];

#[track_caller]
fn fails_at(step: &str, advice: &str) {
    let hub = &connectivity_hub().hub;
    let message = hub.until_unready("site", advice);
    assert!(message.starts_with(&format!("{step} failed: ")), "{message}");
    assert!(message.ends_with("ms]"), "{message}");
    let examined = hub.run_cli("doctor site");
    let marked: Vec<_> = examined.stdout.lines().filter(|line| line.ends_with(" ms")).collect();
    let expected: Vec<_> = STEPS.split_inclusive(|other| *other == step).next().unwrap().into();
    assert_eq!(marked.len(), expected.len(), "{}", examined.stdout);
    for (line, name) in marked.iter().zip(expected) {
        assert_contains(line, &format!("{} {name}", if name == step { '✗' } else { '✓' }));
    }
    assert_contains(&examined.stdout, advice);
    assert!(!examined.stdout.contains("hunter2") && !message.contains("hunter2"));
    examined.refused_in_one_line(&format!("fails at {step}"));
}

#[test]
fn each_broken_hop_is_named_with_its_remedy() {
    let (mut site, hub) = (site(), &connectivity_hub().hub);
    let setup =
        ProxySetup::new(ProxyKind("https", ProxyAuth::Password), "site.invalid:6443", site.port());
    site.join_by(setup);
    hub.until_reachable("site");
    let walk = hub.run_cli("doctor site -o json").json();
    let steps = walk["steps"].as_array().unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(|step| text(&step["name"]))), STEPS);

    let spec = hub.get("Cluster", "", "site")["spec"].take();
    let data = hub.get("Secret", "karmada-cluster", "site")["data"].take();
    // A label this long fails without a question to any name server.
    let unresolvable = format!("http://{}.invalid", "x".repeat(64));
    let closed = format!("https://127.0.0.1:{}", ports::pick().unwrap());
    // Each case changes the Cluster's spec or its Secret.
    let in_spec = |field: &str, value: &str| (json!({field: value}), json!({}));
    let in_secret = |key: &str, value: &str| (json!({}), json!({"stringData": {key: value}}));
    let mistaken = |key: &str, other: &str| (json!({}), json!({"data": {key: data[other]}}));
    let cases = [
        (in_spec("proxyURL", &unresolvable), "proxy DNS", "check the host name in the proxy's URL"),
        (in_spec("proxyURL", &closed), "proxy TCP", "check the proxy's host and port"),
        (mistaken("proxyCABundle", "caBundle"), "proxy TLS", "(--proxy-ca)"),
        (in_secret("proxyPassword", "hunter2"), "CONNECT", "give the user and password"),
        (
            in_spec("apiEndpoint", "https://site.invalid:1"),
            "CONNECT",
            "have the proxy allow this host and port",
        ),
        (mistaken("caBundle", "proxyCABundle"), "member TLS", "give the authority of the server's"),
        (in_secret("tlsServerName", "other.test"), "member TLS", "tls-server-name"),
        (in_secret("token", "hunter2"), "authentication", "join the cluster again"),
    ];
    let set = |spec_change: Value, secret_change: Value| {
        let setup = json!({"proxyURL": spec["proxyURL"], "apiEndpoint": spec["apiEndpoint"]});
        hub.patch("cluster/site", json!({"spec": merged(setup, spec_change)}));
        hub.patch("-n karmada-cluster secret/site", merged(json!({"data": data}), secret_change));
    };
    for ((spec_change, secret_change), step, advice) in cases {
        set(spec_change, secret_change);
        fails_at(step, advice);
    }

    // The times differ at each walk, and must not rewrite the status at each probe.
    let (settled, walked) =
        (hub.get("Cluster", "", "site")["status"].take(), site.setup().proxy.tunnels());
    until(|| site.setup().proxy.tunnels() >= walked + 3);
    assert_eq!(hub.get("Cluster", "", "site")["status"], settled);

    set(json!({}), json!({}));
    hub.cluster("site").until_condition("Ready", "True");
    hub.patch("-n karmada-cluster secret/site-impersonator", json!({"stringData": {"token": "x"}}));
    until(|| hub.run_cli("doctor site").stderr.contains("fails at cluster proxy"));
    site.member.kubectl("delete clusterrolebinding/karmada-controller-manager:karmada-site");
    fails_at("authorization", "has lost its role");
    let setup = ProxySetup::new(PLAIN, "site.invalid:6443", site.port());
    site.join_by(setup);
}

#[test]
fn wrong_flags_for_a_proxy_are_refused_before_anything_is_sent() {
    let fleet = shared_federation();
    let cases: [(&[&str], _); 6] = [
        (&["--proxy-header=X-Key=hunter2"], "needs an http or https proxy"),
        (
            &["--proxy-url=socks5://127.0.0.1:1", "--proxy-header=X-Key=hunter2"],
            "needs an http or https proxy",
        ),
        (&["--proxy-url=http://127.0.0.1:1", "--proxy-header=Bearer hunter2="], "takes NAME=VALUE"),
        (
            &["--proxy-url=http://127.0.0.1:1", "--proxy-header=X-Key: hunter2\r\nX: y"],
            "a value on one line",
        ),
        (&["--proxy-url=http://127.0.0.1:1", "--proxy-ca=/dev/null"], "needs an https proxy"),
        (&["--proxy-url=https://127.0.0.1:1", "--proxy-ca=/dev/null"], "holds no PEM certificate"),
    ];
    for (flags, expected) in cases {
        let mut join = fleet.hub.cli("join member1 --dry-run --cluster-kubeconfig");
        join.arg(&fleet.member1.kubeconfig).args(flags);
        assert!(!run(join, "").refused_in_one_line(expected).contains("hunter2"));
    }
}
