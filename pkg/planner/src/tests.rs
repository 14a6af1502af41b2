//! Tests of whole plans, simulated on a snapshot.

mod applications;
mod data;
mod early_delivery;
mod edits;
mod fields;
mod hub;
mod jobs;
mod limits;
mod lost_binding;
mod moves;
mod quota;
mod rollouts;
mod scaling;
mod tenants;
mod third_party;

use std::sync::Arc;

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_policy::Policy;
use serde_json::{Value, from_value, json};

use self::hub::{Hub, pod};

fn retag() -> Value {
    json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "9"}]})
}

#[test]
fn a_lazy_policy_takes_effect_only_when_the_template_is_next_edited() {
    let lazy = || json!({"activationPreference": "Lazy"});
    let mut hub = Hub::with("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], lazy());
    assert_eq!(hub.settle(), "");
    hub.put("Pod", "web", pod("v2"));
    assert_eq!(hub.settle(), "a/web");
    hub.govern("web", &["b"], lazy());
    assert_eq!(hub.settle(), "a/web");
    assert!(hub.plan("web").remark.unwrap().contains("Lazy"));
    hub.put("Pod", "web", pod("v3"));
    assert_eq!(hub.settle(), "b/web");
    hub.govern("web", &["a"], json!({}));
    assert_eq!(hub.settle(), "a/web");
    hub.govern("web", &["b"], lazy());
    assert_eq!(hub.settle(), "a/web");

    hub.govern("new", &["a"], lazy());
    hub.put("Pod", "new", pod("v1"));
    assert_eq!(hub.settle(), "a/new a/web");
}

#[test]
fn a_shared_dependency_is_wherever_a_user_is_and_takes_the_safer_settings() {
    let mut hub = Hub::with("Secret", "key", json!({}));
    ["one", "two"].iter().for_each(|name| hub.put("Pod", name, pod("v1")));
    hub.govern("one", &["a"], json!({"propagateDeps": true}));
    let preserving = json!({"propagateDeps": true, "preserveResourcesOnDeletion": true});
    hub.govern("two", &["a", "b"], preserving);
    assert_eq!(hub.settle(), "a/key a/one a/two b/key b/two");
    let works = hub.children("two").works;
    assert!(works.iter().all(|work| work.prerequisites() == [hub.id("key")]));
    let plan = hub.plan("key");
    assert_eq!(plan.binding.unwrap().spec.preserve_resources_on_deletion, Some(true));
    let dispute = "holds: PreserveResourcesOnDeletion conflicted (true vs false)";
    assert!(plan.dispute.unwrap().ends_with(dispute));

    // Neither a deleted policy nor one that no longer asks for dependencies takes away what is in use.
    hub.delete_policy("one");
    hub.govern("two", &["a", "b"], json!({}));
    assert_eq!(hub.settle(), "a/key a/one a/two b/key b/two");
    hub.put("Pod", "two", json!({"spec": {"containers": []}}));
    assert_eq!(hub.settle(), "a/key a/one a/two b/two");
}

#[test]
fn a_render_error_freezes_that_clusters_copy_and_holds_back_every_withdrawal() {
    let mut hub = Hub::with("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({}));
    hub.settle();
    hub.add_override("bad", "b", json!({"plaintext": [{"path": "/absent", "operator": "remove"}]}));
    hub.govern("web", &["b"], json!({}));
    assert_eq!(hub.settle(), "a/web");
    let error = hub.plan("web").errors.remove(0);
    assert_eq!((&*error.culprit, error.cluster.as_deref()), ("OverridePolicy bad", Some("b")));

    hub.store.overrides.clear();
    assert_eq!(hub.settle(), "b/web");
    hub.add_override("tag", "b", retag());
    hub.settle();
    assert_eq!(hub.image_in("b"), "v1:9");
    hub.store.overrides.clear();
    hub.settle();
    let mut works = hub.store.works();
    assert!(works.all(|work| work.metadata.annotation(annotation::APPLIED_OVERRIDES).is_none()));
}

#[test]
fn a_policy_waits_for_its_dependent_overrides_and_leaves_what_it_placed_if_one_goes() {
    let mut hub = Hub::with("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({"dependentOverrides": ["tag"]}));
    assert_eq!(hub.settle(), "");
    let error = hub.plan("web").errors[0].to_string();
    assert_eq!(error, "PropagationPolicy web: OverridePolicy tag does not exist");
    hub.add_override("tag", "a", retag());
    assert_eq!(hub.settle(), "a/web");
    hub.store.overrides.clear();
    assert_eq!(hub.settle(), "a/web");
    assert_eq!(hub.image_in("a"), "v1:9");
}

#[test]
fn a_members_credential_is_no_dependency_even_in_the_same_namespace() {
    let mut hub = Hub::with("Secret", "key", json!({}));
    hub.cluster("b").spec.secret_ref =
        from_value(json!({"namespace": "shop", "name": "key"})).unwrap();
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({"propagateDeps": true}));
    assert_eq!(hub.settle(), "a/web");
    let refused = hub.plan("web").dependencies.unwrap().refused;
    assert_eq!(refused, [(hub.id("key"), "it never leaves the hub")]);
}

#[test]
fn a_dropped_dependency_stays_until_the_member_runs_the_version_without_it() {
    let mut hub = Hub::with("Secret", "key", json!({}));
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({"propagateDeps": true}));
    hub.settle();
    hub.govern("web", &["a"], json!({"propagateDeps": true, "suspension": {"dispatching": true}}));
    hub.put("Pod", "web", json!({"spec": {"containers": []}}));
    assert_eq!(hub.settle(), "a/key a/web");
    hub.govern("web", &["a"], json!({"propagateDeps": true}));
    assert_eq!(hub.settle(), "a/web");
}

#[test]
fn copies_that_were_placed_whole_are_not_divided_until_somebody_asks() {
    let mut hub = Hub::with("Pod", "web", pod("v1"));
    hub.govern("web", &["a", "b"], json!({}));
    hub.settle();
    let mut binding = hub.plan("web").binding.unwrap();
    let placement = Arc::make_mut(&mut hub.store.policies[0]).spec.placement.as_mut().unwrap();
    placement.replica_scheduling = from_value(json!({"replicaSchedulingType": "Divided"})).unwrap();
    let applied = json!(placement).to_string();
    binding.metadata.set_annotation(annotation::APPLIED_PLACEMENT, Some(&applied));
    binding.spec.replicas = None;
    binding.spec.clusters.iter_mut().for_each(|target| target.replicas = None);
    hub.store.add_binding(binding.clone());
    assert_eq!(hub.settle(), "a/web b/web");
    binding.spec.reschedule_triggered_at = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    hub.store.add_binding(binding);
    assert_eq!(hub.settle().split(' ').count(), 1);
}

#[test]
fn another_namespaces_secret_is_sent_only_if_it_is_shared_or_selected_too() {
    let script = "function GetDependencies(pod) return {{apiVersion = 'v1', kind = 'Secret', namespace = 'bank', name = 'key'}} end";
    let scripts = json!({"dependencyInterpretation": {"luaScript": script}});
    let spec = json!({"target": {"apiVersion": "v1", "kind": "Pod"}, "customizations": scripts});
    let customization = json!({"metadata": {"name": "pods"}, "spec": spec});
    let [pods, secrets] = ["Pod", "Secret"].map(|kind| json!({"apiVersion": "v1", "kind": kind}));
    for (shared_with, selectors, is_sent) in [
        ("", json!([pods]), false),
        ("shopping", json!([pods]), false),
        ("cafe, shop", json!([pods]), true),
        ("*", json!([pods]), true),
        ("", json!([pods, secrets]), true),
    ] {
        let mut hub = Hub::with("Pod", "web", json!({"spec": {"containers": []}}));
        hub.store.customizations.push(Arc::new(from_value(customization.clone()).unwrap()));
        let metadata =
            json!({"namespace": "bank", "annotations": {annotation::SHARED_WITH: shared_with}});
        hub.put("Secret", "key", json!({"metadata": metadata}));
        let placement = json!({"clusterAffinity": {"clusterNames": ["a"]}});
        let spec =
            json!({"resourceSelectors": selectors, "propagateDeps": true, "placement": placement});
        let policy =
            Policy::decode(json!({"metadata": {"name": "all", "uid": "all"}, "spec": spec}));
        hub.store.policies.push(Arc::new(policy.unwrap()));
        assert_eq!(hub.settle(), if is_sent { "a/key a/web" } else { "a/web" }, "{shared_with}");
        let plan = hub.plan("web");
        assert_eq!(plan.dependencies.unwrap().refused.is_empty(), is_sent);
        assert_eq!(plan.again_at.is_none(), is_sent);
    }
}
