//! The `flotilla` command: arguments, wiring and terminal output.

mod agent;
mod backup;
mod certificates;
mod console;
mod credentials;
mod demo;
mod files;
mod flags;
mod fleet;
mod init;
mod interpret;
mod log;
mod membership;
#[cfg(test)]
mod reference;
mod revoke;
mod rotate_ca;
mod serve;
mod terminal;
mod token;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::fleet::{
    apply, doctor, drain, drift, events, explain, get, kubeconfig, kubectl, migrate, plan, promote,
    purge, rebalance, rollout, status, taint, tenant, version,
};
use crate::log::LogFormat;

/// A multi-cluster Kubernetes federation control plane that speaks Karmada's API.
#[derive(Parser)]
#[command(
    name = "flotilla",
    version,
    after_help = "Set FLOTILLA_LOG=debug for a more detailed log."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try a federation on this machine: a hub and four members, one behind a proxy and one with an agent
    Demo(demo::Args),
    /// Run a hub, with its own etcd and Kubernetes apiserver
    Up(up::Args),
    /// Run a hub on an existing apiserver that is dedicated to it
    Serve(serve::Args),
    /// Install a hub into a Kubernetes cluster, or change its settings
    Init(Box<init::InitArgs>),
    /// Remove the hub that `init` installed, and keep its data
    Deinit(init::DeinitArgs),
    /// Issue or renew the certificates of a hub that the Helm chart installs
    Certificates(certificates::Args),
    /// Replace the hub's certificate authorities, with an overlap in which the earlier ones still work
    RotateCa(rotate_ca::Args),
    /// Give a team its own namespaces, clusters and quota
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// List the client certificates that `flotilla kubeconfig --user` has issued
    Credentials(credentials::Args),
    /// End a user's client certificates before they expire
    Revoke(revoke::Args),
    /// Save all that a hub holds to a file
    Backup(backup::Args),
    /// Make a new data directory, or fill a new Helm release, from a backup
    Restore(backup::Args),
    #[command(hide = true)]
    Receive { folder: std::path::PathBuf },
    /// Copy a Karmada federation into the hub, and take its members' objects over in place
    Migrate(migrate::Args),
    /// Add a cluster that the hub can dial, directly or through a proxy
    Join(membership::JoinArgs),
    /// Take a cluster out of the federation, and withdraw all but its data
    Unjoin(membership::UnjoinArgs),
    /// Manage the tokens with which clusters register
    #[command(subcommand)]
    Token(token::Command),
    /// Add a cluster that accepts no connection, by installing an agent that dials the hub
    Register(agent::RegisterArgs),
    /// Take a registered cluster out of the federation, and withdraw all but its data
    Unregister(membership::UnregisterArgs),
    /// Run a registered cluster's agent
    Agent(agent::AgentArgs),
    /// Walk the way to a member step by step, and say what to change
    Doctor(doctor::Args),
    /// Serve the web console on this machine, with your own rights
    Console(console::Args),
    /// Show the fleet on one screen: its clusters, their capacity, and whatever needs attention
    Status(status::Args),
    /// Say why an object is where it is (KIND/NAME), or what the fields of a type mean (TYPE)
    Explain(explain::Args),
    /// Show the events of the hub and the members in one list, for a namespace or an object
    Events(events::Args),
    /// Show what applying some files would do on each cluster, and write nothing
    Plan(plan::Args),
    /// Follow, approve, pause or undo a staged rollout
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Find objects in all members by name, label or image
    Search(fleet::search::Args),
    /// Show what others changed in the members' copies, and what became of it
    Drift(drift::Args),
    /// Try a ResourceInterpreterCustomization's scripts, or the built-in rules, on a file
    Interpret(interpret::Args),
    /// List objects in the hub, or in many members at once
    Get(get::Args),
    #[command(flatten)]
    Kubectl(kubectl::Verb),
    /// Print a kubeconfig that reaches a member through the hub, or one with a new credential for a user
    Kubeconfig(kubeconfig::Args),
    /// Run `kubectl apply` on the hub, and optionally make policies for the objects
    Apply(apply::Args),
    /// Bring an object that a member already has under the federation's management
    Promote(promote::Args),
    /// Keep new placements away from a cluster
    Cordon(taint::CordonArgs),
    /// Cordon a cluster, and move away all that can leave it
    Drain(drain::Args),
    /// Delete a copy that stayed in a cluster which is no longer chosen, even if it holds data
    Purge(purge::Args),
    /// Let new placements come to a cordoned or drained cluster again
    Uncordon(taint::CordonArgs),
    /// Place objects afresh, such as those that a drain moved away
    Rebalance(rebalance::Args),
    /// Add taints to a cluster, or remove them
    Taint(taint::TaintArgs),
    /// Print the versions of this program and of the hub
    Version(version::Args),
    /// Print a shell's completion script, as in: source <(flotilla completion bash)
    Completion { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Up(args) => up::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Init(args) => init::init(*args).await,
            Self::Deinit(args) => init::deinit(args).await,
            Self::Certificates(args) => certificates::run(args).await,
            Self::RotateCa(args) => rotate_ca::run(&args),
            Self::Tenant(command) => command.run().await,
            Self::Credentials(args) => credentials::run(args).await,
            Self::Revoke(args) => revoke::run(args).await,
            Self::Backup(args) => backup::save(args).await,
            Self::Restore(args) => backup::restore(args).await,
            Self::Receive { folder } => backup::receive(&folder),
            Self::Migrate(args) => migrate::run(args).await,
            Self::Version(args) => version::run(args).await,
            Self::Search(args) => fleet::search::run(args).await,
            Self::Drift(args) => drift::run(args).await,
            Self::Drain(args) => drain::run(args).await,
            Self::Purge(args) => purge::run(args).await,
            Self::Join(args) => membership::join(args).await,
            Self::Unjoin(args) => membership::unjoin(args).await,
            Self::Token(command) => token::run(command).await,
            Self::Register(args) => agent::register(args).await,
            Self::Unregister(args) => membership::unregister(args).await,
            Self::Agent(args) => agent::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Console(args) => console::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Rebalance(args) => rebalance::run(args).await,
            Self::Rollout(command) => command.run().await,
            Self::Plan(args) => plan::run(args).await,
            Self::Interpret(args) => interpret::run(&args),
            Self::Get(args) => get::run(args).await,
            Self::Kubectl(verb) => verb.run().await,
            Self::Kubeconfig(args) => kubeconfig::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Promote(args) => promote::run(args).await,
            Self::Cordon(args) => taint::cordon(args, true).await,
            Self::Uncordon(args) => taint::cordon(args, false).await,
            Self::Taint(args) => taint::taint(args).await,
            Self::Completion { shell } => {
                // Into memory first, because the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), invoked_as(), &mut script);
                terminal::say(String::from_utf8_lossy(&script));
                Ok(())
            }
        }
    }

    fn default_log(&self) -> &'static str {
        match self {
            Self::Up(_) | Self::Serve(_) | Self::Agent(_) => "warn,flotilla=info",
            Self::Demo(_) => {
                "warn,kube_client=error,flotilla_control=error,flotilla_local::programs=info"
            }
            _ => "off,flotilla_local::programs=info",
        }
    }

    fn log_format(&self) -> LogFormat {
        match self {
            Self::Up(up::Args { log, .. })
            | Self::Serve(serve::Args { log, .. })
            | Self::Agent(agent::AgentArgs { log, .. }) => log.log_format,
            _ => LogFormat::Text,
        }
    }

    fn runtime(&self) -> Builder {
        match self {
            Self::Up(_) | Self::Serve(_) | Self::Demo(_) | Self::Console(_) => {
                Builder::new_multi_thread()
            }
            // An agent's memory would otherwise grow with its node's cores.
            _ => Builder::new_current_thread(),
        }
    }
}

