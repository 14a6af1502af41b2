use serde_json::Value;

use crate::{
    json::{group_kind, remove},
    pod,
};

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// Removes what belongs to the apiserver that stored an object, leaving a manifest that another
/// apiserver accepts by server-side apply.
pub fn prune(object: &mut Value) {
    remove(object, "", &["status"]);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| {
            ["name", "namespace", "labels", "annotations"].contains(&key.as_str())
        });
    }
    let annotations = "/metadata/annotations";
    remove(object, annotations, &["kubectl.kubernetes.io/last-applied-configuration"]);
    match group_kind(object) {
        ("apps", "Deployment") => {
            let revisions =
                ["deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"];
            remove(object, annotations, &revisions);
        }
        ("apps", "DaemonSet") => {
            remove(object, annotations, &["deprecated.daemonset.template.generation"])
        }
        ("batch", "Job") => prune_job(object),
        ("", "Service") => {
            remove(object, "/spec", &["healthCheckNodePort"]);
            if object["spec"]["clusterIP"] != "None" {
                remove(object, "/spec", &["clusterIP", "clusterIPs"]);
            }
            keep_last(object.pointer_mut("/spec/ports"), &["port", "protocol"]);
        }
        ("", "ServiceAccount") => prune_service_account(object),
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
            remove(object, "", &["data"]);
            remove(object, annotations, &["kubernetes.io/service-account.uid"]);
        }
        ("", "PersistentVolumeClaim") => {
            remove(object, annotations, &["volume.kubernetes.io/selected-node"])
        }
        ("", "Namespace") => remove(object, "", &["spec"]),
        // Each cluster's own controller fills in the rules of an aggregated role.
        ("rbac.authorization.k8s.io", "ClusterRole") if !object["aggregationRule"].is_null() => {
            remove(object, "", &["rules"]);
        }
        _ => {}
    }
    if let Some(spec) = pod::spec_pointer(object).and_then(|pointer| object.pointer_mut(pointer)) {
        collapse_duplicates(spec);
    }
}

fn prune_job(job: &mut Value) {
    // A member that expired its copy would be given a new one, and run the Job again.
    remove(job, "/spec", &["ttlSecondsAfterFinished"]);
    if job["spec"]["manualSelector"] != true {
        remove(job, "/spec", &["selector"]);
        remove(job, "/metadata/labels", &JOB_LABELS);
        remove(job, "/spec/template/metadata/labels", &JOB_LABELS);
    }
}

fn prune_service_account(account: &mut Value) {
    let generated = format!("{}-token-", account["metadata"]["name"].as_str().unwrap_or_default());
    if let Some(secrets) = account.get_mut("secrets").and_then(Value::as_array_mut) {
        secrets.retain(|secret| {
            !secret["name"].as_str().is_some_and(|name| name.starts_with(&generated))
        });
    }
    keep_last(account.get_mut("secrets"), &["name"]);
}

/// A plain create accepts two list entries with one key; server-side apply does not.
fn collapse_duplicates(pod_spec: &mut Value) {
    keep_last(pod_spec.get_mut("imagePullSecrets"), &["name"]);
    keep_last(pod_spec.get_mut("topologySpreadConstraints"), &["topologyKey", "whenUnsatisfiable"]);
    merge_host_aliases(pod_spec.get_mut("hostAliases"));
    for list in ["containers", "initContainers"] {
        for container in pod_spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            keep_last(container.get_mut("env"), &["name"]);
            keep_last(container.get_mut("ports"), &["containerPort", "protocol"]);
        }
    }
}

fn keep_last(list: Option<&mut Value>, keys: &[&str]) {
    let Some(entries) = list.and_then(Value::as_array_mut) else { return };
    let mut seen = std::collections::HashSet::new();
    entries.reverse();
    entries
        .retain(|entry| seen.insert(keys.iter().map(|key| entry[key].clone()).collect::<Vec<_>>()));
    entries.reverse();
}

/// Two aliases for one address both take effect, so their names are joined rather than dropped.
fn merge_host_aliases(list: Option<&mut Value>) {
    let Some(aliases) = list.and_then(Value::as_array_mut) else { return };
    for mut alias in std::mem::take(aliases) {
        let earlier = aliases.iter_mut().find(|earlier| earlier["ip"] == alias["ip"]);
        match (earlier.map(|earlier| earlier.get_mut("hostnames")), alias.get_mut("hostnames")) {
            (Some(Some(Value::Array(names))), Some(Value::Array(more))) => names.append(more),
            _ => aliases.push(alias),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_one_apiserver_assigned_is_removed() {
        let cases = [
            (
                ("v1", "ConfigMap"),
                json!({"metadata": {"name": "a", "uid": "u", "finalizers": ["f"]}, "status": {}, "data": {"k": "v"}}),
                json!({"metadata": {"name": "a"}, "data": {"k": "v"}}),
            ),
            (
                ("v1", "Service"),
                json!({"spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ports": [{"nodePort": 30001}]}}),
                json!({"spec": {"ports": [{"nodePort": 30001}]}}),
            ),
            (
                ("v1", "Service"),
                json!({"spec": {"clusterIP": "None"}}),
                json!({"spec": {"clusterIP": "None"}}),
            ),
            (
                ("v1", "Secret"),
                json!({"type": "kubernetes.io/service-account-token", "data": {"token": "x"}}),
                json!({"type": "kubernetes.io/service-account-token"}),
            ),
            (
                ("v1", "ServiceAccount"),
                json!({"metadata": {"name": "a"}, "secrets": [{"name": "a-token-x"}, {"name": "own"}]}),
                json!({"metadata": {"name": "a"}, "secrets": [{"name": "own"}]}),
            ),
            (
                ("batch/v1", "Job"),
                json!({"spec": {"ttlSecondsAfterFinished": 1, "selector": {}, "template": {"metadata": {"labels": {"job-name": "j", "app": "a"}}}}}),
                json!({"spec": {"template": {"metadata": {"labels": {"app": "a"}}}}}),
            ),
            (
                ("v1", "Pod"),
                json!({"spec": {
                    "containers": [{"env": [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "A", "value": "2"}]}],
                    "hostAliases": [{"ip": "1", "hostnames": ["x"]}, {"ip": "1", "hostnames": ["y"]}],
                }}),
                json!({"spec": {
                    "containers": [{"env": [{"name": "B"}, {"name": "A", "value": "2"}]}],
                    "hostAliases": [{"ip": "1", "hostnames": ["x", "y"]}],
                }}),
            ),
            (
                ("v1", "Pod"),
                json!({"metadata": 1, "spec": {"containers": [7]}}),
                json!({"metadata": 1, "spec": {"containers": [7]}}),
            ),
        ];
        for ((api_version, kind), mut object, expected) in cases {
            object["apiVersion"] = api_version.into();
            object["kind"] = kind.into();
            prune(&mut object);
            remove(&mut object, "", &["apiVersion", "kind"]);
            assert_eq!(object, expected, "{kind}");
        }
    }
}
