//! `flotilla top` without a cluster: the hub's metrics API, with a column for each row's cluster.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Parser;
use flotilla_api::{
    MetaExt, autoscaling::metric::RESOURCE_GROUP, keys::annotation, quantity::ResourceList,
};
use flotilla_control::{Query, Resource};
use flotilla_interpreter::pod;
use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
    terminal::{note, one_line, say},
};

const PARALLEL_MEMBERS: usize = 16;
const NODES_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Parser)]
#[command(name = "flotilla top", no_binary_name = true)]
struct Args {
    kind: Kind,
    name: Option<String>,
    #[arg(long, value_delimiter = ',', value_parser = cluster_name)]
    clusters: Vec<String>,
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short = 'A', long, go_switch = false)]
    all_namespaces: bool,
    #[arg(short = 'l', long, default_value = "")]
    selector: String,
    #[arg(long, default_value = "")]
    field_selector: String,
    #[arg(long, go_switch = false)]
    containers: bool,
    #[arg(long, go_switch = false)]
    sum: bool,
    #[arg(long, value_parser = ["cpu", "memory"])]
    sort_by: Option<String>,
    #[arg(long, go_switch = false)]
    show_capacity: bool,
    #[arg(long, go_switch = false)]
    no_headers: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Kind {
    #[value(aliases = ["pod", "po"])]
    Pods,
    #[value(aliases = ["node", "no"])]
    Nodes,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Metrics>,
}

/// A PodMetrics or a NodeMetrics.
#[derive(Deserialize)]
struct Metrics {
    metadata: ObjectMeta,
    containers: Option<Vec<Container>>,
    #[serde(default)]
    usage: ResourceList,
}

#[derive(Deserialize)]
struct Container {
    name: String,
    usage: ResourceList,
}

impl Metrics {
    fn cluster(&self) -> &str {
        self.metadata.annotation(annotation::QUERY_FROM_CLUSTER).unwrap_or_default()
    }
}

pub async fn run(hub: &HubArgs, words: Vec<OsString>) -> Result<()> {
    let args = Args::parse_from(words);
    let (hub, is_pods) = (Hub::connect(hub).await?, args.kind == Kind::Pods);
    let namespace = args.namespace.as_ref().unwrap_or(&hub.route.config.default_namespace);
    let plural = if is_pods { "pods" } else { "nodes" };
    let resource = Resource {
        api_version: format!("{RESOURCE_GROUP}/v1beta1"),
        kind: String::new(),
        plural: plural.into(),
        is_namespaced: is_pods,
    };
    // A name is looked for in a list, since several clusters may have it.
    let query = Query {
        labels: args.selector.clone(),
        fields: args.field_selector.clone(),
        ..Query::namespace(if args.all_namespaces { "" } else { namespace })
    };
    let path = resource.query_path(&query, &[("clusters", &args.clusters.join(","))])?;
    let (List { mut items }, warnings) = hub.client.get_with_warnings(&path).await?;
    warnings.iter().for_each(|warning| note(one_line(&format!("warning: {warning}"))));
    if let Some(name) = &args.name {
        items.retain(|item| item.metadata.name() == name);
        ensure!(!items.is_empty(), "{plural} {name:?} not found in any cluster's metrics");
    }
    if items.is_empty() {
        let place = if is_pods && !args.all_namespaces {
            format!(" in the namespace {namespace}")
        } else {
            String::new()
        };
        note(format_args!("No {plural} have metrics{place}."));
        return Ok(());
    }
    for item in &mut items {
        item.containers
            .iter()
            .flatten()
            .for_each(|container| pod::add(&mut item.usage, &container.usage));
    }
    items.sort_by_cached_key(|item| {
        let amount = args.sort_by.as_ref().and_then(|resource| item.usage.get(resource).copied());
        (
            Reverse(amount),
            item.metadata.namespace.clone(),
            item.metadata.name.clone(),
            item.cluster().to_owned(),
        )
    });
    let rows = match args.kind {
        Kind::Pods => pod_rows(&args, &items),
        Kind::Nodes => node_rows(&items, &offers(&hub, &items, args.show_capacity).await),
    };
    let mut output = comfy_table::Table::new();
    output.load_style(comfy_table::presets::NOTHING);
    output.add_rows(
        rows.iter().skip(args.no_headers.into()).map(|row| row.iter().map(|cell| one_line(cell))),
    );
    say(output.trim_fmt());
    Ok(())
}

