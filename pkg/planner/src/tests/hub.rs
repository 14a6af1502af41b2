//! A hub with the clusters `a`, `b` and `c`, whose member statuses the test sets.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, condition::ConditionStatus, group_of};
use flotilla_policy::Policy;
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use crate::{Binding, Children, MovePhase, Plan, Scope, Snapshot, Template, View, render};

const KINDS: [(&str, &str); 17] = [
    ("v1", "ConfigMap"),
    ("v1", "Namespace"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("networking.k8s.io/v1", "Ingress"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("policy/v1", "PodDisruptionBudget"),
    ("db.example.org/v1", "Postgres"),
    ("sparkoperator.k8s.io/v1beta2", "SparkApplication"),
    ("argoproj.io/v1alpha1", "Workflow"),
];
const EPOCH: &str = "1970-01-01T00:00:00Z";

/// Objects are known by their names, so those must differ.
pub struct Hub {
    pub store: Snapshot,
    pub now: Timestamp,
    writes: u64,
}

pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusterAffinity": {"clusterNames": clusters}}})
}

pub fn divided(clusters: &[&str]) -> Value {
    let mut spec = on(clusters);
    spec["placement"]["replicaScheduling"] = json!({"replicaSchedulingType": "Divided"});
    spec
}

pub fn directly(cluster: &str) -> Value {
    let mut spec = on(&[cluster]);
    spec["failover"] = json!({"cluster": {"purgeMode": "Directly"}});
    spec
}

pub fn on_one_cluster(mut spec: Value) -> Value {
    spec["placement"]["spreadConstraints"] = json!([{"maxGroups": 1}]);
    spec
}

/// A Pod that uses the Secret `key`.
pub fn pod(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image, "envFrom": [{"secretRef": {"name": "key"}}]}]}})
}

/// A workload's spec, whose Pods have the label `app=web` and `pod` for theirs.
pub fn workload(mut spec: Value, pod: Value) -> Value {
    spec["template"] = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
    json!({"spec": spec})
}

/// A Deployment whose Pods each request `cpu`, and use the Secret `key`.
pub fn requesting(replicas: i32, cpu: i32, image: &str) -> Value {
    let mut pod = pod(image)["spec"].take();
    pod["containers"][0]["resources"] = json!({"requests": {"cpu": cpu.to_string()}});
    workload(json!({"replicas": replicas}), pod)
}

pub fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": EPOCH})
}

impl Hub {
    /// A hub with one template.
    pub fn with(kind: &str, name: &str, object: Value) -> Self {
        let mut hub = Self { store: Snapshot::default(), now: Timestamp::UNIX_EPOCH, writes: 0 };
        let apis = KINDS.map(|(api_version, kind)| json!({"groupVersion": api_version, "resources": [{"name": kind, "kind": kind}]}));
        let status =
            json!({"conditions": [condition("Ready", "True", "Up")], "apiEnablements": apis});
        for name in ["a", "b", "c"] {
            let cluster =
                json!({"metadata": {"name": name}, "spec": {"syncMode": "Push"}, "status": status});
            hub.store.clusters.push(Arc::new(from_value(cluster).unwrap()));
        }
        for (api_version, kind) in KINDS {
            let scope = if kind == "Namespace" { Scope::Cluster } else { Scope::Namespaced };
            hub.store.kinds.insert((group_of(api_version).into(), kind.into()), scope);
        }
        hub.put(kind, name, object);
        hub
    }

    pub fn metadata(&mut self, name: &str) -> Value {
        self.writes += 1;
        json!({"namespace": "shop", "name": name, "uid": name, "resourceVersion": self.writes.to_string()})
    }

    /// Replaces an object. Unless it has labels or annotations, it keeps those that the hub gave it.
    pub fn put(&mut self, kind: &str, name: &str, mut object: Value) {
        let (api_version, _) = KINDS.into_iter().find(|(_, known)| *known == kind).unwrap();
        let id = ObjectId::new(api_version, kind, Some("shop"), name);
        let mut metadata = self.metadata(name);
        if let Some(old) = self.store.templates.get(&id) {
            metadata["labels"] = json!(old.metadata.labels);
            metadata["annotations"] = json!(old.metadata.annotations);
        }
        for (key, value) in object["metadata"].as_object().into_iter().flatten() {
            metadata[key] = value.clone();
        }
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = metadata;
        self.add(object);
    }

