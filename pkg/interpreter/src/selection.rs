//! Objects that act on other objects' Pods, and so must stay for as long as those run.

use std::collections::BTreeMap;

use flotilla_api::{ObjectId, selector::LabelSelector};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{data, json::group_kind, pod};

/// The groups and kinds for which [`Target::of`] can return a target.
pub const SELECTING_KINDS: [(&str, &str); 4] = [
    ("", "Service"),
    ("policy", "PodDisruptionBudget"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("autoscaling", "HorizontalPodAutoscaler"),
];

/// Whether objects of this kind have Pods, or may have replicas.
pub fn may_be_selected(id: &ObjectId) -> bool {
    id.namespace.is_some()
        && match id.group_kind() {
            ("", kind) => kind == "Pod" || kind == "ReplicationController",
            (group, _) => group == "apps" || group == "batch" || data::is_custom(group),
        }
}

/// What an object selects in its namespace.
pub enum Target {
    Pods(LabelSelector),
    Workload(ObjectId),
}

impl Target {
    pub fn of(manifest: &Value) -> Option<Self> {
        let spec = &manifest["spec"];
        let pods = |selector: &Value| LabelSelector::deserialize(selector).ok().map(Self::Pods);
        match group_kind(manifest) {
            // A Service without a selector has no Pods, whereas an empty LabelSelector has all.
            ("", "Service") if spec["selector"].as_object().is_some_and(|map| !map.is_empty()) => {
                pods(&json!({"matchLabels": spec["selector"]}))
            }
            ("policy", "PodDisruptionBudget") => pods(&spec["selector"]),
            ("networking.k8s.io", "NetworkPolicy") => pods(&spec["podSelector"]),
            ("autoscaling", "HorizontalPodAutoscaler") => {
                let field = |name: &str| spec["scaleTargetRef"][name].as_str();
                let namespace = manifest["metadata"]["namespace"].as_str();
                let id =
                    ObjectId::new(field("apiVersion")?, field("kind")?, namespace, field("name")?);
                Some(Self::Workload(id))
            }
            _ => None,
        }
    }
}

/// The labels of a workload's Pods, if its manifest gives them.
pub fn pod_labels(workload: &Value) -> Option<BTreeMap<String, String>> {
    let has_pod_template = workload["spec"]["template"]["spec"]["containers"].is_array();
    let spec = pod::spec_pointer(workload).or(has_pod_template.then_some("/spec/template/spec"));
    let template = spec?.strip_suffix("/spec")?;
    let labels = workload.pointer(&format!("{template}/metadata/labels"));
    Some(labels.and_then(|labels| Deserialize::deserialize(labels).ok()).unwrap_or_default())
}

/// The selector that finds an object's Pods in a member. Never one that finds all Pods.
pub fn pod_selector(object: &Value) -> Option<LabelSelector> {
    let own = &object["spec"]["selector"];
    let selector = match group_kind(object) {
        // Each cluster generates a Job's selector for itself.
        ("batch", "Job") => json!({"matchLabels": {"job-name": object["metadata"]["name"]}}),
        _ if own["matchLabels"].is_object() || own["matchExpressions"].is_array() => own.clone(),
        ("", "Service" | "ReplicationController") => json!({"matchLabels": own}),
        _ => json!({"matchLabels": pod_labels(object)?}),
    };
    LabelSelector::deserialize(selector).ok().filter(|own| *own != LabelSelector::default())
}

/// Reads a selector like `a=b,c=d`, as operators write it into a status.
pub(crate) fn parse_selector(text: &str) -> Option<LabelSelector> {
    let label = |term: &str| {
        let (key, value) = term.split_once('=').filter(|(key, _)| !key.ends_with('!'))?;
        Some((key.trim().into(), value.trim_start_matches('=').trim().into()))
    };
    let match_labels = text.split(',').map(label).collect::<Option<_>>()?;
    Some(LabelSelector { match_labels, ..LabelSelector::default() })
}
