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
        run(hub.cli(&format!("migrate --from-kubeconfig={from} {flags}")), "")
    };
    let copies = || {
        let kinds = ["Deployment", "Job", "ConfigMap"];
        let all = members
            .iter()
            .flat_map(|member| kinds.iter().flat_map(|kind| member.list(kind, NAMESPACE)));
        Vec::from_iter(all.map(|copy| json!([copy["metadata"]["uid"], copy["spec"], copy["data"]])))
    };
    let before = copies();

    let controller = karmada.watch_works();
    migrate("--accept-differences").refused("Karmada is still at work");
    let listed = migrate("--dry-run").ok();
    for expected in [
        "Deployment moving/web in edge=4 member1=1",
        "Secret karmada-cluster/edge\n",
        "FederatedHPA moving/web: Flotilla does not have this kind",
        "No cluster would change.",
        "Karmada is still at work",
    ] {
        assert_contains(&listed, expected);
    }
    drop(controller);

    // Both this and the next refusal come before any write.
    hub.apply("default", &[config_map("shared", json!({"by": "the hub"}))]);
    let clash = migrate("--accept-differences");
    assert_contains(&clash.stdout, "under these names:\n  ConfigMap default/shared\n\n");
    clash.refused("nothing was written");
    hub.kubectl("delete configmap/shared");
    let extra = json!({"overrideRules": [{"overriders": {"labelsOverrider": [{"operator": "add", "value": {"by": "hub"}}]}}]});
    hub.apply(
        "",
        &[merged(override_policy("extra", extra), json!({"kind": "ClusterOverridePolicy"}))],
    );
    let always = json!([{"conditionType": "Ready", "operator": "In", "statusValues": ["True"]}]);
    let spec = json!({"targetClusters": {"clusterNames": ["member1"]}, "taints": [{"key": "own", "effect": "NoExecute"}], "addOnConditions": always});
    hub.apply("", &[json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "extra"}, "spec": spec})]);
    let differing = migrate("");
    assert_contains(
        &differing.stdout,
        "Deployment moving/web: edge=4 member1=1 -> edge=5\n  update in edge",
    );
    assert_contains(&differing.stdout, "+    by: hub");
    differing.refused("--accept-differences");
    hub.kubectl("delete cop/extra clustertaintpolicy/extra");
    assert!(hub.list("Cluster", "").is_empty() && hub.get("Namespace", "", NAMESPACE).is_null());

    // One run stops before the placements, and the hub leaves the copies alone.
    let writes = karmada.all_writes();
    fleet.edge.proxy().set_open(false);
    migrate("--accept-differences --wait=3s").refused("not Ready in the hub: edge");
    hub.until("PropagationPolicy", NAMESPACE, "all", |policy| policy["status"]["matched"] == 2);
    assert!(hub.list("ResourceBinding", NAMESPACE).is_empty());
    fleet.edge.proxy().set_open(true);
    for name in ["edge", "member1"] {
        hub.until_condition("Cluster", "", name, "Ready", "True");
    }
    until(|| {
        ["PropagationPolicy", "OverridePolicy"]
            .iter()
            .flat_map(|kind| hub.list(kind, NAMESPACE))
            .all(|policy| policy["status"].is_object())
    });

    // The next stops when it has released some. The Pull cluster's agent is still to come.
    let (obstacle, without_ship) =
        (refusal("web", "UPDATE", "deployments"), "--accept-differences --allow-unready --wait=1s");
    hub.apply("", &obstacle);
    until(|| !hub.try_kubectl("-n moving label deploy/web a=b --dry-run=server").status.success());
    migrate(without_ship).refused("cannot release Deployment moving/web");
    hub.pipe("delete", &obstacle).ok();
    until(|| hub.try_kubectl("-n moving label deploy/web a=b --dry-run=server").status.success());
    let is_due = |work: &Value| {
        work["metadata"]["namespace"] != "karmada-es-ship"
            && work["spec"]["suspendDispatching"] != true
    };
    until(|| {
        hub.list("Work", "")
            .iter()
            .filter(|work| is_due(work))
            .all(|work| condition(work, "Applied")["status"] == "True")
    });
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
    assert_eq!(
        hub.get("Deployment", NAMESPACE, "web")["metadata"]["annotations"]["propagationpolicy.karmada.io/name"],
        "all"
    );
    assert_eq!(
        hub.get("Secret", "karmada-cluster", "edge")["metadata"]["ownerReferences"][0]["uid"],
        uid(&hub.get("Cluster", "", "edge"))
    );

    // The template's manager is still the user's, and what Karmada wrote in a member can be removed.
    hub.pipe(
        "apply --server-side -n moving",
        &[with_container(deployment("web", 5), json!({"image": "nginx:2"}))],
    )
    .ok();
    let container =
        |deployment: &Value| deployment["spec"]["template"]["spec"]["containers"][0].clone();
    let edited = fleet.edge.until("Deployment", NAMESPACE, "web", |copy| {
        container(copy)["image"] == "mirror.test/nginx:2"
    });
    assert_eq!(
        (&container(&edited)["env"], &edited["spec"]["replicas"]),
        (&Value::Null, &json!(4))
    );

    // What a Lazy policy held back stays so until the template is edited.
    assert!(fleet.edge.get("ConfigMap", NAMESPACE, "lazy").is_null());
    hub.patch("-n moving configmap/lazy", json!({"data": {"edited": "yes"}}));
    fleet.edge.until_present("ConfigMap", NAMESPACE, "lazy");

    // A suspended copy was never applied, and still goes with its template, for good.
    hub.kubectl("-n moving delete configmap/paused");
    fleet.member1.until_gone("ConfigMap", NAMESPACE, "paused");
    migrate("").refused("Namespace moving in ship");
    hub.kubectl("delete cluster/ship");
    assert_contains(
        &until_it(|| migrate("").stdout, |said| !said.is_empty()),
        "nothing is left to do",
    );

    hub.kubectl("delete namespace/moving configmap/shared");
    members.iter().for_each(|member| member.until_gone("Namespace", "", NAMESPACE));
}
