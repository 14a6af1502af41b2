//! `flotilla drift`: what others changed in the members' copies.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use flotilla_api::{
    MetaExt, Work,
    condition::{self, IN_SYNC},
    drift::DriftedField,
    keys::annotation,
};
use flotilla_control::Client;
use flotilla_insight::{
    drift::{Entry, Filter, drift, drifted_works, entries},
    phrases::ago,
};
use flotilla_planner::render::cluster_of;

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name, positive_duration},
    terminal::{Format, one_line, say, table},
};

const MAX_VALUE_WIDTH: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Only the objects in this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only this cluster [default: all]
    #[arg(short = 'C', long, value_name = "NAME", value_parser = cluster_name)]
    cluster: Option<String>,
    /// Leave out what was put right longer ago than this
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    since: Option<Duration>,
    /// Print it as data, with longer values
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Put the backup's version back in each copy that is listed as Restored
    #[arg(long, go_switch = false, conflicts_with_all = ["output", "since"])]
    repair: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let mut reader = hub.reader().await?;
    if let Some(name) = &args.cluster {
        hub.check_exists(name).await?;
    }
    let namespace = args.namespace.as_deref();
    if args.repair {
        let works = drifted_works(&mut reader, args.cluster.as_deref(), namespace).await?;
        return repair(&hub.client, &works).await;
    }
    let entries =
        drift(&mut reader, &Filter { cluster: args.cluster, since: args.since }, namespace).await?;
    match args.output {
        Some(format) => format.print(&entries)?,
        None if entries.is_empty() && args.since.is_some() => {
            say("No drift is on record for that time.")
        }
        None if entries.is_empty() => say("No drift is on record."),
        None => say(screen(&entries)),
    }
    Ok(())
}

fn screen(entries: &[Entry]) -> String {
    let mut rows = table(["WHEN", "CLUSTER", "OBJECT", "STATE", "FIELD", "WANTED", "FOUND", "BY"]);
    for Entry { cluster, object, state, drift, revision, .. } in entries {
        let staged = revision.map(|number| format!(" (revision {number})")).unwrap_or_default();
        let when = drift.time.as_ref().map(|time| ago(time.0)).unwrap_or_default();
        let state =
            if drift.count > 1 { format!("{state} ×{}", drift.count) } else { state.to_string() };
        let mut heading = Some([when, cluster.to_string(), format!("{object}{staged}"), state]);
        let deleted = drift.deleted.then(|| vec!["(deleted)".to_owned()]);
        let more = drift.more_fields.map(|count| vec![format!("and {count} more")]);
        for cells in drift.fields.iter().map(cells).chain(deleted).chain(more) {
            let heading = heading.take().unwrap_or_default();
            rows.add_row(heading.iter().chain(&cells).map(|cell| one_line(cell)));
        }
    }
    rows.trim_fmt()
}

fn cells(field: &DriftedField) -> Vec<String> {
    let narrow = |text: &str| match text.char_indices().nth(MAX_VALUE_WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    };
    let found = field.found.as_deref().map_or("(removed)".into(), narrow);
    let manager = field.manager.clone().unwrap_or("-".into());
    vec![field.path.clone(), narrow(&field.wanted), found, manager]
}

async fn repair(hub: &Client, works: &[Arc<Work>]) -> Result<()> {
    let is_held =
        |work: &&Arc<Work>| work.is_unverified() && entries(work).any(|entry| entry.lasts);
    let held = Vec::from_iter(works.iter().filter(is_held));
    if held.is_empty() {
        say(format_args!(
            "No copy is held back by a restore. For drift that is only reported, remove {} from the policy.",
            annotation::DRIFT
        ));
    }
    for work in held {
        let (mut status, name) = (work.status.clone().unwrap_or_default(), work.metadata.name());
        condition::set_failure(&mut status.conditions, IN_SYNC, None);
        let written = hub.of::<Work>().replace_status(&work.metadata, &status).await;
        written.with_context(|| format!("cannot release the Work {name}; run this again"))?;
        for id in work.subjects() {
            say(format_args!("{id} will be repaired in {}", cluster_of(work)));
        }
    }
    Ok(())
}
