//! The fleet's facts in a few words, for the commands that report on it.

use flotilla_api::{
    Cluster,
    binding::{ClusterReport, TargetCluster},
    work::Health,
};
use flotilla_control::Resource;
pub use flotilla_link::message::first_few;
use flotilla_planner::Plan;
use k8s_openapi::jiff::Timestamp;

/// Such as `Pod named "web" in the namespace shop`.
pub fn named(resource: &Resource, namespace: &str, name: &str) -> String {
    let object = format!("{} named {name:?}", resource.kind);
    if resource.is_namespaced { format!("{object} in the namespace {namespace}") } else { object }
}

/// Such as `edge=1 member1=2`, or just the names for a kind without replicas.
pub fn shares(clusters: &[TargetCluster]) -> String {
    let share = |target: &TargetCluster| match target.replicas {
        Some(replicas) => format!("{}={replicas}", target.name),
        None => target.name.clone(),
    };
    let shares = Vec::from_iter(clusters.iter().map(share));
    if shares.is_empty() { "nowhere".into() } else { shares.join(" ") }
}

/// Such as `40s ago` or `3h ago`.
pub fn ago(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / length)
}

/// How the hub reaches a member.
pub fn way_to(cluster: &Cluster) -> String {
    match cluster.spec.proxy_url.as_deref().and_then(|url| url.split_once("://")) {
        // What comes before an @ is a user and a password.
        Some((scheme, rest)) => {
            format!("via {scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
        }
        None if cluster.is_pull() => "by its agent".into(),
        None => "directly".into(),
    }
}

/// What a member's status for an object says of its replicas, and its first failing condition.
pub fn symptoms(report: &ClusterReport) -> Vec<String> {
    let status = report.status.as_ref().map(|raw| raw.to_value()).unwrap_or_default();
    let mut words = Vec::new();
    if let Some(count) = status["replicas"].as_i64() {
        let ready = status["readyReplicas"].as_i64().unwrap_or_default();
        words.push(format!("{ready} of {count} ready"));
    }
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unready = conditions
        .find(|condition| condition["status"] == "False" && condition["message"].is_string());
    words.extend(unready.and_then(|condition| {
        Some(format!("not {}: {}", condition["type"].as_str()?, condition["message"].as_str()?))
    }));
    if words.is_empty() && report.health == Some(Health::Unhealthy) {
        words.push(match status["phase"].as_str() {
            _ if status["loadBalancer"].is_object() => "it has no address yet".into(),
            Some(phase) => format!("its phase is {phase}"),
            None if status.is_null() => "its controller has written no status yet".into(),
            None => "its status does not show this version as ready".into(),
        });
    }
    words
}

pub(crate) fn scheduling_failure(plan: &Plan) -> Option<String> {
    Some(plan.decision.as_ref()?.failure.as_ref()?.message.clone())
}

pub(crate) fn coming_eviction(at: Timestamp) -> String {
    format!("it is evicted at {at}, when its toleration of a taint runs out")
}
