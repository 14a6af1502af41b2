//! Any kind can travel.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn custom_resources_are_found_as_their_crds_come_and_go() {
    const GROUP: &str = "come-and-go.test";
    let fleet = shared_federation();
    let (hub, edge, ns, kind) =
        (&fleet.hub, &fleet.edge, fleet.namespace("custom"), "Widget.come-and-go.test");
    let (crd, widget) = (widget_crd(GROUP), widget(GROUP, "first"));
    hub.apply(ns, &[policy("widgets", &[&widget], on(&["edge"]))]);
    for round in 0..2 {
        hub.apply(ns, std::slice::from_ref(&crd));
        hub.until_created(ns, &widget);
        if round == 0 {
            hub.binding(ns, "first-widget").until_false("Scheduled", "1 not serving this kind");
            hub.apply(ns, &[cluster_policy("come-and-go", &[&crd], on(&["edge"]))]);
        }
        assert_eq!(edge.until_present(kind, ns, "first")["spec"]["size"], 1);
        edge.set_status(kind, ns, "first", json!({"phase": "Spinning"}));
        hub.binding(ns, "first-widget")
            .until_field("/status/aggregatedStatus/0/status/phase", "Spinning");

        hub.kubectl(&format!("delete crd/widgets.{GROUP}"));
        edge.until_gone("CustomResourceDefinition", "", &format!("widgets.{GROUP}"));
        hub.until_gone("ResourceBinding", ns, "first-widget");
    }
}

#[test]
fn templates_whose_usual_names_collide_all_arrive() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("namesakes"));
    let names = ["a.b", "a:b", "A:B", "with space?", &"long".repeat(63)];
    let role = |name| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}});
    let roles = names.map(role);
    hub.pipe("create -n namesakes", &roles).ok();
    hub.apply(ns, &[policy("roles", &roles.each_ref(), on(&["edge"]))]);
    names.iter().for_each(|name| drop(fleet.edge.until_present("Role", ns, name)));

    hub.kubectl("-n namesakes delete role a:b");
    fleet.edge.until_gone("Role", ns, "a:b");
    assert_eq!(fleet.edge.count("Role", ns), names.len() - 1);
}

#[test]
fn what_the_hubs_apiserver_assigned_does_not_travel() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("assigned"));
    let repeated = json!([{"name": "MODE", "value": "first"}, {"name": "MODE", "value": "last"}]);
    let job = with_container(job("once", "busybox"), json!({"env": repeated}));
    hub.apply(ns, &with_shared_policy("all", &[job, service("web")], on(&["edge"])));

    let job = edge.object("Job", ns, "once").until_field("/status/succeeded", 1);
    assert_eq!(container(&job)["env"], repeated);
    let address = edge.until_present("Service", ns, "web")["spec"]["clusterIP"].clone();
    assert_ne!(address, hub.get("Service", ns, "web")["spec"]["clusterIP"]);

    hub.kubectl("-n assigned annotate job/once service/web edited=yes");
    edge.object("Job", ns, "once").until_field("/metadata/annotations/edited", "yes");
    let copy = edge.object("Service", ns, "web").until_field("/metadata/annotations/edited", "yes");
    assert_eq!(copy["spec"]["clusterIP"], address);
}

#[test]
fn a_member_that_refuses_the_hubs_node_port_chooses_its_own_and_keeps_it() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("node-ports"));
    let exposed = |name| with_spec(service(name), json!({"type": "NodePort"}));
    let port = |service: &Value| service["spec"]["ports"][0]["nodePort"].clone();
    hub.apply(ns, &[exposed("web")]);
    let allocated = port(&hub.get("Service", ns, "web"));
    let mut rival = exposed("rival");
    rival["spec"]["ports"][0]["nodePort"] = allocated.clone();
    edge.apply(ns, &[rival]);
    hub.apply(ns, &[policy("web", &[&exposed("web")], on(&["member1", "edge"]))]);
    assert_eq!(port(&fleet.member1.until_present("Service", ns, "web")), allocated);
    let own = port(&edge.until_present("Service", ns, "web"));
    assert!(own.is_number() && own != allocated, "{own}");

    edge.kubectl("-n node-ports delete service/rival");
    hub.kubectl("-n node-ports label service/web edited=yes");
    let copy = edge.object("Service", ns, "web").until_field("/metadata/labels/edited", "yes");
    assert_eq!(port(&copy), own);
    let work = hub.work("edge", "Service", ns, "web").get();
    let sent = &work["spec"]["workload"]["manifests"][0]["spec"];
    assert!(sent["ipFamilies"].is_null() && sent["ipFamilyPolicy"].is_null(), "{sent}");
}

