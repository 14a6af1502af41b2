//! Single sign-on in the hub's chart, and lent namespaces in the agent's.

use std::fs;

use serde_json::json;

use crate::{
    cluster::{RealCluster, step},
    fixtures::*,
    harness::*,
    workload,
};

const NAMESPACE: &str = "teams";

#[test]
fn a_team_signs_in_and_deploys_to_a_member_that_lends_one_namespace() {
    let _room = room_for_a_small_hub();
    let (host, address, home) = (&*HOST, HOST.address(), folder("team-charts"));
    let lender = RealCluster::start("lender", &[]);
    let provider =
        OpenIdProvider::start(&home.join("openid"), "192.0.2.1", &[("ada", &["team-orders"])]);

    step("installing the hub's chart, with single sign-on");
    let gateway = json!({"hosts": [address], "service": {"type": "NodePort", "nodePort": 30005}});
    let apiserver = json!({"authentication": provider.authentication_config()});
    let (file, values) = (
        home.join("values.json"),
        json!({"image": IMAGE, "gateway": gateway, "apiserver": apiserver}),
    );
    fs::write(&file, values.to_string()).unwrap();
    host.helm(&format!(
        "install flotilla deploy/charts/hub -n {NAMESPACE} --create-namespace -f {}",
        file.display()
    ))
    .ok();
    until_rolled_out(host, NAMESPACE);
    let hub = host.chart_hub(NAMESPACE);

    step("installing the agent's chart, which lends one namespace");
    lender.apply("", &[manifests::namespace("orders")]);
    lender.kubectl("label namespace/orders pod-security.kubernetes.io/enforce=baseline");
    let values = Invitation::new(&hub, "lender").values("lender", &format!("{address}:30005"));
    lender
        .helm(&format!(
            "install agent deploy/charts/agent -n karmada-system --create-namespace --set image={IMAGE},namespaces={{orders}} {values}"
        ))
        .ok();
    hub.cluster("lender").until_condition("Ready", "True");
    let account = "system:serviceaccount:karmada-system:flotilla-agent";
    assert!(!lender.may("default", account, "get", "Secret"));

    step("deploying as the team");
    hub.kubectl("label cluster/lender region=eu");
    hub.run_cli("tenant create orders --group sso:team-orders --selector region=eu").ok();
    let ada = hub.with_token("ada", &provider.sign_in("ada"));
    until_success(|| ada.try_kubectl("-n orders get deployments"));
    let secret = [manifests::secret("web", "hunter2")];
    ada.propagate_after(
        "orders",
        &secret,
        workload::web(),
        manifests::with_dependencies_on(&["lender"]),
    );
    ada.kubectl("-n orders rollout status deploy/web --timeout=2m");
    assert_eq!(lender.pods("orders", "web-").len(), 1);
    ada.try_kubectl("-n default get secrets").refused("forbidden");
    let audit = host.kubectl(&format!("-n {NAMESPACE} logs deploy/flotilla-apiserver"));
    assert_contains(&audit, "sso:ada");
    host.helm(&format!("uninstall flotilla -n {NAMESPACE}")).ok();
}
