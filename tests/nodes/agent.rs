//! The agent as a Pod, at a site whose only way out is Squid.

use std::fs;

use serde_json::json;

use crate::{
    cluster::{RealCluster, step},
    fixtures::*,
    guide::Reader,
    harness::{manifests::*, *},
    workload,
};

const NAMESPACE: &str = "karmada-system";

#[test]
fn it_works_behind_squid_by_register_and_by_its_chart() {
    let site = &RealCluster::start("ship", &[]);
    site.allow_only("ship", &SQUID);
    by_register(&UP, site);
    by_its_chart(&UP, site);
}

fn by_register(hub: &HubClient, site: &RealCluster) {
    step("registering");
    let mut register = hub.invite(site, &format!("ship --hub-address={UP_ADDRESS}"));
    register.args(["--agent-image", IMAGE, "--proxy-url", &proxy_url()]);
    run(register, "").ok();
    hub.cluster("ship").until_condition("Ready", "True");
    workload::deploy(hub, "galley", &["ship"]);
    workload::debug(hub, "galley", site);
    let can_reach = |address: &str| {
        site.try_kubectl(&format!(
            "-n galley exec deploy/web -- timeout 3 nc -w 2 {address} -e true"
        ))
        .status
        .success()
    };
    assert!(can_reach(&format!("proxy.example {}", SQUID.port)) && !can_reach("up.example 5443"));

    step("unregistering");
    hub.flotilla("unregister ship --wait=2m", Some(&site.kubeconfig)).ok();
    site.until_gone("Namespace", "", "galley");
    site.until_gone("Namespace", "", NAMESPACE);
}

fn by_its_chart(hub: &HubClient, site: &RealCluster) {
    step("installing the chart");
    let (reader, Invitation { token, hash }) =
        (Reader::new("agent-chart", site), Invitation::new(hub, "ship"));
    let own_words = [
        ("hub.example.com:5443", UP_ADDRESS),
        ("sha256:…", &hash),
        ("abcdef.0123456789abcdef", &token),
        ("http://user:password@proxy.example:3128", &proxy_url()),
    ];
    reader.follow("docs/install.md", "helm install agent", &own_words);
    site.until_present("Deployment", "galley", "web");
    hub.kubectl("-n galley rollout status deploy/web --timeout=2m");
    until(|| !site.pods("galley", "web-").is_empty());
    workload::debug(hub, "galley", site);
    let (containers, certificate) =
        (site.containers("galley", "web-"), site.secret(NAMESPACE, "flotilla-agent", "tls.crt"));

    let upgrade = |what: &str, more| {
        step(what);
        let values = json!({"image": IMAGE, "cluster": {"name": "ship"}, "hub": {"address": UP_ADDRESS, "caHashes": [hash]}});
        let file = reader.folder.join("values.json");
        fs::write(&file, merged(values, more).to_string()).unwrap();
        site.helm(&format!(
            "upgrade agent deploy/charts/agent -n {NAMESPACE} --wait -f {}",
            file.display()
        ))
        .ok();
        workload::deliver_a_map(hub, "galley", &what.to_lowercase().replace(' ', "-"), site);
        site.secret(NAMESPACE, "flotilla-agent", "proxyURL")
    };
    let url = format!("https://edge:hunter2@proxy.example:{}", SQUID.tls_port);
    let proxy = json!({"url": url, "ca": PROXY_CA.certificate, "headers": {"X-Site-Key": "north"}});
    assert_contains(
        &upgrade("moving to an https proxy", json!({"token": token, "proxy": proxy})),
        "https://",
    );

    site.apply(
        NAMESPACE,
        &[merged(
            secret("own", ""),
            json!({"stringData": {"token": token, "proxyURL": proxy_url()}}),
        )],
    );
    let rules = json!([{"apiGroups": ["", "apps"], "resources": ["namespaces", "configmaps", "deployments"], "verbs": ["*"]}]);
    let own = json!({"existingSecret": "own", "rules": rules});
    assert_contains(&upgrade("using its own Secret and fewer rights", own), "http://");
    let checkpoint =
        site.list("Secret", NAMESPACE).into_iter().map(|secret| secret["metadata"].to_string());
    assert_contains(&String::from_iter(checkpoint), "fewer-rights");

    upgrade(
        "starting with a token that the hub refuses",
        json!({"token": "abcdef.0123456789abcdef", "proxy": {"url": proxy_url()}}),
    );
    assert_eq!(site.secret(NAMESPACE, "flotilla-agent", "tls.crt"), certificate);
    assert_eq!(site.containers("galley", "web-"), containers);

    step("leaving");
    hub.run_cli("unregister ship --wait=2m").ok();
    site.helm(&format!("uninstall agent -n {NAMESPACE} --wait")).ok();
    site.kubectl(&format!("-n {NAMESPACE} delete secret flotilla-agent own"));
    until(|| site.count("Secret", NAMESPACE) == 0);
    site.until_gone("Deployment", "galley", "web");
}
