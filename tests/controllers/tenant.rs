use flotilla_harness::{assert_contains, manifests::*, until, until_it};
use flotilla_hub::controllers::tenant as controller;
use serde_json::{Value, json};

use crate::environment::run;

#[test]
fn an_invalid_tenant_or_a_second_claim_is_refused_and_a_deletion_warns() {
    let hub = run(&[]);
    let create = |spec| {
        hub.pipe(
            "create --dry-run=server --validate=false",
            &[with_spec(tenant("second", &["a"]), spec)],
        )
    };
    for (spec, expected) in [
        (
            json!({"clusters": {"clusterName": ["a"]}}),
            r#"unknown field "spec.clusters.clusterName""#,
        ),
        (json!({"clusters": {"clusterNames": []}}), "would match every cluster"),
        (json!({"clusters": {"labelSelector": {}}}), "would match every cluster"),
        (json!({"namespaces": []}), "spec.namespaces"),
        (json!({"namespaces": ["Orders"]}), "spec.namespaces[0]"),
        (json!({"namespaces": ["karmada-es-a"]}), "begins with kube- or karmada-"),
        (json!({"groups": [{"name": "all", "role": "owner"}]}), "spec.groups[0].role"),
        (json!({"groups": [{"name": "system:authenticated", "role": "view"}]}), "spec.groups"),
    ] {
        create(spec).refused(expected);
    }
    hub.create("", &[tenant("first", &["a"])]);
    let claim = || create(json!({"namespaces": ["first"]})).stderr;
    until_it(claim, |error| error.contains("first belongs to the Tenant first"));
    create(json!({})).ok();
    assert_contains(
        &hub.try_kubectl("delete tenant/first").stderr,
        "the policies in first are no longer confined",
    );
}

#[test]
fn a_groups_rights_follow_the_tenant_and_its_clusters_labels_and_go_with_it() {
    let hub = run(&[controller::register]);
    ["lyon", "ohio"].iter().for_each(|name| hub.add_cluster(name));
    hub.kubectl("label cluster/lyon region=eu");
    let groups = json!([{"name": "devs", "role": "edit"}, {"name": "support", "role": "view"}]);
    let mut cafe = with_spec(tenant("cafe", &[]), json!({"groups": groups}));
    cafe["spec"]["clusters"] = json!({"labelSelector": {"matchLabels": {"region": "eu"}}});
    hub.create("", &[cafe]);
    let (ns, status) = (hub.namespace("cafe"), hub.object("Tenant", "", "cafe"));
    status.until_field("/status/clusters", json!([{"name": "lyon", "labels": {"region": "eu"}}]));
    let role = hub.object("ClusterRole", "", "flotilla:tenant:cafe");
    role.until_field("/rules/2/resourceNames", json!(["lyon"]));
    let editors = hub.object("RoleBinding", ns, "flotilla:tenant:edit");
    let first = editors.until_field("/subjects/0/name", "devs");
    hub.kubectl("-n cafe delete rolebinding/flotilla:tenant:edit");
    editors.until(|own| {
        own["metadata"]["uid"].is_string() && own["metadata"]["uid"] != first["metadata"]["uid"]
    });
    let in_member = |cluster| hub.work(cluster, "RoleBinding", ns, "flotilla:tenant:view");
    in_member("lyon").until_field("/spec/workload/manifests/2/subjects", first["subjects"].clone());

    hub.kubectl("label cluster/lyon region-");
    in_member("lyon").until_deleting();
    status.until_message("Ready", "matches no cluster");
    role.until_field("/rules/2", Value::Null);
    hub.kubectl("label cluster/ohio region=eu");
    in_member("ohio").until_present();
    drop(hub);

    run(&[]).kubectl("delete tenant/cafe");
    let hub = run(&[controller::register]);
    for kind in ["ClusterRole", "ClusterRoleBinding"] {
        hub.until_gone(kind, "", "flotilla:tenant:cafe");
    }
    until(|| hub.count("RoleBinding", ns) == 0);
}
