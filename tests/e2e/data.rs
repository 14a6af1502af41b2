//! Data goes only when its own template is deleted, or when somebody purges it.

use serde_json::json;

use crate::harness::{manifests::*, *};

const CLAIM: &str = "PersistentVolumeClaim";

#[test]
fn a_bound_claim_outlives_its_workload_and_its_placement_until_it_is_purged_or_deleted() {
    const BINDING: &str = "files-persistentvolumeclaim";
    let fleet = shared_federation();
    let (hub, edge, other, ns) =
        (&fleet.hub, &fleet.edge, &fleet.member1, fleet.namespace("volumes"));
    let (app, spec) =
        (mounting(deployment("app", 0), "files"), with_dependencies_on(&["edge", "member1"]));
    hub.propagate_after(ns, &[claim("files")], app.clone(), spec.clone());
    for member in [edge, other] {
        member.set_status(CLAIM, ns, "files", json!({"phase": "Bound"}));
    }
    let original = edge.get(CLAIM, ns, "files");
    let purge = |arguments: &str| hub.run_cli(&format!("purge -n volumes {arguments}"));
    purge("-C edge pvc/files").refused_in_one_line("is not left over in edge");

    hub.kubectl("-n volumes delete deploy/app");
    hub.binding(ns, BINDING).until(|binding| {
        text(&condition(binding, "Withdrawn")["message"])
            .starts_with("it stays in edge, member1, because it is bound")
    });
    assert_eq!(edge.get(CLAIM, ns, "files"), original);
    let status = hub.run_cli("status -n volumes").ok();
    hub.run_cli("explain -n volumes pvc/files").says("flotilla purge");
    assert!(status.contains("Retained") && status.contains("flotilla purge"), "{status}");

    purge("-C member1 --all --dry-run").says("volumes/files would be deleted from member1");
    purge("-C member1 pvc/files").says("will be deleted");
    other.until_gone(CLAIM, ns, "files");

    // Choosing the cluster again resumes the same claim.
    hub.propagate(ns, app, spec);
    hub.binding(ns, BINDING).until_no_condition("Withdrawn");
    hub.until_fully_applied(ns, BINDING);
    assert_eq!(uid(&edge.get(CLAIM, ns, "files")), uid(&original));

    hub.kubectl("-n volumes delete deploy/app");
    hub.binding(ns, BINDING).until_condition("Withdrawn", "False");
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
    let guarded = "-n databases widgets.databases.test/guarded";
    edge.set_finalizers(guarded, &["databases.test/drop"]);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Widget", "name": "owner", "uid": uid(&owner)});
    edge.apply(ns, &[merged(claim("disk"), json!({"metadata": {"ownerReferences": [reference]}}))]);
    edge.set_status(CLAIM, ns, "disk", json!({"phase": "Bound"}));
    for name in ["guarded", "owner"] {
        hub.work("edge", "Widget", ns, name).until_condition("HoldsData", "True");
    }

    let elsewhere = policy_for_all(&widget(GROUP, ""), on(&["member1"]));
    let plan = run(hub.cli("plan -n databases -f -"), &elsewhere.to_string()).stdout;
    assert_contains(&plan, "1 to delete, 2 to retain");
    hub.apply(ns, &[elsewhere]);
    edge.until_gone(KIND, ns, "plain");
    hub.binding(ns, "guarded-widget").until_false("Withdrawn", "the finalizer databases.test/drop");
    hub.binding(ns, "owner-widget").until_false("Withdrawn", "it owns volume claims");
    edge.set_finalizers(guarded, &[]);
    hub.kubectl("-n databases delete widgets.databases.test/owner");
    edge.until_gone(KIND, ns, "owner");
    assert!(is_managed(&edge.get(KIND, ns, "guarded")));
}

#[test]
fn a_cluster_that_leaves_keeps_its_data_and_all_that_this_needs() {
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("departed"));
    let db = reading_secret(stateful_set("db", 1), "login");
    let objects = [db, secret("login", "x"), service("db"), empty_map("unrelated")];
    hub.deliver_all(ns, "all", &objects, json!({}));

    let said = hub.unjoin(member, "");
    assert_contains(&said, "stays, unmanaged: StatefulSet departed/db, which holds data");
    let needed = "stays, unmanaged: Secret departed/login, which StatefulSet departed/db needs";
    assert_contains(&said, needed);
    for (kind, name) in [("StatefulSet", "db"), ("Secret", "login"), ("Service", "db")] {
        let left = member.get(kind, ns, name);
        assert!(left.is_object() && !is_managed(&left), "{kind}: {left}");
    }
    assert!(!member.has("ConfigMap", ns, "unrelated"));
}

#[test]
fn a_deleted_execution_namespace_comes_back_although_it_held_a_retained_copy() {
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, fleet.namespace("space"));
    let app = mounting(deployment("app", 0), "files");
    let [kept, dropped] = ["kept", "dropped"].map(empty_map);
    let maps = policy("maps", &[&kept, &dropped], json!({}));
    let others = [claim("files"), kept, dropped, maps];
    hub.propagate_after(ns, &others, app, with_dependencies_on(&["member2"]));
    member.set_status(CLAIM, ns, "files", json!({"phase": "Bound"}));
    member.until_present("ConfigMap", ns, "dropped");
    hub.kubectl("-n space delete deploy/app");
    hub.binding(ns, "files-persistentvolumeclaim").until_condition("Withdrawn", "False");

    hub.kubectl("delete namespace karmada-es-member2 --wait=false");
    hub.work("member2", "ConfigMap", ns, "dropped").until_gone();
    hub.kubectl("-n space delete configmap/dropped");
    hub.patch("-n space configmap/kept", json!({"data": {"after": "yes"}}));
    member.object("ConfigMap", ns, "kept").until_field("/data/after", "yes");
    member.until_gone("ConfigMap", ns, "dropped");
    let left = member.get(CLAIM, ns, "files");
    assert!(left.is_object() && !is_managed(&left), "{left}");
}
