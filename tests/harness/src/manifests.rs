//! The objects that tests apply.

use serde_json::{Value, json};

/// `rest` has the other fields.
pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

pub fn labelled(object: Value, labels: Value) -> Value {
    merged(object, json!({"metadata": {"labels": labels}}))
}

pub fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

pub fn in_namespace(object: Value, namespace: &str) -> Value {
    merged(object, json!({"metadata": {"namespace": namespace}}))
}

/// An object whose spec has the fields of `more` too.
pub fn with_spec(object: Value, more: Value) -> Value {
    merged(object, json!({"spec": more}))
}

/// The objects as one YAML stream.
pub fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

pub fn empty_map(name: &str) -> Value {
    config_map(name, json!({}))
}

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

pub fn pod(name: &str) -> Value {
    object(
        "v1",
        "Pod",
        name,
        json!({"spec": {"containers": [{"name": "app", "image": "nginx:1"}]}}),
    )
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
    with_spec(workload("StatefulSet", name, Some(replicas)), spec)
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

/// A CRD with one more version, which a webhook converts.
pub fn converting(mut crd: Value, version: &str, webhook: &Value) -> Value {
    let versions = crd["spec"]["versions"].as_array_mut().unwrap();
    versions.push(merged(versions[0].clone(), json!({"name": version, "storage": false})));
    with_spec(crd, json!({"conversion": {"strategy": "Webhook", "webhook": webhook}}))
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

pub fn with_image(workload: Value, image: &str) -> Value {
    with_container(workload, json!({"image": image}))
}

pub fn reading_secret(workload: Value, name: &str) -> Value {
    with_container(workload, json!({"envFrom": [{"secretRef": {"name": name}}]}))
}

pub fn reading_map(workload: Value, name: &str) -> Value {
    with_container(workload, json!({"envFrom": [{"configMapRef": {"name": name}}]}))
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
    cluster_wide(policy(name, objects, spec))
}

pub fn override_policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": {"name": name}, "spec": spec})
}

/// An OverridePolicy with one rule, for every object and every cluster.
pub fn overriding(name: &str, overriders: Value) -> Value {
    override_policy(name, json!({"overrideRules": [{"overriders": overriders}]}))
}

/// The same, for one cluster.
pub fn overriding_in(cluster: &str, name: &str, overriders: Value) -> Value {
    let rule = json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": overriders});
    override_policy(name, json!({"overrideRules": [rule]}))
}

/// A policy with this as its only selector.
pub fn selecting(policy: Value, selector: Value) -> Value {
    with_spec(policy, json!({"resourceSelectors": [selector]}))
}

/// Turns a PropagationPolicy or an OverridePolicy into its cluster-wide kind.
pub fn cluster_wide(mut policy: Value) -> Value {
    policy["kind"] = format!("Cluster{}", policy["kind"].as_str().unwrap()).into();
    policy
}

/// The overriders that add one label.
pub fn adding_label(key: &str, value: &str) -> Value {
    json!({"labelsOverrider": [{"operator": "add", "value": {key: value}}]})
}

/// The overriders that edit one field.
pub fn plaintext(operator: &str, path: &str, value: impl Into<Value>) -> Value {
    json!({"plaintext": [{"operator": operator, "path": path, "value": value.into()}]})
}

/// Gives a cluster a NoExecute taint while it is Ready.
pub fn evicting(name: &str, cluster: &str) -> Value {
    let spec = json!({
        "targetClusters": {"clusterNames": [cluster]},
        "addOnConditions": [{"conditionType": "Ready", "operator": "In", "statusValues": ["True"]}],
        "taints": [{"key": name, "effect": "NoExecute"}],
    });
    object("policy.karmada.io/v1alpha1", "ClusterTaintPolicy", name, json!({"spec": spec}))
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

/// The part of a policy's spec that chooses clusters by a label.
pub fn on_labelled(key: &str, value: &str) -> Value {
    json!({"placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {key: value}}}}})
}

/// A policy's spec that also divides replicas equally.
pub fn divided(spec: Value) -> Value {
    merged(spec, json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}}))
}

/// A policy's spec that also tolerates every taint.
pub fn tolerant(spec: Value) -> Value {
    merged(spec, json!({"placement": {"clusterTolerations": [{"operator": "Exists"}]}}))
}

/// An object, and a policy of the same name for it.
pub fn with_policy(object: Value, spec: Value) -> [Value; 2] {
    let policy = policy(object["metadata"]["name"].as_str().unwrap(), &[&object], spec);
    [object, policy]
}

/// Some objects, and then one policy for them all.
pub fn with_shared_policy(name: &str, objects: &[Value], spec: Value) -> Vec<Value> {
    [objects, &[policy(name, &Vec::from_iter(objects), spec)]].concat()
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

pub fn quota(name: &str, spec: Value) -> Value {
    object("policy.karmada.io/v1alpha1", "FederatedResourceQuota", name, json!({"spec": spec}))
}

/// A Tenant of the namespace of its name.
pub fn tenant(name: &str, clusters: &[&str]) -> Value {
    let spec = json!({"namespaces": [name], "clusters": {"clusterNames": clusters}});
    object("flotilla.io/v1alpha1", "Tenant", name, json!({"spec": spec}))
}

pub fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": merged(json!({"syncMode": "Push"}), spec)})
}

/// One grade of a Cluster's resource models, by CPU alone.
pub fn model(grade: i32, min: &str, max: &str) -> Value {
    json!({"grade": grade, "ranges": [{"name": "cpu", "min": min, "max": max}]})
}

/// The part of a policy's spec that prefers clusters in this order, and uses one.
pub fn in_order(clusters: &[&str]) -> Value {
    let group = |name| json!({"affinityName": name, "clusterNames": [name]});
    json!({"placement": {"clusterAffinities": Vec::from_iter(clusters.iter().map(group))}})
}

/// A policy for every object of one kind.
pub fn policy_for_all(example: &Value, spec: Value) -> Value {
    let selector = json!({"apiVersion": example["apiVersion"], "kind": example["kind"]});
    selecting(policy("all", &[], spec), selector)
}

/// An object and its policy, which gets the annotation `flotilla.io/OPTION`.
pub fn with_option([object, policy]: [Value; 2], option: &str, value: &str) -> [Value; 2] {
    [object, annotated(policy, json!({format!("flotilla.io/{option}"): value}))]
}

/// What a controller writes once the first version of a Deployment has all its replicas.
pub fn rolled_out(replicas: i32) -> Value {
    json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas})
}

