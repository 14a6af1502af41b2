//! What the objects in a member that are not the federation's cost the hub.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use flotilla_api::{Cluster, PropagationPolicy, quantity::Quantity};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Figures, TestEnv,
    manifests::{create_namespace, policy},
    process::Usage,
    progress::until,
    simulated::{self, Fleet, Member, pod},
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

pub async fn measure(env: &mut TestEnv) -> Result<Figures> {
    let fleet = Fleet::start(env).await?;
    fleet.join(env, &[(MEMBER.into(), json!({}))]).await?;
    let member = fleet.member(MEMBER).context("the member is missing")?;
    // One Secret of the federation's, so that the hub has a reason to watch the kind.
    create_namespace(&env.apiserver, NAMESPACE).await?;
    let mut secrets = policy(NAMESPACE, "secrets", json!({}), json!({}));
    secrets["spec"]["resourceSelectors"] = json!([{"apiVersion": "v1", "kind": "Secret"}]);
    env.apiserver.of::<PropagationPolicy>().create(&secrets).await?;
    env.apiserver.of::<Secret>().create(&secret("ours")).await?;
    until("the Secret to arrive", POLL, async || member.lock().has("secrets", NAMESPACE, "ours"))
        .await?;

    let mut crowd = Crowd { member, pods: simulated::PODS };
    let alone = crowd.usage_after_restart(env).await?;
    (0..SECRETS)
        .for_each(|index| crowd.member.lock().put("secrets", secret(&format!("theirs-{index}"))));
    let with_secrets = crowd.usage_after_restart(env).await?;
    crowd.add_pods(PODS, |_| {});
    let with_pods = crowd.usage_after_restart(env).await?;
    crowd.add_pods(PODS, |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] =
            fastrand::u32(1..).to_string().into();
    });
    let with_odd_pods = crowd.usage_after_restart(env).await?;

    let mut figures = Figures::default();
    figures.add_memory("heap with one small member", alone.heap);
    let secrets_heap = with_secrets.heap - alone.heap;
    figures.add_memory(&format!("added by {SECRETS} Secrets of 3 KiB"), secrets_heap);
    let each = |before: Usage, after: Usage| (after.peak - before.peak) / PODS as f64;
    figures.add_memory("peak per Pod, in ten sizes", each(with_secrets, with_pods));
    figures.add_memory("peak per Pod, each of its own size", each(with_pods, with_odd_pods));
    Ok(figures)
}

struct Crowd {
    member: Arc<Mutex<Member>>,
    pods: usize,
}

impl Crowd {
    fn add_pods(&mut self, count: usize, change: fn(&mut Value)) {
        for mut pod in (self.pods..self.pods + count).map(pod) {
            change(&mut pod);
            self.member.lock().put("pods", pod);
        }
        self.pods += count;
    }

    /// What a new `serve` uses once it has counted the Pods.
    async fn usage_after_restart(&mut self, env: &mut TestEnv) -> Result<Usage> {
        env.restart().await?;
        // The last one cannot have counted this.
        self.add_pods(1, |_| {});
        let (clusters, pods) = (env.apiserver.of::<Cluster>(), Quantity::units(self.pods as i64));
        let has_counted = async || {
            let cluster = clusters.get::<Cluster>("", MEMBER).await.ok().flatten();
            let summary = cluster.as_ref().and_then(Cluster::resource_summary);
            summary.and_then(|summary| summary.allocated.get("pods")) == Some(&pods)
        };
        until("the Pods to be counted", POLL, has_counted).await?;
        env.until_caught_up(1, 1).await?;
        env.usage()
    }
}
