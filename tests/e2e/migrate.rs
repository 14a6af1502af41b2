//! `flotilla migrate`, from an apiserver that holds what Karmada would have left.

mod karmada;

use serde_json::{Value, json};

use self::karmada::{Karmada, NAMESPACE};
use crate::harness::{manifests::*, *};

#[test]
fn a_federation_moves_over_in_place_or_not_at_all() {
    let fleet = exclusive_federation(&[]);
    let (hub, members) = (&fleet.hub, [&fleet.member1, &fleet.edge]);
    let karmada = Karmada::with_shop_on(&fleet, members);
    let migrate = |flags: &str| {
        let from = karmada.kubeconfig.display();
        hub.run_cli(&format!("migrate --from-kubeconfig={from} {flags}"))
    };
    let copies = || {
        let kinds = ["Deployment", "Job", "ConfigMap", "ResourceQuota"];
        let all = members
            .iter()
            .flat_map(|member| kinds.iter().flat_map(|kind| member.list(kind, NAMESPACE)));
        Vec::from_iter(all.map(|copy| json!([copy["metadata"]["uid"], copy["spec"], copy["data"]])))
    };
    let before = copies();

    let controller = karmada.watch_works();
    migrate("--accept-differences").refused("Karmada is still at work");
    let listed = migrate("--dry-run").ok();
    let lines = [
        "Deployment moving/web in edge=4 member1=1",
        "Secret karmada-cluster/edge\n",
        "Novelty moving/web: Flotilla does not have this kind",
        "FederatedHPA moving/web\n",
        "MultiClusterService moving/web\n",
        "MultiClusterIngress moving/web\n",
        "ResourceRegistry moving-pod\n",
        "No cluster would change.",
        "Karmada is still at work",
    ];
    assert_contains_all(&listed, &lines);
    drop(controller);

    // Both this and the next refusal come before any write.
    hub.apply("default", &[config_map("shared", json!({"by": "the hub"}))]);
    let clash = migrate("--accept-differences");
    assert_contains(&clash.stdout, "under these names:\n  ConfigMap default/shared\n\n");
    clash.refused("nothing was written");
    hub.kubectl("delete configmap/shared");
    let label = cluster_wide(overriding("extra", adding_label("by", "hub")));
    hub.apply("", &[label, evicting("extra", "member1")]);
    let differing = migrate("");
    let moved = "Deployment moving/web: edge=4 member1=1 -> edge=5\n  update in edge";
    assert_contains_all(&differing.stdout, &[moved, "+    by: hub"]);
    differing.refused("--accept-differences");
    hub.kubectl("delete cop/extra clustertaintpolicy/extra");
    assert!(hub.list("Cluster", "").is_empty() && !hub.has("Namespace", "", NAMESPACE));

    // One run stops before the placements, and the hub leaves the copies alone.
    let writes = karmada.all_writes();
    fleet.edge.proxy().set_open(false);
    migrate("--accept-differences --wait=3s").refused("not Ready in the hub: edge");
    hub.object("PropagationPolicy", NAMESPACE, "all").until_field("/status/matched", 2);
    assert!(hub.list("ResourceBinding", NAMESPACE).is_empty());
    fleet.edge.proxy().set_open(true);
    for name in ["edge", "member1"] {
        hub.cluster(name).until_condition("Ready", "True");
    }
    for kind in ["PropagationPolicy", "OverridePolicy"] {
        until(|| hub.list(kind, NAMESPACE).iter().all(|policy| policy["status"].is_object()));
    }

    // The next stops when it has released some. The Pull cluster's agent is still to come.
    let (obstacle, without_ship) =
        (refusal("web", "UPDATE", "deployments"), "--accept-differences --allow-unready --wait=1s");
    hub.apply("", &obstacle);
    let web = hub.object("Deployment", NAMESPACE, "web");
    until(|| web.try_edit().is_err());
    migrate(without_ship).refused("cannot release Deployment moving/web");
    hub.pipe("delete", &obstacle).ok();
    until(|| web.try_edit().is_ok());
    let is_due = |work: &Value| {
        work["metadata"]["namespace"] != "karmada-es-ship"
            && work["spec"]["suspendDispatching"] != true
    };
    let is_applied = |work: Value| condition(&work, "Applied")["status"] == "True";
    until(|| hub.list("Work", "").into_iter().filter(is_due).all(is_applied));
    let finished = migrate(without_ship).ok();
    assert_contains(&finished, "left out ClusterTaintPolicy down");
    assert_contains(&finished, "The hub has taken over");
    assert_eq!(karmada.all_writes(), writes);
    assert_eq!(hub.get("Cluster", "", "ship")["spec"]["syncMode"], "Pull");

    for (kind, name) in [("Deployment", "web"), ("Job", "load")] {
        let template = hub.get(kind, NAMESPACE, name);
        let is_current = |copy: &Value| {
            copy["metadata"]["annotations"]["resourcetemplate.karmada.io/uid"] == uid(&template)
        };
        members.iter().for_each(|member| drop(member.until(kind, NAMESPACE, name, is_current)));
    }
    assert_eq!(copies(), before);
    // A better policy came later, and the claim stays where it was.
    assert_eq!(web.get()["metadata"]["annotations"]["propagationpolicy.karmada.io/name"], "all");
    let owners = &hub.get("Secret", "karmada-cluster", "edge")["metadata"]["ownerReferences"];
    assert_eq!(owners[0]["uid"], uid(&hub.get("Cluster", "", "edge")));

    // The template's manager is still the user's, and what Karmada wrote in a member can be removed.
    hub.pipe("apply --server-side -n moving", &[with_image(deployment("web", 5), "nginx:2")]).ok();
    let edited = fleet.edge.until("Deployment", NAMESPACE, "web", |copy| {
        container(copy)["image"] == "mirror.test/nginx:2"
    });
    assert!(container(&edited)["env"].is_null());
    assert_eq!(edited["spec"]["replicas"], 4);

    let share = json!([{"clusterName": "member1", "hard": {"secrets": "7"}}]);
    hub.patch(
        "-n moving federatedresourcequota/share",
        json!({"spec": {"staticAssignments": share}}),
    );
    fleet
        .member1
        .object("ResourceQuota", NAMESPACE, "share")
        .until_field("/spec/hard/secrets", "7");

    // What a Lazy policy held back stays so until the template is edited.
    assert!(!fleet.edge.has("ConfigMap", NAMESPACE, "lazy"));
    hub.patch("-n moving configmap/lazy", json!({"data": {"edited": "yes"}}));
    fleet.edge.until_present("ConfigMap", NAMESPACE, "lazy");

    // A suspended copy was never applied, and still goes with its template, for good.
    hub.kubectl("-n moving delete configmap/paused");
    fleet.member1.until_gone("ConfigMap", NAMESPACE, "paused");
    migrate("").refused("Namespace moving in ship");
    hub.kubectl("delete cluster/ship");
    let said = until_it(|| migrate("").stdout, |said| !said.is_empty());
    assert_contains(&said, "nothing is left to do");

    hub.kubectl("delete namespace/moving configmap/shared resourceregistries/moving-pod");
    members.iter().for_each(|member| member.until_gone("Namespace", "", NAMESPACE));
}
