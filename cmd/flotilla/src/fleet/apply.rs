//! `flotilla apply`: kubectl's, and a policy for each object if the user names clusters.

use std::{
    ffi::OsString,
    io::{self, Seek},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use flotilla_api::ObjectId;
use serde_json::{Value, json};

use super::{Hub, kubectl::Kubectl, policy_for};
use crate::{
    flags::{GoSwitch, HubArgs, cluster_name},
    terminal::note,
};

/// Flags that turn any apply into a mere list of its objects. The last of a flag wins.
const JUST_LIST: [&str; 5] = [
    "--dry-run=client",
    "--output=json",
    "--server-side=false",
    "--force-conflicts=false",
    "--prune=false",
];

#[derive(clap::Args)]
pub struct Args {
    /// Also make a policy that sends each object to these members, separated by commas
    #[arg(short = 'C', long, value_name = "NAMES", value_delimiter = ',', value_parser = cluster_name)]
    cluster: Vec<String>,
    /// Also make a policy that sends each object to every member
    #[arg(long, go_switch = false, conflicts_with = "cluster")]
    all_clusters: bool,
    /// As in kubectl, for the policies too
    #[arg(long, value_name = "client|server", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<String>,
    /// As in kubectl, for the policies too
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<String>,
    /// All else goes to `kubectl apply` as it is, such as -f FILE
    #[arg(value_name = "KUBECTL_ARGS", required = true)]
    for_kubectl: Vec<OsString>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    for cluster in &args.cluster {
        hub.check_exists(cluster).await?;
    }
    let kubectl = Kubectl::find(&hub).await?;
    let apply = |arguments: &[OsString]| {
        let mut command = kubectl.command(None, "apply");
        command.args(arguments).args(args.dry_run.iter().map(|mode| format!("--dry-run={mode}")));
        command.args(args.output.iter().map(|format| format!("--output={format}")));
        command
    };
    if args.cluster.is_empty() && !args.all_clusters {
        return Err(apply(&args.for_kubectl).exec()).context("cannot run kubectl");
    }

    // kubectl reads the input twice.
    let mut input = tempfile::tempfile()?;
    if args.for_kubectl.iter().any(|word| is_standard_input(&word.to_string_lossy())) {
        io::copy(&mut io::stdin(), &mut input)?;
    }
    finish(&mut apply(&args.for_kubectl), &mut input).context("no policy was made")?;
    let listed =
        finish(apply(&args.for_kubectl).args(JUST_LIST).stdout(Stdio::piped()), &mut input)?;
    let listed: Value =
        serde_json::from_slice(&listed).context("kubectl did not list the objects")?;
    let objects = listed["items"].as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice);

    let policies: Vec<_> =
        objects.iter().filter_map(|object| policy(object, &args.cluster)).collect();
    if policies.is_empty() {
        return Ok(());
    }
    let mut input = tempfile::tempfile()?;
    serde_json::to_writer(&input, &json!({"apiVersion": "v1", "kind": "List", "items": policies}))?;
    if args.output.as_deref() == Some("yaml") {
        crate::terminal::say("---");
    }
    finish(&mut apply(&["--filename=-".into()]), &mut input).map(drop)
}

fn is_standard_input(word: &str) -> bool {
    let value = ["--filename=", "-f=", "-f"].iter().find_map(|flag| word.strip_prefix(flag));
    value.unwrap_or(word).split(',').any(|file| ["-", "/dev/stdin"].contains(&file))
}

fn finish(command: &mut Command, input: &mut std::fs::File) -> Result<Vec<u8>> {
    input.rewind()?;
    let output = command
        .stdin(input.try_clone()?)
        .spawn()
        .context("cannot run kubectl")?
        .wait_with_output()?;
    ensure!(output.status.success(), "kubectl apply failed");
    Ok(output.stdout)
}

fn policy(object: &Value, clusters: &[String]) -> Option<Value> {
    let id = ObjectId::of(object)?;
    if !flotilla_policy::is_within_reach(&id) {
        note(format_args!("no policy for {id}, which is never propagated"));
        return None;
    }
    Some(policy_for(object["apiVersion"].as_str()?, &id, clusters))
}
