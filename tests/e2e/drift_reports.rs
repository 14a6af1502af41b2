//! What is recorded of drift, the ways to live with it, and writers that never give up.

use flotilla_link::{acceptor, relay};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn records(hub: &Hub, namespace: &str) -> Vec<Value> {
    serde_json::from_str(&run(hub.cli(&format!("drift -n {namespace} -o json")), "").ok()).unwrap()
}

#[test]
fn each_repair_is_recorded_with_its_fields_and_their_manager_and_no_secret_value() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("recorded"));
    let objects = [deployment("web", 0), secret("login", "hunter2"), config_map("map", json!({}))];
    hub.apply(
        ns,
        &[&objects[..], &[policy("all", &Vec::from_iter(&objects), on(&["edge"]))]].concat(),
    );
    for binding in ["web-deployment", "login-secret", "map-configmap"] {
        hub.until_fully_applied(ns, binding);
    }
    assert_eq!(run(hub.cli("drift -n recorded"), "").ok(), "No drift is on record.\n");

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
    assert_eq!(
        (&of("ConfigMap")["deleted"], &of("Secret")["fields"][0]["path"]),
        (&json!(true), &json!("/data/password"))
    );
    assert!(all.iter().all(|record| record["state"] == "Repaired" && record["cluster"] == "edge"));

    let screen = run(hub.cli("drift -C edge -n recorded --since=1h"), "").ok();
    ["kubectl-set", "(deleted)", "\"***\""].iter().for_each(|part| assert_contains(&screen, part));
    let (works, work) = Hub::work_key("edge", "Secret", ns, "login");
    let shown = [
        screen,
        json!(all).to_string(),
        hub.until_event(&works, &work, "DriftRepaired"),
        hub.daemon.output(),
    ]
    .concat();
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
    hub.apply(
        ns,
        &[
            with_option(map("watched"), "drift", "report"),
            with_option(map("shared"), "drift-ignore", "/data/theirs"),
        ]
        .concat(),
    );
    for name in ["watched", "shared"] {
        hub.until_fully_applied(ns, &format!("{name}-configmap"));
        edge.patch(
            &format!("-n tolerated configmap/{name}"),
            json!({"data": {"ours": "2", "theirs": "2"}}),
        );
    }
    edge.until("ConfigMap", ns, "shared", |copy| {
        copy["data"] == json!({"ours": "1", "theirs": "2"})
    });
    hub.patch("-n tolerated configmap/shared", json!({"data": {"ours": "3"}}));
    edge.until("ConfigMap", ns, "shared", |copy| {
        copy["data"] == json!({"ours": "3", "theirs": "2"})
    });

    let drifted =
        hub.until_condition("ResourceBinding", ns, "watched-configmap", "InSync", "False");
    assert_contains(
        text(&drifted["message"]),
        "/data/ours was changed by kubectl-patch, with 1 more",
    );
    assert_eq!(edge.get("ConfigMap", ns, "watched")["data"]["ours"], "2");
    edge.patch(
        "-n tolerated configmap/watched",
        json!({"metadata": {"finalizers": ["example.com/slow"]}}),
    );
    edge.kubectl("-n tolerated delete configmap/watched --wait=false");
    hub.until_rejected("edge", "ConfigMap", ns, "watched");
    edge.patch("-n tolerated configmap/watched", json!({"metadata": {"finalizers": null}}));
    until(|| {
        records(hub, ns)
            .iter()
            .any(|record| record["deleted"] == true && record["state"] == "Drifted")
    });
    assert!(edge.get("ConfigMap", ns, "watched").is_null());
    for (name, expected) in
        [("watched", "drift: it was deleted"), ("shared", "its own /data/theirs")]
    {
        assert_contains(
            &run(hub.cli(&format!("explain -n {ns} configmap/{name}")), "").ok(),
            expected,
        );
    }
    hub.kubectl("-n tolerated annotate pp/watched flotilla.io/drift-");
    edge.until_present("ConfigMap", ns, "watched");
    hub.until("ResourceBinding", ns, "watched-configmap", |binding| {
        condition(binding, "InSync").is_null()
    });
}

