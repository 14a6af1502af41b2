//! Reflecting the status of a member's copy to the hub.

use flotilla_api::keys::annotation;
use serde_json::{Value, json};

use crate::json::{self, condition, group_kind, holds, number};

/// The member copy's own generation, added to what is reflected.
pub const GENERATION: &str = "generation";
/// The generation of the template that the copy was made from, added to what is reflected.
pub const TEMPLATE_GENERATION: &str = "resourceTemplateGeneration";
/// The replicas in the copy's own spec, added to what is reflected.
pub const DESIRED_REPLICAS: &str = "desiredReplicas";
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
        ("apps", "ReplicaSet") => {
            &["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"]
        }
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
    let stamp = json::annotation(object, annotation::TEMPLATE_GENERATION);
    if let Some(generation) = stamp.and_then(|text| text.parse::<i64>().ok()) {
        reflected.insert(TEMPLATE_GENERATION.into(), generation.into());
    }
    if let Some(replicas) = object["spec"]["replicas"].as_i64() {
        reflected.insert(DESIRED_REPLICAS.into(), replicas.into());
    }
    let failures = failures(&object["status"]);
    if !failures.is_empty() {
        reflected.insert("conditions".into(), failures.into());
    }
    Some(reflected.into())
}

/// The conditions that say why a rollout is stuck. The others follow from the counters, and their
/// times would cost the hub a write at each step.
fn failures(status: &Value) -> Vec<Value> {
    let failure = |(type_, bad): (&str, &str)| {
        let found = condition(status, type_);
        (found["status"] == bad).then(|| {
            json!({"type": type_, "status": bad, "reason": found["reason"], "message": found["message"]})
        })
    };
    [("Progressing", "False"), ("ReplicaFailure", "True")].into_iter().filter_map(failure).collect()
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

/// How many of a StatefulSet's `replicas` its controller updates by itself.
pub fn replicas_to_update(stateful_set: &Value, replicas: i64) -> i64 {
    let strategy = &stateful_set["spec"]["updateStrategy"];
    match strategy["type"] == "OnDelete" {
        true => 0,
        false => replicas.saturating_sub(number(&strategy["rollingUpdate"]["partition"])),
    }
}
