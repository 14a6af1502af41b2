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

/// One cluster that should hold a copy.
pub struct Report {
    /// The replicas that it should run, for a kind that has them.
    pub share: Option<i32>,
    /// What it last reflected, if anything.
    pub status: Option<Value>,
}

/// The status fields of a template that differ from the sum of its members' reports.
pub fn fold(template: &Value, reports: &[Report]) -> Map<String, Value> {
    let Some(counters) = counters(template) else { return Map::new() };
    let mut folded = Map::new();
    for &counter in counters {
        let counts = reports.iter().filter_map(|report| report.status.as_ref()?[counter].as_i64());
        folded.insert(
            counter.into(),
            counts.fold(0, i64::saturating_add).clamp(0, i32::MAX.into()).into(),
        );
    }
    let generation = number(&template["metadata"][GENERATION]);
    let shares: i64 = reports.iter().filter_map(|report| report.share).map(i64::from).sum();
    let is_duplicated = shares > number(&template["spec"]["replicas"]);
    let is_current = |report: &Report| {
        report.status.as_ref().is_some_and(|status| {
            number(&status[OBSERVED_GENERATION]) >= number(&status[GENERATION])
                && number(&status[TEMPLATE_GENERATION]) >= generation
                && !would_seem_finished(
                    template,
                    status,
                    report.share.unwrap_or(0).into(),
                    is_duplicated,
                )
        })
    };
    if reports.iter().all(is_current) {
        folded.insert(OBSERVED_GENERATION.into(), generation.into());
    }
    folded.retain(|key, value| number(&template["status"][key]) != number(value));
    folded
}

/// Once the generation is observed, `kubectl rollout status` compares the sums with the template's
/// replicas, which under Duplicated one finished cluster supplies. So the generation waits while a
/// copy is unfinished in a way that the sums would hide.
fn would_seem_finished(template: &Value, status: &Value, share: i64, is_duplicated: bool) -> bool {
    let (spec, updated) = (&template["spec"], number(&status["updatedReplicas"]));
    match group_kind(template) {
        ("apps", "Deployment") => is_duplicated && spec["paused"] != true && updated < share,
        // The revisions by which kubectl would tell differ from cluster to cluster, and are not folded.
        ("apps", "StatefulSet") => {
            let to_update =
                share.saturating_sub(number(&spec["updateStrategy"]["rollingUpdate"]["partition"]));
            number(&status["readyReplicas"]) < share
                || (spec["updateStrategy"]["type"] != "OnDelete" && updated < to_update)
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

    /// Folds the reports of copies that should each run two replicas.
    fn folded(kind: &str, generation: i64, copies: &[Option<Value>]) -> Map<String, Value> {
        let report = |copy: &Option<Value>| Report {
            share: Some(2),
            status: copy.as_ref().and_then(reflect),
        };
        fold(&object(kind, generation, json!({})), &Vec::from_iter(copies.iter().map(report)))
    }

    #[test]
    fn the_generation_is_observed_once_no_copy_lags_unseen() {
        let with = |kind, counts: Value| {
            let mut copy = object(kind, 1, counts);
            copy["status"][OBSERVED_GENERATION] = 1.into();
            Some(copy)
        };
        let one_of_two = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        for kind in ["Deployment", "StatefulSet"] {
            let done = Some(rolled_out(kind, 2));
            let cases = [
                (7, done.clone(), true),
                (8, done.clone(), false),
                (7, None, false),
                (7, with(kind, json!({})), false),
                (7, with(kind, one_of_two.clone()), false),
                // kubectl sees for itself that a Deployment's new Pods are not available.
                (7, Some(rolled_out(kind, 0)), kind == "Deployment"),
            ];
            for (generation, other, expected) in cases {
                let folded = folded(kind, generation, &[done.clone(), other.clone()]);
                assert_eq!(folded.contains_key(OBSERVED_GENERATION), expected, "{kind} {other:?}");
            }
        }
    }

    #[test]
    fn counters_are_summed_and_only_changes_are_returned() {
        let copies = [2, 1].map(|ready| Some(rolled_out("Deployment", ready)));
        assert_eq!(folded("Deployment", 7, &copies)["readyReplicas"], 3);
        assert!(folded("Deployment", 7, &[Some(object("Deployment", 1, json!({})))]).is_empty());
    }
}
