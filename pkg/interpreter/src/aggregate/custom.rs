//! Aggregating a custom resource's status. The member that is furthest behind supplies it, so
//! the hub never shows as ready what some cluster has not finished.

use serde_json::{Value, json};

use super::{Report, Status, sum};
use crate::{
    definition::Scale,
    json::{group_kind, holds, insert, items, items_mut, number},
    operators::{
        Rules,
        state::{self, Outcome},
    },
    status::OBSERVED_GENERATION,
};

const COUNTERS: [&str; 3] = ["/readyReplicas", "/availableReplicas", "/updatedReplicas"];

pub fn aggregate(template: &Value, reports: &[Report], scale: Option<&Scale>, status: &mut Status) {
    let speaking = reports.iter().filter(|report| report.status.is_object());
    let silent = reports.iter().find(|report| !report.status.is_object());
    let outcome = |report: &Report| state::outcome(group_kind(template), &report.status);
    let progress = |report: &&Report| {
        (outcome(report), report.is_well, report.is_undecided, holds(&report.status, "Ready"))
    };
    let Some(worst) = speaking.clone().min_by_key(progress) else {
        status.clear();
        return;
    };
    // It has finished only when every cluster says so.
    if silent.is_some() && outcome(worst) == Outcome::Succeeded {
        return status.clear();
    }
    let mut aggregated = worst.status.clone();
    Rules::of(template, None)
        .combine(&mut aggregated, &Vec::from_iter(speaking.map(|report| &report.status)));
    for pointer in scale.iter().flat_map(|scale| COUNTERS.into_iter().chain([&*scale.running])) {
        let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
        if reports.iter().any(|report| report.status.pointer(pointer).is_some_and(Value::is_number))
        {
            let total = sum(reports, |status| status.pointer(pointer).map_or(0, number));
            insert(&mut aggregated, parent, field, total);
        }
    }

    // A member counts generations of its own, which mean nothing on the hub.
    let generation = number(&template["metadata"]["generation"]);
    let was_observed = |old: &Value| number(&old[OBSERVED_GENERATION]) == generation;
    let is_observed = reports.iter().all(|report| report.is_well || report.is_undecided)
        || was_observed(&template["status"])
        || items(&template["status"]["conditions"]).iter().any(was_observed);
    let translate = |part: &mut Value| {
        if let Some(field) = part.get_mut(OBSERVED_GENERATION) {
            *field = json!(if is_observed { generation } else { (generation - 1).max(0) });
        }
    };
    translate(&mut aggregated);
    let conditions = items_mut(aggregated.get_mut("conditions"));
    for condition in conditions.iter_mut().filter(|entry| entry.is_object()) {
        translate(condition);
        match (silent, condition["message"].as_str()) {
            (Some(silent), _) if condition["type"] == "Ready" && condition["status"] == "True" => {
                condition["status"] = "Unknown".into();
                condition["message"] = format!("{} has yet to report", silent.cluster).into();
            }
            (_, Some(message)) if reports.len() > 1 && !worst.is_well => {
                condition["message"] = format!("{}: {message}", worst.cluster).into();
            }
            _ => {}
        }
    }
    *status = aggregated.as_object().cloned().unwrap_or_default();
    if silent.is_some() && worst.is_well {
        status.remove("phase");
        status
            .get_mut("ready")
            .filter(|flag| flag.is_boolean())
            .into_iter()
            .for_each(|flag| *flag = false.into());
    }
}