/// The program may be linked as `karmadactl` or `kubectl-flotilla`.
fn invoked_as() -> String {
    let path = std::env::args_os().next().map(std::path::PathBuf::from);
    let name = path.as_ref().and_then(|path| path.file_name()?.to_str());
    // The completion scripts contain this name unquoted.
    let is_plain =
        |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    name.filter(is_plain).unwrap_or("flotilla").into()
}

/// Each client and each member takes a socket, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn main() -> ExitCode {
    let command = {
        let cli = Cli::command();
        let arguments = flags::verb_first(&cli, std::env::args_os().collect());
        Cli::parse_from(kubectl::set_aside(&cli, arguments)).command
    };
    let log_format = command.log_format();
    log::start(command.default_log(), log_format);
    raise_open_file_limit();
    // As with `kubectl diff`, 1 says that there are differences.
    let failure = ExitCode::from(if matches!(command, Command::Plan(_)) { 2 } else { 1 });
    let outcome = command.runtime().enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // An interrupted download must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::AlreadyReported>() => ExitCode::FAILURE,
        Err(error) => {
            match log_format {
                LogFormat::Text => terminal::note(format_args!("error: {error:#}")),
                LogFormat::Json => tracing::error!("{error:#}"),
            }
            failure
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Cli;

    #[test]
    fn every_flag_that_takes_a_duration_says_how_to_write_one() {
        let mut commands = vec![Cli::command()];
        let mut checked = 0;
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            for flag in command.get_arguments() {
                if flag.get_value_names().is_none_or(|names| names != ["DURATION"]) {
                    continue;
                }
                let given = format!("--{}=soon", flag.get_long().unwrap());
                let error = command.clone().try_get_matches_from(["flotilla", &given]).unwrap_err();
                assert!(error.to_string().contains("such as "), "{given}: {error}");
                checked += 1;
            }
        }
        assert!(checked > 0);
    }
}