/// An admission policy and its binding, which refuse one operation on one named object.
pub fn refusal(name: &str, operation: &str, resource: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource], "resourceNames": [name]});
    let validation = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let part =
        |kind, spec| object("admissionregistration.k8s.io/v1", kind, name, json!({"spec": spec}));
    [
        part("ValidatingAdmissionPolicy", validation),
        part("ValidatingAdmissionPolicyBinding", binding),
    ]
}

/// A RolloutPolicy for these objects, whose first stages have one cluster each and its name.
pub fn rollout(name: &str, objects: &[&Value], stages: &[(&str, Value)]) -> Value {
    let stage = |(name, rules): &(&str, Value)| {
        merged(json!({"name": name, "clusters": {"clusterNames": [name]}}), rules.clone())
    };
    let policy = policy(name, objects, json!({"stages": Vec::from_iter(stages.iter().map(stage))}));
    merged(policy, json!({"apiVersion": "flotilla.io/v1alpha1", "kind": "RolloutPolicy"}))
}

/// A policy's spec that also divides replicas by the room in each cluster.
pub fn by_capacity(spec: Value) -> Value {
    let weights = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    merged(divided(spec), json!({"placement": {"replicaScheduling": weights}}))
}

/// A FederatedHPA for the Deployment of its name, with `spec` for the rest.
pub fn federated_hpa(name: &str, spec: Value) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = merged(json!({"scaleTargetRef": target, "maxReplicas": 10}), spec);
    object("autoscaling.karmada.io/v1alpha1", "FederatedHPA", name, json!({"spec": spec}))
}

/// A CronFederatedHPA for that object.
pub fn cron_hpa(name: &str, target: &Value, rules: Value) -> Value {
    let target = json!({"apiVersion": target["apiVersion"], "kind": target["kind"], "name": target["metadata"]["name"]});
    object(
        "autoscaling.karmada.io/v1alpha1",
        "CronFederatedHPA",
        name,
        json!({"spec": {"scaleTargetRef": target, "rules": rules}}),
    )
}

/// A MultiClusterService for the Service of its name. An empty list means all clusters.
pub fn shared_service(name: &str, providers: &[&str], consumers: &[&str]) -> Value {
    let [providers, consumers] = [providers, consumers]
        .map(|names| Value::from_iter(names.iter().map(|name| json!({"name": name}))));
    let spec = json!({"types": ["CrossCluster"], "providerClusters": providers, "consumerClusters": consumers});
    object("networking.karmada.io/v1alpha1", "MultiClusterService", name, json!({"spec": spec}))
}

/// The slice `SERVICE-own`, as a member's controller would write it.
pub fn endpoint_slice(service: &str, address: &str) -> Value {
    let fields = json!({"addressType": "IPv4", "ports": [{"name": "", "port": 8080}], "endpoints": [{"addresses": [address], "nodeName": "node"}]});
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", &format!("{service}-own"), fields);
    labelled(slice, json!({"kubernetes.io/service-name": service}))
}

/// A ResourceRegistry for one kind in one namespace of every cluster.
pub fn registry(namespace: &str, api_version: &str, kind: &str) -> Value {
    let selector = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace});
    let name = format!("{namespace}-{}", kind.to_lowercase());
    object(
        "search.karmada.io/v1alpha1",
        "ResourceRegistry",
        &name,
        json!({"spec": {"targetCluster": {}, "resourceSelectors": [selector]}}),
    )
}
