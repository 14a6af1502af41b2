use flotilla_harness::{manifests::*, text, until_it};
use flotilla_hub::controllers::{policy, policy_status};
use serde_json::json;

use crate::environment::run;

#[test]
fn a_policy_that_missed_the_webhook_gets_its_defaults() {
    let hub = run(&[policy::register]);
    let ns = hub.namespace("defaults");
    hub.create(ns, &[policy("plain", &[&service("web")], json!({}))]);
    let stored = hub.object("PropagationPolicy", ns, "plain").until_set("/metadata/finalizers");
    let id = &stored["metadata"]["labels"]["propagationpolicy.karmada.io/permanent-id"];
    assert_eq!(*id, stored["metadata"]["uid"]);
    assert_eq!(stored["spec"]["resourceSelectors"][0]["namespace"], ns);
}

#[test]
fn a_policys_status_counts_what_it_matches() {
    let hub = run(&[policy_status::register]);
    let ns = hub.namespace("counted");
    let [one, two, other] = ["one", "two", "other"].map(empty_map);
    hub.create(ns, &[policy("pair", &[&one, &two], json!({})), one, two, other]);
    let pair = hub.object("PropagationPolicy", ns, "pair");
    assert_eq!(pair.until_field("/status/matched", 2)["status"]["claimed"], 0);
    pair.until_false("Ready", "the hub has yet to render");
}

#[test]
fn a_selector_that_can_match_nothing_is_told_why() {
    let hub = run(&[policy::register]);
    let ns = hub.namespace("futile");
    let meant = "did you mean Deployment in apps/v1?";
    let cases = [
        ("v1", "Deployment", meant),
        ("apps/v1", "deployment", meant),
        ("apps/v1", "deployments", meant),
        ("absent.example/v1", "Absentee", "the hub does not serve that kind"),
        ("scheduling.k8s.io/v1", "PriorityClass", "needs a ClusterPropagationPolicy"),
        ("v1", "Event", "that kind stays in the hub"),
    ];
    let selector = |api_version, kind| json!({"apiVersion": api_version, "kind": kind});
    let mut selectors = vec![
        selector("apps/v1", "Deployment"),
        selector("autoscaling/v1", "HorizontalPodAutoscaler"),
    ];
    selectors.extend(cases.map(|(api_version, kind, _)| selector(api_version, kind)));
    hub.create(ns, &[policy("futile", &[], json!({"resourceSelectors": selectors}))]);

    let events = until_it(|| hub.list("Event", ns), |events| events.len() >= cases.len());
    assert_eq!(events.len(), cases.len());
    for (api_version, kind, advice) in cases {
        let subject = format!("the selector for {kind} in {api_version} matches nothing");
        let mut messages = events.iter().map(|event| text(&event["message"]));
        assert!(
            messages.any(|message| message.starts_with(&subject) && message.ends_with(advice)),
            "{events:?}"
        );
    }
}
