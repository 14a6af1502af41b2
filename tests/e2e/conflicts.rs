//! Objects that the member already has.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn abort_leaves_an_existing_object_alone_even_when_the_template_goes() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("abort"));
    edge.apply(ns, &[config_map("theirs", json!({"owner": "the site"}))]);
    let theirs = edge.get("ConfigMap", ns, "theirs");
    hub.apply(ns, &with_policy(config_map("theirs", json!({"owner": "the hub"})), on(&["edge"])));
    assert_contains(
        &hub.until_rejected("edge", "ConfigMap", ns, "theirs"),
        "already exists in the member",
    );

    hub.kubectl("-n abort delete configmap/theirs");
    let (works, work) = Hub::work_key("edge", "ConfigMap", ns, "theirs");
    hub.until_gone("Work", &works, &work);
    assert_eq!(edge.get("ConfigMap", ns, "theirs"), theirs);
}

#[test]
fn overwrite_takes_over_what_kubectl_set_and_no_more() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("overwrite"));
    let existing = |name| {
        merged(
            config_map(name, json!({"shared": "same", "old": "x"})),
            json!({"metadata": {"labels": {"site": "north"}}}),
        )
    };
    edge.apply(ns, &[existing("by-policy")]);
    edge.pipe("apply --server-side -n overwrite", &[existing("by-annotation")]).ok();
    let annotation =
        json!({"metadata": {"annotations": {"work.karmada.io/conflict-resolution": "overwrite"}}});
    for (name, template, spec) in [
        ("by-policy", json!({}), json!({"conflictResolution": "Overwrite"})),
        ("by-annotation", annotation, json!({})),
    ] {
        edge.patch(
            &format!("-n overwrite configmap/{name} --field-manager=operator"),
            json!({"data": {"injected": "y"}}),
        );
        let before = edge.get("ConfigMap", ns, name);
        hub.apply(
            ns,
            &with_policy(
                merged(config_map(name, json!({"shared": "same"})), template),
                merged(on(&["edge"]), spec),
            ),
        );
        let copy = edge.until("ConfigMap", ns, name, is_managed);
        assert_eq!(
            (uid(&copy), &copy["data"]),
            (uid(&before), &json!({"shared": "same", "injected": "y"}))
        );
        assert_eq!(copy["metadata"]["labels"]["site"], "north");

        hub.patch(&format!("-n overwrite configmap/{name}"), json!({"data": null}));
        edge.until("ConfigMap", ns, name, |copy| copy["data"] == json!({"injected": "y"}));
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
    hub.apply(
        ns,
        &[policy(
            "web",
            &objects.each_ref(),
            merged(on(&["edge"]), json!({"conflictResolution": "Overwrite"})),
        )],
    );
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
    hub.apply(
        ns,
        &with_policy(
            config_map("theirs", json!({"v": "2"})),
            merged(on(&["edge"]), json!({"conflictResolution": "Overwrite"})),
        ),
    );
    assert_contains(&hub.until_rejected("edge", "ConfigMap", ns, "theirs"), "immutable");
    hub.patch("-n refused-takeover pp/theirs", json!({"spec": {"conflictResolution": "Abort"}}));
    until(|| {
        hub.until_rejected("edge", "ConfigMap", ns, "theirs")
            .contains("the federation does not manage it")
    });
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
    hub.apply(ns, &with_policy(config_map("shared", json!({"by": "hub"})), on(&["edge"])));
    assert_contains(&hub.until_rejected("edge", "ConfigMap", ns, "shared"), "Karmada manages it");
    assert_eq!(edge.get("ConfigMap", ns, "shared")["data"]["by"], "karmada");
    hub.patch("-n karmadas pp/shared", json!({"spec": {"conflictResolution": "Overwrite"}}));
    edge.until("ConfigMap", ns, "shared", |copy| copy["data"]["by"] == "hub");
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
        let ours = merged(ours, json!({"spec": {"strategy": {"type": "Recreate"}}}));
        let overwrite = merged(on(&["edge"]), json!({"conflictResolution": "Overwrite"}));
        hub.apply(ns, &with_policy(ours, overwrite));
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
    let labels = json!({level: "baseline"});
    hub.pipe("create", &[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ns, "labels": labels}})]).ok();
    hub.apply(ns, &with_policy(deployment("web", 1), on(&["edge", "member1"])));
    hub.apply(ns, &with_policy(config_map("runs-nothing", json!({})), on(&["edge"])));
    assert_contains(
        &hub.until_rejected("edge", "Deployment", ns, "web"),
        &format!("{level}=baseline"),
    );
    fleet.member1.until_present("Deployment", ns, "web");
    edge.until_present("ConfigMap", ns, "runs-nothing");
    assert!(edge.get("Deployment", ns, "web").is_null());

    edge.kubectl(&format!("label namespace {ns} {level}=restricted"));
    edge.until_present("Deployment", ns, "web");
}
