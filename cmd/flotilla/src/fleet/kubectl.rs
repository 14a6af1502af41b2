//! The commands that kubectl does, `explain TYPE` among them.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use flotilla_local::programs::{KUBECTL, Sources};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::{Hub, Scope, logs, top};
use crate::{
    flags::{HubArgs, cluster_name},
    terminal::{AlreadyReported, note},
};

/// The id of the argument that takes whatever is kubectl's.
const REST: &str = "for_kubectl";
const TOP_HELP: &str = "`pods` or `nodes`, perhaps a name, and these flags of `kubectl top`: -n, -A, -l, \
    --field-selector, --containers, --sum, --sort-by, --show-capacity and --no-headers. \
    --clusters a,b asks only those clusters. With -C, it all goes to kubectl";
/// Each kubectl process takes tens of MiB.
const CONCURRENT_PROCESSES: usize = 16;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Run `kubectl describe` on the hub or a member
    Describe(Args),
    /// Show a workload's logs from all its clusters, or run `kubectl logs` on one member
    Logs(Args),
    /// Run `kubectl exec` on a member
    Exec(Args),
    /// Run `kubectl attach` on a member
    Attach(Args),
    /// Show the CPU and memory that Pods or nodes use in all clusters, or run `kubectl top` on one member
    #[command(mut_arg(REST, |arg| arg.value_name("ARGS").help(TOP_HELP)))]
    Top(Args),
    /// Run `kubectl create` on the hub or a member
    Create(Args),
    /// Run `kubectl delete` on the hub or a member
    Delete(Args),
    /// Run `kubectl edit` on the hub or a member
    Edit(Args),
    /// Run `kubectl patch` on the hub or a member
    Patch(Args),
    /// Run `kubectl label` on the hub or a member
    Label(Args),
    /// Run `kubectl annotate` on the hub or a member
    Annotate(Args),
    /// Run `kubectl api-resources` on the hub or a member
    #[command(mut_arg(REST, |arg| arg.required(false)))]
    ApiResources(Args),
    /// Run `kubectl api-versions` on the hub or a member
    #[command(mut_arg(REST, |arg| arg.required(false)))]
    ApiVersions(Args),
}

impl Verb {
    pub async fn run(self) -> Result<()> {
        let (verb, args) = match self {
            Self::Describe(args) => ("describe", args),
            Self::Logs(args) => ("logs", args),
            Self::Exec(args) => ("exec", args),
            Self::Attach(args) => ("attach", args),
            Self::Top(args) => ("top", args),
            Self::Create(args) => ("create", args),
            Self::Delete(args) => ("delete", args),
            Self::Edit(args) => ("edit", args),
            Self::Patch(args) => ("patch", args),
            Self::Label(args) => ("label", args),
            Self::Annotate(args) => ("annotate", args),
            Self::ApiResources(args) => ("api-resources", args),
            Self::ApiVersions(args) => ("api-versions", args),
        };
        run(verb, args).await
    }
}

#[derive(clap::Args)]
#[group(id = "kubectl")]
pub struct Args {
    /// The member to ask
    #[arg(short = 'C', long, value_name = "NAME", value_parser = cluster_name)]
    pub(super) cluster: Option<String>,
    /// Where to look [default: members with --cluster, and otherwise karmada]
    #[arg(long, value_name = "SCOPE")]
    operation_scope: Option<Scope>,
    /// All else goes to kubectl as it is
    #[arg(value_name = "KUBECTL_ARGS", required = true)]
    pub(super) for_kubectl: Vec<OsString>,
    #[command(flatten)]
    pub(super) hub: HubArgs,
}

/// Replaces this process with kubectl, which then owns the terminal, signals and exit status.
pub async fn run(verb: &str, args: Args) -> Result<()> {
    match (&args.cluster, args.operation_scope) {
        (None, None | Some(Scope::Members)) if verb == "logs" => {
            return logs::run(&Hub::connect(&args.hub).await?, args.for_kubectl).await;
        }
        (None, None | Some(Scope::Members | Scope::All)) if verb == "top" => {
            return top::run(&args.hub, args.for_kubectl).await;
        }
        (_, Some(Scope::All)) => bail!("{verb} works on one cluster at a time; name it with -C"),
        (Some(_), Some(Scope::Karmada)) => {
            bail!("-C names a member, but --operation-scope=karmada the hub")
        }
        (None, Some(Scope::Members)) => bail!("name the member with -C"),
        (None, _) if ["logs", "exec", "attach", "top"].contains(&verb) => {
            bail!("Pods run only in members; name one with -C")
        }
        _ => {}
    }
    let hub = Hub::connect(&args.hub).await?;
    if let Some(cluster) = &args.cluster {
        let member = hub.client.through_proxy(cluster);
        let (exists, answer) = tokio::join!(hub.check_exists(cluster), member.get_text("/version"));
        exists?;
        // kubectl would hide the cause behind its failed discovery.
        if let Some(error) = answer.err().filter(|error| matches!(error.code(), Some(502 | 503))) {
            bail!(error);
        }
    }
    let mut kubectl = Kubectl::find(&hub).await?.command(args.cluster.as_deref(), verb);
    Err(kubectl.args(args.for_kubectl).exec()).context("cannot run kubectl")
}

pub struct Kubectl<'a> {
    path: PathBuf,
    hub: &'a Hub,
}

