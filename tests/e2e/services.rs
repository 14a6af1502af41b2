//! Endpoints between real members. `demo` follows the guide, with an agent too, and `tests/controllers` has the outages of a hub.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const ADDRESS: &str = "/endpoints/0/addresses/0";

#[test]
fn endpoints_follow_their_provider_leave_while_it_is_down_and_go_with_the_object() {
    let fleet = exclusive_federation(&["member1", "member2", "edge"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("crossing"));
    hub.deliver(ns, service("web"), on(&["member1"]));
    fleet.member1.create(ns, &[endpoint_slice("web", "10.1.0.1")]);
    fleet.edge.create(ns, &[endpoint_slice("web", "10.3.0.1")]);
    let of_karmada = json!({"metadata": {
        "name": "edge-web-own",
        "labels": {"karmada.io/managed": "true", "endpointslice.kubernetes.io/managed-by": "endpointslice-dispatch-controller.karmada.io"},
        "annotations": {"endpointslice.karmada.io/provision-cluster": "edge", "work.karmada.io/name": "old", "resourcetemplate.karmada.io/managed-annotations": ""},
    }});
    let left_behind = merged(endpoint_slice("web", "10.3.0.9"), of_karmada);
    fleet
        .member2
        .pipe("create -n crossing --field-manager=karmada-controller-manager", &[left_behind])
        .ok();
    hub.create(ns, &[shared_service("web", &["edge", "member1", "absent"], &[])]);
    let (declared, template) =
        (hub.object("MultiClusterService", ns, "web"), hub.object("Service", ns, "web"));
    declared.until_message(
        "EndpointSliceDispatched",
        "endpoints of edge, member1; skipped: absent (it does not exist)",
    );
    declared.until_message("ServiceApplied", "edge, member1, member2");
    hub.until_warning(ns, "web", "ClusterNotFound", "absent");
    assert_eq!(claimant(&template.get()), "");
    assert_contains(
        &hub.run_cli("explain -n crossing service/web").ok(),
        "MultiClusterService web",
    );
    let names = |member: &Member| {
        Vec::from_iter(member.list("EndpointSlice", ns).iter().map(|own| name_of(own).to_owned()))
    };
    assert_eq!(names(&fleet.member2), ["edge-web-own", "member1-web-own"]);
    assert_eq!(names(&fleet.edge), ["member1-web-own", "web-own"]);

    let [of_edge, of_member1] = ["edge-web-own", "member1-web-own"]
        .map(|name| fleet.member2.object("EndpointSlice", ns, name));
    // As if the Work had delivered it, and then failed to report that.
    let mut unreported = of_edge.get();
    unreported["metadata"] =
        merged(unreported["metadata"].take(), json!({"name": "unreported", "resourceVersion": ""}));
    fleet.member2.create(ns, &[unreported]);
    fleet.edge.patch(
        "-n crossing endpointslice/web-own",
        json!({"endpoints": [{"addresses": ["10.3.0.2"], "nodeName": "node"}]}),
    );
    assert_eq!(of_edge.until_field(ADDRESS, "10.3.0.2")["endpoints"][0]["nodeName"], Value::Null);
    fleet.edge.proxy().set_open(false);
    of_edge.until_field(ADDRESS, Value::Null);
    declared.until_message("EndpointSliceDispatched", "edge (it is not Ready)");
    of_member1.until_field(ADDRESS, "10.1.0.1");
    fleet.edge.proxy().set_open(true);
    of_edge.until_field(ADDRESS, "10.3.0.2");
    fleet.member2.until_gone("EndpointSlice", ns, "unreported");

    fleet.member1.patch(
        "-n crossing endpointslice/web-own",
        json!({"endpoints": [{"addresses": ["10.3.0.2"]}]}),
    );
    declared.until_false("EndpointSliceDispatched", "Pod networks overlap");
    for report in ["status -n crossing", "explain -n crossing service/web"] {
        assert_contains(&hub.run_cli(report).stdout, "both have an endpoint");
    }
    fleet.member1.kubectl("-n crossing delete endpointslice/web-own");
    of_member1.until_gone();
    hub.kubectl("-n crossing delete mcs/web");
    of_edge.until_gone();
    template.until(|service| {
        claimant(service) == "web" && !service.to_string().contains("MultiClusterService")
    });
    until(|| {
        hub.kubectl("get works -A -l endpointslice.karmada.io/namespace=crossing -o name")
            .is_empty()
    });
}

#[test]
fn doctor_names_the_member_whose_pod_network_overlaps() {
    let fleet = exclusive_federation(&["member1", "member2", "edge"]);
    for (member, range) in [
        (&fleet.member1, "10.7.0.0/16"),
        (&fleet.edge, "10.7.3.0/24"),
        (&fleet.member2, "10.8.0.0/24"),
    ] {
        member.create("", &[object("v1", "Node", "ranged", json!({"spec": {"podCIDR": range}}))]);
        fleet.hub.until_reachable(&member.name);
    }
    let [overlapping, apart] =
        ["member1", "member2"].map(|name| fleet.hub.run_cli(&format!("doctor {name}")));
    fleet.members().iter().for_each(|member| drop(member.kubectl("delete node/ranged")));
    assert_contains(&overlapping.stderr, "overlaps that of edge (10.7.3.0/24),");
    assert!(overlapping.status.success() && !apart.stderr.contains("overlaps"), "{}", apart.stderr);
}
