//! `flotilla doctor`.

use anyhow::{Context, Result, bail};
use flotilla_api::Cluster;
use flotilla_insight::doctor::{Diagnosis, PROXY_STEP, diagnose};
use flotilla_link::{
    one_line,
    walk::{Failure, Step},
};

use super::Hub;
use crate::{
    flags::{HubArgs, cluster_name},
    terminal::{Format, say},
};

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
    let Diagnosis { walk, is_linked, proxy_refusal } =
        diagnose(&hub.route, name).await.context("the hub cannot walk the link")?;
    let refusal = proxy_refusal.map(|why| format!("  ! {PROXY_STEP}: not for you: {why}"));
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
