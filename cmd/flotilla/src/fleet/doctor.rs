//! `flotilla doctor`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use flotilla_api::{Cluster, names};
use flotilla_control::Client;
use flotilla_link::{
    Route, one_line,
    walk::{Failure, Step, Walk},
};

use super::Hub;
use crate::{
    flags::{HubArgs, cluster_name},
    terminal::{Format, say},
};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// The member to examine
    #[arg(value_parser = cluster_name)]
    cluster: String,
    /// Print the steps as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, name) = (Hub::connect(&args.hub).await?, &args.cluster);
    let cluster = hub.cluster(name).await?;
    if args.output.is_none() {
        say(format_args!("{name} {}\n", way_to(&cluster)));
    }
    let mut walk = ask_hub(&hub, name).await.context("the hub cannot walk the link")?;
    let is_linked = walk.failed().is_none();
    let refusal = if is_linked { try_proxy(&hub, name, &mut walk).await } else { None };
    match args.output {
        Some(format) => say(format.render(&serde_json::to_value(&walk)?)?),
        None => {
            walk.steps.iter().map(describe).chain(refusal).for_each(say);
            say(format_args!("\n{}", readiness(&cluster, is_linked)));
        }
    }
    match walk.failed() {
        Some((step, _)) => bail!("the way to {name} fails at {}", one_line(step)),
        None => Ok(()),
    }
}

async fn ask_hub(hub: &Hub, cluster: &str) -> Result<Walk> {
    // The hub limits each step by the member's own timeout, which may be long.
    let patient = Client::new(&Route { timeout: Some(PATIENCE), ..hub.route.clone() })?;
    match patient.get_json(&names::cluster_path(cluster, "doctor"), "application/json").await {
        Err(error) if error.code() == Some(404) => {
            bail!("the kubeconfig must lead to Flotilla's gateway, not straight to the apiserver")
        }
        walk => Ok(walk?),
    }
}

fn way_to(cluster: &Cluster) -> String {
    if cluster.is_pull() {
        return "is in Pull mode: its agent dials the hub".into();
    }
    let proxy =
        cluster.spec.proxy_url.as_deref().and_then(|url| flotilla_link::Proxy::parse(url).ok());
    format!(
        "is in Push mode: the hub dials {}{}",
        cluster.spec.api_endpoint.as_deref().unwrap_or("no endpoint"),
        proxy.map(|proxy| format!(" through {proxy}")).unwrap_or_default(),
    )
}

fn line(mark: char, step: &str, milliseconds: u64) -> String {
    format!("  {mark} {:<16} {milliseconds:>6} ms", one_line(step))
}

fn describe(Step { name, milliseconds, failure }: &Step) -> String {
    match failure {
        None => line('✓', name, *milliseconds),
        Some(Failure { problem, advice }) => format!(
            "{}\n\n    Problem: {}\n    To fix:  {}",
            line('✗', name, *milliseconds),
            one_line(problem),
            one_line(advice)
        ),
    }
}

/// Adds the last step. A refusal depends on who asks, so it is no failure, and is returned as a line.
async fn try_proxy(hub: &Hub, cluster: &str, walk: &mut Walk) -> Option<String> {
    const STEP: &str = "cluster proxy";
    let started = Instant::now();
    let error = hub.client.through_proxy(cluster).get_text("/version").await.err();
    if let Some(refusal) = error.as_ref().filter(|error| error.code() == Some(403)) {
        return Some(format!("  ! {STEP}: not for you: {refusal}"));
    }
    let failure = error
        .map(|error| Failure::new(error, "restore the account that acts for users in the member"));
    walk.push(STEP, started.elapsed(), failure);
    None
}

fn readiness(cluster: &Cluster, is_linked: bool) -> String {
    match (cluster.ready_condition(), is_linked) {
        (None, _) => "The cluster has not been probed yet.".into(),
        (Some(ready), true) if ready.holds() => "The cluster is Ready.".into(),
        (Some(ready), false) if ready.holds() => {
            "The cluster is still Ready, until the failure has lasted.".into()
        }
        (Some(ready), false) => {
            format!("The cluster has not been Ready since {}.", ready.last_transition_time.0)
        }
        (Some(ready), true) => {
            format!("The cluster is not Ready yet. It last said: {}", one_line(&ready.message))
        }
    }
}
