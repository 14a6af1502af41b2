//! `flotilla unjoin`, and deleting a Cluster.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const ROLE: &str = "karmada-controller-manager:karmada-member1";

/// Puts a ConfigMap in a new namespace on every joined cluster.
fn place<'a>(fleet: &Federation, namespace: &'a str) -> &'a str {
    fleet.hub.deliver(fleet.namespace(namespace), empty_map("map"), json!({}));
    namespace
}

#[test]
fn unjoin_withdraws_what_we_placed_and_nothing_else() {
    let fleet = exclusive_federation(&["member1", "edge"]);
    let (hub, edge) = (&fleet.hub, &fleet.edge);
    let (ours, mixed) = (place(&fleet, "all-ours"), place(&fleet, "mixed"));
    edge.kubectl("-n mixed create configmap local");
    hub.flotilla("unjoin edge", Some(fleet.member1.joining_kubeconfig()))
        .refused_in_one_line("leads to another cluster than edge");
    hub.flotilla("unjoin nobody", None).refused_in_one_line("no cluster is named nobody");
    assert_contains(&hub.unjoin(edge, "--dry-run=true"), "nothing was written");
    assert_contains(&hub.unjoin(edge, "--dry-run --keep-resources"), "the objects of 0 of its");
    assert!(hub.get("Cluster", "", "edge")["metadata"]["deletionTimestamp"].is_null());

    assert_contains(&hub.unjoin(edge, ""), "edge has left");
    assert!(!hub.has("Cluster", "", "edge"));
    assert!(!hub.has("Namespace", "", "karmada-es-edge"));
    hub.until_gone("Secret", "karmada-cluster", "edge");
    hub.until_placed(ours, "map-configmap", "member1");
    assert!(!edge.has("ConfigMap", mixed, "map"));
    assert!(edge.has("ConfigMap", mixed, "local"));
    assert_eq!(edge.get("Namespace", "", mixed)["status"]["phase"], "Active");
    assert!(!edge.has("ClusterRoleBinding", "", "karmada-controller-manager:karmada-edge"));
    edge.until_gone("Namespace", "", ours);
    edge.until_gone("Namespace", "", "karmada-cluster");
    assert!(is_managed(&fleet.member1.get("ConfigMap", ours, "map")));
}

#[test]
fn keep_resources_leaves_everything_unmanaged() {
    let fleet = exclusive_federation(&["member2"]);
    let ns = place(&fleet, "kept");
    let before = fleet.member2.get("ConfigMap", ns, "map");
    fleet.hub.unjoin(&fleet.member2, "--keep-resources");
    let (map, namespace) =
        (fleet.member2.get("ConfigMap", ns, "map"), fleet.member2.get("Namespace", "", ns));
    assert_eq!((uid(&map), text(&namespace["status"]["phase"])), (uid(&before), "Active"));
    assert!(!is_managed(&map) && !is_managed(&namespace));
}

#[test]
fn deleting_the_cluster_withdraws_too_and_another_can_take_its_name() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, ns) = (&fleet.hub, place(&fleet, "swapped"));
    hub.until_fully_applied(ns, "map-configmap");
    hub.kubectl("delete cluster/member1");
    hub.binding(ns, "map-configmap").until_field("/status/aggregatedStatus", Value::Null);
    assert!(!fleet.member1.has("ConfigMap", ns, "map"));
    // The account that the deletion left is still ours to remove.
    assert_contains(&hub.unjoin(&fleet.member1, ""), "member1 has left");
    assert!(!fleet.member1.has("ServiceAccount", "karmada-cluster", "karmada-member1"));

    hub.flotilla("join member1 --wait=2m", Some(fleet.edge.joining_kubeconfig())).ok();
    fleet.edge.until_present("ConfigMap", ns, "map");
    hub.flotilla("unjoin member1 --wait=2m", Some(fleet.edge.joining_kubeconfig())).ok();
}

