//! Tests of whole plans, simulated on a snapshot.

mod data;
mod edits;
mod fields;
mod jobs;
mod limits;
mod moves;
mod stepped;

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, Work, keys::annotation};
use flotilla_policy::Policy;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Plan, Scope, Snapshot, Template, View, render};

#[derive(Default)]
struct Hub {
    copy: Snapshot,
    writes: u64,
}

impl Hub {
    fn new() -> Self {
        let mut hub = Self::default();
        let served = ["Secret", "Pod", "Namespace", "PersistentVolumeClaim"];
        let apis = served.map(|kind| json!({"name": kind, "kind": kind}));
        for name in ["a", "b", "c"] {
            let ready = json!([{"type": "Ready", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": "1970-01-01T00:00:00Z"}]);
            let status = json!({"conditions": ready, "apiEnablements": [{"groupVersion": "v1", "resources": apis}]});
            let cluster =
                json!({"metadata": {"name": name}, "spec": {"syncMode": "Push"}, "status": status});
            hub.copy.clusters.push(Arc::new(serde_json::from_value(cluster).unwrap()));
        }
        for kind in served {
            let scope = if kind == "Namespace" { Scope::Cluster } else { Scope::Namespaced };
            hub.copy.kinds.insert((String::new(), kind.into()), scope);
        }
        hub
    }

    fn metadata(&mut self, name: &str) -> Value {
        self.writes += 1;
        json!({"namespace": "shop", "name": name, "uid": name, "resourceVersion": self.writes.to_string()})
    }

    /// Replaces an object, keeping the labels and annotations that the hub gave it.
    fn put(&mut self, kind: &str, name: &str, mut object: Value) {
        let (mut metadata, id) = (self.metadata(name), id(kind, name));
        if let Some(old) = self.copy.templates.get(&id) {
            metadata["labels"] = json!(old.metadata.labels);
            metadata["annotations"] = json!(old.metadata.annotations);
        }
        (object["apiVersion"], object["kind"], object["metadata"]) =
            ("v1".into(), kind.into(), metadata);
        self.copy.templates.insert(id, Arc::new(Template::decode(object).unwrap()));
    }

    /// Gives the Pod `name` a policy of that name.
    fn govern(&mut self, name: &str, clusters: &[&str], mut spec: Value) {
        spec["resourceSelectors"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": name}]);
        if !clusters.is_empty() {
            spec["placement"]["clusterAffinity"] = json!({"clusterNames": clusters});
        }
        let policy =
            Policy::decode(json!({"metadata": self.metadata(name), "spec": spec})).unwrap();
        self.abandon(name);
        self.copy.policies.push(Arc::new(policy));
    }

    fn abandon(&mut self, name: &str) {
        self.copy.policies.retain(|policy| policy.metadata.name() != name);
    }

    fn add_override(&mut self, name: &str, cluster: &str, overriders: Value) {
        let rule = json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": overriders});
        let policy = json!({"metadata": self.metadata(name), "spec": {"overrideRules": [rule]}});
        self.copy.overrides.push(Arc::new(serde_json::from_value(policy).unwrap()));
    }

    /// Each copy, as `cluster/name`. A second round must find nothing to write.
    fn settle(&mut self) -> String {
        for plan in self.copy.settle(Timestamp::UNIX_EPOCH).unwrap().values() {
            assert!(plan.works.writes.is_empty() && plan.works.withdrawals.is_empty());
        }
        let copy =
            |work: &Arc<Work>| format!("{}/{}", render::cluster_of(work), work.subjects()[0].name);
        Vec::from_iter(self.copy.works().map(copy)).join(" ")
    }

    fn plan(&self, kind: &str, name: &str) -> Plan {
        self.copy.decide(&self.copy.templates[&id(kind, name)], Timestamp::UNIX_EPOCH).unwrap()
    }

    fn image_in(&self, cluster: &str) -> Value {
        let children = self.copy.children(&id("Pod", "web"));
        children.work_in(cluster).unwrap().spec.workload.manifests[0].to_value()["spec"]["containers"]
            [0]["image"]
            .take()
    }
}

fn id(kind: &str, name: &str) -> ObjectId {
    ObjectId::new("v1", kind, Some("shop"), name)
}

fn pod(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image, "envFrom": [{"secretRef": {"name": "key"}}]}]}})
}

#[test]
fn a_lazy_policy_takes_effect_only_when_the_template_is_next_edited() {
    let lazy = || json!({"activationPreference": "Lazy"});
    let mut hub = Hub::new();
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], lazy());
    assert_eq!(hub.settle(), "");
    hub.put("Pod", "web", pod("v2"));
    assert_eq!(hub.settle(), "a/web");
    hub.govern("web", &["b"], lazy());
    assert_eq!(hub.settle(), "a/web");
    assert!(hub.plan("Pod", "web").remark.unwrap().contains("Lazy"));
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
    let mut hub = Hub::new();
    hub.put("Secret", "key", json!({}));
    ["one", "two"].iter().for_each(|name| hub.put("Pod", name, pod("v1")));
    hub.govern("one", &["a"], json!({"propagateDeps": true}));
    hub.govern(
        "two",
        &["a", "b"],
        json!({"propagateDeps": true, "preserveResourcesOnDeletion": true}),
    );
    assert_eq!(hub.settle(), "a/key a/one a/two b/key b/two");
    assert!(
        hub.copy
            .children(&id("Pod", "two"))
            .works
            .iter()
            .all(|work| work.prerequisites() == [id("Secret", "key")])
    );
    let plan = hub.plan("Secret", "key");
    assert_eq!(plan.binding.unwrap().spec.preserve_resources_on_deletion, Some(true));
    assert!(
        plan.dispute
            .unwrap()
            .ends_with("holds: PreserveResourcesOnDeletion conflicted (true vs false)")
    );

    // Neither a deleted policy nor one that no longer asks for dependencies takes away what is in use.
    hub.abandon("one");
    hub.govern("two", &["a", "b"], json!({}));
    assert_eq!(hub.settle(), "a/key a/one a/two b/key b/two");
    hub.put("Pod", "two", json!({"spec": {"containers": []}}));
    assert_eq!(hub.settle(), "a/key a/one a/two b/two");
}

