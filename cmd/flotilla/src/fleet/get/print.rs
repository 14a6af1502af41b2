//! Printing what the clusters say, without waiting long for the slowest.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use flotilla_api::{ObjectId, keys::annotation};
use flotilla_control::{Error, Query, nesting};
use flotilla_link::one_line;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc::Receiver,
    time::{Instant, timeout_at},
};

use super::{
    Args, Scope,
    fetch::{Batch, FetchEvent},
    sort,
    table::Tables,
    targets::Target,
    templated,
};
use crate::{
    fleet::list_of,
    terminal::{AlreadyReported, Format, note, try_say},
};

/// How long answers wait for the other clusters', so that they come out sorted and aligned.
const BATCH_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Table { is_wide: bool },
    Names,
    Data(Format),
}

impl Style {
    /// `None` for a format that is kubectl's to print.
    pub fn parse(output: Option<&str>) -> Result<Option<Self>> {
        Ok(Some(match output {
            None | Some("wide") => Self::Table { is_wide: output.is_some() },
            Some("name") => Self::Names,
            Some("json") => Self::Data(Format::Json),
            Some("yaml") => Self::Data(Format::Yaml),
            Some(other) if templated::is_format(other) => return Ok(None),
            Some(other) => bail!(
                "{other:?} is not a format: use wide, name, json, yaml, jsonpath=, custom-columns= or go-template="
            ),
        }))
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Table { .. })
    }
}

/// What the answers add up to.
#[derive(Default)]
struct Coverage<'a> {
    served: HashSet<&'a Target>,
    found: HashSet<&'a Target>,
    has_failed: bool,
}

pub async fn run(
    args: &Args,
    style: Style,
    targets: &[Target],
    query: &Query,
    sources: usize,
    mut events: Receiver<FetchEvent<'_>>,
) -> Result<()> {
    let (mut coverage, mut held) = (Coverage::default(), Vec::new());
    let mut tables = Tables::new(args, targets);
    let (mut unlisted, mut due) = (sources, None);
    // One document needs every answer.
    let is_streamed = args.is_watching() || !matches!(style, Style::Data(_));
    loop {
        let next = match due {
            Some(due) => timeout_at(due, events.recv()).await,
            None => Ok(events.recv().await),
        };
        let is_due = next.is_err() || due.is_some_and(|due| due <= Instant::now());
        let has_ended = matches!(next, Ok(None));
        match next.ok().flatten() {
            Some(FetchEvent::Served(target)) => coverage.served.extend([target]),
            Some(FetchEvent::Listed) => unlisted -= 1,
            Some(FetchEvent::Failed(source, problem)) => {
                coverage.has_failed = true;
                note(format_args!("error: {}: {}", source.name(), one_line(&problem)));
            }
            Some(FetchEvent::Batch(batch)) if !batch.rows.is_empty() => {
                coverage.found.insert(batch.target);
                held.push(batch);
                // Sorting needs every answer too.
                due = due
                    .or((is_streamed && args.sort_by.is_none())
                        .then(|| Instant::now() + BATCH_DELAY));
            }
            Some(FetchEvent::Batch(_)) | None => {}
        }
        if is_streamed && (is_due || unlisted == 0) {
            due = None;
            let batches = sorted(std::mem::take(&mut held), targets, args);
            let lines = match style {
                Style::Table { is_wide } => tables.lines(&batches, is_wide),
                Style::Names => names(&batches, sources > 1),
                Style::Data(format) => documents(args, batches, format)?,
            };
            // The reader, such as `head`, may have closed the pipe. That must end a watch.
            lines.into_iter().try_for_each(try_say).map_err(|_| AlreadyReported)?;
        }
        if has_ended {
            break;
        }
    }
    if let (Style::Data(format), false) = (style, is_streamed) {
        let is_single = sources == 1 && matches!(targets, [Target { name: Some(_), .. }]);
        let mut items: Vec<_> = sorted(held, targets, args).into_iter().flat_map(objects).collect();
        let document = if is_single { items.pop() } else { Some(list_of(&items)) };
        if let Some(document) = document.filter(|_| !coverage.served.is_empty()) {
            try_say(format.render(&document)?).map_err(|_| AlreadyReported)?;
        }
    }
    coverage.conclude(args, targets, query)
}

