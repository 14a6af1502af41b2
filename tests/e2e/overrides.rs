//! Each member's own version of a manifest.

use serde_json::json;

use crate::harness::{manifests::*, *};

#[test]
fn overrides_shape_each_copy_and_a_faulty_one_leaves_its_member_as_it_was() {
    const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("overrides"));
    let web = with_container(deployment("web", 0), json!({"image": format!("nginx:1@{DIGEST}")}));
    let deployments = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": ns});
    let global =
        selecting(cluster_wide(overriding(ns, adding_label("site", "anywhere"))), deployments);
    let mirror = json!([{"component": "Registry", "operator": "replace", "value": "${cluster.region:-far}.example.com"}]);
    let sites = merged(adding_label("site", "${cluster.name}"), json!({"imageOverrider": mirror}));
    let local = annotated(overriding("sites", sites), json!({"flotilla.io/variables": "true"}));
    hub.propagate_after(ns, &[local, global], web, on(&["member1", "edge"]));
    // Returns the copy's image.
    let until_site = |member: &Member, site: &str| {
        let copy =
            member.object("Deployment", ns, "web").until_field("/metadata/labels/site", site);
        container(&copy)["image"].clone()
    };
    assert_eq!(until_site(&fleet.member1, "member1"), format!("eu.example.com/nginx:1@{DIGEST}"));
    assert_eq!(until_site(&fleet.edge, "edge"), format!("far.example.com/nginx:1@{DIGEST}"));

    hub.apply(ns, &[overriding_in("edge", "broken", plaintext("add", "/spec/absent/x", 1))]);
    let fault = hub.binding(ns, "web-deployment").until_condition("Rendered", "False");
    let parts = ["OverridePolicy broken", "/spec/absent", "edge"];
    assert_contains_all(text(&fault["message"]), &parts);
    hub.kubectl("-n overrides delete op/sites");
    until_site(&fleet.member1, "anywhere");
    hub.object("OverridePolicy", ns, "broken").until_field("/status/failed", 1);
    until_site(&fleet.edge, "edge");

    hub.kubectl("-n overrides delete op/broken");
    assert_eq!(until_site(&fleet.edge, "anywhere"), format!("nginx:1@{DIGEST}"));
    hub.binding(ns, "web-deployment").until_no_condition("Rendered");
}

#[test]
fn a_value_comes_from_a_secret_that_the_author_may_read_and_follows_its_edits() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("override-secret"));
    let edit = plaintext("replace", "/data/password", "${secret.${cluster.name}:base64}");
    let login = json!({"apiVersion": "v1", "kind": "Secret", "name": "login"});
    let passwords = selecting(overriding("passwords", edit), login);
    let naming = |secret| annotated(passwords.clone(), json!({"flotilla.io/secret": secret}));
    hub.grant(ns, "author", &["create", "update"], &["OverridePolicy", "Secret"]);
    hub.pipe(&format!("create -n {ns} --as=author"), &[naming("passwords")])
        .refused("may read the Secret");
    hub.pipe(&format!("create -n {ns}"), &[naming("other/passwords")]).refused("must be NAME");

    hub.apply(ns, &[naming("passwords")]);
    let waiting = merged(on(&["member1", "edge"]), json!({"dependentOverrides": ["passwords"]}));
    hub.propagate(ns, secret("login", "none"), waiting);
    hub.until_warning(ns, "login", "ApplyOverridePolicyFailed", "does not exist");
    hub.kubectl(&format!("-n {ns} create secret generic passwords --from-literal=member1=first-word --from-literal=edge=second-word"));
    for (member, password) in [(&fleet.member1, "first-word"), (&fleet.edge, "second-word")] {
        member.until_present("Secret", ns, "login");
        assert_eq!(member.secret(ns, "login", "password"), password);
        assert!(!member.has("Secret", ns, "passwords"));
    }
    hub.patch(&format!("-n {ns} secret/passwords"), json!({"stringData": {"edge": "third-word"}}));
    until(|| fleet.edge.secret(ns, "login", "password") == "third-word");
}
