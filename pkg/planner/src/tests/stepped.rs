//! A hub that runs one round of reconciles at a time, with member statuses that the test sets.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, work::WorkStatus};
use flotilla_policy::Policy;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use super::Hub;
use crate::{Binding, Claim, EvictionPermit, MovePhase, Plan, Scope, Template, View, plan, render};

const KINDS: [(&str, &str); 8] = [
    ("v1", "ConfigMap"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("networking.k8s.io/v1", "Ingress"),
    ("db.example.org/v1", "Postgres"),
];
const EPOCH: &str = "1970-01-01T00:00:00Z";

/// Objects are known by their names, so those must differ.
pub struct Stepped(pub Hub);

pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusterAffinity": {"clusterNames": clusters}}})
}

pub fn divided(clusters: &[&str]) -> Value {
    let mut spec = on(clusters);
    spec["placement"]["replicaScheduling"] = json!({"replicaSchedulingType": "Divided"});
    spec
}

/// A workload's spec, whose Pods have the label `app=web` and `pod` for theirs.
pub fn workload(mut spec: Value, pod: Value) -> Value {
    spec["template"] = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
    json!({"spec": spec})
}

pub fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": EPOCH})
}

impl Stepped {
    pub fn new() -> Self {
        let mut hub = Hub::new();
        for (api_version, kind) in KINDS {
            let group = flotilla_api::group_of(api_version);
            hub.copy.kinds.insert((group.into(), kind.into()), Scope::Namespaced);
            let served =
                json!({"groupVersion": api_version, "resources": [{"name": kind, "kind": kind}]});
            for cluster in &mut hub.copy.clusters {
                let status = Arc::make_mut(cluster).status.as_mut().unwrap();
                status.api_enablements.push(from_value(served.clone()).unwrap());
            }
        }
        Self(hub)
    }

    pub fn put(&mut self, kind: &str, name: &str, mut object: Value) {
        let known = KINDS.iter().find(|(_, known)| *known == kind);
        (object["apiVersion"], object["kind"]) =
            (known.map_or("v1", |known| known.0).into(), kind.into());
        for (key, value) in self.0.metadata(name).as_object().unwrap() {
            if object["metadata"][key].is_null() {
                object["metadata"][key] = value.clone();
            }
        }
        let template = Template::decode(object).unwrap();
        self.0.copy.templates.insert(template.id(), Arc::new(template));
    }

    /// Gives all objects one policy.
    pub fn govern(&mut self, mut spec: Value) {
        let selector = |template: &Arc<Template>| json!({"apiVersion": template.api_version, "kind": template.kind});
        if spec["resourceSelectors"].is_null() {
            spec["resourceSelectors"] = self.0.copy.templates.values().map(selector).collect();
        }
        let policy = json!({"metadata": self.0.metadata("all"), "spec": spec});
        self.0.copy.policies = vec![Arc::new(Policy::decode(policy).unwrap())];
    }

    pub fn cluster(&mut self, name: &str) -> &mut Cluster {
        let mut clusters = self.0.copy.clusters.iter_mut();
        Arc::make_mut(clusters.find(|cluster| cluster.metadata.name() == name).unwrap())
    }

    pub fn drain(&mut self, name: &str) {
        let taint = json!({"key": "repair", "effect": "NoExecute", "timeAdded": EPOCH});
        self.cluster(name).spec.taints = vec![from_value(taint).unwrap()];
    }

    fn id(&self, name: &str) -> ObjectId {
        self.0.copy.templates.keys().find(|id| id.name == name).unwrap().clone()
    }

    pub fn binding(&self, name: &str) -> Binding {
        self.0.copy.children(&self.id(name)).binding().unwrap().clone()
    }

    pub fn work(&self, cluster: &str, name: &str) -> Work {
        Work::clone(self.0.copy.children(&self.id(name)).work_in(cluster).unwrap())
    }

