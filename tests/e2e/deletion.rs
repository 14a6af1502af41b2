//! Nothing leaves a member without somebody wishing it.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn deleting_a_template_removes_its_copies_and_a_namesake_starts_afresh() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("replaced"));
    let fixed = |value| merged(config_map("map", json!({"v": value})), json!({"immutable": true}));
    hub.apply(ns, &with_policy(fixed("1"), json!({})));
    hub.until_fully_applied(ns, "map-configmap");
    hub.pipe("replace --force -n replaced", &[fixed("2")]).ok();
    edge.until("ConfigMap", ns, "map", |copy| copy["data"]["v"] == "2");

    hub.kubectl("-n replaced delete configmap/map --cascade=foreground");
    for member in fleet.members() {
        member.until_gone("ConfigMap", ns, "map");
        let (works, work) = Hub::work_key(&member.name, "ConfigMap", ns, "map");
        hub.until_gone("Work", &works, &work);
    }
}

#[test]
fn losing_a_binding_or_a_work_touches_no_copy() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("lost"));
    hub.apply(ns, &with_policy(config_map("map", json!({})), on(&["edge"])));
    hub.until_fully_applied(ns, "map-configmap");
    let copy = edge.get("ConfigMap", ns, "map");
    let (works, work) = Hub::work_key("edge", "ConfigMap", ns, "map");
    let lose = |kind: &str, namespace: &str, name: &str, healed: &str| {
        let old = hub.get(kind, namespace, name);
        hub.kubectl(&format!("-n {namespace} delete {kind}/{name} --wait=false"));
        hub.until(kind, namespace, name, |new| {
            uid(new) != uid(&old) && condition(new, healed)["status"] == "True"
        });
        assert_eq!(edge.get("ConfigMap", ns, "map"), copy, "{kind}");
    };
    lose("ResourceBinding", ns, "map-configmap", "FullyApplied");
    lose("Work", &works, &work, "Applied");
    hub.kubectl("-n lost delete pp/map");
    lose("Work", &works, &work, "Applied");
}

#[test]
fn a_template_with_its_own_finalizer_goes_once_its_copies_have() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("finalized"));
    let finalizers = |names| json!({"metadata": {"finalizers": names}});
    let guarded = finalizers(json!(["example.org/clean-up"]));
    hub.apply(
        ns,
        &with_policy(merged(config_map("map", json!({})), guarded.clone()), on(&["edge"])),
    );
    hub.until_fully_applied(ns, "map-configmap");
    edge.patch("-n finalized configmap/map", guarded);
    hub.kubectl("-n finalized delete configmap/map --wait=false");
    edge.until("ConfigMap", ns, "map", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    assert!(hub.get("ConfigMap", ns, "map").is_object());
    edge.patch("-n finalized configmap/map", finalizers(json!(null)));
    hub.until_gone("ConfigMap", ns, "map");
    hub.until_gone("ResourceBinding", ns, "map-configmap");
}

#[test]
fn orphaning_keeps_the_copies_until_the_binding_is_deleted() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("orphaned"));
    hub.apply(ns, &with_policy(config_map("map", json!({"v": "1"})), on(&["edge"])));
    hub.until_fully_applied(ns, "map-configmap");
    let copy = edge.get("ConfigMap", ns, "map");
    hub.kubectl("-n orphaned delete configmap/map --cascade=orphan");
    hub.apply(ns, &[config_map("map", json!({"v": "2"}))]);
    assert_eq!(
        uid(&edge.until("ConfigMap", ns, "map", |copy| copy["data"]["v"] == "2")),
        uid(&copy)
    );

    hub.kubectl("-n orphaned delete configmap/map --cascade=orphan");
    hub.kubectl("-n orphaned delete rb/map-configmap");
    edge.until_gone("ConfigMap", ns, "map");
}

#[test]
fn a_preserved_object_stays_without_our_marks_and_so_does_its_namespace() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("preserved"));
    let map = merged(
        config_map("map", json!({"v": "1"})),
        json!({"metadata": {"labels": {"team": "blue"}}}),
    );
    hub.apply(ns, &with_policy(map, on(&["edge", "member1"])));
    hub.until_fully_applied(ns, "map-configmap");
    // The one edit both asks for preservation and drops a cluster.
    hub.patch(
        "-n preserved pp/map",
        json!({"spec": merged(on(&["edge"]), json!({"preserveResourcesOnDeletion": true}))}),
    );
    let kept = fleet.member1.until("ConfigMap", ns, "map", |copy| !is_managed(copy));
    assert_eq!(
        (&kept["metadata"]["labels"], &kept["metadata"]["annotations"]),
        (&json!({"team": "blue"}), &json!(null))
    );
    hub.patch("-n preserved pp/map", json!({"spec": on(&["edge", "member1"])}));
    assert_contains(
        &hub.until_rejected("member1", "ConfigMap", ns, "map"),
        "the federation does not manage it",
    );

    hub.kubectl("delete namespace/preserved");
    fleet.member2.until_gone("Namespace", "", ns);
    assert_eq!(
        edge.until("Namespace", "", ns, |namespace| !is_managed(namespace))["status"]["phase"],
        "Active"
    );
    assert_eq!(edge.get("ConfigMap", ns, "map")["data"]["v"], "1");
}

#[test]
fn a_namespace_goes_only_where_it_holds_nothing_but_ours() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("occupied"));
    let objects = [deployment("web", 1), service("web")];
    hub.apply(ns, &objects);
    hub.apply(ns, &[policy("web", &objects.each_ref(), json!({}))]);
    hub.kubectl("-n occupied rollout status deploy/web");
    fleet.edge.kubectl("-n occupied create secret generic local");
    fleet.member1.kubectl("-n occupied create configmap istio-ca-root-cert");

    hub.kubectl("delete namespace/occupied");
    fleet.member1.until_gone("Namespace", "", ns);
    assert_eq!(
        fleet.edge.until("Namespace", "", ns, |namespace| !is_managed(namespace))["status"]["phase"],
        "Active"
    );
    assert!(
        fleet.edge.get("Deployment", ns, "web").is_null()
            && !fleet.edge.get("Secret", ns, "local").is_null()
    );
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
    until(|| {
        fleet.edge.pipe("apply -n default", &[widget("occupied.test", "local")]).status.success()
    });

    fleet.hub.kubectl(&format!("delete crd/{NAME}"));
    fleet.member1.until_gone("CustomResourceDefinition", "", NAME);
    fleet.edge.until("CustomResourceDefinition", "", NAME, |crd| !is_managed(crd));
    assert!(!fleet.edge.get("Widget.occupied.test", "default", "local").is_null());
}

#[test]
fn a_deletion_that_was_meant_for_a_predecessor_spares_its_namesake() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("namesake"));
    hub.apply(ns, &[config_map("map", json!({}))]);
    let mut predecessor = hub.get("ConfigMap", ns, "map")["metadata"].take();
    predecessor["resourceVersion"].take();
    hub.pipe("replace --force -n namesake", &[config_map("map", json!({}))]).ok();
    // Every deletion of the hub, a worker or the CLI is made by this one call.
    let deleted = block_on(
        hub.api("ConfigMap").unwrap().delete(&serde_json::from_value(predecessor).unwrap()),
    );
    assert!(deleted.unwrap_err().is_conflict() && hub.get("ConfigMap", ns, "map").is_object());
}