#[test]
fn namespaces_go_everywhere_unless_they_opt_out() {
    let fleet = shared_federation();
    let labels = json!({"namespace.karmada.io/skip-auto-propagation": "True"});
    let private = labelled(namespace("private"), labels);
    fleet.hub.apply("", std::slice::from_ref(&private));
    fleet.hub.create_namespace("kube-reserved");
    fleet.hub.apply("", &[cluster_policy("private", &[&private], on(&["member2"]))]);
    fleet.member2.until_present("Namespace", "", "private");
    fleet.namespace("public");
    assert!(!fleet.edge.has("Namespace", "", "private"));
    assert!(!fleet.edge.has("Namespace", "", "kube-reserved"));
    assert!(!is_managed(&fleet.edge.get("Namespace", "", "default")));

    fleet.hub.kubectl("label namespace/public team=blue");
    fleet.edge.object("Namespace", "", "public").until_field("/metadata/labels/team", "blue");
}

#[test]
fn a_hand_written_work_is_applied_in_order_and_withdrawn() {
    let fleet = shared_federation();
    let (hub, edge) = (&fleet.hub, &fleet.edge);
    let map = |name| in_namespace(config_map(name, json!({"v": "1"})), "by-hand");
    let namespace = namespace("by-hand");
    let stored = hub.object("Work", "karmada-es-edge", "by-hand");
    let write = |manifests: &[Value]| hub.apply("karmada-es-edge", &[work("by-hand", manifests)]);
    write(&[map("one"), map("two"), namespace.clone()]);
    stored.until_condition("Applied", "True");

    write(&[map("one"), json!({"kind": "ConfigMap"}), namespace.clone()]);
    let failure = stored.until_condition("Applied", "False");
    let expected = "manifest 1: the manifest needs an apiVersion, a kind and a name";
    assert_eq!(failure["message"], expected);
    assert!(is_managed(&edge.get("ConfigMap", "by-hand", "two")));

    write(&[map("one"), merged(map("two"), json!({"apiVersion": "v2"})), namespace.clone()]);
    stored.until_message("Applied", "does not serve");
    write(&[map("one"), namespace]);
    edge.until_gone("ConfigMap", "by-hand", "two");
    hub.kubectl("-n karmada-es-edge delete work/by-hand");
    edge.until_gone("Namespace", "", "by-hand");
}

#[test]
fn a_template_too_large_for_a_work_says_so_until_it_shrinks() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("too-large"));
    // Random text does not compress, and an override adds to it.
    let noise = |length| {
        String::from_iter(std::iter::repeat_with(|| fastrand::char('#'..='~')).take(length))
    };
    let map = config_map("huge", json!({"v": noise(1_000_000)}));
    let more = overriding("more", plaintext("add", "/data/w", noise(600_000)));
    hub.create(ns, &[more, map.clone()]);
    hub.apply(ns, &[policy("huge", &[&map], on(&["edge"]))]);
    let held = hub.binding(ns, "huge-configmap").until_condition("Rendered", "False");
    assert_eq!(held["reason"], "TooLarge");
    hub.until_event(ns, "huge", "ApplyPolicyFailed");
    hub.patch("-n too-large configmap/huge", json!({"data": {"v": "small"}}));
    hub.until_fully_applied(ns, "huge-configmap");
    hub.binding(ns, "huge-configmap").until_no_condition("Rendered");
}
