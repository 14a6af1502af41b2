//! The status of a kind whose controller rolls Pods out.

use serde_json::Value;

use super::{Report, Status, add_up, set_count};
use crate::{
    json::{group_kind, number},
    status::{GENERATION, OBSERVED_GENERATION, TEMPLATE_GENERATION, counters},
};

pub fn fold(template: &Value, reports: &[Report], folded: &mut Status) {
    add_up(reports, folded, counters(template).unwrap_or_default());
    let generation = number(&template["metadata"][GENERATION]);
    let shares: i64 = reports.iter().filter_map(|report| report.share).map(i64::from).sum();
    let is_duplicated = shares > number(&template["spec"]["replicas"]);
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
