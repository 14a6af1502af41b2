//! What is recorded of drift, the ways to live with it, and writers that never give up.

use std::{future::ready, sync::Arc};

use k8s_openapi::ByteString;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn records(hub: &Hub, namespace: &str) -> Vec<Value> {
    serde_json::from_str(&hub.run_cli(&format!("drift -n {namespace} -o json")).ok()).unwrap()
}

#[test]
fn each_repair_is_recorded_with_its_fields_and_their_manager_and_no_secret_value() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("recorded"));
    let objects = [deployment("web", 0), secret("login", "hunter2"), empty_map("map")];
    hub.deliver_all(ns, "all", &objects, on(&["edge"]));
    assert_eq!(hub.run_cli("drift -n recorded").ok(), "No drift is on record.\n");

    edge.kubectl("-n recorded set image deploy/web app=nginx:2");
    edge.patch("-n recorded secret/login", json!({"stringData": {"password": "letmein"}}));
    edge.kubectl("-n recorded delete configmap/map");
    let all = until_it(|| records(hub, ns), |all| all.len() == 3);
    let of = |kind: &str| all.iter().find(|record| record["object"]["kind"] == kind).unwrap();
    let mut field = of("Deployment")["fields"][0].clone();
    assert!(field["changedAt"].take().is_string() && of("Deployment")["time"].is_string());
    let expected = json!({
        "path": "/spec/template/spec/containers/0/image", "wanted": "\"nginx:1\"", "found": "\"nginx:2\"",
        "manager": "kubectl-set", "changedAt": null,
    });
    assert_eq!(field, expected);
    assert_eq!(of("ConfigMap")["deleted"], true);
    assert_eq!(of("Secret")["fields"][0]["path"], "/data/password");
    assert!(all.iter().all(|record| record["state"] == "Repaired" && record["cluster"] == "edge"));

    let screen = hub.run_cli("drift -C edge -n recorded --since=1h").ok();
    assert_contains_all(&screen, &["kubectl-set", "(deleted)", "\"***\""]);
    let work = hub.work("edge", "Secret", ns, "login");
    let event = hub.until_event(&work.namespace, &work.name, "DriftRepaired");
    let shown = [screen, json!(all).to_string(), event, hub.daemon.output()].concat();
    for value in ["hunter2", "letmein", "aHVudGVyMg", "bGV0bWVpbg"] {
        assert!(!shown.contains(value), "{value}");
    }
}

#[test]
fn a_policy_can_have_drift_only_reported_or_leave_fields_to_the_member() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("tolerated"));
    let map =
        |name| with_policy(config_map(name, json!({"ours": "1", "theirs": "1"})), on(&["edge"]));
    hub.apply(ns, &with_option(map("watched"), "drift", "report"));
    hub.apply(ns, &with_option(map("shared"), "drift-ignore", "/data/theirs"));
    for name in ["watched", "shared"] {
        hub.until_fully_applied(ns, &format!("{name}-configmap"));
        let edit = json!({"data": {"ours": "2", "theirs": "2"}});
        edge.patch(&format!("-n tolerated configmap/{name}"), edit);
    }
    let shared = edge.object("ConfigMap", ns, "shared");
    shared.until_field("/data", json!({"ours": "1", "theirs": "2"}));
    hub.patch("-n tolerated configmap/shared", json!({"data": {"ours": "3"}}));
    shared.until_field("/data", json!({"ours": "3", "theirs": "2"}));

    hub.binding(ns, "watched-configmap")
        .until_false("InSync", "/data/ours was changed by kubectl-patch, with 1 more");
    assert_eq!(edge.get("ConfigMap", ns, "watched")["data"]["ours"], "2");
    edge.set_finalizers("-n tolerated configmap/watched", &["example.com/slow"]);
    edge.kubectl("-n tolerated delete configmap/watched --wait=false");
    hub.work("edge", "ConfigMap", ns, "watched").until_condition("Applied", "False");
    edge.set_finalizers("-n tolerated configmap/watched", &[]);
    let is_deletion = |record: &Value| record["deleted"] == true && record["state"] == "Drifted";
    until(|| records(hub, ns).iter().any(is_deletion));
    assert!(!edge.has("ConfigMap", ns, "watched"));
    for (name, expected) in
        [("watched", "drift: it was deleted"), ("shared", "its own /data/theirs")]
    {
        hub.run_cli(&format!("explain -n {ns} configmap/{name}")).says(expected);
    }
    hub.kubectl("-n tolerated annotate pp/watched flotilla.io/drift-");
    edge.until_present("ConfigMap", ns, "watched");
    hub.binding(ns, "watched-configmap").until_no_condition("InSync");
}

