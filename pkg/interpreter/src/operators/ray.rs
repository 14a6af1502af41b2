//! KubeRay's kinds, each of which has a head and groups of workers.

use flotilla_api::binding::{Component, ReplicaRequirements};
use flotilla_scheduler::webster;
use serde_json::Value;

use crate::{
    json::{group_kind, insert, items, items_mut, number, text},
    pod, replicas,
};

pub const SERVICE: (&str, &str) = ("ray.io", "RayService");

/// The JSON pointer of the Ray cluster that an object describes.
fn cluster_pointer(object: &Value) -> Option<&'static str> {
    match group_kind(object) {
        ("ray.io", "RayCluster") => Some("/spec"),
        ("ray.io", "RayJob") => Some("/spec/rayClusterSpec"),
        SERVICE => Some("/spec/rayClusterConfig"),
        _ => None,
    }
}

fn cluster(object: &Value) -> &Value {
    cluster_pointer(object).and_then(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null)
}

fn groups_mut(object: &mut Value) -> &mut [Value] {
    let pointer = cluster_pointer(object).map(|cluster| format!("{cluster}/workerGroupSpecs"));
    items_mut(pointer.and_then(|pointer| object.pointer_mut(&pointer)))
}

/// A group's replicas, as the operator bounds them.
fn size(group: &Value) -> i64 {
    let most = group["maxReplicas"].as_i64().unwrap_or(i64::MAX);
    number(&group["replicas"]).max(number(&group["minReplicas"])).min(most).max(0)
}

/// A RayJob that runs on an existing cluster has none.
pub fn components(object: &Value) -> Vec<Component> {
    let part = |name: &str, group: &Value, pods| Component {
        name: name.into(),
        replicas: replicas::clamp(pods),
        replica_requirements: pod::requirements(&group["template"]["spec"]),
    };
    let head = cluster(object).get("headGroupSpec").map(|head| part("ray-head", head, 1));
    let workers = items(&cluster(object)["workerGroupSpecs"]).iter().map(|group| {
        part(
            text(&group["groupName"]),
            group,
            size(group).saturating_mul(group["numOfHosts"].as_i64().unwrap_or(1)),
        )
    });
    head.into_iter().chain(workers).collect()
}

/// A RayService's replicas are its head and all its workers.
pub fn count(service: &Value) -> i64 {
    let groups = items(&cluster(service)["workerGroupSpecs"]);
    groups.iter().map(size).fold(1, i64::saturating_add)
}

/// Each cluster runs a head. The rest of its share goes to the groups, in their proportions.
pub fn set_count(service: &mut Value, count: i32) {
    let groups = groups_mut(service);
    let weights = Vec::from_iter(
        groups.iter().map(|group| (text(&group["groupName"]), replicas::clamp(size(group)).into())),
    );
    if weights.iter().any(|(_, weight)| *weight > 0) {
        let shares = webster::divide((count - 1).max(0), &weights, "");
        for (group, share) in groups.iter_mut().zip(shares) {
            insert(group, "", "replicas", share);
            if number(&group["minReplicas"]) > share.into() {
                insert(group, "", "minReplicas", share);
            }
        }
    }
}

/// Each of a RayService's replicas is given the room of its largest Pod, on the nodes of its first workers.
pub fn requirements(service: &Value) -> Option<ReplicaRequirements> {
    let mut all =
        components(service).into_iter().map(|part| part.replica_requirements.unwrap_or_default());
    let (head, first) = (all.next()?, all.next());
    let mut largest = first.unwrap_or_else(|| head.clone());
    all.chain([head])
        .for_each(|other| pod::raise(&mut largest.resource_request, &other.resource_request));
    Some(largest).filter(|own| *own != ReplicaRequirements::default())
}

/// Ray's own autoscaler writes into the list of groups, which an apply replaces whole.
pub fn keep_workers(desired: &mut Value, observed: &Value) {
    if group_kind(desired) != ("ray.io", "RayCluster")
        || desired["spec"]["enableInTreeAutoscaling"] != true
    {
        return;
    }
    for group in groups_mut(desired) {
        let live = items(&observed["spec"]["workerGroupSpecs"])
            .iter()
            .find(|live| live["groupName"] == group["groupName"]);
        for field in ["replicas", "scaleStrategy"] {
            live.and_then(|live| live.get(field))
                .into_iter()
                .for_each(|value| insert(group, "", field, value.clone()));
        }
    }
}
