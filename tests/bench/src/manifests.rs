//! The objects that the benchmarks create.

use anyhow::Result;
use flotilla_control::{Api, Client};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

/// As many as a deployment pipeline might have under way.
const PARALLEL_CREATES: usize = 8;

pub fn deployment(namespace: &str, name: &str) -> Value {
    let variable = |number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(20)});
    let container = json!({
        "name": "app",
        "image": "nginx:1.27",
        "ports": [{"containerPort": 80}],
        "env": Vec::from_iter((0..8).map(variable)),
    });
    let labels = json!({"app": name});
    json!({
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {
            "replicas": 3,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

/// Sends the Deployments that have `labels` to each cluster that passes `affinity`.
pub fn policy(namespace: &str, name: &str, labels: Value, affinity: Value) -> Value {
    let selector = json!({"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": labels}});
    json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"resourceSelectors": [selector], "placement": {"clusterAffinity": affinity}},
    })
}

pub async fn create_namespace(apiserver: &Client, name: &str) -> Result<()> {
    apiserver.of::<Namespace>().apply(&json!({"metadata": {"name": name}})).await?;
    Ok(())
}

pub async fn create_all(api: &Api, objects: impl Iterator<Item = Value>) -> Result<()> {
    let creates = stream::iter(objects).map(async |object| api.create(&object).await.map(drop));
    Ok(creates.buffer_unordered(PARALLEL_CREATES).try_collect().await?)
}
