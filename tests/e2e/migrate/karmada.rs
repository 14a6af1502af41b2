//! What Karmada v1.18 leaves in its apiserver and in its members, built here without it.

use std::ops::Deref;

use flotilla_api::{ObjectId, names};
use flotilla_bench::requests::{label, samples};
use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

pub const NAMESPACE: &str = "moving";

pub struct Karmada(Member);

impl Karmada {
    pub fn with_shop_on(fleet: &Federation, members: [&Member; 2]) -> Self {
        let karmada = Self(Member::bare(&folder("migrate"), "karmada"));
        let mut crds = Vec::from_iter(flotilla_api::crds().iter().map(|crd| json!(crd)));
        let unsupported = crd("autoscaling.karmada.io", "Novelty", "Namespaced");
        crds.push(unsupported);
        karmada.pipe("create", &crds).ok();
        until(|| {
            ["Novelty", "FederatedHPA", "Work"].iter().all(|kind| karmada.api(kind).is_some())
        });
        for name in ["karmada-system", "karmada-cluster", NAMESPACE] {
            karmada.create_namespace(name);
        }
        members.iter().for_each(|member| karmada.take_member(&fleet.hub, member));
        karmada.store("Cluster", cluster("ship", json!({"syncMode": "Pull"})));
        let taints = json!([{"key": "down", "effect": "NoExecute"}]);
        let unready =
            json!([{"conditionType": "Ready", "operator": "NotIn", "statusValues": ["True"]}]);
        karmada.store("ClusterTaintPolicy", json!({"metadata": {"name": "down"}, "spec": {"taints": taints, "addOnConditions": unready}}));
        let namespace = karmada.get("Namespace", "", NAMESPACE);
        for member in members {
            karmada.send(member, &namespace, json!({}), |_| {});
        }
        karmada.create_namespace("karmada-es-ship");
        let name = names::work(&ObjectId::of(&namespace).unwrap());
        let mut waiting = karmada.get("Work", "karmada-es-edge", &name);
        waiting["metadata"] = json!({"namespace": "karmada-es-ship", "name": name, "ownerReferences": [owner(&namespace)]});
        karmada.store("Work", waiting);
        karmada.apply("default", &[config_map("shared", json!({"by": "karmada"}))]);
        let novelty = object("autoscaling.karmada.io/v1", "Novelty", "web", json!({}));
        karmada.apply(NAMESPACE, &[novelty, federated_hpa("web", json!({}))]);
        karmada.place_shop(members);
        karmada.add_addons(members[0]);
        karmada
    }

    /// `join` makes karmadactl's objects, so its results are moved here.
    fn take_member(&self, hub: &Hub, member: &Member) {
        let name = member.name.as_str();
        hub.join(member, "");
        let cluster = hub.get("Cluster", "", name);
        let secrets = [name, &format!("{name}-impersonator")]
            .map(|name| hub.get("Secret", "karmada-cluster", name));
        hub.kubectl(&format!("delete cluster/{name}"));
        for secret in &secrets {
            hub.until_gone("Secret", "karmada-cluster", name_of(secret));
        }

        let stored =
            self.store("Cluster", json!({"metadata": {"name": name}, "spec": cluster["spec"]}));
        self.set_status("Cluster", "", name, cluster["status"].clone());
        for secret in secrets {
            let metadata = json!({"namespace": "karmada-cluster", "name": secret["metadata"]["name"], "ownerReferences": [owner(&stored)]});
            self.store("Secret", json!({"metadata": metadata, "data": secret["data"]}));
        }
        self.create_namespace(&names::execution_namespace(name));
    }

