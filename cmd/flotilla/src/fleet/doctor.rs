//! `flotilla doctor`.

use anyhow::{Context, Result, bail};
use flotilla_api::Cluster;
use flotilla_insight::{
    doctor::{Diagnosis, PROXY_STEP, diagnose, readiness},
    phrases::first_few,
    pod_networks,
};
use flotilla_link::{
    Proxy, one_line,
    walk::{Failure, Step},
};

use super::{Hub, NAMES_SHOWN};
use crate::{
    flags::{HubArgs, cluster_name},
    terminal::{Format, note, say},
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
        Some(format) => format.print(&walk)?,
        None => {
            walk.steps.iter().map(describe).chain(refusal).for_each(say);
            say(format_args!("\n{}", readiness(&cluster, is_linked)));
        }
    }
    if is_linked {
        warn_of_overlaps(&hub, name).await;
    }
    match walk.failed() {
        Some((step, _)) => bail!("the way to {name} fails at {}", one_line(step)),
        None => Ok(()),
    }
}

/// Most fleets share no Service, so this is no failure. Nor is lacking the right to look.
async fn warn_of_overlaps(hub: &Hub, name: &str) {
    let overlaps = pod_networks::overlaps(&hub.client, name).await.unwrap_or_default();
    let others =
        Vec::from_iter(overlaps.iter().map(|(cluster, range)| format!("{cluster} ({range})")));
    if !others.is_empty() {
        let others = first_few(&others, NAMES_SHOWN);
        note(one_line(&format!(
            "warning: its Pod network overlaps that of {others}, so no Service can be shared with them"
        )));
    }
}

fn way_to(cluster: &Cluster) -> String {
    if cluster.is_pull() {
        return "is in Pull mode: its agent dials the hub".into();
    }
    let endpoint = cluster.spec.api_endpoint.as_deref().unwrap_or("no endpoint");
    let proxy = cluster.spec.proxy_url.as_deref().and_then(|url| Proxy::parse(url).ok());
    let way = proxy.map(|proxy| format!(" through {proxy}")).unwrap_or_default();
    format!("is in Push mode: the hub dials {endpoint}{way}")
}

fn describe(Step { name, milliseconds, failure }: &Step) -> String {
    let step = format!("{:<16} {milliseconds:>6} ms", one_line(name));
    let Some(Failure { problem, advice }) = failure else { return format!("  ✓ {step}") };
    format!("  ✗ {step}\n\n    Problem: {}\n    To fix:  {}", one_line(problem), one_line(advice))
}
