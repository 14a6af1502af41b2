//! The status of a kind whose controller rolls Pods out.

use flotilla_api::keys::annotation;
use serde_json::{Value, json};

use super::{Report, Status, add_up, set_count};
use crate::{
    json::{group_kind, items, number},
    status::{GENERATION, OBSERVED_GENERATION, TEMPLATE_GENERATION, counters},
};

pub fn fold(template: &Value, reports: &[Report], folded: &mut Status) {
    let generation = number(&template["metadata"][GENERATION]);
    let shares: i64 = reports.iter().filter_map(|report| report.share).map(i64::from).sum();
    let is_duplicated = shares > number(&template["spec"]["replicas"]);
    let counters = counters(template).unwrap_or_default();
    match is_duplicated && template["metadata"]["annotations"][annotation::STATUS] == "per-cluster"
    {
        true => set_worst(reports, folded, counters),
        false => add_up(reports, folded, counters),
    }
    let is_current = |Report { status, share, is_well, .. }: &Report| {
        // A healthy copy may have fewer replicas than its share, if an autoscaler has them.
        number(&status[OBSERVED_GENERATION]) >= number(&status[GENERATION])
            && number(&status[TEMPLATE_GENERATION]) >= generation
            && (*is_well
                || !would_seem_finished(template, status, share.unwrap_or(0).into(), is_duplicated))
    };
    if reports.iter().all(is_current) {
        set_count(folded, OBSERVED_GENERATION, generation);
    }
    let has_controller = reports.iter().any(|it| number(&it.status[OBSERVED_GENERATION]) > 0);
    if template["kind"] == "Deployment" && (has_controller || folded.contains_key("conditions")) {
        let is_rolled_out = |it: &Report| it.is_well && is_current(it);
        let holds_everywhere =
            |test: &dyn Fn(&Report) -> bool| !reports.is_empty() && reports.iter().all(test);
        let is_available = holds_everywhere(&|it| it.is_well || has_minimum(template, it));
        set_conditions(folded, is_available, holds_everywhere(&is_rolled_out));
    }
}

/// Helm and Flux take more replicas than the spec's for a rollout that has not ended.
fn set_worst(reports: &[Report], folded: &mut Status, counters: &[&str]) {
    for counter in counters {
        let counts = reports.iter().map(|report| number(&report.status[counter]));
        let is_more_worse = ["replicas", "unavailableReplicas"].contains(counter);
        let worst = if is_more_worse { counts.max() } else { counts.min() };
        set_count(folded, counter, worst.unwrap_or_default().clamp(0, i32::MAX.into()));
    }
}

/// Whether a copy lacks no more replicas than a rolling update may take away.
fn has_minimum(template: &Value, report: &Report) -> bool {
    let share = i64::from(report.share.unwrap_or_default());
    let limit = &template["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"];
    let percent = limit.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
    let spare = percent.map_or(number(limit), |percent| share * i64::from(percent) / 100);
    number(&report.status["availableReplicas"]) >= share.saturating_sub(spare).max(share.min(1))
}

/// The reasons are Kubernetes' own, which `helm --wait` matches on. They bear no times, so that
/// folding needs no clock.
fn set_conditions(folded: &mut Status, is_available: bool, is_rolled_out: bool) {
    let conditions = [
        match is_available {
            true => ["Available", "True", "MinimumReplicasAvailable"],
            false => ["Available", "False", "MinimumReplicasUnavailable"],
        },
        [
            "Progressing",
            "True",
            if is_rolled_out { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" },
        ],
    ];
    let stored = folded.get("conditions").map_or(&[][..], items).iter();
    if !stored
        .map(|it| ["type", "status", "reason"].map(|key| it[key].as_str().unwrap_or_default()))
        .eq(conditions)
    {
        let new = conditions.map(
            |[type_, status, reason]| json!({"type": type_, "status": status, "reason": reason}),
        );
        folded.insert("conditions".into(), json!(new));
    }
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
