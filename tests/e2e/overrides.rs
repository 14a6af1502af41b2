//! Each member's own version of a manifest.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn overrides_shape_each_copy_and_a_faulty_one_leaves_its_member_as_it_was() {
    const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    let fleet = shared_federation();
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
        member.until("Deployment", ns, "web", |copy| copy["metadata"]["labels"]["site"] == site)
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
    hub.until("OverridePolicy", ns, "broken", |policy| {
        policy["status"] == json!({"matched": 1, "failed": 1})
    });
    until_site(&fleet.edge, "edge");

    hub.kubectl("-n overrides delete op/broken");
    assert_eq!(image(until_site(&fleet.edge, "anywhere")), format!("nginx:1@{DIGEST}"));
    hub.until("ResourceBinding", ns, "web-deployment", |binding| {
        condition(binding, "Rendered").is_null()
    });
}

#[test]
fn a_value_comes_from_a_secret_that_the_author_may_read_and_follows_its_edits() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("override-secret"));
    let edit = json!({"operator": "replace", "path": "/data/password", "value": "${secret.${cluster.name}:base64}"});
    let spec = json!({
        "resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "name": "login"}],
        "overrideRules": [{"overriders": {"plaintext": [edit]}}],
    });
    let naming = |secret| {
        merged(
            override_policy("passwords", spec.clone()),
            json!({"metadata": {"annotations": {"flotilla.io/secret": secret}}}),
        )
    };
    hub.kubectl(&format!(
        "-n {ns} create role author --verb=create,update --resource=secrets,overridepolicies"
    ));
    hub.kubectl(&format!("-n {ns} create rolebinding author --role=author --user=author"));
    until(|| {
        hub.try_kubectl(&format!("auth can-i create op -n {ns} --as=author")).status.success()
    });
    hub.pipe(&format!("create -n {ns} --as=author"), &[naming("passwords")])
        .refused("may read the Secret");
    hub.pipe(&format!("create -n {ns}"), &[naming("other/passwords")]).refused("must be NAME");

    hub.apply(ns, &[naming("passwords")]);
    hub.apply(
        ns,
        &with_policy(
            secret("login", "none"),
            merged(on(&["member1", "edge"]), json!({"dependentOverrides": ["passwords"]})),
        ),
    );
    assert_contains(&hub.until_event(ns, "login", "ApplyOverridePolicyFailed"), "does not exist");
    hub.kubectl(&format!("-n {ns} create secret generic passwords --from-literal=member1=first-word --from-literal=edge=second-word"));
    for (member, password) in [(&fleet.member1, "first-word"), (&fleet.edge, "second-word")] {
        member.until_present("Secret", ns, "login");
        assert_eq!(member.secret(ns, "login", "password"), password);
        assert!(member.get("Secret", ns, "passwords").is_null());
    }
    hub.patch(&format!("-n {ns} secret/passwords"), json!({"stringData": {"edge": "third-word"}}));
    until(|| fleet.edge.secret(ns, "login", "password") == "third-word");
}