#[test]
fn a_fight_with_another_controller_is_slowed_and_reported() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("fought"));
    hub.apply(ns, &with_policy(config_map("map", json!({"v": "ours"})), on(&["edge"])));
    hub.until_fully_applied(ns, "map-configmap");
    let (api, mut rounds) = (edge.api("ConfigMap").unwrap(), 0);
    let began = std::time::Instant::now();
    let fight = || {
        let copy = edge.get("ConfigMap", ns, "map");
        if copy["data"]["v"] == "ours" {
            let seen = serde_json::from_value(copy["metadata"].clone()).unwrap();
            rounds += u32::from(
                block_on(api.patch_at(
                    &seen,
                    "?fieldManager=rival",
                    json!({"data": {"v": "theirs"}}),
                ))
                .is_ok(),
            );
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
    edge.until("ConfigMap", ns, "map", |copy| copy["data"]["v"] == "ours");
}

#[test]
fn a_webhook_that_rewrites_a_copy_causes_no_write_loop_and_no_record() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("rewritten"));
    let (authority, calls) =
        (&member.sandbox.plane.ca, std::sync::Arc::new(parking_lot::Mutex::new(0)));
    let tls = acceptor::new(&authority.server("hook", &[]).unwrap().into(), None, &[]).unwrap();
    let counted = calls.clone();
    let (port, _hook) = serve(Some(tls), move |request| {
        let calls = counted.clone();
        async move {
            let review: Value =
                relay::read_json(relay::onward(request).0.into_body()).await.unwrap();
            *calls.lock() += u32::from(
                review["request"]["name"] == "map" && review["request"]["dryRun"] != true,
            );
            let patch = ByteString(
                json!([{"op": "add", "path": "/data", "value": {"v": "rewritten"}}])
                    .to_string()
                    .into(),
            );
            let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
            relay::json(http::StatusCode::OK, json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}).to_string())
        }
    });
    let hook = json!({
        "name": "rewrite.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": ByteString(authority.certificate.clone().into())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}],
    });
    member.apply("", &[json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": ns}, "webhooks": [hook]})]);
    until(|| {
        member
            .kubectl("-n rewritten create configmap probe --dry-run=server -o json")
            .contains(r#""v": "rewritten""#)
    });

    hub.apply(ns, &with_policy(config_map("map", json!({"v": "1"})), on(&["member2"])));
    hub.until_fully_applied(ns, "map-configmap");
    // A later object passes through the same queue, so by then a loop would have shown.
    hub.apply(ns, &with_policy(config_map("later", json!({})), on(&["member2"])));
    hub.until_fully_applied(ns, "later-configmap");
    assert_eq!((*calls.lock(), records(hub, ns).len()), (1, 0));
    member.kubectl("delete mutatingwebhookconfiguration/rewritten");
}

#[test]
fn retained_replicas_follow_the_members_autoscaler_and_never_reach_the_template() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("retained"));
    for kind in ["Deployment", "StatefulSet"] {
        let (name, retained) =
            (kind.to_lowercase(), json!({"resourcetemplate.karmada.io/retain-replicas": "true"}));
        // Its Pods would only cost time.
        let workload = with_container(workload(kind, &name, Some(1)), json!({"image": "broken:1"}));
        let workload = merged(workload, json!({"metadata": {"labels": retained}}));
        let target = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name}, "maxReplicas": 9});
        let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": target});
        let policy = policy(&name, &[&workload, &autoscaler], on(&["member1"]));
        hub.apply(ns, &[workload, autoscaler, policy]);
        member.set_status(
            "HorizontalPodAutoscaler",
            ns,
            &name,
            json!({"currentReplicas": 1, "desiredReplicas": 0}),
        );
        member.until_present(kind, ns, &name);
        member.kubectl(&format!("-n retained scale {kind}/{name} --replicas=7"));
        hub.kubectl(&format!("-n retained set image {kind}/{name} app=broken:2"));
        let copy = member.until(kind, ns, &name, |copy| {
            copy["spec"]["template"]["spec"]["containers"][0]["image"] == "broken:2"
        });
        hub.until("HorizontalPodAutoscaler", ns, &name, |autoscaler| {
            autoscaler["status"]["currentReplicas"] == 1
        });
        let generation = &copy["metadata"]["generation"];
        hub.until("ResourceBinding", ns, &format!("{name}-{name}"), |binding| {
            binding["status"]["aggregatedStatus"][0]["status"]["observedGeneration"] == *generation
        });
        assert_eq!(member.get(kind, ns, &name)["metadata"]["generation"], *generation);
        assert_eq!(
            [&copy, &hub.get(kind, ns, &name)].map(|object| object["spec"]["replicas"].as_i64()),
            [Some(7), Some(1)]
        );
    }
    assert!(records(hub, ns).is_empty());
}
