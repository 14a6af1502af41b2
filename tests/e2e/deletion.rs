//! Nothing leaves a member without somebody wishing it.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn deleting_a_template_removes_its_copies_and_a_namesake_starts_afresh() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("replaced"));
    let fixed = |value| merged(config_map("map", json!({"v": value})), json!({"immutable": true}));
    hub.deliver(ns, fixed("1"), json!({}));
    hub.pipe("replace --force -n replaced", &[fixed("2")]).ok();
    edge.object("ConfigMap", ns, "map").until_field("/data/v", "2");

    hub.kubectl("-n replaced delete configmap/map --cascade=foreground");
    for member in fleet.members() {
        member.until_gone("ConfigMap", ns, "map");
        hub.work(&member.name, "ConfigMap", ns, "map").until_gone();
    }
}

#[test]
fn losing_a_binding_or_a_work_touches_no_copy() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("lost"));
    hub.deliver(ns, empty_map("map"), on(&["edge"]));
    let copy = edge.get("ConfigMap", ns, "map");
    let work = hub.work("edge", "ConfigMap", ns, "map");
    let lose = |object: &ObjectHandle, healed: &str| {
        let old = object.get();
        hub.kubectl(&format!("delete {} --wait=false", object.target()));
        object.until_replaced(&old, healed);
        assert_eq!(edge.get("ConfigMap", ns, "map"), copy, "{}", object.target());
    };
    lose(&hub.binding(ns, "map-configmap"), "FullyApplied");
    lose(&work, "Applied");
    hub.kubectl("-n lost delete pp/map");
    lose(&work, "Applied");
}

#[test]
fn a_template_with_its_own_finalizer_goes_once_its_copies_have() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("finalized"));
    let guarded = json!({"metadata": {"finalizers": ["example.org/clean-up"]}});
    hub.deliver(ns, merged(empty_map("map"), guarded.clone()), on(&["edge"]));
    edge.patch("-n finalized configmap/map", guarded);
    hub.kubectl("-n finalized delete configmap/map --wait=false");
    edge.object("ConfigMap", ns, "map").until_deleting();
    assert!(hub.has("ConfigMap", ns, "map"));
    edge.set_finalizers("-n finalized configmap/map", &[]);
    hub.until_gone("ConfigMap", ns, "map");
    hub.until_gone("ResourceBinding", ns, "map-configmap");
}

#[test]
fn orphaning_keeps_the_copies_until_the_binding_is_deleted() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("orphaned"));
    hub.deliver(ns, config_map("map", json!({"v": "1"})), on(&["edge"]));
    let copy = edge.get("ConfigMap", ns, "map");
    hub.kubectl("-n orphaned delete configmap/map --cascade=orphan");
    hub.apply(ns, &[config_map("map", json!({"v": "2"}))]);
    let latest = edge.object("ConfigMap", ns, "map").until_field("/data/v", "2");
    assert_eq!(uid(&latest), uid(&copy));

    hub.kubectl("-n orphaned delete configmap/map --cascade=orphan");
    hub.kubectl("-n orphaned delete rb/map-configmap");
    edge.until_gone("ConfigMap", ns, "map");
}

#[test]
fn a_preserved_object_stays_without_our_marks_and_so_does_its_namespace() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("preserved"));
    let map = labelled(config_map("map", json!({"v": "1"})), json!({"team": "blue"}));
    hub.deliver(ns, map, on(&["edge", "member1"]));
    // The one edit both asks for preservation and drops a cluster.
    let preserving = merged(on(&["edge"]), json!({"preserveResourcesOnDeletion": true}));
    hub.patch("-n preserved pp/map", json!({"spec": preserving}));
    let kept = fleet.member1.until("ConfigMap", ns, "map", |copy| !is_managed(copy));
    assert_eq!(kept["metadata"]["labels"], json!({"team": "blue"}));
    assert!(kept["metadata"]["annotations"].is_null());
    hub.patch("-n preserved pp/map", json!({"spec": on(&["edge", "member1"])}));
    hub.until_rejected("member1", "ConfigMap", ns, "map", "the federation does not manage it");

    hub.kubectl("delete namespace/preserved");
    fleet.member2.until_gone("Namespace", "", ns);
    let namespace = edge.until("Namespace", "", ns, |namespace| !is_managed(namespace));
    assert_eq!(namespace["status"]["phase"], "Active");
    assert_eq!(edge.get("ConfigMap", ns, "map")["data"]["v"], "1");
}

#[test]
fn a_namespace_goes_only_where_it_holds_nothing_but_ours() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("occupied"));
    let objects = [deployment("web", 1), service("web")];
    hub.apply(ns, &with_shared_policy("web", &objects, json!({})));
    hub.kubectl("-n occupied rollout status deploy/web");
    fleet.edge.kubectl("-n occupied create secret generic local");
    fleet.member1.kubectl("-n occupied create configmap istio-ca-root-cert");

    hub.kubectl("delete namespace/occupied");
    fleet.member1.until_gone("Namespace", "", ns);
    let namespace = fleet.edge.until("Namespace", "", ns, |namespace| !is_managed(namespace));
    assert_eq!(namespace["status"]["phase"], "Active");
    assert!(!fleet.edge.has("Deployment", ns, "web"));
    assert!(fleet.edge.has("Secret", ns, "local"));
    hub.create_namespace(ns);
    fleet.edge.until("Namespace", "", ns, is_managed);
}

#[test]
fn a_crd_stays_where_it_has_objects_of_the_members_own() {
    const NAME: &str = "widgets.occupied.test";
    let fleet = shared_federation();
    let crd = widget_crd("occupied.test");
    fleet.hub.apply("", &[cluster_policy("occupied-crd", &[&crd], on(&["edge", "member1"])), crd]);
    fleet.member1.until_present("CustomResourceDefinition", "", NAME);
    fleet.edge.until_created("default", &widget("occupied.test", "local"));

    fleet.hub.kubectl(&format!("delete crd/{NAME}"));
    fleet.member1.until_gone("CustomResourceDefinition", "", NAME);
    fleet.edge.until("CustomResourceDefinition", "", NAME, |crd| !is_managed(crd));
    assert!(fleet.edge.has("Widget.occupied.test", "default", "local"));
}