#[test]
fn a_render_error_freezes_that_clusters_copy_and_holds_back_every_withdrawal() {
    let mut hub = Hub::new();
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({}));
    hub.settle();
    hub.add_override("bad", "b", json!({"plaintext": [{"path": "/absent", "operator": "remove"}]}));
    hub.govern("web", &["b"], json!({}));
    assert_eq!(hub.settle(), "a/web");
    let error = hub.plan("Pod", "web").errors.remove(0);
    assert_eq!((&*error.culprit, error.cluster.as_deref()), ("OverridePolicy bad", Some("b")));

    hub.copy.overrides.clear();
    assert_eq!(hub.settle(), "b/web");
    hub.add_override(
        "tag",
        "b",
        json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "9"}]}),
    );
    hub.settle();
    assert_eq!(hub.image_in("b"), "v1:9");
    hub.copy.overrides.clear();
    hub.settle();
    assert!(
        hub.copy
            .works()
            .all(|work| work.metadata.annotation(annotation::APPLIED_OVERRIDES).is_none())
    );
}

#[test]
fn a_policy_waits_for_its_dependent_overrides_and_leaves_what_it_placed_if_one_goes() {
    let mut hub = Hub::new();
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({"dependentOverrides": ["tag"]}));
    assert_eq!(hub.settle(), "");
    assert_eq!(
        hub.plan("Pod", "web").errors[0].to_string(),
        "PropagationPolicy web: OverridePolicy tag does not exist"
    );
    hub.add_override(
        "tag",
        "a",
        json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "9"}]}),
    );
    assert_eq!(hub.settle(), "a/web");
    hub.copy.overrides.clear();
    assert_eq!(hub.settle(), "a/web");
    assert_eq!(hub.image_in("a"), "v1:9");
}

#[test]
fn a_members_credential_is_no_dependency_even_in_the_same_namespace() {
    let mut hub = Hub::new();
    let reference = json!({"namespace": "shop", "name": "key"});
    Arc::make_mut(&mut hub.copy.clusters[1]).spec.secret_ref =
        serde_json::from_value(reference).unwrap();
    hub.put("Secret", "key", json!({}));
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a"], json!({"propagateDeps": true}));
    assert_eq!(hub.settle(), "a/web");
    assert_eq!(
        hub.plan("Pod", "web").dependencies.unwrap().refused,
        [(id("Secret", "key"), "it never leaves the hub")]
    );
}

#[test]
fn a_dropped_dependency_stays_until_the_member_runs_the_version_without_it() {
    let mut hub = Hub::new();
    hub.put("Secret", "key", json!({}));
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
    let mut hub = Hub::new();
    hub.put("Pod", "web", pod("v1"));
    hub.govern("web", &["a", "b"], json!({}));
    hub.settle();
    let mut binding = hub.plan("Pod", "web").binding.unwrap();
    let placement = Arc::make_mut(&mut hub.copy.policies[0]).spec.placement.as_mut().unwrap();
    placement.replica_scheduling =
        serde_json::from_value(json!({"replicaSchedulingType": "Divided"})).unwrap();
    binding
        .metadata
        .set_annotation(annotation::APPLIED_PLACEMENT, Some(&json!(placement).to_string()));
    binding.spec.replicas = None;
    binding.spec.clusters.iter_mut().for_each(|target| target.replicas = None);
    hub.copy.add_binding(binding.clone());
    assert_eq!(hub.settle(), "a/web b/web");
    binding.spec.reschedule_triggered_at =
        serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    hub.copy.add_binding(binding);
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
        let mut hub = Hub::new();
        hub.copy
            .customizations
            .push(Arc::new(serde_json::from_value(customization.clone()).unwrap()));
        hub.put("Pod", "web", json!({"spec": {"containers": []}}));
        let metadata = json!({"namespace": "bank", "name": "key", "uid": "key", "annotations": {annotation::SHARED_WITH: shared_with}});
        let key =
            Template::decode(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
                .unwrap();
        hub.copy.templates.insert(key.id(), Arc::new(key));
        let placement = json!({"clusterAffinity": {"clusterNames": ["a"]}});
        let spec =
            json!({"resourceSelectors": selectors, "propagateDeps": true, "placement": placement});
        let policy =
            Policy::decode(json!({"metadata": {"name": "all", "uid": "all"}, "spec": spec}));
        hub.copy.policies.push(Arc::new(policy.unwrap()));
        assert_eq!(hub.settle(), if is_sent { "a/key a/web" } else { "a/web" }, "{shared_with}");
        let plan = hub.plan("Pod", "web");
        assert_eq!(plan.dependencies.unwrap().refused.is_empty(), is_sent);
        assert_eq!(plan.again_at.is_none(), is_sent);
    }
}
