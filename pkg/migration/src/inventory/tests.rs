use serde_json::{Value, json};

use super::*;
use crate::object::tests::object;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn named(api_version: &str, kind: &str, path: &str) -> Object {
    let (namespace, name) =
        path.split_once('/').map_or((None, path), |(ns, name)| (Some(ns), name));
    let metadata = json!({"namespace": namespace, "name": name, "uid": name});
    object(api_version, kind, json!({"metadata": metadata}))
}

fn edge() -> Object {
    let spec =
        json!({"syncMode": "Push", "secretRef": {"namespace": "karmada-cluster", "name": "edge"}});
    let fields = json!({"metadata": {"name": "edge"}, "spec": spec});
    object("cluster.karmada.io/v1alpha1", "Cluster", fields)
}

fn binding(api_version: &str, kind: &str, name: &str) -> Object {
    let resource = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name});
    let fields = json!({"metadata": {"name": name}, "spec": {"resource": resource}});
    object("work.karmada.io/v1alpha2", "ClusterResourceBinding", fields)
}

fn work(mut metadata: Value, manifest: Value) -> Object {
    (metadata["namespace"], metadata["name"]) = ("karmada-es-edge".into(), "work".into());
    let spec = json!({"workload": {"manifests": [manifest]}});
    object("work.karmada.io/v1alpha1", "Work", json!({"metadata": metadata, "spec": spec}))
}

/// On a hub that serves every kind but those of `absent`.
fn classify(objects: Vec<Object>, absent: &[&str]) -> Inventory {
    let served = objects.iter().filter(|object| !absent.contains(&object.id.kind.as_str()));
    let hub = Catalog::from_iter(served.map(|object| object.resource.clone()));
    Inventory::classify(objects, &hub, &BTreeSet::new()).unwrap()
}

fn whats(omissions: &[Omission]) -> Vec<&str> {
    omissions.iter().map(|omission| omission.what.as_str()).collect()
}

#[test]
fn users_objects_are_copied_in_order_and_an_apiservers_own_are_not() {
    let (crd, hook) = ("apiextensions.k8s.io/v1", "admissionregistration.k8s.io/v1");
    let objects = vec![
        edge(),
        named("v1", "Secret", "karmada-cluster/edge"),
        named("v1", "Secret", "karmada-cluster/stale"),
        named("v1", "Secret", "kube-system/token"),
        named("v1", "ServiceAccount", "shop/web"),
        named("v1", "Service", "default/kubernetes"),
        named("v1", "Namespace", "shop"),
        named("v1", "Namespace", "karmada-es-edge"),
        named(RBAC, "ClusterRole", "system:karmada:ship:agent"),
        named(RBAC, "ClusterRole", "system:unplaced"),
        named("policy.karmada.io/v1alpha1", "OverridePolicy", "kube-logging/all"),
        named(RBAC, "ClusterRole", "system:ours"),
        binding(RBAC, "ClusterRole", "system:ours"),
        named(crd, "CustomResourceDefinition", "works.work.karmada.io"),
        named(hook, "MutatingWebhookConfiguration", "mutating-config"),
        named("policy.karmada.io/v1alpha1", "ClusterTaintPolicy", "down"),
        named("policy.karmada.io/v1alpha1", "OverridePolicy", "shop/web"),
        named("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "shop/web"),
        named("apps.karmada.io/v1alpha1", "WorkloadRebalancer", "once"),
    ];
    let inventory = classify(objects, &["FederatedHPA"]);
    let copied = Vec::from_iter(inventory.copies().map(|(id, _)| id.to_string()));
    let expected = [
        "Namespace shop",
        "OverridePolicy shop/web",
        "ClusterRole system:ours",
        "ServiceAccount shop/web",
        "Secret karmada-cluster/edge",
        "Cluster edge",
        "ClusterTaintPolicy down",
    ];
    assert_eq!(copied, expected);
    let unsupported = ["FederatedHPA shop/web", "OverridePolicy kube-logging/all"];
    assert_eq!(whats(&inventory.unsupported), unsupported);
    let skipped = [
        "ClusterRole system:unplaced",
        "MutatingWebhookConfiguration mutating-config",
        "WorkloadRebalancer once",
    ];
    assert_eq!(whats(&inventory.skipped), skipped);
}

#[test]
fn a_work_follows_its_template_stands_alone_or_is_reported() {
    let bound = json!({"annotations": {"resourcebinding.karmada.io/name": "web"}});
    let pod = |name: &str, env: Value| {
        let spec = json!({"containers": [{"env": env}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": name}, "spec": spec})
    };
    let quota = |name| json!({"labels": {label::QUOTA_NAMESPACE: "shop", label::QUOTA_NAME: name}});
    for (metadata, manifest, expected) in [
        (bound.clone(), pod("web", json!([])), (1, 0, 0)),
        (bound.clone(), pod("web", json!([{"name": "A"}, {"name": "A"}])), (1, 0, 0)),
        (bound, pod("gone", json!([])), (0, 0, 1)),
        (json!({}), pod("web", json!([])), (0, 1, 0)),
        (quota("all"), pod("web", json!([])), (0, 1, 0)),
        (quota("gone"), pod("web", json!([])), (0, 0, 1)),
        (
            json!({"labels": {"endpointslice.karmada.io/name": "web"}}),
            pod("web", json!([])),
            (0, 0, 0),
        ),
    ] {
        let case = format!("{metadata} {manifest}");
        let stored = named("policy.karmada.io/v1alpha1", "FederatedResourceQuota", "shop/all");
        let objects =
            vec![edge(), stored, named("v1", "Pod", "shop/web"), work(metadata, manifest)];
        let Inventory { placements, hand_written, unsupported, .. } = classify(objects, &[]);
        assert_eq!((placements.len(), hand_written.len(), unsupported.len()), expected, "{case}");
    }
}

#[test]
fn a_binding_with_neither_a_template_nor_a_uid_places_nothing() {
    let mut stray = binding(RBAC, "ClusterRole", "gone");
    stray.original["spec"]["resource"]["uid"] = Value::Null;
    assert!(classify(vec![stray], &[]).placements.is_empty());
}
