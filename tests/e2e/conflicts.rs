//! Objects that the member already has.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn overwriting() -> Value {
    merged(on(&["edge"]), json!({"conflictResolution": "Overwrite"}))
}

#[test]
fn abort_leaves_an_existing_object_alone_even_when_the_template_goes() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("abort"));
    edge.apply(ns, &[config_map("theirs", json!({"owner": "the site"}))]);
    let theirs = edge.get("ConfigMap", ns, "theirs");
    hub.propagate(ns, config_map("theirs", json!({"owner": "the hub"})), on(&["edge"]));
    hub.until_rejected("edge", "ConfigMap", ns, "theirs", "already exists in the member");

    hub.kubectl("-n abort delete configmap/theirs");
    hub.work("edge", "ConfigMap", ns, "theirs").until_gone();
    assert_eq!(edge.get("ConfigMap", ns, "theirs"), theirs);
}

#[test]
fn overwrite_takes_over_what_kubectl_set_and_no_more() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("overwrite"));
    let data = || json!({"shared": "same", "old": "x"});
    let existing = |name| labelled(config_map(name, data()), json!({"site": "north"}));
    edge.apply(ns, &[existing("by-policy")]);
    edge.pipe("apply --server-side -n overwrite", &[existing("by-annotation")]).ok();
    let ours = |name| config_map(name, json!({"shared": "same"}));
    let annotation = json!({"work.karmada.io/conflict-resolution": "overwrite"});
    for (name, template, spec) in [
        ("by-policy", ours("by-policy"), overwriting()),
        ("by-annotation", annotated(ours("by-annotation"), annotation), on(&["edge"])),
    ] {
        let target = format!("-n overwrite configmap/{name}");
        let injected = json!({"data": {"injected": "y"}});
        edge.patch(&format!("{target} --field-manager=operator"), injected);
        let before = edge.get("ConfigMap", ns, name);
        hub.propagate(ns, template, spec);
        let copy = edge.until("ConfigMap", ns, name, is_managed);
        assert_eq!(uid(&copy), uid(&before));
        assert_eq!(copy["data"], json!({"shared": "same", "injected": "y"}));
        assert_eq!(copy["metadata"]["labels"]["site"], "north");

        hub.patch(&target, json!({"data": null}));
        edge.object("ConfigMap", ns, name).until_field("/data", json!({"injected": "y"}));
    }
}

#[test]
fn overwriting_a_running_deployment_restarts_no_pod() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("adoption"));
    edge.apply(ns, &[deployment("web", 1), service("web")]);
    edge.kubectl("-n adoption rollout status deploy/web");
    let before = (edge.list("Pod", ns), edge.get("Service", ns, "web")["spec"].take());
    let objects = [deployment("web", 1), service("web")];
    hub.apply(ns, &objects);
    hub.apply(ns, &[policy("web", &objects.each_ref(), overwriting())]);
    hub.kubectl("-n adoption rollout status deploy/web");
    hub.until_fully_applied(ns, "web-service");
    assert_eq!((edge.list("Pod", ns), edge.get("Service", ns, "web")["spec"].take()), before);
}

#[test]
fn an_overwrite_that_the_member_refused_takes_nothing_from_the_owner() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("refused-takeover"));
    edge.apply(ns, &[merged(config_map("theirs", json!({"v": "1"})), json!({"immutable": true}))]);
    let owners = || edge.get("ConfigMap", ns, "theirs")["metadata"]["managedFields"].take();
    let before = owners();
    hub.propagate(ns, config_map("theirs", json!({"v": "2"})), overwriting());
    hub.until_rejected("edge", "ConfigMap", ns, "theirs", "immutable");
    hub.patch("-n refused-takeover pp/theirs", json!({"spec": {"conflictResolution": "Abort"}}));
    hub.work("edge", "ConfigMap", ns, "theirs")
        .until_message("Applied", "the federation does not manage it");
    assert_eq!(owners(), before);
}

#[test]
fn what_karmada_manages_is_a_conflict_until_the_policy_says_overwrite() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("karmadas"));
    let marks = json!({
        "labels": {"karmada.io/managed": "true", "work.karmada.io/permanent-id": "theirs"},
        "annotations": {"resourcetemplate.karmada.io/uid": "theirs"},
    });
    let theirs = merged(config_map("shared", json!({"by": "karmada"})), json!({"metadata": marks}));
    edge.pipe("create -n karmadas --field-manager=karmada-controller-manager", &[theirs]).ok();
    hub.propagate(ns, config_map("shared", json!({"by": "hub"})), on(&["edge"]));
    hub.until_rejected("edge", "ConfigMap", ns, "shared", "Karmada manages it");
    assert_eq!(edge.get("ConfigMap", ns, "shared")["data"]["by"], "karmada");
    hub.patch("-n karmadas pp/shared", json!({"spec": {"conflictResolution": "Overwrite"}}));
    edge.object("ConfigMap", ns, "shared").until_field("/data/by", "hub");
}

#[test]
fn overwrite_replaces_the_fields_that_the_templates_own_exclude() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("exclusive"));
    let probed = |name, probe| with_container(deployment(name, 0), json!({"livenessProbe": probe}));
    for (name, tool) in [("applied", "apply --server-side"), ("created", "create")] {
        let theirs = probed(name, json!({"httpGet": {"port": 80}}));
        edge.pipe(&format!("{tool} -n exclusive --field-manager=another-tool"), &[theirs]).ok();
        let ours = probed(name, json!({"exec": {"command": ["true"]}}));
        let ours = with_spec(ours, json!({"strategy": {"type": "Recreate"}}));
        hub.propagate(ns, ours, overwriting());
        let copy = edge.until("Deployment", ns, name, is_managed);
        assert_eq!(copy["spec"], hub.get("Deployment", ns, name)["spec"]);
    }
}

#[test]
fn a_workload_waits_until_the_members_own_namespace_is_as_strict_as_the_hubs() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, "guarded");
    let level = "pod-security.kubernetes.io/enforce";
    edge.create_namespace(ns);
    hub.create("", &[labelled(namespace(ns), json!({level: "baseline"}))]);
    hub.propagate(ns, deployment("web", 1), on(&["edge", "member1"]));
    hub.propagate(ns, empty_map("runs-nothing"), on(&["edge"]));
    hub.until_rejected("edge", "Deployment", ns, "web", &format!("{level}=baseline"));
    fleet.member1.until_present("Deployment", ns, "web");
    edge.until_present("ConfigMap", ns, "runs-nothing");
    assert!(!edge.has("Deployment", ns, "web"));

    edge.kubectl(&format!("label namespace {ns} {level}=restricted"));
    edge.until_present("Deployment", ns, "web");
}
