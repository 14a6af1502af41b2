//! `flotilla status`: the fleet on one screen.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_insight::{
    phrases::first_few,
    status::{FleetStatus, RolloutSummary, Usage, status},
};

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs},
    terminal::{Format, note, one_line, say, table},
};

/// The rows of each table that fit on a screen together.
const ROWS_SHOWN: usize = 20;
const NAMES_SHOWN: usize = 4;
const BAR_WIDTH: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Only the objects in this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Show every cluster and every problem, however many
    #[arg(long, go_switch = false)]
    all: bool,
    /// Print all of it as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let mut reader = hub.reader().await?;
    let mut fleet = status(&mut reader, args.namespace.as_deref()).await?;
    // Otherwise a team would be told that it has no objects, and no problems.
    if args.namespace.is_none() && reader.forbidden.iter().any(|kind| kind == "resourcebindings") {
        let own = &hub.route.config.default_namespace;
        note(format_args!("This is the namespace {own}; -n gives another."));
        reader.forbidden.clear();
        fleet = status(&mut reader, Some(own)).await?;
    }
    match args.output {
        Some(format) => format.print(&fleet)?,
        None => say(screen(&fleet, if args.all { usize::MAX } else { ROWS_SHOWN })),
    }
    if !reader.forbidden.is_empty() {
        let forbidden = reader.forbidden.join(", ");
        note(format_args!("warning: this leaves out {forbidden}, which you may not list"));
    }
    Ok(())
}

fn screen(fleet: &FleetStatus, max_rows: usize) -> String {
    let FleetStatus { clusters, objects, rollouts, problems } = fleet;
    let ready = clusters.iter().filter(|cluster| cluster.ready).count();
    let mut parts = vec![format!(
        "Clusters: {ready} of {} ready. Objects: {objects}. Problems: {}.",
        clusters.len(),
        problems.len()
    )];
    let rest = |count: usize| match count.saturating_sub(max_rows) {
        0 => String::new(),
        hidden => format!("\n and {hidden} more; --all shows them"),
    };
    if !clusters.is_empty() {
        let mut rows =
            table(["CLUSTER", "STATE", "REACHED", "NODES", "OBJECTS", "CPU", "MEMORY", "PODS"]);
        for cluster in clusters.iter().take(max_rows) {
            rows.add_row([
                cluster.name.clone(),
                cluster.state.clone(),
                cluster.reached.clone(),
                format!("{}/{}", cluster.ready_nodes, cluster.nodes),
                cluster.objects.to_string(),
                bar(&cluster.cpu),
                bar(&cluster.memory),
                bar(&cluster.pods),
            ]);
        }
        parts.push(rows.trim_fmt() + &rest(clusters.len()));
    }
    let unsettled = Vec::from_iter(rollouts.iter().filter(|rollout| !rollout.is_settled()));
    if !unsettled.is_empty() {
        let mut rows = table(["ROLLOUT", "PHASE", "REVISION", "CLUSTERS", "WHY"]);
        for rollout in unsettled.iter().take(max_rows) {
            let phase = rollout.phase.map(|phase| format!("{phase:?}")).unwrap_or_default();
            let mut heading = Some([rollout.object.to_string(), phase]);
            for cells in revisions(rollout) {
                rows.add_row(heading.take().unwrap_or_default().into_iter().chain(cells));
            }
        }
        parts.push(rows.trim_fmt() + &rest(unsettled.len()));
    }
    if !problems.is_empty() {
        let mut rows = table(["PROBLEM", "OBJECT", "CLUSTER", "DETAIL"]);
        for problem in problems.iter().take(max_rows) {
            let state = format!("{:?}", problem.state);
            let cluster = problem.cluster.clone().unwrap_or_default();
            rows.add_row([state, problem.object.to_string(), cluster, one_line(&problem.detail)]);
        }
        parts.push(rows.trim_fmt() + &rest(problems.len()));
    }
    parts.join("\n\n")
}

/// A row for each group of clusters that have the same revision for the same reason.
fn revisions(rollout: &RolloutSummary) -> impl Iterator<Item = [String; 3]> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cluster in &rollout.clusters {
        groups.entry((cluster.revision, &cluster.why)).or_default().push(&cluster.name);
    }
    groups.into_iter().rev().map(|((revision, why), names)| {
        [revision.to_string(), first_few(&names, NAMES_SHOWN), one_line(why)]
    })
}

/// How much of what the nodes offer the Pods request.
fn bar(usage: &Usage) -> String {
    let Some(percent) = usage.percent else { return "-".into() };
    let full = (percent.min(100) * BAR_WIDTH).div_ceil(100) as usize;
    format!("{}{} {percent:>3}%", "█".repeat(full), "░".repeat(BAR_WIDTH as usize - full))
}
