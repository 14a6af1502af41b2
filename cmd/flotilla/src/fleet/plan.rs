//! `flotilla plan`: the hub's own decisions, played out on a copy of it with some files applied.

mod admit;
pub(super) mod forecast;
mod lint;
pub(super) mod stage;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use flotilla_control::Query;
use flotilla_planner::Snapshot;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use self::forecast::{Forecast, Outcome};
use super::{Hub, reader::Reader};
use crate::{
    documents,
    flags::{GoSwitch, HubArgs},
    terminal::{Format, Reported, say},
};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 0 if no cluster would change, 1 if any would, and 2 on an error."
)]
pub struct Args {
    /// A file or folder of policies, overrides, templates or Clusters; - is standard input. May be repeated
    #[arg(short, long, value_name = "FILE", required = true, value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// Read folders within folders too
    #[arg(short = 'R', long, go_switch = false)]
    recursive: bool,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Leave out the diffs
    #[arg(long, go_switch = false, conflicts_with = "output")]
    summary: bool,
    /// Print the plan as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let documents = documents::objects(&args.filename, args.recursive)?;
    ensure!(!documents.is_empty(), "the files hold no object");
    let hub = Hub::connect(&args.hub).await?;
    let mut reader = Reader::new(&hub.client).await?;
    let admitted = admit::all(&hub, &reader.catalog, documents, args.namespace.as_deref()).await?;

    let (mut copy, now) = (reader.rules("").await?, Timestamp::now());
    reader.works(&Query::default(), &mut copy).await?;
    let settle = |copy: &Snapshot| Outcome::of(copy, now);
    // What the hub is about to do anyway is no effect of the files.
    let before = reader.with_kinds(&mut copy, settle).await?;
    let mut copy = before.state.clone();
    stage::all(&admitted, &mut copy, now)?;
    let after = reader.with_kinds(&mut copy, settle).await?;
    let unread = reader.forbidden.join(", ");
    ensure!(unread.is_empty(), "a plan needs the right to list these in every namespace: {unread}");

    let mut forecast = Forecast::between(&before, &after);
    let lint =
        |it: &admit::Admitted| lint::warnings(&it.document.value, &reader.catalog, &after.state);
    forecast.warnings.extend(admitted.iter().flat_map(lint));
    match args.output {
        Some(format) => say(format.render(&json!(forecast))?),
        None => say(forecast.render(!args.summary)?),
    }
    if forecast.changes.is_empty() { Ok(()) } else { Err(Reported.into()) }
}
