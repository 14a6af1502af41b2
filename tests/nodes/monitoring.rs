//! `deploy/monitoring`, in a real Prometheus.

use std::fs;

use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, step},
    harness::{manifests::*, *},
    workload,
};

/// The hub in `namespace` has two replicas, and a Ready member that has had a delivery.
pub fn prometheus_scrapes(host: &RealCluster, namespace: &str) {
    step("scraping it with Prometheus");
    let file =
        |name: &str| fs::read_to_string(source(&format!("deploy/monitoring/{name}"))).unwrap();
    let settings = config_map(
        "settings",
        json!({"prometheus.yaml": file("prometheus.yaml"), "alerts.yaml": file("alerts.yaml")}),
    );
    let container = json!({
        "name": "prometheus",
        "image": "registry.example/prometheus:2",
        "args": ["--config.file=/settings/prometheus.yaml", "--storage.tsdb.path=/tmp/data"],
        "readinessProbe": {"httpGet": {"path": "/-/ready", "port": 9090}, "periodSeconds": 1},
        "volumeMounts": [{"name": "settings", "mountPath": "/settings"}],
    });
    let spec = json!({"serviceAccountName": "prometheus", "containers": [container], "volumes": [{"name": "settings", "configMap": {"name": "settings"}}]});
    let account = object("v1", "ServiceAccount", "prometheus", json!({}));
    host.create_namespace("monitoring");
    host.kubectl("create clusterrole prometheus --verb=list,watch --resource=pods");
    host.kubectl("create clusterrolebinding prometheus --clusterrole=prometheus --serviceaccount=monitoring:prometheus");
    host.apply("monitoring", &[account, settings, with_spec(pod("prometheus"), spec)]);
    let prometheus = host.object("Pod", "monitoring", "prometheus");
    prometheus.until_condition("Ready", "True");
    let address = text(&prometheus.get()["status"]["podIP"]).to_owned();

    let ask = |path: &str| -> Value {
        let reply = workload::get((&address, 9090), &format!("/api/v1/{path}"));
        reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
    };
    let query = |expression: &str| {
        let encoded = String::from_iter(expression.bytes().map(|byte| format!("%{byte:02x}")));
        let mut reply = ask(&format!("query?query={encoded}"));
        assert_eq!(reply["status"], "success", "{expression}: {reply}");
        reply["data"]["result"].take()
    };
    for (expression, expected) in [
        ("sum(up{})", "2"),
        ("sum(flotilla_leader{})", "1"),
        ("max(flotilla_cluster_ready{})", "1"),
    ] {
        let expression = expression.replace("{}", &format!(r#"{{namespace="{namespace}"}}"#));
        until_it(|| query(&expression), |result| result[0]["value"][1] == expected);
    }
    let rules = ask("rules")["data"]["groups"][0]["rules"].take();
    assert_eq!(rules.as_array().unwrap().len(), file("alerts.yaml").matches("- alert:").count());
    for rule in rules.as_array().unwrap() {
        let is_ours = |series: &&Value| {
            series["metric"]["namespace"].as_str().is_none_or(|its| its == namespace)
        };
        let raised = query(text(&rule["query"]));
        assert_eq!(
            raised.as_array().unwrap().iter().find(is_ours),
            None,
            "a healthy hub raises {}",
            rule["name"]
        );
    }
    host.kubectl("delete namespace/monitoring --wait=false");
}
