//! `flotilla search`: the members' objects that have a text in a name, a label or an image.

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::search::{Match, Matches, TEXT_PATH, TextQuery};

use super::Hub;
use crate::{
    flags::{HubArgs, cluster_name},
    terminal::{Format, note, one_line, say, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// A part of a name, an image, or a label as KEY=VALUE, in upper or lower case
    text: String,
    /// The kinds to look in, such as pods,configmaps [default: workloads, Pods, Services and Ingresses]
    #[arg(short, long, value_name = "KINDS", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only these clusters [default: all]
    #[arg(short = 'C', long, value_name = "NAMES", value_delimiter = ',', value_parser = cluster_name)]
    clusters: Vec<String>,
    /// The most objects to print
    #[arg(long, value_name = "COUNT", default_value = "500", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Print them as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, mut resources) = (Hub::connect(&args.hub).await?, args.kind);
    if !resources.is_empty() {
        // The hub knows the short names. A kind that only members have goes on as it was typed.
        let reader = hub.reader().await?;
        for word in &mut resources {
            let Ok(resource) = reader.resolve(word) else { continue };
            ensure!(
                resource.is_namespaced || args.namespace.is_none(),
                "{} are in no namespace; leave out -n",
                resource.plural
            );
            *word = resource.label();
        }
    }
    let query = serde_urlencoded::to_string(TextQuery {
        text: args.text.clone(),
        resources: resources.join(","),
        namespace: args.namespace.clone().unwrap_or_default(),
        clusters: args.clusters.join(","),
        limit: args.limit.try_into()?,
    })?;
    let (matches, warnings): (Matches, _) = match hub
        .client
        .get_with_warnings(&format!("{TEXT_PATH}?{query}"))
        .await
    {
        Err(error) if error.code() == Some(404) && error.to_string().contains("could not find") => {
            bail!(
                "nothing there can be searched: the kind has no namespaces, or the hub is an older one"
            )
        }
        reply => reply.context("cannot search")?,
    };
    warnings.iter().for_each(|warning| note(one_line(&format!("warning: {warning}"))));
    if let Some(format) = args.output {
        return format.print(&matches);
    }
    if matches.items.is_empty() {
        let kinds = if resources.is_empty() {
            "workloads, Pods, Services or Ingresses".into()
        } else {
            resources.join(" or ")
        };
        let scope =
            args.namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        note(one_line(&format!(
            "No {kinds}{scope} have {:?} in their names, labels or images.",
            args.text
        )));
        return Ok(());
    }
    let mut rows = table(["CLUSTER", "NAMESPACE", "KIND", "NAME", "MATCH"]);
    for Match { cluster, namespace, kind, name, field, value, .. } in &matches.items {
        let found = if field == "name" { field.clone() } else { format!("{field} {value}") };
        rows.add_row([cluster, namespace, kind, name, &found].map(|cell| one_line(cell)));
    }
    say(rows.trim_fmt());
    if matches.total > matches.items.len() {
        note(format_args!(
            "These are the first {} of {}. Narrow the search, or raise --limit.",
            matches.items.len(),
            matches.total
        ));
    }
    Ok(())
}
