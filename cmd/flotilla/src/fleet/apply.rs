//! `flotilla apply`: kubectl's, and a policy for each object if the user names clusters.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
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

/// kubectl's other ways to choose a cluster or a user.
const CONNECTION_FLAGS: [&str; 6] =
    ["-s", "--server", "--token", "--user", "--username", "--client-certificate"];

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

    let mut flags = args.for_kubectl.iter().filter_map(|word| word.to_str()?.split('=').next());
    if let Some(flag) = flags.find(|flag| CONNECTION_FLAGS.contains(flag)) {
        bail!("{flag} would not apply to the policies; put it in a kubeconfig");
    }
    let copies = tempfile::tempdir()?;
    let arguments = rereadable(&args.for_kubectl, copies.path())?;
    finish(&mut apply(&arguments)).context("no policy was made")?;
    let listed = finish(apply(&arguments).args(JUST_LIST).stdout(Stdio::piped()))?;
    let listed: Value =
        serde_json::from_slice(&listed).context("kubectl did not list the objects")?;
    let objects = listed["items"].as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice);

    let policies: Vec<_> =
        objects.iter().filter_map(|object| policy(object, &args.cluster)).collect();
    if policies.is_empty() {
        return Ok(());
    }
    let file = copies.path().join("policies");
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": policies}).to_string())?;
    if args.output.as_deref() == Some("yaml") {
        crate::terminal::say("---");
    }
    finish(&mut apply(&["--filename".into(), file.into()])).map(drop)
}

/// kubectl reads its input twice, so standard input and pipes are replaced by copies in `folder`.
fn rereadable(words: &[OsString], folder: &Path) -> Result<Vec<OsString>> {
    let mut count = 0;
    let mut copy = |file: &str| -> Result<String> {
        let source = if file == "-" { "/dev/stdin" } else { file };
        let is_stream = fs::metadata(source).is_ok_and(|it| !it.is_file() && !it.is_dir());
        if !is_stream && source != "/dev/stdin" {
            return Ok(file.into());
        }
        count += 1;
        let copy = folder.join(format!("input-{count}"));
        let mut input: Box<dyn Read> = match source {
            "/dev/stdin" => Box::new(io::stdin()),
            pipe => Box::new(File::open(pipe)?),
        };
        io::copy(&mut input, &mut File::create(&copy)?)?;
        Ok(copy.display().to_string())
    };
    let (mut words, mut previous) = (words.to_vec(), OsString::new());
    for word in &mut words {
        let prefixes: &[&str] = match previous.to_str() {
            Some("-f" | "--filename") => &[""],
            _ => &["--filename=", "-f=", "-f"],
        };
        previous.clone_from(word);
        let text = previous.to_str().unwrap_or_default();
        let split = prefixes.iter().find_map(|flag| Some((flag, text.strip_prefix(flag)?)));
        if let Some((flag, files)) = split.filter(|(_, files)| !files.is_empty()) {
            let files: Result<Vec<_>> = files.split(',').map(&mut copy).collect();
            *word = format!("{flag}{}", files.context("cannot read the input")?.join(",")).into();
        }
    }
    Ok(words)
}

fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.spawn().context("cannot run kubectl")?.wait_with_output()?;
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