impl<'a> Kubectl<'a> {
    /// The one on PATH, or else one that is installed into the cache.
    pub async fn find(hub: &'a Hub) -> Result<Self> {
        let found =
            tokio::task::spawn_blocking(|| Sources::from_environment(None).ensure(&[KUBECTL]));
        let programs = found.await?.context("this command needs kubectl")?;
        Ok(Self { path: programs.path(KUBECTL)?.into(), hub })
    }

    /// What `kubectl kustomize` makes of a folder.
    pub async fn kustomize(&self, folder: &Path) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::new(&self.path);
        let output = command.args(["kustomize", "--"]).arg(folder).output().await;
        let output = output.context("cannot run kubectl")?;
        let why = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "kubectl kustomize: {}",
            why.trim().trim_start_matches("error: ")
        );
        Ok(output.stdout)
    }

    /// It reads the user's own kubeconfig, so no credential is copied anywhere.
    pub fn command(&self, cluster: Option<&str>, verb: &str) -> Command {
        let mut command = Command::new(&self.path);
        command.arg(verb).args(self.hub.args.for_kubectl());
        if let Some(cluster) = cluster {
            command.arg(format!("--server={}", self.hub.proxy_url(cluster)));
            // kubectl forgets the kubeconfig's name along with its server.
            let name = &self.hub.route.config.tls_server_name;
            command.args(name.iter().map(|name| format!("--tls-server-name={name}")));
        }
        command
    }
}

/// Runs one kubectl for each cluster, and passes each line of output to `print` with the cluster's
/// name. With `is_endless` all run at once, since none may ever make room for the next.
pub async fn each(
    commands: Vec<(String, Command)>,
    is_endless: bool,
    print: impl Fn(&str, &str) -> io::Result<()>,
) -> Result<()> {
    let limit = if is_endless { commands.len() } else { CONCURRENT_PROCESSES };
    let run = async |(name, command): (String, Command)| -> Result<bool> {
        let mut command = tokio::process::Command::from(command);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot run kubectl")?;
        let output = each_line(child.stdout.take(), |line| print(&name, line));
        let errors = each_line(child.stderr.take(), |line| {
            note(format_args!("{name}: {line}"));
            Ok(())
        });
        tokio::try_join!(output, errors).map_err(|_| AlreadyReported)?;
        Ok(child.wait().await?.success())
    };
    let successes: Vec<_> =
        stream::iter(commands).map(run).buffer_unordered(limit).try_collect().await?;
    ensure!(!successes.contains(&false), AlreadyReported);
    Ok(())
}

async fn each_line(
    pipe: Option<impl AsyncRead + Unpin>,
    take: impl Fn(&str) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut lines) = pipe.map(|pipe| BufReader::new(pipe).split(b'\n')) else { return Ok(()) };
    while let Some(line) = lines.next_segment().await? {
        take(&String::from_utf8_lossy(&line))?;
    }
    Ok(())
}

/// For subcommands that wrap kubectl, moves the arguments that clap does not know behind a `--`.
pub fn set_aside(cli: &clap::Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let subcommand = arguments.get(1).and_then(|name| cli.find_subcommand(name));
    let wraps_kubectl =
        |command: &&clap::Command| command.get_arguments().any(|arg| arg.get_id() == REST);
    let Some(subcommand) = subcommand.filter(wraps_kubectl) else { return arguments };
    let mut arguments = arguments.into_iter();
    let (mut own, mut rest): (Vec<_>, _) = (arguments.by_ref().take(2).collect(), Vec::new());
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        match values_after(subcommand, &text) {
            Some(count) => own.extend([argument].into_iter().chain(arguments.by_ref().take(count))),
            None if text == "--" => rest.extend([argument].into_iter().chain(arguments.by_ref())),
            None => rest.push(argument),
        }
    }
    own.into_iter().chain(["--".into()]).chain(rest).collect()
}

/// If a word is one of the subcommand's own flags, how many of the next words belong to it.
fn values_after(subcommand: &clap::Command, word: &str) -> Option<usize> {
    if ["-h", "--help"].contains(&word) {
        return Some(0);
    }
    subcommand.get_arguments().find_map(|flag| {
        let names = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        let mut tails = names.filter_map(|name| word.strip_prefix("--")?.strip_prefix(name));
        let long = tails.find(|tail| tail.is_empty() || tail.starts_with('='));
        let tail = long.or_else(|| word.strip_prefix('-')?.strip_prefix(flag.get_short()?))?;
        let wants_word = flag.get_action().takes_values() && !flag.is_require_equals_set();
        Some(usize::from(wants_word && tail.is_empty()))
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn our_flags_may_stand_anywhere_among_kubectls() {
        let cases = [
            ("logs -f web -C edge --tail 5", "logs -C edge -- -f web --tail 5"),
            (
                "logs -Cedge --cluster-x web --kubeconfig=a",
                "logs -Cedge --kubeconfig=a -- --cluster-x web",
            ),
            (
                "exec web --cluster edge -it -- ls -C -h",
                "exec --cluster edge -- web -it -- ls -C -h",
            ),
            (
                "apply --all-clusters -f - --dry-run=client",
                "apply --all-clusters --dry-run=client -- -f -",
            ),
            ("logs web --context a --as-group=b", "logs --context a --as-group=b -- web"),
            ("get pods -x", "get pods -x"),
        ];
        let words = |line| Vec::from_iter(format!("flotilla {line}").split(' ').map(Into::into));
        for (given, expected) in cases {
            assert_eq!(set_aside(&crate::Cli::command(), words(given)), words(expected));
        }
    }
}
