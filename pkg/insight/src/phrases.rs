//! The fleet's facts in a few words, for the commands that report on it.

use flotilla_api::{
    Cluster, ObjectId,
    binding::{ClusterReport, TargetCluster},
    rollout::Stage,
    work::Health,
};
use flotilla_control::Resource;
pub use flotilla_link::message::first_few;
use flotilla_planner::Plan;
use k8s_openapi::{apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp};

/// Such as `Pod named "web" in the namespace shop`.
pub fn named(resource: &Resource, namespace: &str, name: &str) -> String {
    let object = format!("{} named {name:?}", resource.kind);
    if resource.is_namespaced { format!("{object} in the namespace {namespace}") } else { object }
}

/// An object's kind as kubectl takes it, such as `deployment.apps`.
pub fn kind_word(id: &ObjectId) -> String {
    format!("{}.{}", id.kind.to_lowercase(), id.group).trim_end_matches('.').into()
}

/// One word of a shell command.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:".contains(c);
    match text.chars().all(is_plain) && !text.is_empty() {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// What a stage waits for and does, in order.
pub fn steps_of(stage: &Stage) -> Vec<String> {
    let limit = stage.max_concurrent.as_ref().map(|limit| match limit {
        IntOrString::Int(count) => format!("{count} at a time"),
        IntOrString::String(share) => format!("{share} at a time"),
    });
    let steps = [
        stage.approval.then(|| "after an approval".into()),
        stage.window.as_ref().map(|window| {
            let zone = window.time_zone.as_deref().unwrap_or("UTC");
            format!("within {} of {:?} ({zone})", window.duration, window.schedule)
        }),
        limit,
        stage.check.as_ref().map(|_| "then a check".into()),
        stage.soak.as_ref().map(|soak| format!("then a soak of {soak}")),
    ];
    steps.into_iter().flatten().collect()
}

/// What a member last said of a copy.
pub fn describe(report: &ClusterReport) -> String {
    let mut words = vec![match &report.applied_message {
        Some(why) => format!("not applied: {why}"),
        None => "applied".into(),
    }];
    let health = report.health.filter(|_| report.applied);
    words.extend(health.map(|health| format!("{health:?}").to_lowercase()));
    words.extend(symptoms(report));
    let last_heard = report.last_heard_time.as_ref();
    words.extend(last_heard.map(|time| format!("last heard from {}", ago(time.0))));
    words.join(", ")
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
