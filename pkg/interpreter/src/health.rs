//! Whether a member's copy is healthy.

mod custom;
#[cfg(test)]
mod tests;

use flotilla_api::work::Health;
use serde_json::Value;

use crate::{
    Scale,
    json::{group_kind, holds, items, number},
    status::{GENERATION, OBSERVED_GENERATION, replicas_to_update},
};

pub fn from_bool(is_healthy: bool) -> Health {
    if is_healthy { Health::Healthy } else { Health::Unhealthy }
}

/// `awaits_status` says that the kind's CRD declares a phase or conditions.
pub fn of(object: &Value, scale: Option<&Scale>, awaits_status: bool) -> Health {
    built_in(object).map_or_else(|| custom::health(object, scale, awaits_status), from_bool)
}

/// `None` for a kind that has no rule here.
fn built_in(object: &Value) -> Option<bool> {
    let status = &object["status"];
    let count = |field: &str| number(&status[field]);
    let wanted = object["spec"]["replicas"].as_i64().unwrap_or(1);
    let is_current = count(OBSERVED_GENERATION) == number(&object["metadata"][GENERATION]);
    let rolled_out = |wanted, updated, available| {
        is_current && count(updated) >= wanted && count(available) >= count(updated)
    };
    let has_address = || {
        let mut entries = items(&status["loadBalancer"]["ingress"]).iter();
        entries.any(|entry| entry["ip"].is_string() || entry["hostname"].is_string())
    };
    Some(match group_kind(object) {
        // While an old Pod runs, it may be the one that counts as available.
        ("apps", "Deployment") => {
            rolled_out(wanted, "updatedReplicas", "availableReplicas")
                && count("replicas") <= count("updatedReplicas")
        }
        ("apps", "StatefulSet") => {
            rolled_out(replicas_to_update(object, wanted), "updatedReplicas", "availableReplicas")
                && count("availableReplicas") >= wanted.max(count("replicas"))
        }
        ("apps", "DaemonSet") => {
            let nodes = count("desiredNumberScheduled");
            let is_by_hand = object["spec"]["updateStrategy"]["type"] == "OnDelete";
            is_current
                && count("numberAvailable") >= nodes
                && (is_by_hand || count("updatedNumberScheduled") >= nodes)
        }
        ("apps", "ReplicaSet") => is_current && count("availableReplicas") >= wanted,
        ("batch", "Job") => !holds(status, "Failed") && !holds(status, "FailureTarget"),
        ("", "Service") => object["spec"]["type"] != "LoadBalancer" || has_address(),
        ("networking.k8s.io", "Ingress") => has_address(),
        ("", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("", "PersistentVolume") => status["phase"] != "Failed",
        ("policy", "PodDisruptionBudget") => count("currentHealthy") >= count("desiredHealthy"),
        ("", "Pod") => {
            status["phase"] == "Succeeded"
                || (status["phase"] == "Running" && holds(status, "Ready"))
        }
        ("", "Namespace") | ("apiextensions.k8s.io", _) => true,
        _ => return None,
    })
}
