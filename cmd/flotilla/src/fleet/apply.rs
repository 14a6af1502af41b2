//! `flotilla apply`: kubectl's, and a policy for each object if the user names clusters.

mod copies;

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::{ClusterPropagationPolicy, ObjectId, PropagationPolicy, keys::annotation};
use serde_json::Value;

use self::copies::Copies;
use super::{Hub, get_object, kubectl::Kubectl, list_of, policy_for};
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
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

    let mut words = args.for_kubectl.iter().filter_map(|word| word.to_str());
    if let Some(flag) = words.find_map(connection_flag) {
        bail!("{flag} would not apply to the policies; put it in a kubeconfig");
    }
    let mut copies = Copies::default();
    let arguments = copies.replace_streams(&args.for_kubectl)?;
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
    for policy in &policies {
        check_widening(&hub, policy).await?;
    }
    let file = copies.keep(list_of(&policies).to_string().as_bytes())?;
    if args.output.as_deref() == Some("yaml") {
        crate::terminal::say("---");
    }
    finish(&mut apply(&["--filename".into(), file.into()])).map(drop)
}

/// kubectl's other ways to choose a cluster or a user.
fn connection_flag(word: &str) -> Option<&str> {
    let long = ["--server", "--token", "--user", "--username", "--client-certificate"];
    let flag = word.split('=').next().filter(|flag| long.contains(flag));
    flag.or(word.starts_with("-s").then_some("-s"))
}

/// A policy from `promote` overwrites, so it would take over same-named objects in added members.
async fn check_widening(hub: &Hub, policy: &Value) -> Result<()> {
    let Some(id) = ObjectId::of(policy) else { return Ok(()) };
    let api = match id.namespace {
        Some(_) => hub.client.of::<PropagationPolicy>(),
        None => hub.client.of::<ClusterPropagationPolicy>(),
    };
    let old = get_object(&api, &id).await?.unwrap_or_default();
    let clusters = "/spec/placement/clusterAffinity";
    ensure!(
        old["spec"]["conflictResolution"] != "Overwrite"
            || old.pointer(clusters) == policy.pointer(clusters),
        "{id} overwrites whatever members have of that name, so no policy was changed; edit it to move its object"
    );
    Ok(())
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
    let policy = policy_for(object["apiVersion"].as_str()?, &id, clusters);
    let claims = [annotation::POLICY_NAME, annotation::CLUSTER_POLICY_NAME];
    let holder = claims.iter().find_map(|key| object["metadata"]["annotations"][key].as_str());
    if let Some(holder) = holder.filter(|name| policy["metadata"]["name"] != *name) {
        note(format_args!(
            "warning: {id} stays with the policy {holder} for as long as that selects it"
        ));
    }
    Some(policy)
}
