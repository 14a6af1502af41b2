//! A member that cannot be reached, or not fully.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn an_outage_deletes_nothing_and_the_member_then_catches_up() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("outage"));
    for name in ["edited", "deleted", "drifted", "second-thoughts"] {
        hub.deliver(ns, config_map(name, json!({"v": "1"})), on(&["member1", "edge"]));
    }
    let reprieved = edge.get("ConfigMap", ns, "second-thoughts");

    edge.proxy().set_open(false);
    let ready = hub.cluster("edge").until_condition("Ready", "False");
    assert_eq!(ready["reason"], "ClusterNotReachable");
    hub.cluster("edge").until_message("Ready", "answered 502 Bad Gateway to CONNECT");
    hub.cluster("edge").until_field("/spec/taints/0/key", "cluster.karmada.io/not-ready");
    hub.patch("-n outage configmap/edited", json!({"data": {"v": "2"}}));
    hub.kubectl("-n outage delete configmap/deleted");
    edge.patch("-n outage configmap/drifted", json!({"data": {"v": "by hand"}}));
    hub.patch("-n outage pp/second-thoughts", json!({"spec": on(&["member1"])}));
    let work = hub.work("edge", "ConfigMap", ns, "second-thoughts");
    work.until_deleting();
    let both = tolerant(on(&["member1", "edge"]));
    hub.patch("-n outage pp/second-thoughts", json!({"spec": both}));
    work.until(|work| !is_deleting(work));
    fleet.member1.object("ConfigMap", ns, "edited").until_field("/data/v", "2");
    hub.until_placed(ns, "edited-configmap", "edge member1");

    edge.proxy().set_open(true);
    edge.object("ConfigMap", ns, "edited").until_field("/data/v", "2");
    edge.object("ConfigMap", ns, "drifted").until_field("/data/v", "1");
    edge.until_gone("ConfigMap", ns, "deleted");
    work.until_condition("Applied", "True");
    assert_eq!(edge.get("ConfigMap", ns, "second-thoughts"), reprieved);
    hub.cluster("edge").until_field("/spec/taints", Value::Null);
}

#[test]
fn a_changed_secret_takes_effect_and_no_credential_is_ever_shown() {
    let fleet = exclusive_federation(&["edge"]);
    let hub = &fleet.hub;
    let original = hub.get("Secret", "karmada-cluster", "edge")["data"].take();
    let token = hub.secret("karmada-cluster", "edge", "token");
    let set = |change| {
        hub.patch("-n karmada-cluster secret/edge", merged(json!({"data": original}), change))
    };
    let (mut shown, other_ca) = (String::new(), &fleet.member1.sandbox.plane.ca.certificate);
    let cases = [
        (json!({"stringData": {"proxyPassword": "wrong-password"}}), "answered 407"),
        (json!({"stringData": {"token": "wrong-token"}}), "401 Unauthorized"),
        (json!({"data": {"token": null}}), "the Secret has no usable token"),
        (json!({"stringData": {"caBundle": other_ca}}), "TLS with 127.0.0.1"),
    ];
    for (change, expected) in cases {
        set(change);
        let says_why = |edge: &Value| text(&condition(edge, "Ready")["message"]).contains(expected);
        shown += &hub.cluster("edge").until(says_why).to_string();
    }
    set(json!({}));
    hub.cluster("edge").until_condition("Ready", "True");

    shown += &hub.daemon.output();
    for secret in ["wrong-password", "wrong-token", "s@same", "s%40same", &token] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[test]
fn a_broken_api_group_is_flagged_keeps_its_placements_and_shields_namespaces() {
    const GROUP: &str = "broken.test";
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("unlistable"));
    fleet.define(&[widget_crd(GROUP)], &["member1"]);
    hub.deliver("default", widget(GROUP, "placed"), json!({}));
    let copy = member.get("Widget.broken.test", "default", "placed");

    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    let no_backend = json!({"insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}});
    member.patch("apiservice/v1.broken.test", json!({"metadata": unmanaged, "spec": no_backend}));
    let partial = hub.cluster("member1").until_condition("CompleteAPIEnablements", "False");
    assert_eq!(partial["message"], "the member cannot list broken.test/v1");
    let served = hub.get("Cluster", "", "member1")["status"]["apiEnablements"].take();
    assert_contains(&served.to_string(), "broken.test/v1");
    let reschedule = json!({"spec": {"rescheduleTriggeredAt": "2100-01-01T00:00:00Z"}});
    hub.patch("resourcebinding/placed-widget", reschedule);
    let binding = hub.binding("default", "placed-widget").until(|binding| {
        text(&binding["metadata"]["annotations"]["flotilla.io/schedule"]).contains("2100")
    });
    assert_eq!(binding["spec"]["clusters"], json!([{"name": "member1"}]));

    hub.kubectl("delete namespace/unlistable");
    hub.until_rejected("member1", "Namespace", "", ns, "cannot list broken.test/v1");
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
    hub.deliver(ns, empty_map("map"), json!({}));
    hub.kubectl("-n no-home delete pp/map");
    let work = hub.work("member1", "ConfigMap", ns, "map");
    let (copy, old) = (member.get("ConfigMap", ns, "map"), work.get());
    hub.kubectl("delete namespace/karmada-es-member1 --wait=false");
    work.until_replaced(&old, "Applied");
    assert_eq!(member.get("ConfigMap", ns, "map"), copy);
    hub.kubectl("-n no-home delete configmap/map");
    member.until_gone("ConfigMap", ns, "map");
}
