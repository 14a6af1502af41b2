//! Pod specs: where they sit in a workload, and what they ask for.

use flotilla_api::{
    binding::{NodeClaim, ReplicaRequirements},
    capacity::ContainerResources,
    quantity::ResourceList,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::{group_kind, items};

/// The JSON pointer to the Pod spec of a built-in workload.
pub fn spec_pointer(object: &Value) -> Option<&'static str> {
    match group_kind(object) {
        ("", "Pod") => Some("/spec"),
        ("", "ReplicationController")
        | ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job") => Some("/spec/template/spec"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}

/// The Pod spec of a built-in workload.
pub fn spec(object: &Value) -> Option<&Value> {
    object.pointer(spec_pointer(object)?)
}

/// The JSON pointer to the containers of a built-in workload.
pub fn containers_pointer(object: &Value) -> Option<String> {
    spec_pointer(object).map(|spec| format!("{spec}/containers"))
}

/// What a Pod takes from its node: the most that its containers need at any one time, plus overhead.
pub fn requests(spec: &Value) -> ResourceList {
    let mut running = ResourceList::new();
    let mut peak = ResourceList::new();
    for container in items(&spec["initContainers"]) {
        let mut during = running.clone();
        add(&mut during, &container_requests(container));
        raise(&mut peak, &during);
        // A sidecar keeps running beside all that starts after it.
        if container["restartPolicy"] == "Always" {
            running = during;
        }
    }
    for container in items(&spec["containers"]) {
        add(&mut running, &container_requests(container));
    }
    raise(&mut peak, &running);
    peak.extend(read::<ResourceList>(&spec["resources"]["requests"]));
    add(&mut peak, &read(&spec["overhead"]));
    peak
}

/// The requests and limits of each container that runs throughout a built-in workload's Pod.
pub fn container_resources(workload: &Value) -> Vec<ContainerResources> {
    let spec = spec(workload);
    // With Pod-level resources, containers need not state their own.
    let Some(spec) = spec.filter(|spec| spec["resources"].is_null()) else { return Vec::new() };
    let sidecars = items(&spec["initContainers"]).iter();
    let sidecars = sidecars.filter(|container| container["restartPolicy"] == "Always");
    let running = items(&spec["containers"]).iter().chain(sidecars);
    running.map(|container| read(&container["resources"])).collect()
}

/// What a Pod needs from a node, unless any node will do.
pub fn requirements(spec: &Value) -> Option<ReplicaRequirements> {
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let claim = NodeClaim {
        hard_node_affinity: read(required),
        node_selector: read(&spec["nodeSelector"]),
        tolerations: read(&spec["tolerations"]),
    };
    let requirements = ReplicaRequirements {
        node_claim: (claim != NodeClaim::default()).then_some(claim),
        resource_request: requests(spec),
        priority_class_name: read(&spec["priorityClassName"]),
        ..ReplicaRequirements::default()
    };
    (requirements != ReplicaRequirements::default()).then_some(requirements)
}

pub fn add(total: &mut ResourceList, more: &ResourceList) {
    for (name, &amount) in more {
        *total.entry(name.clone()).or_default() += amount;
    }
}

/// Raises each amount of `peak` to at least that in `other`.
pub fn raise(peak: &mut ResourceList, other: &ResourceList) {
    for (name, &amount) in other {
        let entry = peak.entry(name.clone()).or_default();
        *entry = amount.max(*entry);
    }
}

/// A limit stands in for a missing request, as it does once the Pod is created.
fn container_requests(container: &Value) -> ResourceList {
    let mut amounts: ResourceList = read(&container["resources"]["limits"]);
    amounts.extend(read::<ResourceList>(&container["resources"]["requests"]));
    amounts
}

fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_peak() {
        let cpu = |amount: &str| json!({"resources": {"requests": {"cpu": amount}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let cases = [
            (json!({"containers": [cpu("100m"), cpu("200m")]}), "300m"),
            (json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}), "2"),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}), "3"),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar, cpu("3")]}), "4"),
            (json!({"containers": [cpu("5")], "initContainers": [sidecar]}), "6"),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}), "1250m"),
        ];
        for (spec, expected) in cases {
            assert_eq!(requests(&spec)["cpu"].to_string(), expected, "{spec}");
        }
        assert_eq!(requirements(&json!({"containers": [{"name": "app"}]})), None);
    }
}
