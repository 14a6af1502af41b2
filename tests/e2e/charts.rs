//! The Helm charts' checks of their values, and the alert rules. `tests/nodes` runs the charts.

use std::fs;

use crate::harness::*;

const HUB: &str = "deploy/charts/hub --set image=flotilla";
const AGENT: &str = "deploy/charts/agent --set image=flotilla,cluster.name=ship";
const REGISTERED: &str = "--set hub.address=hub.test:5443,token=abcdef.0123456789abcdef";

#[test]
fn the_charts_lint_and_name_a_wrong_value() {
    take_seat();
    let (serve_only, agent) =
        ("--set mode=serve-only,external.secretName=own", &format!("{AGENT} {REGISTERED}"));
    for chart in [HUB, &format!("{HUB} --set mode=ha"), &format!("{HUB} {serve_only}"), agent] {
        run(helm(&format!("lint --strict {chart}")), "").ok();
    }
    for (chart, value, named) in [
        (HUB, "image=", "image: none is published"),
        (HUB, "mode=three", "/mode"),
        (HUB, "serve.replica=2", "'replica' not allowed"),
        (HUB, "serve.replicas=-1", "/serve/replicas"),
        (HUB, "gateway.hosts={hub.test:5443}", "/gateway/hosts/0"),
        (HUB, "gateway.hosts={*.test}", "gateway.hosts: "),
        (HUB, "etcd.storage.size=10", "/etcd/storage/size"),
        (HUB, "renewalSchedule=@yearly", "/renewalSchedule"),
        (
            HUB,
            "gateway.hosts={hub.test},gateway.service.type=NodePort",
            "gateway.service.nodePort: ",
        ),
        (HUB, "mode=serve-only", "external.secretName: "),
        (HUB, "mode=serve-only,restoring=true", "restoring: "),
        (HUB, "external.frontProxy=true", "external.frontProxy: "),
        (agent, "cluster.name=Ship", "/cluster/name"),
        (agent, "hub.address=", "hub.address: "),
        (agent, "hub.caHashes={sha256:00}", "/hub/caHashes/0"),
        (agent, "hub.address=http://hub.test", "/hub/address"),
        (agent, "hub.address=hub.test:99999", "hub.address: "),
        (agent, "hub.linkTimeout=9h", "/hub/linkTimeout"),
        (agent, "token=hunter2", "token: "),
        (agent, "proxy.url=ftp://ada:hunter2@proxy", "proxy.url: "),
        (agent, "proxy.headers.X-Key=hunter2", "proxy.headers: "),
        (agent, "existingSecret=own", "existingSecret: "),
    ] {
        let error =
            run(helm(&format!("template flotilla {chart} --set {value}")), "").refused(named);
        assert!(!error.contains("hunter2"), "{error}");
    }
    for chart in ["hub", "agent"] {
        let about =
            fs::read_to_string(source(&format!("deploy/charts/{chart}/Chart.yaml"))).unwrap();
        assert_contains(&about, concat!("appVersion: ", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn each_alert_rule_has_a_test_that_passes() {
    let read = |name| fs::read_to_string(source("deploy/monitoring").join(name)).unwrap();
    let tests = read("alerts_test.yaml");
    for alert in read("alerts.yaml").lines().filter_map(|line| line.split_once("- alert: ")) {
        assert_contains(&tests, &format!("alertname=\"{}\"", alert.1));
    }
    let promtool = which::which("promtool").expect("the tests need promtool on PATH");
    let mut command = tokio::process::Command::new(promtool);
    command.args(["test", "rules"]).arg(source("deploy/monitoring/alerts_test.yaml"));
    run(command, "").says("SUCCESS");
}
