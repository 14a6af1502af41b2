//! What a member's copy reports, whether it is healthy, and how the reports add up on the template.

use flotilla_api::{keys::annotation, work::Health};
use serde_json::{Map, Value};

use crate::json::{group_kind, items};

/// The member copy's own generation, added to what is reflected.
const GENERATION: &str = "generation";
/// The generation of the template that the copy was made from, added to what is reflected.
const TEMPLATE_GENERATION: &str = "resourceTemplateGeneration";
const OBSERVED_GENERATION: &str = "observedGeneration";

/// The counters of a kind whose controller rolls Pods out.
fn counters(object: &Value) -> Option<&'static [&'static str]> {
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

/// Judges a member object. A kind without a rule is healthy by existing.
pub fn health(object: &Value) -> Health {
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
    let is_healthy = match group_kind(object) {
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
            let is_ready = items(&status["conditions"])
                .iter()
                .any(|c| c["type"] == "Ready" && c["status"] == "True");
            status["phase"] == "Succeeded" || (status["phase"] == "Running" && is_ready)
        }
        _ => true,
    };
    if is_healthy { Health::Healthy } else { Health::Unhealthy }
}

/// The status fields of a template that differ from the sum of its members' reports.
///
/// `reports` has one entry for each cluster that should hold a copy; `None` is a missing report.
pub fn fold(template: &Value, reports: &[Option<Value>]) -> Map<String, Value> {
    let Some(counters) = counters(template) else { return Map::new() };
    let mut folded = Map::new();
    for &counter in counters {
        let sum =
            reports.iter().flatten().fold(0, |sum: i64, r| sum.saturating_add(number(&r[counter])));
        folded.insert(counter.into(), sum.clamp(0, i32::MAX.into()).into());
    }
    let generation = number(&template["metadata"][GENERATION]);
    let is_current = |report: &Value| {
        number(&report[OBSERVED_GENERATION]) >= number(&report[GENERATION])
            && number(&report[TEMPLATE_GENERATION]) >= generation
            && !hides_unfinished_work(template, report)
    };
    if reports.iter().all(|report| report.as_ref().is_some_and(is_current)) {
        folded.insert(OBSERVED_GENERATION.into(), generation.into());
    }
    folded.retain(|key, value| number(&template["status"][key]) != number(value));
    folded
}

/// Once the generation is observed, `kubectl rollout status` compares the sums with the template's
/// replicas, and under Duplicated one finished cluster supplies those. So the generation waits
/// while a copy is unfinished in a way that the sums would hide.
fn hides_unfinished_work(template: &Value, report: &Value) -> bool {
    let [replicas, updated, ready, available, unavailable] = [
        "replicas",
        "updatedReplicas",
        "readyReplicas",
        "availableReplicas",
        "unavailableReplicas",
    ]
    .map(|field| number(&report[field]));
    match group_kind(template) {
        ("apps", "Deployment") => unavailable > 0 && replicas <= updated && updated <= available,
        ("apps", "StatefulSet") => {
            let strategy = &template["spec"]["updateStrategy"];
            let to_update =
                replicas.saturating_sub(number(&strategy["rollingUpdate"]["partition"]));
            ready < replicas || (strategy["type"] != "OnDelete" && updated < to_update)
        }
        _ => false,
    }
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, generation: i64, status: Value) -> Value {
        json!({
            "apiVersion": "apps/v1", "kind": kind, "spec": {"replicas": 2}, "status": status,
            "metadata": {"generation": generation, "annotations": {annotation::TEMPLATE_GENERATION: "7"}},
        })
    }

    fn rolled_out(kind: &str, ready: i64) -> Value {
        let status = json!({"observedGeneration": 3, "replicas": 2, "updatedReplicas": 2, "readyReplicas": ready, "availableReplicas": ready});
        object(kind, 3, status)
    }

    #[test]
    fn health_needs_a_current_and_complete_rollout() {
        assert_eq!(health(&rolled_out("Deployment", 2)), Health::Healthy);
        assert_eq!(health(&rolled_out("Deployment", 1)), Health::Unhealthy);
        let mut edited = rolled_out("Deployment", 2);
        edited["metadata"]["generation"] = 4.into();
        assert_eq!(health(&edited), Health::Unhealthy);
    }

    #[test]
    fn the_generation_is_observed_once_every_copy_is_current() {
        let done = reflect(&rolled_out("Deployment", 2));
        let observed = |generation, reports: &[_]| {
            fold(&object("Deployment", generation, json!({})), reports)
                .get(OBSERVED_GENERATION)
                .cloned()
        };
        assert_eq!(observed(7, &[done.clone(), done.clone()]), Some(7.into()));
        assert_eq!(observed(7, &[done.clone(), None]), None);
        assert_eq!(observed(8, &[done]), None);
    }

    #[test]
    fn one_finished_cluster_does_not_finish_a_stateful_set() {
        let reports = [2, 0].map(|ready| reflect(&rolled_out("StatefulSet", ready)));
        let folded = fold(&object("StatefulSet", 7, json!({})), &reports);
        assert_eq!((folded.get(OBSERVED_GENERATION), &folded["replicas"]), (None, &4.into()));
    }

    #[test]
    fn one_finished_cluster_does_not_hide_a_deployment_without_pods() {
        let starting =
            object("Deployment", 1, json!({"observedGeneration": 1, "unavailableReplicas": 2}));
        let reports = [reflect(&rolled_out("Deployment", 2)), reflect(&starting)];
        assert_eq!(
            fold(&object("Deployment", 7, json!({})), &reports).get(OBSERVED_GENERATION),
            None
        );
    }

    #[test]
    fn nothing_is_folded_that_has_not_changed() {
        let idle = reflect(&object("Deployment", 1, json!({})));
        assert!(fold(&object("Deployment", 7, json!({})), &[idle]).is_empty());
    }
}
