//! Copies that go before their Works.

use flotilla_api::{
    MetaExt,
    keys::{annotation, label},
};
use serde_json::{Value, json};

use super::hub::{Hub, condition, on, pod, requesting, workload};
use crate::{
    Children, Claim,
    early_delivery::{is_candidate, may_lack_works, missing_works, take_works, to_record_first},
    render::cluster_of,
};

fn deployments(mut spec: Value) -> Value {
    spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    spec
}

fn web(spec: Value) -> Hub {
    let mut hub = Hub::with("Deployment", "web", requesting(2, 1, "v1"));
    hub.govern_all(deployments(spec));
    hub
}

#[test]
fn only_the_first_placement_of_a_small_object_that_cannot_finish_is_a_candidate() {
    let mut hub = web(on(&["a"]));
    hub.put("Job", "once", workload(json!({}), pod("v1")));
    hub.put("ConfigMap", "large", json!({"data": {"text": "x".repeat(40_000)}}));
    hub.put("Namespace", "shop", json!({"metadata": {"namespace": null}}));
    let is_early = |hub: &Hub, name| is_candidate(hub.template(name), &hub.children(name));
    let names = ["web", "once", "large", "shop"];
    assert_eq!(names.map(|name| is_early(&hub, name)), [true, false, false, false]);
    hub.settle();
    assert!(!is_early(&hub, "web"));
}

#[test]
fn a_work_goes_early_only_if_its_binding_records_exactly_the_copies_that_were_planned() {
    let early_in = |hub: &Hub| {
        let mut plan = hub.plan("web");
        let works = take_works(&mut plan, |work| cluster_of(work) != "c");
        assert_eq!(may_lack_works(&plan.binding.unwrap()), !works.is_empty());
        (String::from_iter(works.iter().map(cluster_of)), plan.works.writes.len())
    };
    let mut spec = on(&["a", "b", "c"]);
    assert_eq!(early_in(&web(spec.clone())), ("ab".into(), 1));
    spec["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": ["a"]}});
    let mut hub = web(spec);
    assert_eq!(early_in(&hub), ("b".into(), 2));
    let broken = json!({"plaintext": [{"operator": "replace", "path": "/no/such", "value": 1}]});
    hub.add_override("broken", "a", broken);
    assert_eq!(early_in(&hub), (String::new(), 2));
}

#[test]
fn a_missing_work_is_stood_in_for_by_one_that_is_never_applied_and_keeps_what_the_copy_uses() {
    let mut hub = web(on(&["a", "b"]));
    hub.settle();
    let (mut binding, lost) = (hub.binding("web"), hub.work("b", "web"));
    hub.remove_work("b", "web");
    let [stand_in] = &missing_works(&hub.store, &binding)[..] else {
        panic!("one Work is missing")
    };
    assert_eq!((stand_in.metadata.name(), cluster_of(stand_in)), (lost.metadata.name(), "b"));
    assert!(stand_in.is_suspended() && !lost.needs().is_empty());
    assert_eq!(stand_in.needs(), lost.needs());
    assert_eq!(stand_in.metadata.label(label::WORK_ID), lost.metadata.label(label::WORK_ID));

    binding.metadata.set_annotation(annotation::EARLY_DELIVERY, Some("true"));
    assert!(may_lack_works(&binding));
    let reported = serde_json::from_value(condition("FullyApplied", "False", "Any")).unwrap();
    binding.status.conditions.push(reported);
    assert!(!may_lack_works(&binding));
}

#[test]
fn a_binding_lets_go_of_a_cluster_only_once_its_early_copy_has_a_work() {
    let mut hub = web(on(&["a", "b"]));
    let mut plan = hub.plan("web");
    take_works(&mut plan, |_| true);
    hub.store.add_binding(plan.binding.unwrap());
    let first = |hub: &Hub| {
        let works = to_record_first(&hub.store, &hub.children("web"), &hub.plan("web"));
        String::from_iter(works.iter().map(cluster_of))
    };
    assert_eq!(first(&hub), "");
    hub.govern_all(deployments(on(&["b", "c"])));
    assert_eq!(first(&hub), "a");
}

#[test]
fn a_better_policy_does_not_take_a_template_whose_claim_is_only_on_its_binding() {
    let mut hub = web(on(&["a"]));
    hub.settle();
    hub.put("Deployment", "web", workload(json!({}), pod("v2")));
    let mut rival = deployments(on(&["b"]));
    rival["priority"] = 10.into();
    hub.set_policy("rival", rival);
    let winner = |children| {
        let mut template = hub.template("web").clone();
        flotilla_policy::claim::set(&mut template.metadata, None);
        let claim = Claim::decide(&hub.store, &template, &children, hub.now);
        claim.policy.unwrap().metadata.name() == "rival"
    };
    assert!(!winner(hub.children("web")));
    assert!(winner(Children::new(&hub.id("web"), Vec::new(), Vec::new())));
}
