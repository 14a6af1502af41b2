//! Applying manifests without kubectl gives what kubectl gives.

use std::error::Error;

use flotilla_actions::{
    admit::{self, Namespace},
    apply::{Applied, Applier},
    documents as reading,
};
use flotilla_control::discovery::Catalog;
use flotilla_harness::{manifests::*, *};
use serde_json::{Value, json};

use crate::environment::run;

fn apply(hub: &Cluster, namespace: &str, manifest: &Value) -> Result<Applied, String> {
    let documents = reading::objects("file", manifest.to_string().as_bytes()).unwrap();
    let catalog = block_on(Catalog::fetch(&hub.client)).unwrap();
    let manifests =
        admit::locate(&hub.client, &catalog, documents, Namespace::Default(namespace)).unwrap();
    block_on(Applier::new(&hub.client).apply(&manifests[0]))
        .map_err(|error| error.source().map(ToString::to_string).unwrap_or_default())
}

/// Each object's versions, in order.
fn histories() -> Vec<Vec<Value>> {
    let app = |container: Value, spec: Value| {
        with_spec(with_container(deployment("app", 1), container), spec)
    };
    let volume = |source: Value| json!({"template": {"spec": {"volumes": [merged(json!({"name": "data"}), source)]}}});
    let plain = |name| json!({"name": name, "value": "1"});
    let from_field =
        json!({"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let probe = |action: &str| json!({action: {"port": 80}});
    let ports = |ports: Value| object("v1", "Service", "web", json!({"spec": {"ports": ports}}));
    let key = |fields: Value| object("v1", "Secret", "key", fields);
    let held =
        |names: &[&str]| merged(empty_map("held"), json!({"metadata": {"finalizers": names}}));
    let choosing = |spec| policy("choice", &[&empty_map("none")], spec);
    vec![
        vec![
            app(
                json!({"env": [plain("A"), plain("B")], "livenessProbe": probe("httpGet")}),
                volume(json!({"emptyDir": {}})),
            ),
            app(
                json!({"env": [plain("C"), from_field], "livenessProbe": probe("tcpSocket")}),
                volume(json!({"configMap": {"name": "a"}})),
            ),
            app(
                json!({"env": [from_field, plain("C")]}),
                json!({"strategy": {"type": "Recreate"}}),
            ),
            annotated(app(json!({"env": [], "args": ["a", "b"]}), json!({})), json!({"note": "x"})),
            deployment("app", 2),
        ],
        vec![ports(json!([{"port": 80}])), ports(json!([{"port": 8080}]))],
        vec![
            key(json!({"data": {"password": "b2xk", "other": "b2xk"}})),
            key(json!({"stringData": {"password": "new"}})),
        ],
        vec![
            held(&["a.example/one", "a.example/two"]),
            held(&["a.example/two", "a.example/three"]),
        ],
        vec![
            choosing(merged(on(&["a", "b"]), json!({"priority": 1}))),
            choosing(on(&["b"])),
            choosing(json!({})),
        ],
    ]
}

#[test]
fn each_edit_gives_what_kubectl_apply_gives_whoever_made_the_last() {
    let (hub, namespaces) = (run(&[]), ["apply-kubectl", "apply-ours", "apply-mixed"]);
    namespaces.iter().for_each(|name| hub.create_namespace(name));
    for versions in histories() {
        let kind = text(&versions[0]["kind"]);
        let stored = |namespace| {
            let mut object = hub.get(kind, namespace, name_of(&versions[0]));
            flotilla_interpreter::json::remove(&mut object, "/spec", &["clusterIP", "clusterIPs"]);
            let note = &object["metadata"]["annotations"]["note"];
            json!([
                object["spec"],
                object["data"],
                object["metadata"]["finalizers"],
                object["metadata"]["labels"],
                note
            ])
        };
        for (step, manifest) in versions.iter().enumerate() {
            hub.apply(namespaces[0], std::slice::from_ref(manifest));
            assert_ne!(apply(&hub, namespaces[1], manifest).unwrap(), Applied::Unchanged);
            match step % 2 {
                0 => hub.apply(namespaces[2], std::slice::from_ref(manifest)),
                _ => drop(apply(&hub, namespaces[2], manifest).unwrap()),
            }
            for namespace in namespaces {
                assert_eq!(stored(namespace), stored(namespaces[0]), "{namespace}: {manifest}");
                assert_eq!(
                    apply(&hub, namespace, manifest),
                    Ok(Applied::Unchanged),
                    "{namespace}: {manifest}"
                );
            }
            // What somebody else adds stays.
            for namespace in namespaces.iter().filter(|_| step == 0) {
                hub.patch(
                    &format!("-n {namespace} {kind}/{}", name_of(manifest)),
                    json!({"metadata": {"labels": {"theirs": "yes"}}}),
                );
            }
        }
    }
}

#[test]
fn a_port_may_serve_two_protocols_and_a_refusal_quotes_no_secret() {
    let (hub, ns) = (run(&[]), "apply-odd");
    hub.create_namespace(ns);
    let dns = |target: u16| {
        let ports = ["TCP", "UDP"].map(|own| json!({"name": own.to_lowercase(), "port": 53, "protocol": own, "targetPort": target}));
        object("v1", "Service", "dns", json!({"spec": {"ports": ports}}))
    };
    for target in [53, 5353] {
        apply(&hub, ns, &dns(target)).unwrap();
        assert_eq!(hub.get("Service", ns, "dns")["spec"]["ports"], dns(target)["spec"]["ports"]);
    }
    apply(&hub, ns, &secret("key", "hunter2")).unwrap();
    for mistake in
        [json!({"stringData": {"pin": 987_654}}), json!({"strangData": {"pin": "987654"}})]
    {
        let refusal = apply(&hub, ns, &merged(secret("key", "hunter2"), mistake)).unwrap_err();
        assert!(
            ["hunter2", "aHVudGVyMg", "987654"].iter().all(|value| !refusal.contains(value)),
            "{refusal}"
        );
    }
}
