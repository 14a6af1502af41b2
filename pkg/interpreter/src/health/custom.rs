//! The health of a kind that has no rule, judged by common condition types and phases.

use flotilla_api::work::Health;
use serde_json::Value;

use super::from_bool;
use crate::{
    Scale,
    json::{condition, items, number},
    status::{holds_now, is_current},
};

/// Conditions that describe the whole object. The first one present decides.
const OVERALL: [&str; 5] = ["Available", "Healthy", "Succeeded", "Complete", "Completed"];
/// Conditions that may hold while the object is being created, so a phase outranks them.
const PARTIAL: [&str; 8] = [
    "Running",
    "Programmed",
    "Established",
    "Installed",
    "Reconciled",
    "Synced",
    "Accepted",
    "Valid",
];
const PHASE_POINTERS: [&str; 3] = ["/phase", "/state", "/state/phase"];
const GOOD_PHASES: [&str; 19] = [
    "active",
    "available",
    "bound",
    "complete",
    "completed",
    "connected",
    "deployed",
    "established",
    "healthy",
    "installed",
    "ok",
    "online",
    "provisioned",
    "ready",
    "running",
    "stable",
    "succeeded",
    "success",
    "valid",
];
const BAD_PHASES: [&str; 6] = ["degraded", "error", "failed", "failure", "invalid", "unhealthy"];

/// An object that reports no state is healthy once it exists, unless `awaits_status` is set.
pub fn health(object: &Value, scale: Option<&Scale>, awaits_status: bool) -> Health {
    let status = &object["status"];
    if let Some(health) = by_condition(object, &["Ready"]) {
        return health;
    }
    let stated = by_condition(object, &OVERALL)
        .or_else(|| by_phase(object, awaits_status))
        .or_else(|| by_condition(object, &PARTIAL))
        .or_else(|| by_parts(object));
    let has_conditions = !items(&status["conditions"]).is_empty();
    match (stated, has_its_replicas(object, scale)) {
        (_, Some(false)) => Health::Unhealthy,
        (Some(health), _) => health,
        (None, Some(true)) if has_conditions => Health::Healthy,
        (None, _) if awaits_status => undecided(object),
        (None, _) => Health::Healthy,
    }
}

/// As for every kind, a status that describes an earlier generation is an unfinished update.
fn undecided(object: &Value) -> Health {
    if is_current(object, &object["status"]) { Health::Unknown } else { Health::Unhealthy }
}

fn by_condition(object: &Value, types: &[&str]) -> Option<Health> {
    let status = &object["status"];
    let type_ = types.iter().find(|type_| !condition(status, type_).is_null())?;
    Some(from_bool(holds_now(object, type_) && is_current(object, status)))
}

/// Conditions such as `AllReplicasReady`, all of which must hold.
fn by_parts(object: &Value) -> Option<Health> {
    let status = &object["status"];
    let types = items(&status["conditions"]).iter().filter_map(|entry| entry["type"].as_str());
    let mut parts =
        types.filter(|type_| type_.ends_with("Ready") && !type_.ends_with("NotReady")).peekable();
    parts.peek()?;
    Some(from_bool(parts.all(|type_| holds_now(object, type_)) && is_current(object, status)))
}

fn by_phase(object: &Value, awaits_status: bool) -> Option<Health> {
    let status = &object["status"];
    let phase = PHASE_POINTERS.iter().find_map(|pointer| status.pointer(pointer)?.as_str())?;
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(phase));
    if is_among(&GOOD_PHASES) {
        Some(from_bool(is_current(object, status)))
    } else if is_among(&BAD_PHASES) {
        Some(Health::Unhealthy)
    } else {
        (awaits_status || status["phase"].is_string()).then(|| undecided(object))
    }
}

/// `None` if it has no replicas.
fn has_its_replicas(object: &Value, scale: Option<&Scale>) -> Option<bool> {
    let status = &object["status"];
    let (wanted, running) = match scale {
        Some(scale) => (object.pointer(&scale.wanted).map_or(0, number), &*scale.running),
        None => {
            (status["replicas"].as_i64().and(object["spec"]["replicas"].as_i64())?, "/replicas")
        }
    };
    let counts = ["/readyReplicas", "/availableReplicas", running];
    let best = counts.into_iter().find_map(|pointer| status.pointer(pointer)?.as_i64());
    Some(is_current(object, status) && best.unwrap_or_default() >= wanted)
}
