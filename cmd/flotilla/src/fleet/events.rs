//! `flotilla events`: the events of the hub and of its members, in one list by time.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use flotilla_api::ObjectId;
use flotilla_control::{Query, Store, Watch};
use flotilla_insight::{events::Event, phrases::ago};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Event as CoreEvent;
use tokio::{sync::mpsc, time::timeout};

use super::{Hub, get::HUB_NAME};
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name, positive_duration},
    terminal::{AlreadyReported, Format, note, one_line, try_say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the events of this object and its Pods, such as deploy/web
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// The same, as kubectl takes it
    #[arg(long = "for", value_name = "KIND/NAME", conflicts_with = "object")]
    for_object: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, go_switch = false, conflicts_with_all = ["object", "for_object"])]
    all_namespaces: bool,
    /// The members to ask, separated by commas [default: those that have the object, or all]
    #[arg(short = 'C', long, alias = "cluster", value_name = "NAMES", value_delimiter = ',', value_parser = cluster_name)]
    clusters: Vec<String>,
    /// Only these types, separated by commas
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = ["Normal", "Warning"], ignore_case = true)]
    types: Vec<String>,
    /// After the list, show each new event
    #[arg(short, long, short_alias = 'f', alias = "follow", go_switch = false)]
    watch: bool,
    /// Print the events as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// How long to wait for each cluster's list
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    request_timeout: std::time::Duration,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    let namespace = args.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let object = match args.object.as_ref().or(args.for_object.as_ref()) {
        Some(word) => Some(hub.template(word, namespace).await?.0),
        None => None,
    };
    let is_everywhere = args.all_namespaces || object.iter().any(|id| id.namespace.is_none());
    let query = Query::namespace(if is_everywhere { "" } else { namespace });
    let members = members(&args, &hub, object.as_ref()).await?;

    let (sender, mut received) = mpsc::unbounded_channel();
    let watch = |cluster: Option<String>| {
        let client =
            cluster.as_ref().map_or(hub.client.clone(), |name| hub.client.through_proxy(name));
        let store = Store::new(client.of::<CoreEvent>(), query.clone(), Event::decode);
        let (sender, name) = (sender.clone(), cluster.clone().unwrap_or(HUB_NAME.into()));
        store.on_change(move |change| {
            if let Some(new) = change.new.as_ref().filter(|_| change.old != change.new) {
                let _ = sender
                    .send(Event { cluster: cluster.clone(), ..Arc::unwrap_or_clone(new.clone()) });
            }
        });
        (name, Watch::start(store))
    };
    let watches =
        Vec::from_iter([None].into_iter().chain(members.into_iter().map(Some)).map(watch));
    let list = async |(name, watch): &(String, Watch<Event>)| {
        let problem = match timeout(args.request_timeout, watch.store.try_synced()).await {
            Ok(listed) => listed.err().map(|error| error.to_string()),
            Err(_) => Some("no answer in time".into()),
        };
        problem.inspect(|why| note(one_line(&format!("error: {name}: {why}")))).is_none()
    };
    let is_complete = !join_all(watches.iter().map(list)).await.contains(&false);

    let is_wanted = |event: &Event| {
        object.iter().all(|id| event.concerns(id))
            && (args.types.is_empty()
                || args.types.iter().any(|own| own.eq_ignore_ascii_case(&event.type_)))
    };
    let mut listed =
        Vec::from_iter(std::iter::from_fn(|| received.try_recv().ok()).filter(is_wanted));
    listed.sort_by_key(|event| event.last_seen);
    // Only a member may have the namespace, so this comes after the members have answered.
    if listed.is_empty() && !is_everywhere && args.clusters.is_empty() {
        flotilla_insight::check_namespace(&hub.client, namespace).await?;
    }
    let mut printer = Printer { args: &args, widths: None };
    printer.print(&listed)?;
    while args.watch
        && let Some(event) = received.recv().await
    {
        if is_wanted(&event) {
            printer.print(&[event])?;
        }
    }
    if listed.is_empty() && args.output.is_none() {
        note("No events found.");
    }
    ensure!(is_complete, AlreadyReported);
    Ok(())
}

async fn members(args: &Args, hub: &Hub, object: Option<&ObjectId>) -> Result<BTreeSet<String>> {
    for name in &args.clusters {
        hub.check_exists(name).await?;
    }
    match object {
        _ if !args.clusters.is_empty() => Ok(args.clusters.iter().cloned().collect()),
        Some(id) if !id.is_namespace() => hub.clusters_with(id).await,
        _ => hub.cluster_names().await.context("cannot list the clusters; name them with -C"),
    }
}

/// Its columns grow, so that later events line up under those already printed.
struct Printer<'a> {
    args: &'a Args,
    /// `None` until the headings are printed.
    widths: Option<[usize; 6]>,
}

impl Printer<'_> {
    fn print(&mut self, events: &[Event]) -> Result<()> {
        let lines = match self.args.output {
            Some(format) if !self.args.watch => return format.print(&events),
            Some(format) => {
                let start = if format == Format::Yaml { "---\n" } else { "" };
                let document =
                    |event| Ok(format!("{start}{}", format.render(&serde_json::to_value(event)?)?));
                events.iter().map(document).collect::<Result<_>>()?
            }
            None => self.lines(events),
        };
        // The reader, such as `head`, may have closed the pipe. That must end a watch.
        Ok(lines.into_iter().try_for_each(try_say).map_err(|_| AlreadyReported)?)
    }

    fn lines(&mut self, events: &[Event]) -> Vec<String> {
        let cells = |event: &Event| {
            let ObjectId { kind, namespace, name, .. } = &event.object;
            let place = namespace
                .as_ref()
                .filter(|_| self.args.all_namespaces)
                .map(|own| format!("{own}/"));
            let repeats =
                if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
            [
                event.last_seen.map(ago).unwrap_or_default() + &repeats,
                event.cluster.clone().unwrap_or(HUB_NAME.into()),
                event.type_.clone(),
                event.reason.clone(),
                format!("{}{kind}/{name}", place.unwrap_or_default()),
                event.message.clone(),
            ]
            .map(|cell| one_line(&cell))
        };
        let headings =
            ["LAST SEEN", "CLUSTER", "TYPE", "REASON", "OBJECT", "MESSAGE"].map(String::from);
        let headings = (self.widths.is_none() && !events.is_empty()).then_some(headings);
        let rows = Vec::from_iter(headings.into_iter().chain(events.iter().map(cells)));
        for row in &rows {
            for (width, cell) in self.widths.get_or_insert_default().iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().map(|row| super::get::aligned(row, &self.widths.unwrap_or_default())).collect()
    }
}
