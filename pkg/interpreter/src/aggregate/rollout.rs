//! The status of a kind whose controller rolls Pods out.

use flotilla_api::keys::annotation;
use serde_json::{Value, json};

use super::{Report, Status, add_up, set_count};
use crate::{
    json::{condition, group_kind, items, number},
    status::{
        DESIRED_REPLICAS, GENERATION, OBSERVED_GENERATION, TEMPLATE_GENERATION, counters,
        replicas_to_update,
    },
};

/// Labels that Flux puts on what it applies.
const FLUX_LABELS: [&str; 2] = ["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"];

pub fn aggregate(template: &Value, reports: &[Report], aggregated: &mut Status) {
    let generation = number(&template["metadata"][GENERATION]);
    let shares: i64 = reports.iter().filter_map(|report| report.share).map(i64::from).sum();
    let replicas = number(&template["spec"]["replicas"]);
    // So it seems too when an autoscaler's minimum is divided in place of the template's replicas.
    let is_duplicated = shares > replicas;
    let is_per_cluster = is_per_cluster(&template["metadata"]);
    let is_observed = |report: &Report| {
        number(&report.status[OBSERVED_GENERATION]) >= number(&report.status[GENERATION])
            && number(&report.status[TEMPLATE_GENERATION]) >= generation
    };
    let is_rolled_out = |report: &Report| report.is_well && is_observed(report);
    let counters = counters(template).unwrap_or_default();
    let counted = Vec::from_iter(reports.iter().map(|report| match is_rolled_out(report) {
        true if is_duplicated && is_per_cluster => counting_as(report, counters, replicas),
        true => with_whole_share(report, counters, is_per_cluster),
        false => report.clone(),
    }));
    match is_duplicated && is_per_cluster {
        true => set_worst(&counted, aggregated, counters),
        false => add_up(&counted, aggregated, counters),
    }
    let failure = |type_| {
        reports.iter().filter(|report| is_observed(report)).find_map(|report| {
            let found = condition(&report.status, type_);
            let message = format!("{}: {}", report.cluster, found["message"].as_str()?);
            Some(json!({"type": type_, "status": found["status"], "reason": found["reason"], "message": message}))
        })
    };
    let stalled = failure("Progressing");
    let is_shown = |report: &Report| {
        is_observed(report)
            && (report.is_well || !would_seem_finished(template, report, is_duplicated))
    };
    // kubectl looks for a passed deadline only once the generation is observed.
    if stalled.is_some() || reports.iter().all(is_shown) {
        set_count(aggregated, OBSERVED_GENERATION, generation);
    }
    let has_controller =
        reports.iter().any(|report| number(&report.status[OBSERVED_GENERATION]) > 0);
    if template["kind"] == "Deployment" && (has_controller || aggregated.contains_key("conditions"))
    {
        let holds_everywhere =
            |test: &dyn Fn(&Report) -> bool| !reports.is_empty() && reports.iter().all(test);
        let is_available =
            holds_everywhere(&|report| report.is_well || has_minimum(template, report));
        let progressing = stalled.unwrap_or_else(|| progressing(holds_everywhere(&is_rolled_out)));
        let mut conditions = vec![available(is_available), progressing];
        conditions.extend(failure("ReplicaFailure"));
        set_conditions(aggregated, conditions);
    }
}

/// Whether the status should read like one copy's, rather than like the sum of all.
fn is_per_cluster(metadata: &Value) -> bool {
    let labels = &metadata["labels"];
    match metadata["annotations"][annotation::STATUS].as_str() {
        Some(chosen) => chosen == "per-cluster",
        None => {
            labels["app.kubernetes.io/managed-by"] == "Helm"
                || metadata["annotations"]["meta.helm.sh/release-name"].is_string()
                || FLUX_LABELS.iter().any(|key| labels[key].is_string())
        }
    }
}

