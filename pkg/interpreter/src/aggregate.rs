//! Aggregating the members' statuses into a template's status.

mod custom;
mod job;
mod rollout;
pub mod staged;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use crate::{
    Definition,
    json::{self, group_kind, items, number},
    status,
};

/// The status that one target cluster reports for its copy.
#[derive(Clone, Default)]
pub struct Report {
    pub cluster: String,
    /// The replicas that it should run, for a kind that has them.
    pub share: Option<i32>,
    /// The status that the member last reflected, or null.
    pub status: Value,
    /// Whether the copy is at the template's current version and is healthy.
    pub is_well: bool,
    /// Whether the copy is current, and its status shows neither success nor failure.
    pub is_undecided: bool,
}

/// The last status of an unreachable member, changed so that nothing in it counts as ready.
pub fn unconfirmed(mut status: Value, group: &str) -> Value {
    const COUNTERS: [&str; 5] =
        ["readyReplicas", "availableReplicas", "numberReady", "numberAvailable", "currentHealthy"];
    for (name, value) in status.as_object_mut().into_iter().flatten() {
        match name.as_str() {
            _ if value.is_number() && COUNTERS.contains(&name.as_str()) => *value = 0.into(),
            // Built-in phases are validated and describe a lifecycle, not health, so they stay.
            "phase" if value.is_string() && !group.is_empty() => *value = "Unknown".into(),
            "conditions" => {
                for condition in value.as_array_mut().into_iter().flatten() {
                    if condition["status"] == "True"
                        && (condition["type"] == "Ready" || condition["type"] == "Available")
                    {
                        (condition["status"], condition["message"]) =
                            ("Unknown".into(), "its cluster is not Ready".into());
                    }
                }
            }
            _ => {}
        }
    }
    status
}

type Status = Map<String, Value>;

pub fn status(template: &Value, reports: &[Report], definition: Option<&Definition>) -> Value {
    let mut status = template["status"].as_object().cloned().unwrap_or_default();
    let aggregated = &mut status;
    match group_kind(template) {
        _ if status::counters(template).is_some() => {
            rollout::aggregate(template, reports, aggregated)
        }
        ("batch", "Job") => job::aggregate(reports, aggregated),
        ("batch", "CronJob") => {
            set_list(aggregated, "active", all_items(reports, |status| &status["active"]));
            for field in ["lastScheduleTime", "lastSuccessfulTime"] {
                let latest = times(reports, field).max();
                aggregated.extend(latest.map(|latest| (field.into(), latest.into())));
            }
        }
        ("", "Service") if template["spec"]["type"] != "LoadBalancer" => {}
        ("", "Service") | ("networking.k8s.io", "Ingress") => addresses(reports, aggregated),
        ("", "Pod") => pod(reports, aggregated),
        ("", "PersistentVolume") => {
            phase(reports, aggregated, &["Failed", "Pending", "Available", "Bound", "Released"]);
        }
        ("", "PersistentVolumeClaim") => phase(reports, aggregated, &["Lost", "Pending", "Bound"]),
        ("policy", "PodDisruptionBudget") => budget(reports, aggregated),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            add_up(reports, aggregated, &["currentReplicas", "desiredReplicas"]);
        }
        _ => {
            if let Some(definition) = definition.filter(|crd| crd.has_status(template)) {
                custom::aggregate(template, reports, definition.scale(template), aggregated);
            }
        }
    }
    status.into()
}

fn sum(reports: &[Report], count: impl Fn(&Value) -> i64) -> i64 {
    let counts = reports.iter().map(|report| count(&report.status));
    counts.fold(0, i64::saturating_add).clamp(0, i32::MAX.into())
}

/// An apiserver omits a zero count, so a missing count and zero are equal.
fn set_count(status: &mut Status, field: &str, count: i64) {
    if status.get(field).map_or(0, number) != count {
        status.insert(field.into(), count.into());
    }
}

fn add_up(reports: &[Report], status: &mut Status, fields: &[&str]) {
    for field in fields {
        set_count(status, field, sum(reports, |reported| number(&reported[field])));
    }
}

fn set_list(status: &mut Status, field: &str, list: Vec<Value>) {
    match list.is_empty() {
        true => status.remove(field),
        false => status.insert(field.into(), list.into()),
    };
}

fn all_items(reports: &[Report], list: impl Fn(&Value) -> &Value) -> Vec<Value> {
    reports.iter().flat_map(|report| items(list(&report.status))).cloned().collect()
}

/// An apiserver writes every time in UTC and to the second, so they sort as text.
fn times<'a>(reports: &'a [Report], field: &'a str) -> impl Iterator<Item = &'a str> {
    reports.iter().filter_map(move |report| report.status[field].as_str())
}

fn addresses(reports: &[Report], status: &mut Status) {
    let mut entries = all_items(reports, |reported| &reported["loadBalancer"]["ingress"]);
    let key = |entry: &Value| {
        let [hostname, ip] =
            ["hostname", "ip"].map(|field| entry[field].as_str().map(String::from));
        (hostname.is_none(), hostname, ip)
    };
    entries.sort_by_key(key);
    entries.dedup();
    let mut balancer = Status::new();
    set_list(&mut balancer, "ingress", entries);
    status.insert("loadBalancer".into(), balancer.into());
}

/// The first of `order` that any member reports. No report counts as Pending.
fn phase(reports: &[Report], status: &mut Status, order: &[&str]) {
    let is_reported = |phase: &&&str| {
        reports.iter().any(|report| report.status["phase"].as_str().unwrap_or("Pending") == **phase)
    };
    status.insert("phase".into(), json!(order.iter().find(is_reported).unwrap_or(&"Pending")));
}

fn pod(reports: &[Report], status: &mut Status) {
    phase(reports, status, &["Failed", "Pending", "Running", "Succeeded"]);
    for list in ["containerStatuses", "initContainerStatuses"] {
        let containers = reports.iter().flat_map(|report| {
            items(&report.status[list]).iter().map(|container| {
                // The apiserver checks each name's change of state, so the names must differ.
                let name = format!("{}/{}", report.cluster, json::text(&container["name"]));
                json!({
                    "name": name, "ready": container["ready"] == true, "restartCount": number(&container["restartCount"]),
                    "state": container.get("state").unwrap_or(&json!({})), "lastState": {}, "image": "", "imageID": "",
                })
            })
        });
        set_list(status, list, containers.collect());
    }
    let is_ready =
        !reports.is_empty() && reports.iter().all(|report| json::holds(&report.status, "Ready"));
    let ready = json!({"type": "Ready", "status": "True", "lastProbeTime": null, "lastTransitionTime": null});
    set_list(status, "conditions", Vec::from_iter(is_ready.then_some(ready)));
}

fn budget(reports: &[Report], status: &mut Status) {
    let counters = ["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"];
    add_up(reports, status, &counters);
    let disrupted = reports.iter().flat_map(|report| {
        let pods = json::fields(&report.status["disruptedPods"]);
        pods.map(|(pod, time)| (format!("{}/{pod}", report.cluster), time.clone()))
    });
    match Status::from_iter(disrupted) {
        none if none.is_empty() => status.remove("disruptedPods"),
        pods => status.insert("disruptedPods".into(), pods.into()),
    };
}
