//! Workloads that run to completion: Jobs, CronJobs and bare Pods.

use flotilla_api::ObjectId;
use serde_json::Value;

use crate::{
    json::{condition, group_kind, holds, number},
    operators::state::{self, Outcome},
};

pub fn is_job(id: &ObjectId) -> bool {
    id.group_kind() == ("batch", "Job")
}

/// Whether objects of this kind run to completion.
pub fn can_finish(id: &ObjectId) -> bool {
    is_job(id) || id.group_kind() == ("", "Pod")
}

/// Whether a status says that the object has succeeded or failed.
pub fn has_finished(id: &ObjectId, status: &Value) -> bool {
    match is_job(id) {
        true => holds(status, "Complete") || holds(status, "Failed"),
        false => can_finish(id) && matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")),
    }
}

/// Whether an operator's run, such as a SparkApplication, has succeeded or failed. Unlike a Job, it
/// may be started again by an edit.
pub fn has_ended(id: &ObjectId, status: &Value) -> bool {
    state::outcome(id.group_kind(), status) != Outcome::Unfinished
}

/// The part of a finished Job's status that the hub's own status is made from.
pub fn outcome(status: &Value) -> Value {
    let pick = |object: &Value, fields: &[&str]| -> Value {
        fields.iter().filter_map(|field| Some((*field, object.get(field)?.clone()))).collect()
    };
    let mut outcome = pick(status, &["succeeded", "failed", "startTime", "completionTime"]);
    let ends = ["Complete", "Failed"].into_iter().filter(|end| holds(status, end));
    outcome["conditions"] = ends
        .map(|end| pick(condition(status, end), &["type", "status", "lastTransitionTime"]))
        .collect();
    outcome
}

/// Whether starting the object afresh would repeat work that is done.
pub fn has_progressed(id: &ObjectId, status: &Value) -> bool {
    has_finished(id, status)
        || has_ended(id, status)
        || (is_job(id) && number(&status["succeeded"]) > 0)
}

/// Whether parts of the object in several clusters would not add up to the whole. Each part of an
/// Indexed Job would count from 0, and each copy of a CronJob would start every run.
pub fn is_indivisible(manifest: &Value) -> bool {
    match group_kind(manifest) {
        ("batch", "Job") => manifest["spec"]["completionMode"] == "Indexed",
        ("batch", "CronJob") => true,
        _ => false,
    }
}
