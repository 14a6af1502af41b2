//! Which policy claims a template, and what follows when policies change.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn a_copy_bears_karmadas_names_and_marks() {
    let fleet = shared_federation();
    fleet.hub.propagate("default", deployment("nginx", 1), on(&["edge"]));
    let copy = fleet.edge.until_present("Deployment", "default", "nginx");
    fleet.hub.until_fully_applied("default", "nginx-deployment");
    let template = fleet.hub.get("Deployment", "default", "nginx");
    let policy = fleet.hub.get("PropagationPolicy", "default", "nginx");
    let binding = fleet.hub.get("ResourceBinding", "default", "nginx-deployment");
    let work = fleet.hub.get("Work", "karmada-es-edge", "nginx-687f7fb96f");
    for (source, group) in
        [(&policy, "propagationpolicy"), (&binding, "resourcebinding"), (&work, "work")]
    {
        let (label, marks) = (format!("{group}.karmada.io/permanent-id"), &copy["metadata"]);
        assert_eq!(marks["labels"][&label], source["metadata"]["labels"][&label].as_str().unwrap());
        for field in ["namespace", "name"] {
            let annotation = format!("{group}.karmada.io/{field}");
            assert_eq!(marks["annotations"][annotation], source["metadata"][field]);
        }
    }
    assert!(is_managed(&copy) && claimant(&template) == "nginx");
    assert_eq!(copy["metadata"]["annotations"]["resourcetemplate.karmada.io/uid"], uid(&template));
    assert_eq!(binding["metadata"]["ownerReferences"][0]["uid"], uid(&template));
    assert_eq!(binding["spec"]["replicaRequirements"]["resourceRequest"], json!({"cpu": "10m"}));
}

#[test]
fn an_unclaimed_template_keeps_its_copies_as_they_are() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("unclaimed"));
    let selector = json!({"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"send": "yes"}}});
    let by_label = selecting(policy("by-label", &[], on(&["edge"])), selector);
    hub.apply(ns, &[config_map("map", json!({"v": "1"})), by_label]);
    hub.kubectl("-n unclaimed label configmap/map send=yes");
    let copy = edge.until_present("ConfigMap", ns, "map");

    let edit = json!({"metadata": {"labels": {"send": null}}, "data": {"v": "2"}});
    hub.patch("-n unclaimed configmap/map", edit);
    hub.binding(ns, "map-configmap").until_condition("Claimed", "False");
    assert_eq!(claimant(&hub.get("ConfigMap", ns, "map")), "");
    assert_eq!(edge.get("ConfigMap", ns, "map"), copy);

    hub.kubectl("-n unclaimed label configmap/map send=yes");
    let copy = edge.object("ConfigMap", ns, "map").until_field("/data/v", "2");
    hub.binding(ns, "map-configmap").until_no_condition("Claimed");
    hub.kubectl("-n unclaimed delete pp/by-label");
    hub.binding(ns, "map-configmap").until_condition("Claimed", "False");
    assert_eq!(edge.get("ConfigMap", ns, "map"), copy);

    hub.kubectl("-n unclaimed delete configmap/map");
    edge.until_gone("ConfigMap", ns, "map");
}

#[test]
fn suspension_holds_changes_and_repairs_but_not_deletion() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("suspended"));
    hub.deliver(ns, config_map("map", json!({"v": "1"})), json!({}));
    let suspend =
        |suspension| hub.patch("-n suspended pp/map", json!({"spec": {"suspension": suspension}}));
    let work = hub.work("edge", "ConfigMap", ns, "map");
    suspend(json!({"dispatchingOnClusters": {"clusterNames": ["edge"]}}));
    work.until_condition("Dispatching", "False");

    fleet.edge.patch("-n suspended configmap/map", json!({"data": {"v": "by hand"}}));
    hub.patch("-n suspended configmap/map", json!({"data": {"v": "2"}}));
    fleet.member1.object("ConfigMap", ns, "map").until_field("/data/v", "2");
    hub.binding(ns, "map-configmap")
        .until(|binding| condition(binding, "FullyApplied")["message"] == "not applied in edge");
    assert_eq!(fleet.edge.get("ConfigMap", ns, "map")["data"]["v"], "by hand");

    suspend(json!(null));
    fleet.edge.object("ConfigMap", ns, "map").until_field("/data/v", "2");
    suspend(json!({"dispatching": true}));
    work.until_condition("Dispatching", "False");
    hub.kubectl("-n suspended delete configmap/map");
    fleet.edge.until_gone("ConfigMap", ns, "map");
}

#[test]
fn deleting_a_policy_and_then_its_override_starts_no_pods() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("mothballed"));
    let zero = overriding("zero", plaintext("replace", "/spec/replicas", 0));
    let waiting = merged(on(&["edge"]), json!({"dependentOverrides": ["zero"]}));
    hub.propagate_after(ns, &[zero], deployment("web", 10), waiting);
    hub.until_fully_applied(ns, "web-deployment");
    hub.kubectl("-n mothballed delete pp/web op/zero");
    hub.binding(ns, "web-deployment").until_false("Claimed", "no policy claims");
    // By the time that a later object arrives, the hub has heard of both deletions.
    hub.deliver(ns, empty_map("later"), on(&["edge"]));
    let copy = edge.get("Deployment", ns, "web");
    assert_eq!(copy["spec"]["replicas"], 0);
    assert_eq!(copy["metadata"]["generation"], 1);
}
