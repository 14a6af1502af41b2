use serde_json::Value;

use crate::{
    Allocations, defaults, inert,
    json::{group_kind, insert, remove, text},
    repeats::keep_last,
    service,
};

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// What a cluster's controllers note as they bind a claim to a volume.
const BINDING_ANNOTATIONS: [&str; 5] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
];

/// Removes what belongs to the apiserver that stored an object, leaving a manifest that another
/// apiserver accepts.
pub fn prune(object: &mut Value) {
    if let Some(kind) = inert::Kind::of(object) {
        inert::restore(kind, object);
    }
    remove(object, "", &["status"]);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| matches!(&**key, "name" | "namespace" | "labels" | "annotations"));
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
}

/// Turns a member's object into a template, removing what ties it to that member.
pub fn prune_for_promotion(object: &mut Value) {
    let allocations = Allocations::of(object);
    let time_to_live = object.pointer("/spec/ttlSecondsAfterFinished").cloned();
    prune(object);
    allocations.iter().for_each(|allocations| allocations.drop_families(object));
    // On the hub, a Job's time to live means what it did in the member.
    if let Some(seconds) = time_to_live {
        insert(object, "/spec", "ttlSecondsAfterFinished", seconds);
    }
    match group_kind(object) {
        ("", "PersistentVolumeClaim") => remove(object, "/spec", &["volumeName"]),
        ("", "PersistentVolume") => remove(object, "/spec/claimRef", &["uid", "resourceVersion"]),
        _ => return,
    }
    remove(object, "/metadata/annotations", &BINDING_ANNOTATIONS);
}

/// Removes the values that only the hub chose, and that a member's refusal names. Returns whether
/// there were any.
pub fn drop_refused(manifest: &mut Value, refusal: &str) -> bool {
    service::drop_refused(manifest, refusal) || defaults::drop_refused(manifest, refusal)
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
    let generated = format!("{}-token-", text(&account["metadata"]["name"]));
    if let Some(secrets) = account.get_mut("secrets").and_then(Value::as_array_mut) {
        secrets.retain(|secret| !text(&secret["name"]).starts_with(&generated));
    }
    keep_last(account.get_mut("secrets"), &["name"]);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_promoted_claim_is_not_bound_but_stays_so_in_its_own_member() {
        let bound = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"volumeName": "pvc-1", "volumeMode": "Block"},
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes", "team": "a"}},
        });
        let mut template = bound.clone();
        prune_for_promotion(&mut template);
        assert_eq!(template["spec"], json!({"volumeMode": "Block"}));
        assert_eq!(template["metadata"], json!({"annotations": {"team": "a"}}));
        let at_home = crate::Interpreter::default().retain(&template, Some(&bound)).unwrap();
        assert_eq!(at_home["spec"], bound["spec"]);
    }

    #[test]
    fn what_one_apiserver_assigned_is_removed() {
        let headless = json!({"spec": {"clusterIP": "None"}});
        let malformed = json!({"metadata": 1, "spec": {"containers": [7]}});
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
            (("v1", "Service"), headless.clone(), headless),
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
            (("v1", "Pod"), malformed.clone(), malformed),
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