#[test]
fn a_fight_with_another_controller_is_slowed_and_reported() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("fought"));
    hub.deliver(ns, config_map("map", json!({"v": "ours"})), on(&["edge"]));
    let (api, mut rounds) = (edge.api("ConfigMap").unwrap(), 0);
    let began = std::time::Instant::now();
    let fight = || {
        let copy = edge.get("ConfigMap", ns, "map");
        if copy["data"]["v"] == "ours" {
            let seen = serde_json::from_value(copy["metadata"].clone()).unwrap();
            let theirs = json!({"data": {"v": "theirs"}});
            rounds +=
                u32::from(block_on(api.patch_at(&seen, "?fieldManager=rival", theirs)).is_ok());
        }
        (rounds, condition(&hub.get("ResourceBinding", ns, "map-configmap"), "InSync").clone())
    };
    let (_, contested) =
        until_it(fight, |(rounds, said)| *rounds > 8 && said["reason"] == "Contested");
    assert_contains(text(&contested["message"]), "/data/v was changed by rival");
    // Repairs six to eight wait for at least half of 1, 2 and 4 s.
    assert!(began.elapsed().as_secs() >= 3);
    assert_eq!(records(hub, ns).len(), 1);
    // It is never given up.
    edge.object("ConfigMap", ns, "map").until_field("/data/v", "ours");
}

#[test]
fn a_webhook_that_rewrites_a_copy_causes_no_write_loop_and_no_record() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("rewritten"));
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let webhook = AdmissionWebhook::start(&member.sandbox.plane.ca, move |request| {
        *counted.lock() += u32::from(request["name"] == "map" && request["dryRun"] != true);
        let patch = json!([{"op": "add", "path": "/data", "value": {"v": "rewritten"}}]);
        let patch = ByteString(patch.to_string().into());
        ready(json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
    });
    let scope = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}],
    });
    member.apply("", &[webhook.configuration("MutatingWebhookConfiguration", ns, scope)]);
    let probe = || member.try_create(ns, &empty_map("probe")).unwrap();
    until(|| probe()["data"]["v"] == "rewritten");

    hub.deliver(ns, config_map("map", json!({"v": "1"})), on(&["member2"]));
    // A later object passes through the same queue, so by then a loop would have shown.
    hub.deliver(ns, empty_map("later"), on(&["member2"]));
    assert_eq!((*calls.lock(), records(hub, ns).len()), (1, 0));
    member.kubectl("delete mutatingwebhookconfiguration/rewritten");
}

#[test]
fn retained_replicas_follow_the_members_autoscaler_and_never_reach_the_template() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("retained"));
    for kind in ["Deployment", "StatefulSet"] {
        let name = kind.to_lowercase();
        let retained = json!({"resourcetemplate.karmada.io/retain-replicas": "true"});
        // Its Pods would only cost time.
        let workload = labelled(with_image(workload(kind, &name, Some(1)), "broken:1"), retained);
        let target = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name}, "maxReplicas": 9});
        let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": target});
        // Under one policy, the autoscaler would wait for the workload to be healthy.
        let own = policy(&format!("{name}-autoscaler"), &[&autoscaler], on(&["member1"]));
        hub.apply(ns, &[autoscaler, own]);
        hub.propagate(ns, workload, on(&["member1"]));
        let status = json!({"currentReplicas": 1, "desiredReplicas": 0});
        member.set_status("HorizontalPodAutoscaler", ns, &name, status);
        member.until_present(kind, ns, &name);
        member.kubectl(&format!("-n retained scale {kind}/{name} --replicas=7"));
        hub.kubectl(&format!("-n retained set image {kind}/{name} app=broken:2"));
        let copy = member.until(kind, ns, &name, |copy| container(copy)["image"] == "broken:2");
        hub.object("HorizontalPodAutoscaler", ns, &name).until_field("/status/currentReplicas", 1);
        let generation = &copy["metadata"]["generation"];
        hub.binding(ns, &format!("{name}-{name}")).until(|binding| {
            binding["status"]["aggregatedStatus"][0]["status"]["observedGeneration"] == *generation
        });
        assert_eq!(member.get(kind, ns, &name)["metadata"]["generation"], *generation);
        assert_eq!(copy["spec"]["replicas"], 7);
        assert_eq!(hub.get(kind, ns, &name)["spec"]["replicas"], 1);
    }
    assert!(records(hub, ns).is_empty());
}