/// By type as the user gave them, then by cluster, the hub first.
fn sorted<'a>(mut batches: Vec<Batch<'a>>, targets: &[Target], args: &Args) -> Vec<Batch<'a>> {
    batches.sort_by_cached_key(|Batch { target, resource, source, .. }| {
        let position = targets.iter().position(|given| given.kind == target.kind);
        (position, resource.label(), source.cluster.clone(), target.name.clone())
    });
    match &args.sort_by {
        Some(path) => sort::by(path, batches),
        None => batches,
    }
}

fn names(batches: &[Batch], with_cluster: bool) -> Vec<String> {
    let names = batches.iter().flat_map(|batch| {
        let cluster =
            if with_cluster { format!("{}\t", batch.source.name()) } else { String::new() };
        batch.rows.iter().map(move |row| {
            let name = row.object["metadata"]["name"].as_str().unwrap_or_default();
            format!("{cluster}{}", one_line(&format!("{}/{name}", batch.resource.label())))
        })
    });
    names.collect()
}

fn documents(args: &Args, batches: Vec<Batch>, format: Format) -> Result<Vec<String>> {
    let mut documents = Vec::new();
    for batch in batches {
        let change = batch.change.clone();
        for mut document in objects(batch) {
            if args.output_watch_events {
                document = json!({"type": change, "object": document});
            }
            documents.extend((format == Format::Yaml).then(|| "---".into()));
            documents.push(format.render(&document)?);
        }
    }
    Ok(documents)
}

/// Each with its kind, which a list leaves out, and with the member that it came from.
fn objects(Batch { source, resource, rows, .. }: Batch) -> impl Iterator<Item = Value> {
    rows.into_iter().filter_map(move |row| {
        let mut object = row.object;
        (object["apiVersion"], object["kind"]) =
            (json!(resource.api_version), json!(resource.kind));
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
            if let Some(cluster) = &source.cluster
                && let Value::Object(annotations) =
                    metadata.entry("annotations").or_insert(json!({}))
            {
                annotations.insert(annotation::QUERY_FROM_CLUSTER.into(), json!(cluster));
            }
        }
        if nesting::may_be_truncated(&object) {
            let id = one_line(&ObjectId::of(&object)?.to_string());
            note(format_args!("warning: {}: {id} is left out: {}", source.name(), Error::TooDeep));
            return None;
        }
        Some(object)
    })
}

impl Coverage<'_> {
    /// A type or a name is an error only if no cluster has it.
    fn conclude(&self, args: &Args, targets: &[Target], query: &Query) -> Result<()> {
        ensure!(!self.has_failed, AlreadyReported);
        let place = match args.scope() {
            Scope::Karmada => "the hub",
            _ => "the clusters asked",
        };
        for target @ Target { kind, name } in targets {
            ensure!(self.served.contains(&target), "no type is named {kind:?} in {place}");
            if let Some(name) = name.as_ref().filter(|_| !args.ignore_not_found) {
                ensure!(self.found.contains(&target), "{kind} {name:?} not found in {place}");
            }
        }
        if self.found.is_empty() && !args.ignore_not_found {
            let scope = match query.namespace.as_str() {
                "" => String::new(),
                namespace => format!(" (namespace {namespace})"),
            };
            let is_implied = args.operation_scope.is_none() && args.clusters.is_empty();
            let hint = if is_implied { " --operation-scope=members asks the members." } else { "" };
            note(format_args!("No resources found in {place}{scope}.{hint}"));
        }
        Ok(())
    }
}
