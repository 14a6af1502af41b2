//! Each member's own version of a manifest.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn overrides_shape_each_copy_and_a_faulty_one_leaves_its_member_as_it_was() {
    const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    let fleet = fleet();
    let (hub, ns) = (&fleet.hub, fleet.namespace("overrides"));
    let web = with_container(deployment("web", 0), json!({"image": format!("nginx:1@{DIGEST}")}));
    let rule = |overriders| json!({"overrideRules": [{"overriders": overriders}]});
    let label = |value| json!({"labelsOverrider": [{"operator": "add", "value": {"site": value}}]});
    let mut global = override_policy(ns, rule(label("anywhere")));
    global["kind"] = "ClusterOverridePolicy".into();
    global["spec"]["resourceSelectors"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": ns}]);
    let mirror = json!([{"component": "Registry", "operator": "replace", "value": "${cluster.region:-far}.example.com"}]);
    let local = override_policy(
        "sites",
        rule(merged(label("${cluster.name}"), json!({"imageOverrider": mirror}))),
    );
    let local =
        merged(local, json!({"metadata": {"annotations": {"flotilla.io/variables": "true"}}}));
    hub.apply(ns, &[[local, global], with_policy(web, on(&["member1", "edge"]))].concat());
    let until_site = |member: &Member, site: &str| {
        member.until("Deployment", ns, "web", |it| it["metadata"]["labels"]["site"] == site)
    };
    let image = |copy: Value| copy["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    assert_eq!(
        image(until_site(&fleet.member1, "member1")),
        format!("eu.example.com/nginx:1@{DIGEST}")
    );
    assert_eq!(image(until_site(&fleet.edge, "edge")), format!("far.example.com/nginx:1@{DIGEST}"));

    let broken = json!({"targetCluster": {"clusterNames": ["edge"]}, "overriders": {"plaintext": [{"path": "/spec/absent/x", "operator": "add", "value": 1}]}});
    hub.apply(ns, &[override_policy("broken", json!({"overrideRules": [broken]}))]);
    let fault = hub.until_condition("ResourceBinding", ns, "web-deployment", "Rendered", "False");
    for part in ["OverridePolicy broken", "/spec/absent", "edge"] {
        assert_contains(text(&fault["message"]), part);
    }
    hub.kubectl("-n overrides delete op/sites");
    until_site(&fleet.member1, "anywhere");
    hub.until("OverridePolicy", ns, "broken", |it| {
        it["status"] == json!({"matched": 1, "failed": 1})
    });
    until_site(&fleet.edge, "edge");

    hub.kubectl("-n overrides delete op/broken");
    assert_eq!(image(until_site(&fleet.edge, "anywhere")), format!("nginx:1@{DIGEST}"));
    hub.until("ResourceBinding", ns, "web-deployment", |it| condition(it, "Rendered").is_null());
}
