//! A member that cannot be reached, or not fully.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn an_outage_deletes_nothing_and_the_member_then_catches_up() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("outage"));
    for name in ["edited", "deleted", "drifted", "second-thoughts"] {
        hub.apply(ns, &with_policy(config_map(name, json!({"v": "1"})), on(&["member1", "edge"])));
        hub.until_fully_applied(ns, &format!("{name}-configmap"));
    }
    let reprieved = edge.get("ConfigMap", ns, "second-thoughts");

    edge.proxy().set_open(false);
    let ready = hub.until_condition("Cluster", "", "edge", "Ready", "False");
    assert_eq!(ready["reason"], "ClusterNotReachable");
    hub.until("Cluster", "", "edge", |edge| {
        text(&condition(edge, "Ready")["message"]).contains("answered 502 Bad Gateway to CONNECT")
    });
    hub.until("Cluster", "", "edge", |edge| {
        edge["spec"]["taints"][0]["key"] == "cluster.karmada.io/not-ready"
    });
    hub.patch("-n outage configmap/edited", json!({"data": {"v": "2"}}));
    hub.kubectl("-n outage delete configmap/deleted");
    edge.patch("-n outage configmap/drifted", json!({"data": {"v": "by hand"}}));
    hub.patch("-n outage pp/second-thoughts", json!({"spec": on(&["member1"])}));
    let (works, work) = Hub::work_key("edge", "ConfigMap", ns, "second-thoughts");
    hub.until("Work", &works, &work, |work| work["metadata"]["deletionTimestamp"].is_string());
    let tolerant = json!({"placement": {"clusterTolerations": [{"operator": "Exists"}]}});
    hub.patch(
        "-n outage pp/second-thoughts",
        json!({"spec": merged(on(&["member1", "edge"]), tolerant)}),
    );
    hub.until("Work", &works, &work, |work| work["metadata"]["deletionTimestamp"].is_null());
    fleet.member1.until("ConfigMap", ns, "edited", |copy| copy["data"]["v"] == "2");
    hub.until_placed(ns, "edited-configmap", "edge member1");

    edge.proxy().set_open(true);
    edge.until("ConfigMap", ns, "edited", |copy| copy["data"]["v"] == "2");
    edge.until("ConfigMap", ns, "drifted", |copy| copy["data"]["v"] == "1");
    edge.until_gone("ConfigMap", ns, "deleted");
    hub.until_condition("Work", &works, &work, "Applied", "True");
    assert_eq!(edge.get("ConfigMap", ns, "second-thoughts"), reprieved);
    hub.until("Cluster", "", "edge", |edge| edge["spec"]["taints"].is_null());
}

#[test]
fn a_changed_secret_takes_effect_and_no_credential_is_ever_shown() {
    let fleet = exclusive_federation(&["edge"]);
    let hub = &fleet.hub;
    let original = hub.get("Secret", "karmada-cluster", "edge")["data"].take();
    let set = |change| {
        hub.patch("-n karmada-cluster secret/edge", merged(json!({"data": original}), change))
    };
    let mut shown = String::new();
    let cases = [
        (json!({"stringData": {"proxyPassword": "wrong-password"}}), "answered 407"),
        (json!({"stringData": {"token": "wrong-token"}}), "401 Unauthorized"),
        (json!({"data": {"token": null}}), "the Secret has no usable token"),
        (
            json!({"stringData": {"caBundle": fleet.member1.sandbox.plane.ca.certificate}}),
            "TLS with 127.0.0.1",
        ),
    ];
    for (change, expected) in cases {
        set(change);
        shown += &hub
            .until("Cluster", "", "edge", |edge| {
                text(&condition(edge, "Ready")["message"]).contains(expected)
            })
            .to_string();
    }
    set(json!({}));
    hub.until_condition("Cluster", "", "edge", "Ready", "True");

    shown += &hub.daemon.output();
    let token: k8s_openapi::ByteString = serde_json::from_value(original["token"].clone()).unwrap();
    for secret in [
        "wrong-password",
        "wrong-token",
        "s@same",
        "s%40same",
        &String::from_utf8(token.0).unwrap(),
    ] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[test]
fn a_broken_api_group_is_flagged_keeps_its_placements_and_shields_namespaces() {
    const GROUP: &str = "broken.test";
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("unlistable"));
    fleet.define(&[widget_crd(GROUP)], &["member1"]);
    hub.apply("default", &with_policy(widget(GROUP, "placed"), json!({})));
    hub.until_fully_applied("default", "placed-widget");
    let copy = member.get("Widget.broken.test", "default", "placed");

    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    let no_backend = json!({"insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}});
    member.patch("apiservice/v1.broken.test", json!({"metadata": unmanaged, "spec": no_backend}));
    let partial = hub.until_condition("Cluster", "", "member1", "CompleteAPIEnablements", "False");
    assert_eq!(partial["message"], "the member cannot list broken.test/v1");
    assert_contains(
        &hub.get("Cluster", "", "member1")["status"]["apiEnablements"].to_string(),
        "broken.test/v1",
    );
    hub.patch(
        "resourcebinding/placed-widget",
        json!({"spec": {"rescheduleTriggeredAt": "2100-01-01T00:00:00Z"}}),
    );
    let binding = hub.until("ResourceBinding", "default", "placed-widget", |binding| {
        text(&binding["metadata"]["annotations"]["flotilla.io/schedule"]).contains("2100")
    });
    assert_eq!(binding["spec"]["clusters"], json!([{"name": "member1"}]));

    hub.kubectl("delete namespace/unlistable");
    assert_contains(
        &hub.until_rejected("member1", "Namespace", "", ns),
        "cannot list broken.test/v1",
    );
    assert_eq!(member.get("Namespace", "", ns)["status"]["phase"], "Active");
    member.kubectl("delete apiservice/v1.broken.test");
    member.until_gone("Namespace", "", ns);
    assert_eq!(member.until_present("Widget.broken.test", "default", "placed"), copy);
    hub.kubectl("delete widgets.broken.test/placed pp/placed cpp/widgets.broken.test crd/widgets.broken.test");
    member.until_gone("CustomResourceDefinition", "", "widgets.broken.test");
}

#[test]
fn an_unclaimed_work_outlives_its_execution_namespace() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("no-home"));
    hub.apply(ns, &with_policy(config_map("map", json!({})), json!({})));
    hub.until_fully_applied(ns, "map-configmap");
    hub.kubectl("-n no-home delete pp/map");
    let (copy, (works, work)) =
        (member.get("ConfigMap", ns, "map"), Hub::work_key("member1", "ConfigMap", ns, "map"));
    let old = hub.get("Work", &works, &work);
    hub.kubectl(&format!("delete namespace/{works} --wait=false"));
    hub.until("Work", &works, &work, |new| {
        uid(new) != uid(&old) && condition(new, "Applied")["status"] == "True"
    });
    assert_eq!(member.get("ConfigMap", ns, "map"), copy);
    hub.kubectl("-n no-home delete configmap/map");
    member.until_gone("ConfigMap", ns, "map");
}
