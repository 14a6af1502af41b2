//! The objects that tests apply.

use serde_json::{Value, json};

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// A Deployment, StatefulSet or DaemonSet.
pub fn workload(kind: &str, name: &str, replicas: Option<i32>) -> Value {
    let container =
        json!({"name": "app", "image": "nginx:1", "resources": {"requests": {"cpu": "10m"}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    if let Some(replicas) = replicas {
        spec["replicas"] = replicas.into();
    }
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn deployment(name: &str, replicas: i32) -> Value {
    workload("Deployment", name, Some(replicas))
}

pub fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "task", "image": image}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
}

pub fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

/// A workload whose Pods have a volume from that claim.
pub fn mounting(workload: Value, claim: &str) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    merged(workload, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}))
}

/// A StatefulSet whose claims are deleted with it.
pub fn stateful_set(name: &str, replicas: i32) -> Value {
    let spec = json!({
        "serviceName": name,
        "volumeClaimTemplates": [claim("disk")],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    });
    merged(workload("StatefulSet", name, Some(replicas)), json!({"spec": spec}))
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80}]}})
}

/// The CRD of a namespaced kind `Widget` that accepts any spec and status.
pub fn widget_crd(group: &str) -> Value {
    crd(group, "Widget", "Namespaced")
}

pub fn crd(group: &str, kind: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

pub fn secret(name: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": password}})
}

/// A workload whose first container has the fields of `more` too.
pub fn with_container(mut workload: Value, more: Value) -> Value {
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    *container = merged(container.take(), more);
    workload
}

pub fn widget(group: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}})
}

/// A PropagationPolicy that selects these objects by name, with `spec` for the rest.
pub fn policy(name: &str, objects: &[&Value], mut spec: Value) -> Value {
    let selector = |o: &&Value| json!({"apiVersion": o["apiVersion"], "kind": o["kind"], "name": o["metadata"]["name"]});
    if !objects.is_empty() {
        spec["resourceSelectors"] = objects.iter().map(selector).collect();
    }
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": name}, "spec": spec})
}

pub fn cluster_policy(name: &str, objects: &[&Value], spec: Value) -> Value {
    let mut policy = policy(name, objects, spec);
    policy["kind"] = "ClusterPropagationPolicy".into();
    policy
}

pub fn override_policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": {"name": name}, "spec": spec})
}

/// Lua for the Widgets of `group`. `scripts` has each operation's source.
pub fn customization(name: &str, group: &str, scripts: Value) -> Value {
    let scripts = scripts.as_object().unwrap().iter();
    let scripts: Value =
        scripts.map(|(operation, source)| (operation, json!({"luaScript": source}))).collect();
    let spec = json!({"target": {"apiVersion": format!("{group}/v1"), "kind": "Widget"}, "customizations": scripts});
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": name}, "spec": spec})
}

/// The part of a policy's spec that chooses clusters by name.
pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusterAffinity": {"clusterNames": clusters}}})
}

/// The same, with `propagateDeps`.
pub fn with_dependencies_on(clusters: &[&str]) -> Value {
    merged(on(clusters), json!({"propagateDeps": true}))
}

/// An object, and a policy of the same name for it.
pub fn with_policy(object: Value, spec: Value) -> [Value; 2] {
    let policy = policy(object["metadata"]["name"].as_str().unwrap(), &[&object], spec);
    [object, policy]
}

/// `base` with the fields of `more` set, at any depth.
pub fn merged(mut base: Value, more: Value) -> Value {
    let Value::Object(fields) = more else { return more };
    if !base.is_object() {
        base = json!({});
    }
    for (name, value) in fields {
        base[&name] = merged(base[&name].take(), value);
    }
    base
}

pub fn work(name: &str, manifests: &[Value]) -> Value {
    json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": name}, "spec": {"workload": {"manifests": manifests}}})
}

pub fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": merged(json!({"syncMode": "Push"}), spec)})
}

/// The part of a policy's spec that prefers clusters in this order, and uses one.
pub fn in_order(clusters: &[&str]) -> Value {
    let group = |name| json!({"affinityName": name, "clusterNames": [name]});
    json!({"placement": {"clusterAffinities": Vec::from_iter(clusters.iter().map(group))}})
}

/// A policy for every object of one kind.
pub fn policy_for_all(example: &Value, spec: Value) -> Value {
    let selector = json!({"apiVersion": example["apiVersion"], "kind": example["kind"]});
    policy("all", &[], merged(spec, json!({"resourceSelectors": [selector]})))
}

/// An object and its policy, which gets the annotation `flotilla.io/OPTION`.
pub fn with_option([object, policy]: [Value; 2], option: &str, value: &str) -> [Value; 2] {
    [
        object,
        merged(
            policy,
            json!({"metadata": {"annotations": {format!("flotilla.io/{option}"): value}}}),
        ),
    ]
}

/// What a controller writes once the first version of a Deployment has all its replicas.
pub fn rolled_out(replicas: i32) -> Value {
    json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas})
}

/// An admission policy and its binding, which refuse one operation on one named object.
pub fn refusal(name: &str, operation: &str, resource: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource], "resourceNames": [name]});
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ),
    ]
}