#[test]
fn an_unreachable_member_can_leave_and_keeps_what_it_has() {
    let fleet = exclusive_federation(&["edge"]);
    let (hub, ns) = (&fleet.hub, place(&fleet, "marooned"));
    fleet.edge.proxy().set_open(false);
    hub.flotilla("unjoin edge --wait=2m", None).says("whatever is still in it stays there");
    assert!(fleet.edge.has("ConfigMap", ns, "map"));
    let lists_it = |event: &Value| {
        event["reason"] == "ObjectsLeftBehind"
            && text(&event["message"]).contains("ConfigMap marooned/map")
    };
    until(|| hub.list("Event", "default").iter().any(lists_it));
    fleet.edge.proxy().set_open(true);
    hub.unjoin(&fleet.edge, "");
}

#[test]
fn a_member_that_refuses_deletions_holds_unjoin_up_until_it_is_forced() {
    let fleet = exclusive_federation(&["member2"]);
    let (hub, member, ns) = (&fleet.hub, &fleet.member2, place(&fleet, "stubborn"));
    let read_only =
        json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch"]}]);
    member.patch("clusterrole/karmada-controller-manager:karmada-member2", read_only);
    let unjoin = |flags| {
        let arguments = format!("unjoin member2 --wait=1s {flags}");
        hub.flotilla(&arguments, Some(member.joining_kubeconfig()))
    };
    let refusal = || unjoin("").refused_in_one_line("member2 is still leaving");
    until_it(refusal, |line| line.contains("is forbidden"));
    assert_contains(&hub.cluster("member2").until_message("Removed", "is forbidden"), "--force");
    unjoin("--force").says("left behind: ConfigMap stubborn/map");
    assert!(member.has("ConfigMap", ns, "map"));
    hub.until_gone("Namespace", "", "karmada-es-member2");
}

#[test]
fn an_account_that_karmadactl_made_goes_with_its_cluster_or_by_force() {
    let fleet = exclusive_federation(&["member1", "member2"]);
    let hub = &fleet.hub;
    let members = [&fleet.member1, &fleet.member2];
    let accounts = members.map(|member| {
        member.object("ServiceAccount", "karmada-cluster", &format!("karmada-{}", member.name))
    });
    for (member, account) in members.iter().zip(&accounts) {
        member.kubectl(&format!("annotate {} flotilla.io/hubs-", account.target()));
    }
    hub.kubectl("delete cluster/member2 --wait=false");
    hub.unjoin(&fleet.member1, "");
    hub.until_gone("Cluster", "", "member2");
    hub.flotilla("unjoin member2", Some(fleet.member2.joining_kubeconfig()))
        .refused_in_one_line("may be another hub's");
    let renamed = folder("unjoin").join("renamed");
    std::fs::copy(fleet.member2.joining_kubeconfig(), &renamed).unwrap();
    Cluster::new(&renamed).kubectl("config rename-context member2 some-cluster");
    hub.flotilla("unjoin member2 --force", Some(&renamed)).refused_in_one_line("--cluster-context");
    hub.unjoin(&fleet.member2, "--force");
    assert!(accounts.iter().all(|account| account.get().is_null()));
}

#[test]
fn force_spares_an_account_that_karmada_also_uses() {
    let fleet = exclusive_federation(&[]);
    let (hub, member) = (&fleet.hub, &fleet.member1);
    let account = || member.get("ServiceAccount", "shared", "karmada-member1");
    member.create_namespace("shared");
    member.kubectl("-n shared create serviceaccount karmada-member1");
    hub.join(member, "--cluster-namespace=shared");
    assert_contains(&hub.unjoin(member, "--force"), "another hub may use them");
    assert!(!account().is_null() && member.has("ClusterRoleBinding", "", ROLE));

    hub.unjoin(member, "--force --cluster-namespace=shared");
    assert!(account().is_null());
}

#[test]
fn unjoin_finds_every_account_of_ours_even_one_half_removed() {
    let fleet = exclusive_federation(&["member1"]);
    let (hub, member) = (&fleet.hub, &fleet.member1);
    for namespace in ["second", "third"] {
        hub.join(member, &format!("--cluster-namespace={namespace}"));
    }
    hub.kubectl("delete cluster/member1");
    member.kubectl("-n third delete serviceaccount/karmada-member1");

    hub.unjoin(member, "");
    for namespace in ["karmada-cluster", "second", "third"] {
        member.until_gone("Namespace", "", namespace);
    }
    for kind in ["ClusterRole", "ClusterRoleBinding"] {
        assert!(!member.has(kind, "", ROLE), "{kind}");
    }
}
