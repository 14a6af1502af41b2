//! How many replicas an object has, and giving a cluster its share.

use flotilla_api::binding::{ReplicaRequirements, TargetCluster};
use flotilla_scheduler::webster;
use serde_json::Value;

use crate::{
    json::{group_kind, insert},
    operators::{Rules, ray},
    pod,
};

/// The number of replicas, for a kind that has them.
pub fn count(object: &Value) -> Option<i32> {
    let field = |name: &str| number(&object["spec"][name]);
    match group_kind(object) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") => {
            Some(field("replicas").unwrap_or(1))
        }
        ("batch", "Job") => {
            Some(field("parallelism").unwrap_or(1).min(field("completions").unwrap_or(i32::MAX)))
        }
        ("", "Pod") => Some(1),
        _ => None,
    }
}

pub(crate) fn clamp(count: i64) -> i32 {
    count.clamp(0, i32::MAX.into()) as i32
}

/// How many Pods a member has made for an object, going by what it reflected. A kind that does not
/// count them has made all once it reports anything.
pub fn started(reflected: &Value) -> i32 {
    match reflected["replicas"].as_i64() {
        Some(count) => clamp(count),
        None if reflected.is_null() || reflected[crate::status::GENERATION].is_number() => 0,
        None => i32::MAX,
    }
}

/// What one replica needs from a node.
pub(crate) fn requirements(object: &Value) -> Option<ReplicaRequirements> {
    match pod::spec_pointer(object) {
        Some(pointer) => pod::requirements(object.pointer(pointer)?),
        None if group_kind(object) == ray::SERVICE => ray::requirements(object),
        // Most custom workloads keep their Pod template where a Deployment does.
        None => pod::requirements(
            Rules::of(object, None).pod(object).unwrap_or(&object["spec"]["template"]["spec"]),
        ),
    }
}

/// Cuts an object down to `cluster`'s part of a division. `uid` is the template's.
pub(crate) fn assign(object: &mut Value, cluster: &str, division: &[TargetCluster], uid: &str) {
    let Some(index) = division.iter().position(|target| target.name == cluster) else { return };
    let Some(share) = division[index].replicas else { return };
    match group_kind(object) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") => {
            insert(object, "/spec", "replicas", share)
        }
        ("batch", "Job") => {
            insert(object, "/spec", "parallelism", share);
            if let Some(completions) = number(&object["spec"]["completions"]) {
                // A paused Job has shares of zero, and its completions must still add up.
                let weight =
                    |target: &TargetCluster| i64::from(target.replicas.unwrap_or(0).max(1));
                let weights: Vec<_> =
                    division.iter().map(|t| (t.name.as_str(), weight(t))).collect();
                let parts = webster::divide(completions, &weights, uid);
                insert(object, "/spec", "completions", parts[index]);
            }
        }
        _ => {}
    }
}

fn number(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_divided_job_splits_its_completions_too() {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 3, "completions": 9}});
        let division = [("a", 1), ("b", 2)]
            .map(|(name, n)| TargetCluster { name: name.into(), replicas: Some(n) });
        assert_eq!(count(&job), Some(3));
        let mut part = job.clone();
        assign(&mut part, "b", &division, "");
        assert_eq!(part["spec"], json!({"parallelism": 2, "completions": 6}));
    }

    #[test]
    fn a_namesake_in_another_group_has_no_replicas() {
        let custom =
            json!({"apiVersion": "x.io/v1", "kind": "Deployment", "spec": {"replicas": 2}});
        assert_eq!(count(&custom), None);
    }
}
