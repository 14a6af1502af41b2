//! `flotilla get`: the hub and its members, asked at once.

mod fetch;
mod print;
mod sort;
mod table;
mod targets;
mod templated;

use std::{future::pending, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use flotilla_control::{Client, Error, Query};
use futures::future::join_all;
use tokio::{sync::mpsc, time::timeout};

pub(super) use self::table::aligned;
use super::{Hub, Scope};
use crate::flags::{GoStyleBool, HubArgs, cluster_name, positive_duration};

/// Bounds memory when the terminal is slower than the members.
const BACKLOG: usize = 64;
/// No cluster can have this name.
pub(super) const HUB_NAME: &str = "(hub)";

#[derive(clap::Args)]
pub struct Args {
    /// TYPE[,TYPE...] [NAME...], or TYPE/NAME...
    #[arg(required = true, value_name = "WHAT")]
    targets: Vec<String>,
    /// Where to look [default: members with --clusters, and otherwise karmada]
    #[arg(long, value_name = "SCOPE")]
    operation_scope: Option<Scope>,
    /// The members to ask, separated by commas [default: all]
    #[arg(short = 'C', long, alias = "cluster", value_name = "NAMES", value_delimiter = ',', value_parser = cluster_name)]
    clusters: Vec<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, go_switch = false)]
    all_namespaces: bool,
    /// A label selector, such as app=web
    #[arg(short, long, alias = "selector", value_name = "SELECTOR")]
    labels: Option<String>,
    /// A field selector, such as status.phase=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// wide, name, json or yaml; or kubectl's jsonpath=, custom-columns= or go-template=
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<String>,
    /// Sort by the value at a JSONPath, such as .metadata.creationTimestamp
    #[arg(long, value_name = "PATH", conflicts_with_all = ["watch", "watch_only"], value_parser = sort::path)]
    sort_by: Option<String>,
    /// After the list, show each change
    #[arg(short, long, go_switch = false)]
    watch: bool,
    /// Show each change, and no list
    #[arg(long, go_switch = false)]
    watch_only: bool,
    /// Say whether each change is an addition, a modification or a deletion
    #[arg(long, go_switch = false)]
    output_watch_events: bool,
    /// Succeed quietly if a named object is nowhere
    #[arg(long, go_switch = false)]
    ignore_not_found: bool,
    /// Add a column of labels
    #[arg(long, go_switch = false)]
    show_labels: bool,
    /// Print no headings
    #[arg(long, go_switch = false)]
    no_headers: bool,
    /// How long each request to a cluster may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    request_timeout: Duration,
    #[command(flatten)]
    hub: HubArgs,
}

impl Args {
    fn scope(&self) -> Scope {
        let implied = if self.clusters.is_empty() { Scope::Karmada } else { Scope::Members };
        self.operation_scope.unwrap_or(implied)
    }

    fn is_watching(&self) -> bool {
        self.watch || self.watch_only
    }

    async fn timed<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = humantime::format_duration(self.request_timeout);
        let late = |_| Error::Unreachable(format!("no answer within {limit}"));
        timeout(self.request_timeout, request).await.map_err(late)?
    }
}

/// One cluster to ask.
struct Source {
    /// `None` for the hub.
    cluster: Option<String>,
    client: Client,
}

impl Source {
    fn name(&self) -> &str {
        self.cluster.as_deref().unwrap_or(HUB_NAME)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let targets = targets::parse(&args.targets)?;
    let style = print::Style::parse(args.output.as_deref())?;
    let has_names = targets.iter().any(|target| target.name.is_some());
    ensure!(!has_names || args.labels.is_none(), "give names or a label selector, not both");
    let hub = Hub::connect(&args.hub).await?;
    let sources = sources(&args, &hub).await?;
    let Some(style) = style else { return templated::run(&args, &hub, &sources).await };

    let namespace = args.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let query = Query {
        labels: args.labels.clone().unwrap_or_default(),
        fields: args.field_selector.clone().unwrap_or_default(),
        ..Query::namespace(if args.all_namespaces { "" } else { namespace })
    };
    let (events, received) = mpsc::channel(BACKLOG);
    let fetcher = fetch::Fetcher { args: &args, query: &query, as_table: style.is_table(), events };
    let (targets, asked) = (&targets, &sources);
    let fetch = async move {
        join_all(asked.iter().map(|source| fetcher.run(source, targets))).await;
        // This closes the channel, which stops the printer.
        drop(fetcher);
        pending().await
    };
    tokio::select! {
        printed = print::run(&args, style, targets, &query, sources.len(), received) => printed,
        never = fetch => never,
    }
}

async fn sources(args: &Args, hub: &Hub) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    if args.scope() != Scope::Members {
        sources.push(Source { cluster: None, client: hub.client.clone() });
    }
    if args.scope() == Scope::Karmada {
        ensure!(
            args.clusters.is_empty(),
            "-C names members, but --operation-scope=karmada the hub"
        );
        return Ok(sources);
    }
    let mut names = match args.timed(hub.cluster_names()).await {
        // A user of the proxy need not be able to list Clusters.
        Err(error) if error.code() == Some(403) && !args.clusters.is_empty() => {
            args.clusters.iter().cloned().collect()
        }
        listed => listed.context("cannot list the clusters")?,
    };
    if let Some(name) = args.clusters.iter().find(|name| !names.contains(*name)) {
        bail!(flotilla_actions::taints::unknown(name));
    }
    names.retain(|name| args.clusters.is_empty() || args.clusters.contains(name));
    for name in names {
        sources.push(Source { client: hub.client.through_proxy(&name), cluster: Some(name) });
    }
    ensure!(!sources.is_empty(), "no cluster has joined, or your Tenant has none");
    Ok(sources)
}
