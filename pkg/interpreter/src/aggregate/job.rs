//! Aggregating a Job's status within the apiserver's validation: counts never fall, a finished
//! Job has no active Pod and never changes, and each outcome has its own condition.

use serde_json::{Value, json};

use super::{Report, Status, set_count, sum, times};
use crate::json::{condition, holds, number};

pub fn aggregate(reports: &[Report], status: &mut Status) {
    let before = Value::from(status.clone());
    if holds(&before, "Complete") || holds(&before, "Failed") {
        return;
    }
    for field in ["succeeded", "failed"] {
        let count = sum(reports, |reported| number(&reported[field]));
        set_count(status, field, count.max(number(&before[field])));
    }
    let failed: Vec<_> = reports.iter().filter(|report| holds(&report.status, "Failed")).collect();
    let is_complete =
        !reports.is_empty() && reports.iter().all(|report| holds(&report.status, "Complete"));
    let is_finished = is_complete || !failed.is_empty();
    let active = sum(reports, |reported| number(&reported["active"]));
    set_count(status, "active", if is_finished { 0 } else { active });

    let failure_time =
        failed.first().map(|report| &condition(&report.status, "Failed")["lastTransitionTime"]);
    let end = failure_time.and_then(Value::as_str).or(times(reports, "completionTime").max());
    let have_started = is_finished || times(reports, "startTime").count() == reports.len();
    let earliest = times(reports, "startTime").min().or(end).filter(|_| have_started);
    let start = before["startTime"].as_str().or(earliest);
    status.extend(start.map(|start| ("startTime".into(), start.into())));
    let end = end.max(start);
    let ended = |type_, reason, message: &str| json!({"type": type_, "status": "True", "reason": reason, "message": message, "lastProbeTime": end, "lastTransitionTime": end});
    if is_complete {
        let message = "the Job completed in every cluster";
        let conditions = [
            ended("SuccessCriteriaMet", "CompletionsReached", message),
            ended("Complete", "Completed", message),
        ];
        status.insert("conditions".into(), json!(conditions));
        status.insert("completionTime".into(), json!(end));
    } else if is_finished {
        let clusters: Vec<_> = failed.iter().map(|report| report.cluster.as_str()).collect();
        let message = format!("the Job failed in {}", clusters.join(", "));
        let conditions =
            ["FailureTarget", "Failed"].map(|type_| ended(type_, "JobFailed", &message));
        status.insert("conditions".into(), json!(conditions));
    }
}