    pub fn manifest(&self, cluster: &str, name: &str) -> Value {
        self.work(cluster, name).spec.workload.manifests[0].to_value()
    }

    /// The member has applied the Work, and reports `entry` for its object and these further conditions.
    pub fn report(&mut self, cluster: &str, name: &str, mut entry: Value, conditions: &[Value]) {
        let (work, id) = (self.work(cluster, name), self.id(name));
        entry["identifier"] = json!({"ordinal": 0, "group": id.group, "version": "v1", "kind": id.kind, "resource": "", "namespace": id.namespace, "name": name});
        let mut all = [&[condition("Applied", "True", "")], conditions].concat();
        all.iter_mut().for_each(|one| one["observedGeneration"] = work.metadata.generation.into());
        let status: WorkStatus =
            from_value(json!({"conditions": all, "manifestStatuses": [entry]})).unwrap();
        self.0.copy.add_work(Work { status: Some(status), ..work });
    }

    pub fn heal(&mut self, cluster: &str, names: &[&str]) {
        for name in names {
            self.report(cluster, name, json!({"health": "Healthy"}), &[]);
        }
    }

    pub fn plan(&self, name: &str) -> Plan {
        let (copy, id) = (&self.0.copy, self.id(name));
        let (template, children) = (&copy.templates[&id], copy.children(&id));
        let policy = Claim::decide(copy, template, &children).policy;
        let mut manifest = template.with_status();
        let mut metadata = template.metadata.clone();
        flotilla_policy::claim::set(&mut metadata, policy.as_deref());
        manifest["metadata"] = json!(metadata);
        let template = &Template::decode(manifest).unwrap();
        let (reservations, now) = (Mutex::default(), Timestamp::from_second(1).unwrap());
        plan(copy, template, policy.as_deref(), &children, &reservations, &EvictionPermit::Go, now)
            .unwrap()
    }

    pub fn phase(&self, name: &str) -> Option<MovePhase> {
        self.plan(name).moving.map(|moving| moving.phase)
    }

    /// Reconciles until nothing changes. Returns each copy as `cluster/name`, followed by
    /// `=replicas` if it has some and by `!` if it is retained.
    pub fn run(&mut self) -> String {
        let names = Vec::from_iter(self.0.copy.templates.keys().map(|id| id.name.clone()));
        let rounds = (0..10).map(|_| names.iter().filter(|name| self.step(name)).count());
        assert!({ rounds }.any(|changed| changed == 0), "the turns never stop writing");
        let copy = |work: &Arc<Work>| {
            let spec = &work.spec.workload.manifests[0].to_value()["spec"];
            let replicas = spec["replicas"].as_i64().or(spec["parallelism"].as_i64());
            let replicas = replicas.map(|count| format!("={count}")).unwrap_or_default();
            let mark = if work.is_retained() { "!" } else { "" };
            format!("{}/{}{replicas}{mark}", render::cluster_of(work), work.subjects()[0].name)
        };
        Vec::from_iter(self.0.copy.works().map(copy)).join(" ")
    }

    /// Returns whether anything was written.
    fn step(&mut self, name: &str) -> bool {
        let (Plan { binding, works, .. }, id) = (self.plan(name), self.id(name));
        let copy = &mut self.0.copy;
        let binding = binding.filter(|new| copy.children(&id).binding() != Some(new));
        let has_changed =
            binding.is_some() || !works.writes.is_empty() || !works.withdrawals.is_empty();
        binding.into_iter().for_each(|binding| copy.add_binding(binding));
        for (old, mut new) in works.writes {
            let old = old.filter(|old| !old.metadata.is_deleting());
            if old.as_ref().is_none_or(|old| old.spec != new.spec) {
                new.metadata.generation = Some(new.metadata.generation.unwrap_or(0) + 1);
            }
            copy.add_work(Work { status: old.and_then(|old| old.status.clone()), ..new });
        }
        works.withdrawals.iter().for_each(|work| copy.withdraw(work));
        has_changed
    }
}
