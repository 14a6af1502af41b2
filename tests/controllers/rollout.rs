use flotilla_harness::{assert_contains, manifests::*, until, until_success};
use flotilla_hub::controllers::{policy, propagation, rollout};
use serde_json::{Value, json};

use crate::environment::{Environment, run};

fn run_rollouts() -> Environment {
    run(&[policy::register, propagation::register, rollout::register])
}

fn for_maps(name: &str, stages: &[(&str, Value)]) -> Value {
    selecting(rollout(name, &[], stages), json!({"apiVersion": "v1", "kind": "ConfigMap"}))
}

#[test]
fn an_invalid_rollout_policy_is_refused_with_the_field_named() {
    let hub = run(&[]);
    let staged = |rules| json!({"stages": [merged(json!({"name": "a"}), rules)]});
    let named = |name| json!({"name": name, "clusters": {}});
    for (spec, expected) in [
        (staged(json!({"aproval": true})), r#"unknown field "spec.stages[].aproval""#),
        (staged(json!({"soak": "10"})), "spec.stages[0].soak"),
        (staged(json!({"maxConcurrent": 0})), "spec.stages[0].maxConcurrent"),
        (staged(json!({"maxConcurrent": "101%"})), "spec.stages[0].maxConcurrent"),
        (staged(json!({"window": {"schedule": "0 2 * * *", "duration": "0s"}})), "window.duration"),
        (json!({"stages": [named("a"), named("a")]}), "each name may appear only once"),
        (json!({"stages": [{"name": "a"}, named("b")]}), "it must be the last"),
        (json!({"stages": [named("rest")]}), "takes no clusters field"),
        (staged(json!({"clusters": {"clusterNames": []}})), "would match every cluster"),
        (staged(json!({"clusters": {"labelSelector": {"matchLabels": {}}}})), "every cluster"),
        (json!({"maxFailures": -1}), "spec.maxFailures"),
        (json!({"onFailure": "Ignore"}), "spec.onFailure"),
        (
            json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "namespace": "bank"}]}),
            "only in its own namespace",
        ),
    ] {
        let policy = with_spec(for_maps("bad", &[]), spec);
        hub.pipe("create --dry-run=server --validate=false -n default", &[policy])
            .refused(expected);
    }
}

#[test]
fn only_an_approver_approves_or_removes_the_need_to_and_nobody_else_writes_a_revision() {
    let hub = run(&[]);
    let ns = hub.namespace("approvals");
    hub.grant_role(ns, "dev", "edit");
    hub.grant_role(ns, "lead", "flotilla:approver");
    hub.grant_role(ns, "owner", "admin");
    let policy = for_maps("shop", &[("a", json!({"approval": true}))]);
    until_success(|| hub.pipe("apply -n approvals --as=dev", std::slice::from_ref(&policy)));
    let as_user =
        |user: &str, rest: &str| hub.try_kubectl(&format!("-n approvals --as={user} {rest}"));
    let approve = |user, name| {
        as_user(user, &format!("annotate --overwrite rp/shop approval.flotilla.io/a=2/{name}"))
    };
    approve("dev", "dev").refused("only a user who has the verb approve");
    until_success(|| approve("lead", "lead"));
    approve("owner", "dev").refused("must name the user who writes it");

    let patch = |user, spec| {
        hub.try_patch(&format!("-n approvals --as={user} rp/shop"), json!({"spec": spec}))
    };
    patch("dev", json!({"paused": true})).ok();
    patch("dev", json!({"stages": null})).refused("this policy asks for approvals");
    as_user("dev", "delete rp/shop").refused("this policy asks for approvals");
    patch("lead", json!({"stages": null})).refused("only a user who may update configmaps");
    as_user("owner", "delete rp/shop").ok();

    hub.kubectl("-n approvals create role everything --verb=* --resource=*.*");
    hub.kubectl("-n approvals create rolebinding everything --role=everything --user=dev");
    until(|| hub.may(ns, "dev", "create", "RolloutRevision"));
    let forged = object("flotilla.io/v1alpha1", "RolloutRevision", "forged", json!({"spec": {}}));
    hub.pipe("create -n approvals --as=dev", &[forged]).refused("may write a revision");
}

#[test]
fn a_policy_that_cannot_work_says_why() {
    let hub = run_rollouts();
    let ns = hub.namespace("unworkable");
    hub.add_cluster("lone");
    hub.create(ns, &with_policy(empty_map("map"), json!({})));
    hub.work("lone", "ConfigMap", ns, "map").until_present();
    hub.create(ns, &[for_maps("first", &[("lane", json!({}))]), for_maps("second", &[])]);
    let [first, second] = ["first", "second"].map(|name| hub.object("RolloutPolicy", ns, name));
    second.until_field(
        "/status/warnings/0",
        "RolloutPolicy first stages ConfigMap unworkable/map already, so this policy does not",
    );
    let warnings = first.until_field("/status/stableRevision", 1)["status"]["warnings"].to_string();
    assert_contains(&warnings, "no cluster is named lane; did you mean lone?");
    hub.patch("-n unworkable cm/map", json!({"data": {"v": "2"}}));
    first.until_message("Ready", "stage lane: it matches no cluster");
    hub.until_warning(ns, "first", "RolloutStuck", "it matches no cluster");

    for (rules, expected) in [
        (json!({"check": {"templte": {}}}), r#"unknown field "spec.templte""#),
        (
            json!({"window": {"schedule": "0 2 * * *", "duration": "1h", "timeZone": "CEST"}}),
            "spec.stages[0].window: the time zone",
        ),
    ] {
        hub.patch(
            "-n unworkable rp/first",
            json!({"spec": for_maps("", &[("lone", rules)])["spec"]}),
        );
        first.until_message("Ready", expected);
    }
}

#[test]
fn a_release_may_be_larger_than_one_object_and_equal_content_is_stored_once() {
    let hub = run_rollouts();
    let ns = hub.namespace("large");
    hub.add_cluster("roomy");
    let maps = ["a", "b", "c"].map(|name| config_map(name, json!({"v": name.repeat(900_000)})));
    hub.create(ns, &with_shared_policy("all", &maps, json!({})));
    ["a", "b", "c"]
        .iter()
        .for_each(|name| drop(hub.work("roomy", "ConfigMap", ns, name).until_present()));
    hub.create(ns, &[with_spec(for_maps("all", &[]), json!({"revisionHistoryLimit": 0}))]);
    let policy = hub.object("RolloutPolicy", ns, "all");
    policy.until_field("/status/stableRevision", 1);
    // Revision 2 is superseded, and then leaves the history.
    for (revision, value) in [(2, "2"), (3, "3")] {
        hub.patch("-n large cm/a", json!({"data": {"v": value}}));
        policy.until_field("/status/revision", revision);
        until(|| (hub.count("RolloutRevision", ns), hub.count("ResourceSnapshot", ns)) == (2, 4));
    }
    hub.kubectl("-n large delete rp/all cm/b cm/c");
}
