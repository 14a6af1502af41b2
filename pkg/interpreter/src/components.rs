//! The parts of well-known workloads that have several Pod templates.

mod spark;

use flotilla_api::{binding::Component, quantity::Quantity};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    json::{fields, group_kind, items},
    operators::ray,
    pod, replicas,
};

pub fn of(object: &Value) -> Vec<Component> {
    let spec = &object["spec"];
    match group_kind(object) {
        ("flink.apache.org", "FlinkDeployment") => flink(spec),
        ("batch.volcano.sh", "Job") => {
            items(&spec["tasks"]).iter().enumerate().map(volcano_task).collect()
        }
        ("sparkoperator.k8s.io", "SparkApplication") => spark::components(spec),
        ("ray.io", "RayCluster" | "RayJob") => ray::components(object),
        ("kubeflow.org", kind @ ("PyTorchJob" | "TFJob" | "MPIJob")) => training_roles(kind, spec),
        _ => Vec::new(),
    }
}

fn training_roles(kind: &str, spec: &Value) -> Vec<Component> {
    let roles = fields(spec)
        .filter(|(name, _)| name.ends_with("ReplicaSpecs"))
        .flat_map(|(_, roles)| fields(roles));
    let is_mpi = kind == "MPIJob";
    let part = |(role, own): (&String, &Value)| Component {
        // Karmada's bindings have them so.
        name: if is_mpi { role.clone() } else { role.to_lowercase() },
        replicas: replicas::clamp(
            own["replicas"].as_i64().unwrap_or((!is_mpi || role != "Worker").into()),
        ),
        replica_requirements: pod::requirements(&own["template"]["spec"]),
    };
    roles.map(part).collect()
}

fn volcano_task((index, task): (usize, &Value)) -> Component {
    // A gang starts as soon as its minimum fits.
    let count = task["minAvailable"].as_i64().or(task["replicas"].as_i64()).unwrap_or(1);
    Component {
        name: task["name"].as_str().map_or_else(|| format!("task-{index}"), Into::into),
        replicas: replicas::clamp(count),
        replica_requirements: pod::requirements(&task["template"]["spec"]),
    }
}

fn flink(spec: &Value) -> Vec<Component> {
    let slots = &spec["flinkConfiguration"]["taskmanager.numberOfTaskSlots"];
    let slots = slots.as_u64().or_else(|| slots.as_str()?.parse().ok()).unwrap_or(1).max(1);
    let parallelism = spec["job"]["parallelism"].as_u64().unwrap_or(1);
    let for_the_job = parallelism.div_ceil(slots).try_into().unwrap_or(i64::MAX);
    let part = |field: &str, default| {
        let own = &spec[field];
        let mut pod = spec["podTemplate"]["spec"].as_object().cloned().unwrap_or_default();
        pod.extend(own["podTemplate"]["spec"].as_object().cloned().unwrap_or_default());
        let mut requests = serde_json::Map::new();
        let (cpu, memory) = (&own["resource"]["cpu"], &own["resource"]["memory"]);
        let memory = memory.as_str().and_then(flink_memory).or(Quantity::deserialize(memory).ok());
        for (name, amount) in [("cpu", Quantity::deserialize(cpu).ok()), ("memory", memory)] {
            requests.extend(amount.map(|amount| (name.into(), json!(amount))));
        }
        pod.insert("containers".into(), json!([{"resources": {"requests": requests}}]));
        Component {
            name: field.to_lowercase(),
            replicas: replicas::clamp(own["replicas"].as_i64().unwrap_or(default)),
            replica_requirements: pod::requirements(&pod.into()),
        }
    };
    vec![part("jobManager", 1), part("taskManager", for_the_job)]
}

/// Flink's units are binary, in either case. `m` stays as Kubernetes reads it, since Karmada's
/// bindings show it so, and the scheduler converts it.
fn flink_memory(text: &str) -> Option<Quantity> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let suffix = match &*unit.trim().to_lowercase() {
        _ if unit == "m" => "m",
        "b" | "bytes" => "",
        "k" | "kb" | "kibibytes" => "Ki",
        "m" | "mb" | "mebibytes" => "Mi",
        "g" | "gb" | "gibibytes" => "Gi",
        "t" | "tb" | "tebibytes" => "Ti",
        _ => return None,
    };
    format!("{number}{suffix}").parse().ok()
}