/// The replicas that a copy should run. An override or an autoscaler may have changed its share.
fn desired(report: &Report) -> i64 {
    report.status[DESIRED_REPLICAS].as_i64().or(report.share.map(i64::from)).unwrap_or_default()
}

/// A finished copy counts as its whole share, since clients compare the counters with the template's
/// replicas and would wait for ever. Only Helm and Flux mind a surplus.
fn with_whole_share(report: &Report, counters: &[&str], is_per_cluster: bool) -> Report {
    let desired = desired(report);
    let share = report.share.map_or(desired, i64::from);
    match desired < share || is_per_cluster {
        true => counting_as(report, counters, share),
        false => report.clone(),
    }
}

fn counting_as(report: &Report, counters: &[&str], replicas: i64) -> Report {
    let (mut report, differs) = (report.clone(), desired(report) != replicas);
    if let Some(status) = report.status.as_object_mut().filter(|_| differs) {
        for counter in counters.iter().filter(|counter| **counter != "unavailableReplicas") {
            status.insert((*counter).into(), replicas.into());
        }
    }
    report
}

/// Helm and Flux read more replicas than the spec asks for as an unfinished rollout.
fn set_worst(reports: &[Report], aggregated: &mut Status, counters: &[&str]) {
    for counter in counters {
        let counts = reports.iter().map(|report| number(&report.status[counter]));
        let is_more_worse = ["replicas", "unavailableReplicas"].contains(counter);
        let worst = if is_more_worse { counts.max() } else { counts.min() };
        set_count(aggregated, counter, worst.unwrap_or_default().clamp(0, i32::MAX.into()));
    }
}

/// Whether a copy lacks no more replicas than a rolling update may take away.
fn has_minimum(template: &Value, report: &Report) -> bool {
    let share = desired(report);
    let limit = &template["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"];
    let percent = limit.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
    let spare = percent.map_or(number(limit), |percent| share.saturating_mul(percent.into()) / 100);
    number(&report.status["availableReplicas"]) >= share.saturating_sub(spare).max(share.min(1))
}

/// The reasons are Kubernetes' own, which `helm --wait` matches on.
fn available(is_available: bool) -> Value {
    let (status, reason) = match is_available {
        true => ("True", "MinimumReplicasAvailable"),
        false => ("False", "MinimumReplicasUnavailable"),
    };
    json!({"type": "Available", "status": status, "reason": reason})
}

fn progressing(is_rolled_out: bool) -> Value {
    let reason = if is_rolled_out { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" };
    json!({"type": "Progressing", "status": "True", "reason": reason})
}

/// The conditions have no timestamps, so that aggregation needs no clock.
pub(super) fn set_conditions(aggregated: &mut Status, conditions: Vec<Value>) {
    let essence =
        |entry: &Value| ["type", "status", "reason", "message"].map(|key| entry[key].clone());
    let stored = aggregated.get("conditions").map_or(&[][..], items);
    if !stored.iter().map(essence).eq(conditions.iter().map(essence)) {
        aggregated.insert("conditions".into(), conditions.into());
    }
}

/// Once the generation is observed, `kubectl rollout status` compares the sums with the template's
/// replicas, which under Duplicated one finished cluster supplies. So the generation waits while a
/// copy is unfinished in a way that the sums would hide.
fn would_seem_finished(template: &Value, report: &Report, is_duplicated: bool) -> bool {
    let (desired, updated) = (desired(report), number(&report.status["updatedReplicas"]));
    match group_kind(template) {
        ("apps", "Deployment") => {
            let has_surplus =
                is_duplicated || report.share.is_some_and(|share| desired > share.into());
            has_surplus && template["spec"]["paused"] != true && updated < desired
        }
        // kubectl would compare revisions, but they differ between clusters and are not aggregated.
        ("apps", "StatefulSet") => {
            number(&report.status["readyReplicas"]) < desired
                || updated < replicas_to_update(template, desired)
        }
        _ => false,
    }
}
