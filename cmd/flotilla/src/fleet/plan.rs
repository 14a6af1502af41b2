//! `flotilla plan`: what applying some files would do in each cluster.

mod merge;
pub(super) mod print;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use flotilla_actions::{
    admit::{self, DryRun, Namespace},
    documents,
};
use flotilla_insight::plan::plan;

use super::{Hub, kubectl::Kubectl};
use crate::{
    files,
    flags::{GoStyleBool, HubArgs},
    terminal::{AlreadyReported, Format, note, say},
};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 0 if no cluster would change, 1 if any would, and 2 on an error."
)]
pub struct Args {
    /// A file or folder of policies, overrides, templates or Clusters; - is standard input. May be repeated
    #[arg(
        short,
        long,
        value_name = "FILE",
        required_unless_present = "kustomize",
        value_delimiter = ','
    )]
    filename: Vec<PathBuf>,
    /// A folder with a kustomization, in place of files
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["filename", "recursive"])]
    kustomize: Option<PathBuf>,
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
    let mut documents = files::objects(&args.filename, args.recursive)?;
    let hub = Hub::connect(&args.hub).await?;
    if let Some(folder) = &args.kustomize {
        let built = Kubectl::find(&hub).await?.kustomize(folder).await?;
        documents = documents::parse(&format!("kubectl kustomize {}", folder.display()), &built)?;
    }
    ensure!(!documents.is_empty(), "the files hold no object");
    let mut reader = hub.reader().await?;
    let default = Namespace::Default(&hub.route.config.default_namespace);
    let namespace = args.namespace.as_deref().map_or(default, Namespace::Chosen);
    let manifests = admit::locate(&hub.client, &reader.catalog, documents, namespace)?;
    let dry_run = DryRun::of(&manifests).await?;
    let merged =
        merge::merge(&hub, &Vec::from_iter(dry_run.existing().map(|(own, _)| own))).await?;
    let admitted = dry_run.finish(&reader.catalog, merged)?;
    admitted.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let diff = plan(&mut reader, &admitted.inputs).await?;
    match args.output {
        Some(format) => format.print(&diff)?,
        None => say(print::render(&diff, !args.summary)?),
    }
    if diff.changes.is_empty() { Ok(()) } else { Err(AlreadyReported.into()) }
}
