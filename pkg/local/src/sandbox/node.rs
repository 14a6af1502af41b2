//! Stands in for a scheduler and a kubelet: one node, on which each Pod is ready at once and runs
//! nothing. A Pod with an image whose name starts with `broken` stays Pending, and so does one that
//! names another scheduler.

use std::{convert::Infallible, sync::Arc};

use flotilla_api::{MetaExt, names::fnv1a, policy::DEFAULT_SCHEDULER};
use flotilla_control::{Client, Key, Query, Queue, Requeue, Result, Store, typed};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde_json::json;

const CONCURRENT_PODS: usize = 4;

/// The first two numbers of a node's Pod addresses. They are clear of the range for Services.
fn pod_network(node: &str) -> String {
    format!("10.{}", 128 + fnv1a(node) % 127)
}

pub async fn register(client: &Client, name: &str, kubelet_port: u16) -> Result<()> {
    let (nodes, labels) =
        (client.of::<Node>(), json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}));
    let created = nodes.apply(&json!({"metadata": {"name": name, "labels": labels}})).await?;
    let node: ObjectMeta = serde_json::from_value(created["metadata"].clone())?;
    // Admission taints a new node as not ready.
    nodes
        .patch(
            &node,
            json!({"spec": {"taints": null, "podCIDR": format!("{}.0.0/16", pod_network(name))}}),
        )
        .await?;
    let capacity = json!({"cpu": "64", "memory": "256Gi", "pods": "500"});
    let status = json!({
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
    });
    nodes.patch_status(&node, status).await.map(drop)
}

pub async fn run(client: Client, name: String) -> Infallible {
    let (pods, queue) =
        (Arc::new(Store::new(client.of::<Pod>(), Query::default(), typed)), Queue::default());
    let changed = queue.clone();
    pods.on_change(move |change| changed.add(change.key.clone()));
    tokio::select! {
        never = pods.run() => never,
        never = queue.run(CONCURRENT_PODS, |key| advance(pods.clone(), key, name.clone())) => never,
    }
}

async fn advance(pods: Arc<Store<Pod>>, key: Key, node: String) -> Result<Requeue> {
    let Some(pod) = pods.get(&key) else { return Ok(None) };
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else { return Ok(None) };
    let mut images = spec.containers.iter().filter_map(|container| container.image.as_ref());
    let is_broken = images.any(|image| image.starts_with("broken"));

    if pod.metadata.is_deleting() {
        pods.api().delete_now(&pod.metadata).await?;
    } else if spec.scheduler_name.as_deref() != Some(DEFAULT_SCHEDULER) {
        return Ok(None);
    } else if spec.node_name.is_none() {
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": key.name}, "target": {"name": node}});
        pods.api().create_subresource(&pod.metadata, "binding", &binding).await?;
    } else if is_broken && status.container_statuses.is_none() {
        let containers = spec.containers.iter().map(|container| {
            let message = format!("cannot pull {}", container.image.as_deref().unwrap_or_default());
            let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": message}});
            json!({"name": container.name, "image": container.image, "ready": false, "state": state})
        });
        pods.patch_status(&pod.metadata, json!({"containerStatuses": Vec::from_iter(containers)}))
            .await?;
    } else if status.phase.as_deref() == Some("Pending") && !is_broken {
        let (runs_for_ever, now) =
            (spec.restart_policy.as_deref() == Some("Always"), Time(Timestamp::now()));
        let containers = spec.containers.iter().map(|container| {
            let state = if runs_for_ever { json!({"running": {"startedAt": now}}) } else { json!({"terminated": {"exitCode": 0}}) };
            json!({"name": container.name, "image": container.image, "ready": runs_for_ever, "state": state})
        });
        let [third, fourth, ..] = fnv1a(pod.metadata.uid()).to_be_bytes();
        let status = json!({
            "podIP": format!("{}.{third}.{fourth}", pod_network(&node)),
            "phase": if runs_for_ever { "Running" } else { "Succeeded" },
            "startTime": now,
            "conditions": [{"type": "Ready", "status": if runs_for_ever { "True" } else { "False" }, "lastTransitionTime": now}],
            "containerStatuses": containers.collect::<Vec<_>>(),
        });
        pods.patch_status(&pod.metadata, status).await?;
    }
    Ok(None)
}
