//! What the objects in a member that are not the federation's cost the hub.

use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::{Cluster, PropagationPolicy, quantity::Quantity};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{
    Figures, Rig,
    manifests::{create_namespace, policy},
    process::Usage,
    progress::{idle, until},
    simulated::{Fleet, pod},
};

const MEMBER: &str = "crowded";
const NAMESPACE: &str = "shop";
const SECRETS: usize = 10_000;
/// Enough for their sum to stand well above the allocator's noise.
const PODS: usize = 100_000;
const POLL: Duration = Duration::from_millis(250);

fn secret(name: &str) -> Value {
    json!({"metadata": {"namespace": NAMESPACE, "name": name}, "data": {"key": "c2Vj".repeat(1024)}})
}

pub async fn measure(rig: &mut Rig) -> Result<Figures> {
    let fleet = Fleet::start(rig).await?;
    fleet.join(rig, &[(MEMBER.into(), json!({}))]).await?;
    let member = fleet.member(MEMBER).context("the member is missing")?;
    // One Secret of the federation's, so that the hub has a reason to watch the kind.
    create_namespace(&rig.apiserver, NAMESPACE).await?;
    let mut secrets = policy(NAMESPACE, "secrets", json!({}), json!({}));
    secrets["spec"]["resourceSelectors"] = json!([{"apiVersion": "v1", "kind": "Secret"}]);
    rig.apiserver.of::<PropagationPolicy>().create(&secrets).await?;
    rig.apiserver.of::<Secret>().create(&secret("ours")).await?;
    until("the Secret to arrive", POLL, async || member.lock().has("secrets", NAMESPACE, "ours"))
        .await?;

    let alone = afresh(rig, 0).await?;
    (0..SECRETS).for_each(|it| member.lock().put("secrets", secret(&format!("theirs-{it}"))));
    let with_secrets = afresh(rig, 0).await?;
    (0..PODS).for_each(|number| member.lock().put("pods", pod(number)));
    let with_pods = afresh(rig, PODS).await?;

    let mut figures = Figures::default();
    figures.add_memory("heap with one small member", alone.heap);
    figures.add_memory(
        &format!("added by {SECRETS} Secrets of 3 KiB"),
        with_secrets.heap - alone.heap,
    );
    let each = |more: f64| more / PODS as f64;
    figures.add_memory(
        &format!("added by each of {PODS} Pods"),
        each(with_pods.heap - with_secrets.heap),
    );
    figures.add_memory("  at the peak", each(with_pods.peak - with_secrets.peak));
    Ok(figures)
}

/// What a new `serve` uses once it has counted so many Pods.
async fn afresh(rig: &mut Rig, pods: usize) -> Result<Usage> {
    rig.restart().await?;
    let (clusters, pods) = (rig.apiserver.of::<Cluster>(), Quantity::units(pods as i64));
    let has_counted = async || {
        let cluster = clusters.get::<Cluster>("", MEMBER).await.ok().flatten();
        cluster.is_some_and(|it| {
            it.resource_summary().and_then(|it| it.allocated.get("pods")) >= Some(&pods)
        })
    };
    until("the Pods to be counted", POLL, has_counted).await?;
    idle("letting it list the member", 10).await;
    rig.usage()
}