    fn place_shop(&self, members: [&Member; 2]) {
        let web =
            with_container(deployment("web", 5), json!({"env": [{"name": "OLD", "value": "1"}]}));
        let job = with_spec(job("load", "load:1"), json!({"parallelism": 2, "completions": 3}));
        let lazy = config_map("lazy", json!({"size": "1"}));
        let paused = config_map("paused", json!({"size": "1"}));
        let divided = json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}});
        let with_id = |name, objects: &[&Value], spec| {
            let id = json!({"propagationpolicy.karmada.io/permanent-id": name});
            labelled(policy(name, objects, spec), id)
        };
        let mirror = json!({"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.test"}]});
        let deployments = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
        let lazily = merged(on(&["edge", "member1"]), json!({"activationPreference": "Lazy"}));
        let suspended = merged(on(&["member1"]), json!({"suspension": {"dispatching": true}}));
        let objects = [
            with_id("all", &[&web, &job], json!({"placement": divided})),
            with_id("better", &[&web], merged(on(&["member1"]), json!({"priority": 9}))),
            with_id("lazy", &[&lazy], lazily),
            selecting(overriding_in("edge", "mirror", mirror), deployments),
            web,
            with_id("paused", &[&paused], suspended),
            job,
            lazy,
            paused,
        ];
        self.pipe("apply --server-side -n moving", &objects).ok();

        let [member1, edge] = members;
        // Equal weights, yet not what a new division would give.
        let shares = [(edge, Some(4)), (member1, Some(1))];
        self.bind("Deployment", "web", "all", &divided, &shares, |copy, cluster, share| {
            copy["spec"]["replicas"] = json!(share);
            if cluster == "edge" {
                copy["spec"]["template"]["spec"]["containers"][0]["image"] =
                    "mirror.test/nginx:1".into();
            }
        });
        // The odd completion goes by the template's UID.
        let is_even = names::fnv1a(uid(&self.get("Job", NAMESPACE, "load"))).is_multiple_of(2);
        let shares = [(edge, Some(1)), (member1, Some(1))];
        self.bind("Job", "load", "all", &divided, &shares, |copy, cluster, share| {
            let spec = &mut copy["spec"];
            (spec["parallelism"], spec["completions"]) =
                (json!(share), json!(if (cluster == "edge") == is_even { 2 } else { 1 }));
            (spec["selector"], spec["template"]["metadata"]["labels"]) =
                (json!({"matchLabels": {}}), json!({}));
        });
        let only_member1 = &on(&["member1"])["placement"];
        for name in ["lazy", "paused"] {
            self.bind("ConfigMap", name, name, only_member1, &[(member1, None)], |_, _, _| {});
        }
        let work = names::work(&ObjectId::new("", "ConfigMap", Some(NAMESPACE), "paused"));
        let suspend = json!({"spec": {"suspendDispatching": true}});
        self.patch(&format!("-n karmada-es-member1 work/{work}"), suspend);
    }

    /// The kinds that no policy places.
    fn add_addons(&self, member: &Member) {
        let hard = json!({"secrets": "9"});
        let assignments = json!({"overall": hard, "staticAssignments": [{"clusterName": member.name, "hard": hard}]});
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        let ingress = json!({"spec": {"defaultBackend": backend}});
        let objects = [
            quota("share", assignments),
            shared_service("web", &["member1"], &["edge"]),
            object("networking.karmada.io/v1alpha1", "MultiClusterIngress", "web", ingress),
            registry(NAMESPACE, "v1", "Pod"),
        ];
        self.apply(NAMESPACE, &objects);
        let mut share = object("v1", "ResourceQuota", "share", json!({"spec": {"hard": hard}}));
        share["metadata"]["namespace"] = NAMESPACE.into();
        let labels = json!({"federatedresourcequota.karmada.io/namespace": NAMESPACE, "federatedresourcequota.karmada.io/name": "share"});
        self.send(member, &share, json!({"labels": labels}), |_| {});
    }

    fn bind(
        &self,
        kind: &str,
        name: &str,
        policy: &str,
        placement: &Value,
        shares: &[(&Member, Option<i32>)],
        render: impl Fn(&mut Value, &str, Option<i32>),
    ) {
        let claim = json!({"metadata": {
            "labels": {"propagationpolicy.karmada.io/permanent-id": policy},
            "annotations": {"propagationpolicy.karmada.io/namespace": NAMESPACE, "propagationpolicy.karmada.io/name": policy},
        }});
        let target = format!("-n moving {kind}/{name} --field-manager=karmada-controller-manager");
        self.patch(&target, claim.clone());
        let template = self.get(kind, NAMESPACE, name);
        let binding = names::binding(&ObjectId::of(&template).unwrap());
        let id = json!({"resourcebinding.karmada.io/permanent-id": binding});
        let resource = json!({"apiVersion": template["apiVersion"], "kind": kind, "namespace": NAMESPACE, "name": name, "uid": uid(&template)});
        let target =
            |(member, share): &(&Member, _)| json!({"name": member.name, "replicas": share});
        let clusters = Vec::from_iter(shares.iter().map(target));
        let total = shares.iter().map(|(_, replicas)| *replicas).sum::<Option<i32>>();
        let metadata = json!({
            "namespace": NAMESPACE, "name": binding, "labels": id, "ownerReferences": [owner(&template)],
            "annotations": {"policy.karmada.io/applied-placement": placement.to_string()},
            "finalizers": ["karmada.io/binding-dependencies-distributor"],
        });
        let spec = json!({"resource": resource, "placement": placement, "replicas": total, "clusters": clusters});
        self.store("ResourceBinding", merged(claim, json!({"metadata": metadata, "spec": spec})));

        let source = json!({"resourcebinding.karmada.io/namespace": NAMESPACE, "resourcebinding.karmada.io/name": binding});
        for (member, share) in shares {
            self.send(member, &template, json!({"labels": id, "annotations": source}), |copy| {
                render(copy, &member.name, *share)
            });
        }
    }

    /// Stores a Work with `marks` in its metadata, and creates its object whole, as Karmada does.
    fn send(&self, member: &Member, template: &Value, marks: Value, render: impl Fn(&mut Value)) {
        let id = ObjectId::of(template).unwrap();
        let (namespace, name) = (names::execution_namespace(&member.name), names::work(&id));
        let marks = merged(marks, json!({"labels": {"work.karmada.io/permanent-id": name}}));
        let mut copy = template.clone();
        copy.as_object_mut().unwrap().remove("status");
        let kept = ["name", "namespace", "labels", "annotations"];
        copy["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
        let annotations = json!({
            "work.karmada.io/namespace": namespace, "work.karmada.io/name": name,
            "resourcetemplate.karmada.io/managed-annotations": "work.karmada.io/name,work.karmada.io/namespace",
        });
        let managed = json!({"labels": {"karmada.io/managed": "true"}, "annotations": annotations});
        let mut copy = merged(copy, json!({"metadata": merged(managed, marks.clone())}));
        render(&mut copy);
        member.pipe("create --field-manager=karmada-controller-manager", &[copy.clone()]).ok();

        let owners = Vec::from_iter(id.is_namespace().then(|| owner(template)));
        let metadata = merged(marks, json!({"namespace": namespace, "ownerReferences": owners}));
        self.store("Work", merged(work(&name, &[copy]), json!({"metadata": metadata})));
        let applied = json!({"type": "Applied", "status": "True", "reason": "AppliedSuccessful", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        self.set_status("Work", &namespace, &name, json!({"conditions": [applied]}));
    }

    fn store(&self, kind: &str, object: Value) -> Value {
        block_on(self.api(kind).unwrap().create(&object)).unwrap()
    }

    /// Does what gives a controller without leader election away, until it is dropped.
    pub fn watch_works(&self) -> impl Sized {
        send(&self.route, "/apis/work.karmada.io/v1alpha1/works?watch=true", &[], None)
    }

    /// Of any kind that a migration reads.
    pub fn all_writes(&self) -> u64 {
        let metrics = block_on(self.client.get_text("/metrics")).unwrap();
        let writes = samples(&metrics, "apiserver_request_total").filter(|(labels, _)| {
            !["GET", "LIST", "WATCH"].contains(&label(labels, "verb"))
                && label(labels, "resource") != "leases"
        });
        writes.map(|(_, count)| count as u64).sum()
    }
}

fn owner(object: &Value) -> Value {
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"], "uid": uid(object)})
}

impl Deref for Karmada {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}