fn millis(usage: &ResourceList, resource: &str) -> i128 {
    usage.get(resource).map_or(0, |amount| amount.millis())
}

fn cpu_and_memory(usage: &ResourceList) -> [String; 2] {
    [format!("{}m", millis(usage, "cpu")), format!("{}Mi", (millis(usage, "memory") / 1000) >> 20)]
}

/// The first row has the headings.
fn pod_rows(args: &Args, pods: &[Metrics]) -> Vec<Vec<String>> {
    let row = |[namespace, pod, container, cluster]: [&str; 4], amounts: [String; 2]| {
        let names = [
            args.all_namespaces.then_some(namespace),
            Some(pod),
            args.containers.then_some(container),
            Some(cluster),
        ];
        Vec::from_iter(names.into_iter().flatten().map(String::from).chain(amounts))
    };
    let headings = ["NAMESPACE", if args.containers { "POD" } else { "NAME" }, "NAME", "CLUSTER"];
    let (mut rows, mut total) =
        (vec![row(headings, ["CPU(cores)", "MEMORY(bytes)"].map(Into::into))], ResourceList::new());
    for pod in pods {
        let line = |container, usage| {
            row(
                [pod.metadata.namespace(), pod.metadata.name(), container, pod.cluster()],
                cpu_and_memory(usage),
            )
        };
        match args.containers {
            true => {
                rows.extend(pod.containers.iter().flatten().map(|own| line(&own.name, &own.usage)))
            }
            false => rows.push(line("", &pod.usage)),
        }
        pod::add(&mut total, &pod.usage);
    }
    rows.extend(args.sum.then(|| row(["", "TOTAL", "", ""], cpu_and_memory(&total))));
    rows
}

/// What each node offers, by cluster and name.
type Offers = HashMap<(String, String), ResourceList>;

fn node_rows(nodes: &[Metrics], offers: &Offers) -> Vec<Vec<String>> {
    let row = |node: &Metrics| {
        let names = (node.cluster().to_owned(), node.metadata.name().to_owned());
        let share = |resource| {
            let percent = offers.get(&names).and_then(|offer| {
                millis(&node.usage, resource)
                    .saturating_mul(100)
                    .checked_div(millis(offer, resource))
            });
            percent.map_or("<unknown>".into(), |percent| format!("{percent}%"))
        };
        let ([cpu, memory], [cpu_share, memory_share]) =
            (cpu_and_memory(&node.usage), ["cpu", "memory"].map(share));
        vec![names.1, names.0, cpu, cpu_share, memory, memory_share]
    };
    let headings =
        ["NAME", "CLUSTER", "CPU(cores)", "CPU%", "MEMORY(bytes)", "MEMORY%"].map(String::from);
    [headings.into()].into_iter().chain(nodes.iter().map(row)).collect()
}

/// It leaves out the clusters whose Nodes the user cannot list.
async fn offers(hub: &Hub, nodes: &[Metrics], is_capacity: bool) -> Offers {
    let field = if is_capacity { "capacity" } else { "allocatable" };
    let list = async |cluster: &str| {
        let api = hub.client.through_proxy(cluster).of::<Node>();
        let listed = timeout(NODES_TIMEOUT, api.list::<Value>(&Query::default())).await;
        let offer = |node: Value| {
            Some((
                (cluster.into(), node["metadata"]["name"].as_str()?.into()),
                Deserialize::deserialize(&node["status"][field]).ok()?,
            ))
        };
        stream::iter(Vec::from_iter(listed.into_iter().flatten().flatten().filter_map(offer)))
    };
    let clusters = BTreeSet::from_iter(nodes.iter().map(Metrics::cluster));
    stream::iter(clusters).map(list).buffer_unordered(PARALLEL_MEMBERS).flatten().collect().await
}
