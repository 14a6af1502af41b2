//! An agent's memory, and what its tunnel takes from a download.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result};
use flotilla_api::{PropagationPolicy, ResourceBinding, names};
use flotilla_control::Client;
use flotilla_link::kubeconfig;
use flotilla_local::{Role, process};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use serde_json::json;

use crate::{
    Figures, TestEnv,
    first_seen::FirstSeen,
    gateway::medians,
    manifests::{create_all, create_namespace, deployment, policy},
    process::Usage,
    progress::{idle, until, until_count},
    test_env::run,
    wan::{self, Wan},
};

const MEMBER: &str = "ship";
const NAMESPACE: &str = "shop";
const WORKLOADS: usize = 200;
const OUTAGES: usize = 3;
const LIST: &str = "/api/v1/namespaces/default/configmaps";
const MAPS: usize = 50;
const MAP_BYTES: usize = 500_000;

pub async fn measure(env: &mut TestEnv) -> Result<Figures> {
    let (kubeconfig, member) = env.start_member(MEMBER, Role::Member, false).await?;
    register(env, &kubeconfig, "").await?;
    let mut agent = env.command("agent");
    agent.env("KUBECONFIG", &kubeconfig);
    agent.stderr(File::create(env.plane.dir.path("logs/agent.log"))?);
    let agent = process::spawn(agent).await?;
    let pids = [agent.id().context("the agent has ended")?];
    until_tunnel(env).await?;

    let mut figures = Figures::default();
    fill(&env.apiserver, &member).await?;
    figures.add_memory(&format!("memory with {WORKLOADS} Deployments"), Usage::of(&pids)?.resident);
    for _ in 0..OUTAGES {
        env.restart().await?;
        until_tunnel(env).await?;
        idle("letting the agent list its Works again", 10).await;
    }
    figures.add_memory(&format!("  at its peak, after {OUTAGES} outages"), Usage::of(&pids)?.peak);

    create_maps(&member).await?;
    download("loopback", 30, &env.gateway, &member, &mut figures).await?;
    let (_, to_hub) = connect_over_wan(&env.plane.dir.path("kubeconfig")).await?;
    let (distant_member, _to_member) = connect_over_wan(&kubeconfig).await?;
    register(env, &kubeconfig, &format!("--hub-address={}", to_hub.address)).await?;
    // No tunnel outlives this, so the next one is sure to use the new connection.
    env.restart().await?;
    until_tunnel(env).await?;
    download(wan::DESCRIPTION, 5, &env.gateway, &distant_member, &mut figures).await?;
    Ok(figures)
}

async fn connect_over_wan(file: &Path) -> Result<(Client, Wan)> {
    let mut route = kubeconfig::load(Some(file), None).await?;
    let wan = Wan::to(route.endpoint().replace("https://", "")).await?;
    route.config.cluster_url = format!("https://{}", wan.address).parse()?;
    Ok((Client::new(&route)?, wan))
}

async fn register(env: &TestEnv, member: &Path, token_flags: &str) -> Result<()> {
    let invitation = run(&mut env.command(&format!("token create {MEMBER} {token_flags}"))).await?;
    let register =
        invitation.strip_prefix("flotilla ").context("token create printed no command")?;
    run(env.command(register).arg("--no-deploy").arg("--kubeconfig").arg(member)).await.map(drop)
}

async fn until_tunnel(env: &TestEnv) -> Result<()> {
    let tunnel = env.gateway.through_proxy(MEMBER);
    let is_open = async || tunnel.get_text("/version").await.is_ok();
    until("the tunnel", Duration::from_millis(250), is_open).await
}

async fn fill(hub: &Client, member: &Client) -> Result<()> {
    create_namespace(hub, NAMESPACE).await?;
    hub.of::<PropagationPolicy>().create(&policy(NAMESPACE, "all", json!({}), json!({}))).await?;
    let settled = FirstSeen::of_settled(hub.of::<ResourceBinding>(), NAMESPACE).await?;
    let pods = FirstSeen::of_arrivals(member.of::<Pod>(), NAMESPACE).await?;
    let workloads = (0..WORKLOADS).map(|number| {
        let mut workload = deployment(NAMESPACE, &format!("app-{number}"));
        workload["spec"]["replicas"] = 1.into();
        workload
    });
    create_all(&hub.of::<Deployment>(), workloads).await?;
    until_count("starting Pods", WORKLOADS, || pods.count().min(settled.count())).await
}

async fn create_maps(member: &Client) -> Result<()> {
    let map = |number| {
        let text =
            String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(MAP_BYTES));
        json!({"metadata": {"namespace": "default", "name": format!("map-{number}")}, "data": {"text": text}})
    };
    create_all(&member.of::<ConfigMap>(), (0..MAPS).map(map)).await
}

async fn download(
    line: &str,
    rounds: usize,
    gateway: &Client,
    member: &Client,
    figures: &mut Figures,
) -> Result<()> {
    let proxied = names::cluster_path(MEMBER, "proxy") + LIST;
    let ways = [(member, LIST), (gateway, &proxied)];
    let (times, bytes) = medians(&format!("downloading over {line}"), rounds, ways).await?;
    let [direct, tunnelled] = times.map(|time| bytes as f64 / time.as_secs_f64() / 1e6);
    let list = format!("a list of {} MB over {line}", bytes / 1_000_000);
    figures.add(&list, format_args!("{direct:.1} MB/s"));
    let share = tunnelled / direct * 100.0;
    figures.add("  through the tunnel", format_args!("{tunnelled:.1} MB/s, {share:.0}%"));
    Ok(())
}
