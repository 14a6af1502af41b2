//! Fields that the hub's apiserver fills in, and that an older member does not have.

use serde_json::{Value, json};

use crate::json::{group_kind, remove};

/// Each such field that still holds its default, as its parent's pointer and its name. An
/// apiserver without the field behaves as the default says.
fn held(object: &Value) -> Vec<(&'static str, &'static str)> {
    const ROLLING_UPDATE: &str = "/spec/updateStrategy/rollingUpdate";
    let defaults = match group_kind(object) {
        ("batch", "Job") => {
            let has_policy = object["spec"]["podFailurePolicy"].is_object();
            let replacement = if has_policy { "Failed" } else { "TerminatingOrFailed" };
            vec![
                ("/spec", "podReplacementPolicy", json!(replacement)),
                ("/spec", "completionMode", json!("NonIndexed")),
                ("/spec", "suspend", json!(false)),
            ]
        }
        ("apps", "StatefulSet") => {
            let retain = json!({"whenDeleted": "Retain", "whenScaled": "Retain"});
            vec![
                ("/spec", "persistentVolumeClaimRetentionPolicy", retain),
                (ROLLING_UPDATE, "maxUnavailable", json!(1)),
            ]
        }
        ("apps", "DaemonSet") => vec![(ROLLING_UPDATE, "maxSurge", json!(0))],
        ("", "Service") => vec![
            ("/spec", "internalTrafficPolicy", json!("Cluster")),
            ("/spec", "allocateLoadBalancerNodePorts", json!(true)),
        ],
        ("storage.k8s.io", "CSIDriver") => vec![
            ("/spec", "seLinuxMount", json!(false)),
            ("/spec", "requiresRepublish", json!(false)),
            ("/spec", "storageCapacity", json!(false)),
        ],
        _ => Vec::new(),
    };
    let is_held = |(parent, field, default): &(&str, &str, Value)| {
        object.pointer(parent).is_some_and(|parent| parent[field] == *default)
    };
    defaults.into_iter().filter(is_held).map(|(parent, field, _)| (parent, field)).collect()
}

/// Removes defaulted fields that the member's copy lacks: a member that knew them would set them.
pub fn drop_absent(desired: &mut Value, observed: &Value) {
    for (parent, field) in held(desired) {
        if observed.pointer(parent).is_some_and(|parent| parent[field].is_null()) {
            remove(desired, parent, &[field]);
        }
    }
}

/// Removes defaulted fields that a member rejected as unknown. Returns whether there were any.
pub fn drop_refused(manifest: &mut Value, refusal: &str) -> bool {
    let mut unknown = held(manifest);
    unknown.retain(|(parent, field)| {
        let path = format!("{parent}/{field}").replace('/', ".");
        refusal.contains(&format!("{path}: field not declared in schema"))
            || refusal.contains(&format!("unknown field \"{}\"", path.trim_start_matches('.')))
    });
    unknown.iter().for_each(|(parent, field)| remove(manifest, parent, &[field]));
    !unknown.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Interpreter;

    fn job(replacement: &str) -> Value {
        let spec = json!({"podReplacementPolicy": replacement, "suspend": false});
        json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec})
    }

    #[test]
    fn a_field_that_the_member_lacks_is_dropped_only_if_it_holds_the_default() {
        let refusals = [
            "failed to create typed patch object (shop/once; batch/v1, Kind=Job): .spec.podReplacementPolicy: field not declared in schema",
            r#"Job in version "v1" cannot be handled as a Job: strict decoding error: unknown field "spec.podReplacementPolicy""#,
        ];
        let older = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"suspend": false}});
        for refusal in refusals {
            let mut manifest = job("TerminatingOrFailed");
            assert!(crate::drop_refused(&mut manifest, refusal));
            assert_eq!(manifest, older);
            assert!(!crate::drop_refused(&mut job("Failed"), refusal));
        }
        let retained = |manifest| Interpreter::default().retain(&manifest, Some(&older)).unwrap();
        assert_eq!(retained(job("TerminatingOrFailed")), older);
        assert_eq!(retained(job("Failed")), job("Failed"));
    }
}
