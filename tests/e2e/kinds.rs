//! Any kind can travel.

use serde_json::json;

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
        until(|| hub.pipe("apply -n custom", std::slice::from_ref(&widget)).status.success());
        if round == 0 {
            let refusal =
                hub.until_condition("ResourceBinding", ns, "first-widget", "Scheduled", "False");
            assert_contains(text(&refusal["message"]), "1 not serving this kind");
            hub.apply(ns, &[cluster_policy("come-and-go", &[&crd], on(&["edge"]))]);
        }
        assert_eq!(edge.until_present(kind, ns, "first")["spec"]["size"], 1);
        edge.patch(
            &format!("-n custom widgets.{GROUP}/first --subresource=status"),
            json!({"status": {"phase": "Spinning"}}),
        );
        hub.until("ResourceBinding", ns, "first-widget", |b| {
            b["status"]["aggregatedStatus"][0]["status"]["phase"] == "Spinning"
        });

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
    assert_eq!(fleet.edge.list("Role", ns).len(), names.len() - 1);
}

#[test]
fn what_the_hubs_apiserver_assigned_does_not_travel() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("assigned"));
    let repeated = json!([{"name": "MODE", "value": "first"}, {"name": "MODE", "value": "last"}]);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "busybox", "env": repeated}]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": {"template": pod}});
    let objects = [job, service("web")];
    hub.apply(ns, &objects);
    hub.apply(ns, &[policy("all", &objects.each_ref(), on(&["edge"]))]);

    let job = edge.until("Job", ns, "once", |job| job["status"]["succeeded"] == 1);
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["env"], repeated);
    let address = edge.until_present("Service", ns, "web")["spec"]["clusterIP"].clone();
    assert_ne!(address, hub.get("Service", ns, "web")["spec"]["clusterIP"]);

    hub.kubectl("-n assigned annotate job/once service/web edited=yes");
    edge.until("Job", ns, "once", |job| job["metadata"]["annotations"]["edited"] == "yes");
    assert_eq!(
        edge.until("Service", ns, "web", |s| s["metadata"]["annotations"]["edited"] == "yes")["spec"]
            ["clusterIP"],
        address
    );
}

#[test]
fn a_member_that_refuses_the_hubs_node_port_chooses_its_own_and_keeps_it() {
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("node-ports"));
    let exposed = |name| merged(service(name), json!({"spec": {"type": "NodePort"}}));
    let port = |service: &serde_json::Value| service["spec"]["ports"][0]["nodePort"].clone();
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
    let copy =
        edge.until("Service", ns, "web", |copy| copy["metadata"]["labels"]["edited"] == "yes");
    assert_eq!(port(&copy), own);
    let (works, name) = Hub::work_key("edge", "Service", ns, "web");
    let sent = hub.get("Work", &works, &name)["spec"]["workload"]["manifests"][0]["spec"].take();
    assert!(sent["ipFamilies"].is_null() && sent["ipFamilyPolicy"].is_null(), "{sent}");
}

#[test]
fn namespaces_go_everywhere_unless_they_opt_out() {
    let fleet = shared_federation();
    let labels = json!({"namespace.karmada.io/skip-auto-propagation": "True"});
    let private = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "private", "labels": labels}});
    fleet.hub.apply("", std::slice::from_ref(&private));
    fleet.hub.create_namespace("kube-reserved");
    fleet.hub.apply("", &[cluster_policy("private", &[&private], on(&["member2"]))]);
    fleet.member2.until_present("Namespace", "", "private");
    fleet.namespace("public");
    assert!(
        fleet.edge.get("Namespace", "", "private").is_null()
            && fleet.edge.get("Namespace", "", "kube-reserved").is_null()
    );
    assert!(!is_managed(&fleet.edge.get("Namespace", "", "default")));

    fleet.hub.kubectl("label namespace/public team=blue");
    fleet
        .edge
        .until("Namespace", "", "public", |copy| copy["metadata"]["labels"]["team"] == "blue");
}

#[test]
fn a_hand_written_work_is_applied_in_order_and_withdrawn() {
    let fleet = shared_federation();
    let (hub, edge) = (&fleet.hub, &fleet.edge);
    let map = |name| {
        merged(config_map(name, json!({"v": "1"})), json!({"metadata": {"namespace": "by-hand"}}))
    };
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "by-hand"}});
    let write = |manifests: &[serde_json::Value]| {
        hub.apply("karmada-es-edge", &[work("by-hand", manifests)])
    };
    write(&[map("one"), map("two"), namespace.clone()]);
    hub.until_condition("Work", "karmada-es-edge", "by-hand", "Applied", "True");

    write(&[map("one"), json!({"kind": "ConfigMap"}), namespace.clone()]);
    let failure = hub.until_condition("Work", "karmada-es-edge", "by-hand", "Applied", "False");
    assert_eq!(
        failure["message"],
        "manifest 1: the manifest needs an apiVersion, a kind and a name"
    );
    assert!(is_managed(&edge.get("ConfigMap", "by-hand", "two")));

    write(&[map("one"), merged(map("two"), json!({"apiVersion": "v2"})), namespace.clone()]);
    hub.until("Work", "karmada-es-edge", "by-hand", |work| {
        text(&condition(work, "Applied")["message"]).contains("does not serve")
    });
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
    let more =
        json!({"plaintext": [{"operator": "add", "path": "/data/w", "value": noise(600_000)}]});
    hub.pipe(
        "create -n too-large",
        &[override_policy("more", json!({"overrideRules": [{"overriders": more}]}))],
    )
    .ok();
    block_on(
        hub.api("ConfigMap")
            .unwrap()
            .create(&merged(map.clone(), json!({"metadata": {"namespace": ns}}))),
    )
    .unwrap();
    hub.apply(ns, &[policy("huge", &[&map], on(&["edge"]))]);
    let held = hub.until_condition("ResourceBinding", ns, "huge-configmap", "Rendered", "False");
    assert_eq!(held["reason"], "TooLarge");
    hub.until_event(ns, "huge", "ApplyPolicyFailed");
    hub.patch("-n too-large configmap/huge", json!({"data": {"v": "small"}}));
    hub.until_fully_applied(ns, "huge-configmap");
    hub.until("ResourceBinding", ns, "huge-configmap", |binding| {
        condition(binding, "Rendered").is_null()
    });
}
