//! Data goes only when its own template is deleted, or when somebody purges it.

use serde_json::json;

use crate::harness::{manifests::*, *};

const CLAIM: &str = "PersistentVolumeClaim";

/// Waits until a binding says that a copy stays for its data, and returns the message.
#[track_caller]
fn until_retained(hub: &HubClient, namespace: &str, binding: &str) -> String {
    let retained = hub.until_condition("ResourceBinding", namespace, binding, "Withdrawn", "False");
    text(&retained["message"]).into()
}

#[test]
fn a_bound_claim_outlives_its_workload_and_its_placement_until_it_is_purged_or_deleted() {
    const BINDING: &str = "files-persistentvolumeclaim";
    let fleet = shared_federation();
    let (hub, edge, other, ns) =
        (&fleet.hub, &fleet.edge, &fleet.member1, fleet.namespace("volumes"));
    let app = with_policy(
        mounting(deployment("app", 0), "files"),
        with_dependencies_on(&["edge", "member1"]),
    );
    hub.apply(ns, &[&[claim("files")], &app[..]].concat());
    [edge, other]
        .iter()
        .for_each(|member| member.set_status(CLAIM, ns, "files", json!({"phase": "Bound"})));
    let original = edge.get(CLAIM, ns, "files");
    let purge = |arguments: &str| run(hub.cli(&format!("purge -n volumes {arguments}")), "");
    purge("-C edge pvc/files").refused_in_one_line("is not left over in edge");

    hub.kubectl("-n volumes delete deploy/app");
    hub.until("ResourceBinding", ns, BINDING, |binding| {
        text(&condition(binding, "Withdrawn")["message"])
            .starts_with("it stays in edge, member1, because it is bound")
    });
    assert_eq!(edge.get(CLAIM, ns, "files"), original);
    let status = run(hub.cli("status -n volumes"), "").ok();
    assert_contains(&run(hub.cli("explain -n volumes pvc/files"), "").ok(), "flotilla purge");
    assert!(status.contains("Retained") && status.contains("flotilla purge"), "{status}");

    assert_contains(
        &purge("-C member1 --all --dry-run").ok(),
        "volumes/files would be deleted from member1",
    );
    assert_contains(&purge("-C member1 pvc/files").ok(), "will be deleted");
    other.until_gone(CLAIM, ns, "files");

    // Choosing the cluster again resumes the same claim.
    hub.apply(ns, &app);
    hub.until("ResourceBinding", ns, BINDING, |binding| condition(binding, "Withdrawn").is_null());
    hub.until_fully_applied(ns, BINDING);
    assert_eq!(uid(&edge.get(CLAIM, ns, "files")), uid(&original));

    hub.kubectl("-n volumes delete deploy/app");
    until_retained(hub, ns, BINDING);
    hub.kubectl("-n volumes delete pvc/files");
    edge.until_gone(CLAIM, ns, "files");
}

#[test]
fn an_unlisted_operators_database_is_known_by_its_finalizer_or_its_claim() {
    const GROUP: &str = "databases.test";
    const KIND: &str = "Widget.databases.test";
    let fleet = shared_federation();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("databases"));
    fleet.define(&[widget_crd(GROUP)], &["edge", "member1"]);
    let names = ["guarded", "owner", "plain"];
    hub.apply(ns, &[policy_for_all(&widget(GROUP, ""), on(&["edge"]))]);
    hub.apply(ns, &names.map(|name| widget(GROUP, name)));
    let [_, owner, _] = names.map(|name| edge.until_present(KIND, ns, name));
    let finalizers = |names| json!({"metadata": {"finalizers": names}});
    edge.patch(
        "-n databases widgets.databases.test/guarded",
        finalizers(json!(["databases.test/drop"])),
    );
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Widget", "name": "owner", "uid": uid(&owner)});
    edge.apply(ns, &[merged(claim("disk"), json!({"metadata": {"ownerReferences": [reference]}}))]);
    edge.set_status(CLAIM, ns, "disk", json!({"phase": "Bound"}));
    for name in ["guarded", "owner"] {
        let (works, work) = Hub::work_key("edge", "Widget", ns, name);
        hub.until_condition("Work", &works, &work, "HoldsData", "True");
    }

    let elsewhere = policy_for_all(&widget(GROUP, ""), on(&["member1"]));
    let plan = run(hub.cli("plan -n databases -f -"), &elsewhere.to_string()).stdout;
    assert_contains(&plan, "1 to delete, 2 to retain");
    hub.apply(ns, &[elsewhere]);
    edge.until_gone(KIND, ns, "plain");
    assert_contains(
        &until_retained(hub, ns, "guarded-widget"),
        "the finalizer databases.test/drop",
    );
    assert_contains(&until_retained(hub, ns, "owner-widget"), "it owns volume claims");
    edge.patch("-n databases widgets.databases.test/guarded", finalizers(json!(null)));
    hub.kubectl("-n databases delete widgets.databases.test/owner");
    edge.until_gone(KIND, ns, "owner");
    assert!(is_managed(&edge.get(KIND, ns, "guarded")));
}

#[test]
fn a_cluster_that_leaves_keeps_its_data_and_all_that_this_needs() {
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("departed"));
    let db = with_container(
        stateful_set("db", 1),
        json!({"envFrom": [{"secretRef": {"name": "login"}}]}),
    );
    let objects = [db, secret("login", "x"), service("db"), config_map("unrelated", json!({}))];
    hub.apply(ns, &[&objects[..], &[policy("all", &objects.each_ref(), json!({}))]].concat());
    for binding in ["db-statefulset", "login-secret", "db-service", "unrelated-configmap"] {
        hub.until_fully_applied(ns, binding);
    }

    let said = hub.unjoin(member, "");
    assert_contains(&said, "stays, unmanaged: StatefulSet departed/db, which holds data");
    assert_contains(
        &said,
        "stays, unmanaged: Secret departed/login, which StatefulSet departed/db needs",
    );
    for (kind, name) in [("StatefulSet", "db"), ("Secret", "login"), ("Service", "db")] {
        let left = member.get(kind, ns, name);
        assert!(left.is_object() && !is_managed(&left), "{kind}: {left}");
    }
    assert!(member.get("ConfigMap", ns, "unrelated").is_null());
}

#[test]
fn a_deleted_execution_namespace_comes_back_although_it_held_a_retained_copy() {
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("space"));
    let app =
        with_policy(mounting(deployment("app", 0), "files"), with_dependencies_on(&["member2"]));
    let [kept, dropped] = ["kept", "dropped"].map(|name| config_map(name, json!({})));
    let maps = policy("maps", &[&kept, &dropped], json!({}));
    hub.apply(ns, &[&[claim("files"), kept, dropped, maps], &app[..]].concat());
    member.set_status(CLAIM, ns, "files", json!({"phase": "Bound"}));
    member.until_present("ConfigMap", ns, "dropped");
    hub.kubectl("-n space delete deploy/app");
    until_retained(hub, ns, "files-persistentvolumeclaim");

    hub.kubectl("delete namespace karmada-es-member2 --wait=false");
    let (works, work) = Hub::work_key("member2", "ConfigMap", ns, "dropped");
    hub.until_gone("Work", &works, &work);
    hub.kubectl("-n space delete configmap/dropped");
    hub.patch("-n space configmap/kept", json!({"data": {"after": "yes"}}));
    member.until("ConfigMap", ns, "kept", |map| map["data"]["after"] == "yes");
    member.until_gone("ConfigMap", ns, "dropped");
    let left = member.get(CLAIM, ns, "files");
    assert!(left.is_object() && !is_managed(&left), "{left}");
}