    /// Stores a complete object.
    pub fn add(&mut self, object: Value) {
        let template = Template::decode(object).unwrap();
        self.store.templates.insert(template.id(), Arc::new(template));
    }

    /// Gives the Pod `name` a policy of that name.
    pub fn govern(&mut self, name: &str, clusters: &[&str], mut spec: Value) {
        spec["resourceSelectors"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": name}]);
        if !clusters.is_empty() {
            spec["placement"]["clusterAffinity"] = json!({"clusterNames": clusters});
        }
        self.set_policy(name, spec);
    }

    /// Gives all objects one policy.
    pub fn govern_all(&mut self, mut spec: Value) {
        let selector = |template: &Arc<Template>| json!({"apiVersion": template.api_version, "kind": template.kind});
        if spec["resourceSelectors"].is_null() {
            spec["resourceSelectors"] = self.store.templates.values().map(selector).collect();
        }
        self.set_policy("all", spec);
    }

    pub fn set_policy(&mut self, name: &str, spec: Value) {
        let policy = json!({"metadata": self.metadata(name), "spec": spec});
        self.delete_policy(name);
        self.store.policies.push(Arc::new(Policy::decode(policy).unwrap()));
    }

    pub fn set_option(&mut self, policy: &str, key: &str, value: &str) {
        let own = self.store.policies.iter_mut().find(|own| own.metadata.name() == policy);
        Arc::make_mut(own.unwrap()).metadata.set_annotation(key, Some(value));
    }

    pub fn delete_policy(&mut self, name: &str) {
        self.store.policies.retain(|policy| policy.metadata.name() != name);
    }

    pub fn add_override(&mut self, name: &str, cluster: &str, overriders: Value) {
        let rule = json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": overriders});
        let policy = json!({"metadata": self.metadata(name), "spec": {"overrideRules": [rule]}});
        self.store.overrides.push(Arc::new(from_value(policy).unwrap()));
    }

    /// Gives the namespace to the Tenant `team`, which has these clusters.
    pub fn confine(&mut self, clusters: &[&str]) {
        let spec = json!({"namespaces": ["shop"], "clusters": {"clusterNames": clusters}});
        let tenant = from_value(json!({"metadata": {"name": "team"}, "spec": spec}));
        self.store.tenants = vec![Arc::new(tenant.unwrap())];
    }

    pub fn set_quota(&mut self, overall: Value) {
        let quota = json!({"metadata": self.metadata("budget"), "spec": {"overall": overall}});
        self.store.quotas = vec![Arc::new(from_value(quota).unwrap())];
    }

    pub fn cluster(&mut self, name: &str) -> &mut Cluster {
        let mut clusters = self.store.clusters.iter_mut();
        Arc::make_mut(clusters.find(|cluster| cluster.metadata.name() == name).unwrap())
    }

    pub fn taint(&mut self, name: &str) {
        let taint = json!({"key": "repair", "effect": "NoExecute", "timeAdded": EPOCH});
        self.cluster(name).spec.taints = vec![from_value(taint).unwrap()];
    }

    pub fn untaint(&mut self, name: &str) {
        self.cluster(name).spec.taints.clear();
    }

    pub fn set_ready(&mut self, name: &str, status: ConditionStatus) {
        self.cluster(name).status.as_mut().unwrap().conditions[0].status = status;
    }

    pub fn id(&self, name: &str) -> ObjectId {
        self.store.templates.keys().find(|id| id.name == name).unwrap().clone()
    }

    pub fn template(&self, name: &str) -> &Template {
        &self.store.templates[&self.id(name)]
    }

    pub fn children(&self, name: &str) -> Children {
        self.store.children(&self.id(name))
    }

    pub fn binding(&self, name: &str) -> Binding {
        self.children(name).binding().unwrap().clone()
    }

    pub fn work(&self, cluster: &str, name: &str) -> Work {
        Work::clone(self.children(name).work_in(cluster).unwrap())
    }

    pub fn remove_work(&mut self, cluster: &str, name: &str) {
        self.store.remove_work(&self.work(cluster, name));
    }

    pub fn manifest(&self, cluster: &str, name: &str) -> Value {
        self.work(cluster, name).spec.workload.manifests[0].to_value()
    }

    pub fn image_in(&self, cluster: &str) -> Value {
        self.manifest(cluster, "web")["spec"]["containers"][0]["image"].take()
    }

    /// The member has applied the Work, and reports `entry` for its object and these further conditions.
    pub fn report(&mut self, cluster: &str, name: &str, mut entry: Value, conditions: &[Value]) {
        let (work, id) = (self.work(cluster, name), self.id(name));
        entry["identifier"] = json!({"ordinal": 0, "group": id.group, "version": "v1", "kind": id.kind, "resource": "", "namespace": id.namespace, "name": name});
        let mut all = [&[condition("Applied", "True", "")], conditions].concat();
        all.iter_mut().for_each(|one| one["observedGeneration"] = work.metadata.generation.into());
        let status = from_value(json!({"conditions": all, "manifestStatuses": [entry]})).unwrap();
        self.store.add_work(Work { status, ..work });
    }

    pub fn heal(&mut self, cluster: &str, names: &[&str]) {
        for name in names {
            self.report(cluster, name, json!({"health": "Healthy"}), &[]);
        }
    }

    pub fn plan(&self, name: &str) -> Plan {
        self.store.decide(self.template(name), self.now).unwrap()
    }

    pub fn phase(&self, name: &str) -> Option<MovePhase> {
        self.plan(name).moving.map(|moving| moving.phase)
    }

    /// Reconciles as if each member found every Work healthy, and returns the [`Self::copies`].
    /// A second round must find nothing to write.
    pub fn settle(&mut self) -> String {
        for plan in self.store.settle(self.now).unwrap().values() {
            assert!(plan.works.writes.is_empty() && plan.works.withdrawals.is_empty());
        }
        self.copies()
    }

    /// Reconciles until nothing changes, with no word from members. Returns the [`Self::copies`].
    pub fn run(&mut self) -> String {
        let names = Vec::from_iter(self.store.templates.keys().map(|id| id.name.clone()));
        let mut rounds = (0..10).map(|_| names.iter().filter(|name| self.step(name)).count());
        assert!(rounds.any(|changed| changed == 0), "the reconciles never stop writing");
        self.copies()
    }

    /// Gives all objects one policy, and then does as [`Self::run`].
    pub fn place(&mut self, spec: Value) -> String {
        self.govern_all(spec);
        self.run()
    }

    /// Each copy as `cluster/name`, followed by `=replicas` if it has some and by `!` if it is retained.
    pub fn copies(&self) -> String {
        let copy = |work: &Arc<Work>| {
            let spec = &work.spec.workload.manifests[0].to_value()["spec"];
            let replicas = spec["replicas"].as_i64().or(spec["parallelism"].as_i64());
            let replicas = replicas.map(|count| format!("={count}")).unwrap_or_default();
            let mark = if work.is_retained() { "!" } else { "" };
            format!("{}/{}{replicas}{mark}", render::cluster_of(work), work.subjects()[0].name)
        };
        Vec::from_iter(self.store.works().map(copy)).join(" ")
    }

    /// Returns whether anything was written.
    pub fn step(&mut self, name: &str) -> bool {
        let Plan { binding, works, .. } = self.plan(name);
        let binding = binding.filter(|new| self.children(name).binding() != Some(new));
        let has_changed =
            binding.is_some() || !works.writes.is_empty() || !works.withdrawals.is_empty();
        binding.into_iter().for_each(|binding| self.store.add_binding(binding));
        for (old, mut new) in works.writes {
            let old = old.filter(|old| !old.metadata.is_deleting());
            if old.as_ref().is_none_or(|old| old.spec != new.spec) {
                new.metadata.generation = Some(new.metadata.generation.unwrap_or(0) + 1);
            }
            self.store.add_work(Work { status: old.and_then(|old| old.status.clone()), ..new });
        }
        works.withdrawals.iter().for_each(|work| self.store.withdraw(work));
        has_changed
    }
}
