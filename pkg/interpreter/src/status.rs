//! What a member's copy reports, and whether it is healthy.

use flotilla_api::keys::annotation;
use serde_json::Value;

use crate::{
    Scale,
    json::{condition, group_kind, holds, items, number},
};

/// The member copy's own generation, added to what is reflected.
pub const GENERATION: &str = "generation";
/// The generation of the template that the copy was made from, added to what is reflected.
pub const TEMPLATE_GENERATION: &str = "resourceTemplateGeneration";
pub const OBSERVED_GENERATION: &str = "observedGeneration";

/// The counters of a kind whose controller rolls Pods out.
pub fn counters(object: &Value) -> Option<&'static [&'static str]> {
    Some(match group_kind(object) {
        ("apps", "Deployment") => &[
            "replicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
            "unavailableReplicas",
        ],
        ("apps", "StatefulSet") => &[
            "replicas",
            "currentReplicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
        ],
        ("apps", "ReplicaSet") => &["replicas", "readyReplicas", "availableReplicas"],
        ("apps", "DaemonSet") => &[
            "currentNumberScheduled",
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
            "numberMisscheduled",
        ],
        _ => return None,
    })
}

/// The part of a member object's status that travels to the hub.
pub fn reflect(object: &Value) -> Option<Value> {
    let status = object["status"].as_object();
    let Some(counters) = counters(object) else {
        return status.filter(|status| !status.is_empty()).cloned().map(Value::Object);
    };
    let mut reflected = status.cloned().unwrap_or_default();
    reflected.retain(|key, _| key == OBSERVED_GENERATION || counters.contains(&key.as_str()));
    reflected.insert(GENERATION.into(), number(&object["metadata"][GENERATION]).into());
    let stamp = object["metadata"]["annotations"][annotation::TEMPLATE_GENERATION].as_str();
    if let Some(generation) = stamp.and_then(|text| text.parse::<i64>().ok()) {
        reflected.insert(TEMPLATE_GENERATION.into(), generation.into());
    }
    Some(reflected.into())
}

/// Whether a status or a condition describes the object's present generation, or does not say.
pub fn is_current(object: &Value, part: &Value) -> bool {
    part[OBSERVED_GENERATION]
        .as_i64()
        .is_none_or(|seen| seen >= number(&object["metadata"][GENERATION]))
}

/// Whether a condition is True of the object as it is now.
pub fn holds_now(object: &Value, type_: &str) -> bool {
    holds(&object["status"], type_) && is_current(object, condition(&object["status"], type_))
}

/// Judges a member object. One that says nothing of its state is healthy by existing.
pub fn is_healthy(object: &Value, scale: Option<&Scale>) -> bool {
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
    match group_kind(object) {
        ("apps", "Deployment" | "StatefulSet") => {
            rolled_out(wanted, "updatedReplicas", "availableReplicas")
        }
        ("apps", "DaemonSet") => {
            rolled_out(count("desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable")
        }
        ("apps", "ReplicaSet") => is_current && count("availableReplicas") >= wanted,
        ("", "Service") => object["spec"]["type"] != "LoadBalancer" || has_address(),
        ("networking.k8s.io", "Ingress") => has_address(),
        ("", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("policy", "PodDisruptionBudget") => count("currentHealthy") >= count("desiredHealthy"),
        ("", "Pod") => {
            status["phase"] == "Succeeded"
                || (status["phase"] == "Running" && holds(status, "Ready"))
        }
        _ if !condition(status, "Ready").is_null() => {
            holds_now(object, "Ready") && self::is_current(object, status)
        }
        _ if scale.is_some()
            || (object["spec"]["replicas"].is_number() && status["replicas"].is_number()) =>
        {
            let wanted = scale.map_or(wanted, |it| object.pointer(&it.wanted).map_or(0, number));
            let counts = [
                "/readyReplicas",
                "/availableReplicas",
                scale.map_or("/replicas", |it| &it.running),
            ];
            let best = counts.into_iter().find_map(|pointer| status.pointer(pointer)?.as_i64());
            self::is_current(object, status) && best.unwrap_or_default() >= wanted
        }
        _ => true,
    }
}
