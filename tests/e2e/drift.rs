//! Owning fields, not objects.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// One step of a JSON patch.
fn adding_sidecar() -> Value {
    let mesh = json!({"name": "mesh", "image": "mesh:1"});
    json!({"op": "add", "path": "/spec/template/spec/containers/-", "value": mesh})
}

#[test]
fn a_dropped_field_leaves_and_a_foreign_one_stays() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("fields"));
    let extras = json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"minReadySeconds": 5}});
    hub.propagate(ns, merged(deployment("web", 0), extras), on(&["edge"]));
    edge.object("Deployment", ns, "web").until_field("/spec/minReadySeconds", 5);
    let label = json!({"op": "add", "path": "/metadata/labels/site", "value": "north"});
    edge.patch("-n fields deploy/web", json!([label, adding_sidecar()]));

    hub.apply(ns, &[deployment("web", 0)]);
    let copy =
        edge.object("Deployment", ns, "web").until_field("/spec/minReadySeconds", Value::Null);
    assert!(copy["metadata"]["labels"]["tier"].is_null());
    assert_eq!(copy["metadata"]["labels"]["site"], "north");
    assert_eq!(copy["spec"]["template"]["spec"]["containers"][1]["name"], "mesh");
}

#[test]
fn each_kind_of_edit_in_the_member_is_repaired() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("repairs"));
    let edits = [
        ("value", json!({"spec": {"sessionAffinity": "ClientIP"}})),
        ("removal", json!({"spec": {"selector": null}})),
        ("atomic-map", json!({"spec": {"selector": {"track": "canary"}}})),
        ("merge-key", json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}])),
        ("label", json!({"metadata": {"labels": {"karmada.io/managed": null}}})),
        ("all-marks", json!({"metadata": {"labels": null, "annotations": null}})),
    ];
    for (name, edit) in edits {
        hub.deliver(ns, service(name), on(&["edge"]));
        let before = edge.get("Service", ns, name);
        edge.patch(&format!("-n repairs service/{name}"), edit);
        let after = edge
            .until("Service", ns, name, |copy| is_managed(copy) && copy["spec"] == before["spec"]);
        assert_eq!(uid(&after), uid(&before), "{name}");
    }
}

#[test]
fn a_deleted_or_scaled_copy_comes_back() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("comeback"));
    hub.deliver(ns, deployment("web", 1), on(&["edge"]));
    edge.kubectl("-n comeback scale deploy/web --replicas=0");
    let first = edge.object("Deployment", ns, "web").until_field("/spec/replicas", 1);
    edge.kubectl("-n comeback delete deploy/web --wait=false");
    let second = edge.until("Deployment", ns, "web", |copy| uid(copy) != uid(&first));
    edge.kubectl("delete namespace/comeback --wait=false");
    edge.until("Deployment", ns, "web", |copy| uid(copy) != uid(&second));
}

#[test]
fn a_rejected_object_shows_the_members_message_and_blocks_nothing() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("rejected"));
    let frozen = config_map("frozen", json!({"v": "1"}));
    hub.deliver(ns, frozen, json!({}));
    edge.patch("-n rejected configmap/frozen", json!({"immutable": true}));
    hub.patch("-n rejected configmap/frozen", json!({"data": {"v": "2"}}));

    hub.until_rejected("edge", "ConfigMap", ns, "frozen", "field is immutable");
    hub.binding(ns, "frozen-configmap")
        .until_field_contains("/status/aggregatedStatus/0/appliedMessage", "immutable");
    fleet.member1.object("ConfigMap", ns, "frozen").until_field("/data/v", "2");
    hub.propagate(ns, empty_map("next"), on(&["edge"]));
    edge.until_present("ConfigMap", ns, "next");

    edge.kubectl("-n rejected delete configmap/frozen --wait=false");
    hub.until_fully_applied(ns, "frozen-configmap");
}

#[test]
fn a_copy_is_watched_again_when_its_kind_returns() {
    const KIND: &str = "Widget.returning.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("returning"));
    [&hub.0, edge].iter().for_each(|cluster| cluster.apply("", &[widget_crd("returning.test")]));
    hub.until_created(ns, &widget("returning.test", "w"));
    hub.apply(ns, &[policy("w", &[&widget("returning.test", "w")], on(&["edge"]))]);
    hub.until_fully_applied(ns, "w-widget");
    let serve = |served| {
        let edit = json!({"op": "replace", "path": "/spec/versions/0/served", "value": served});
        edge.patch("crd/widgets.returning.test", json!([edit]))
    };
    serve(false);
    hub.until_rejected("edge", "Widget", ns, "w", "does not serve Widget");
    serve(true);
    hub.until_fully_applied(ns, "w-widget");
    let drift = json!({"spec": {"size": 9}});
    until_success(|| edge.try_patch("-n returning widgets.returning.test/w", drift.clone()));
    edge.object(KIND, ns, "w").until_field("/spec/size", 1);
}

#[test]
fn repeated_variables_arrive_with_an_edit_and_are_repaired_beside_what_others_add() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("repeats"));
    const ENV: &str = "/spec/template/spec/containers/0/env";
    let env = json!([{"name": "A", "value": "x"}, {"name": "B", "value": "$(A)"}, {"name": "A", "value": "$(A):y"}]);
    let plain = with_container(deployment("web", 0), json!({"args": ["old"]}));
    hub.deliver(ns, plain, on(&["edge"]));
    edge.patch("-n repeats deploy/web", json!([adding_sidecar()]));
    let repeating = with_container(deployment("web", 0), json!({"env": env}));
    until_success(|| hub.pipe("replace -n repeats", std::slice::from_ref(&repeating)));
    let arrived = edge.until("Deployment", ns, "web", |copy| copy.pointer(ENV) == Some(&env));
    let containers = &arrived["spec"]["template"]["spec"]["containers"];
    assert!(containers[0]["args"].is_null() && containers[1]["name"] == "mesh", "{containers}");

    hub.kubectl("-n repeats rollout status deploy/web --timeout=2m");
    let edit = json!([{"op": "replace", "path": format!("{ENV}/2/value"), "value": "z"}]);
    edge.patch("-n repeats deploy/web", edit);
    edge.until("Deployment", ns, "web", |copy| copy["spec"] == arrived["spec"]);
    let work = hub.work("edge", "Deployment", ns, "web").until_set("/status/drift");
    let fields = work["status"]["drift"][0]["fields"].as_array().unwrap();
    let paths = Vec::from_iter(fields.iter().map(|field| text(&field["path"])));
    assert_eq!(paths, [format!("{ENV}/2/value")]);
}
