//! The status of a template whose present version a staged rollout has not completed.

use serde_json::{Value, json};

use super::rollout::set_conditions;
use crate::{
    data::is_custom,
    json::{group_kind, items, items_mut, number},
    status::{GENERATION, OBSERVED_GENERATION, TEMPLATE_GENERATION},
};

/// A copy of an earlier version has none of the template's updated replicas, whatever it counts itself.
pub fn discount_earlier(template: &Value, reflected: &mut Value) {
    let is_earlier = reflected[GENERATION].is_number()
        && number(&reflected[TEMPLATE_GENERATION]) < number(&template["metadata"][GENERATION]);
    for counter in ["updatedReplicas", "updatedNumberScheduled"] {
        if let Some(count) = reflected.get_mut(counter).filter(|_| is_earlier) {
            *count = 0.into();
        }
    }
}

/// Keeps kubectl, Helm and Flux waiting. After a `failure`, a Deployment tells them to stop; no
/// other kind has a way to.
pub fn hold_back(template: &Value, status: &mut Value, failure: Option<&str>) {
    let (generation, kind) = (number(&template["metadata"][GENERATION]), group_kind(template));
    if let Some(message) = failure.filter(|_| kind == ("apps", "Deployment")) {
        let mut conditions = items(&status["conditions"]).to_vec();
        conditions.retain(|condition| condition["type"] != "Progressing");
        // Clients match on this reason.
        conditions.push(json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": message}));
        if let Some(status) = status.as_object_mut() {
            status.insert(OBSERVED_GENERATION.into(), generation.into());
            status.insert("conditions".into(), template["status"]["conditions"].clone());
            set_conditions(status, conditions);
        }
        return;
    }
    let lower = |part: &mut Value| {
        let observed = part.get_mut(OBSERVED_GENERATION).filter(|seen| number(seen) >= generation);
        observed.into_iter().for_each(|seen| *seen = (generation - 1).max(0).into());
    };
    lower(status);
    for condition in
        items_mut(status.get_mut("conditions")).iter_mut().filter(|_| is_custom(kind.0))
    {
        lower(condition);
        if condition["type"] == "Ready" && condition["status"] == "True" {
            condition["status"] = if failure.is_some() { "False" } else { "Unknown" }.into();
            condition["message"] = failure.unwrap_or("its rollout is not complete").into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_looks_finished_before_its_rollout_is() {
        let ready = |status, message| json!({"conditions": [{"type": "Ready", "status": status, "message": message}]});
        let observed = |generation| json!({"observedGeneration": generation});
        let failed = json!({"observedGeneration": 5, "conditions": [
            {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "bad"},
        ]});
        for (api_version, kind, mut status, failure, expected) in [
            ("apps/v1", "Deployment", observed(5), None, observed(4)),
            ("apps/v1", "Deployment", observed(3), Some("bad"), failed),
            ("apps/v1", "StatefulSet", observed(5), Some("bad"), observed(4)),
            ("v1", "Pod", ready("True", ""), None, ready("True", "")),
            (
                "a.io/v1",
                "Db",
                ready("True", ""),
                None,
                ready("Unknown", "its rollout is not complete"),
            ),
            ("a.io/v1", "Db", ready("True", ""), Some("bad"), ready("False", "bad")),
        ] {
            let template =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 5}});
            hold_back(&template, &mut status, failure);
            assert_eq!(status, expected, "{kind} {failure:?}");
        }
    }
}
