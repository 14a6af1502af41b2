//! The `flotilla` command: arguments, wiring and terminal output.

mod demo;
mod membership;
mod serve;
mod terminal;
mod up;

use std::{io::IsTerminal, process::ExitCode};

use clap::{Parser, Subcommand};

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
    /// Try a federation on this machine: a hub and three members, one behind a proxy
    Demo(demo::Args),
    /// Run a hub, with its own etcd and Kubernetes apiserver
    Up(up::Args),
    /// Run a hub on an existing apiserver that is dedicated to it
    Serve(serve::Args),
    /// Add a cluster to the federation
    Join(membership::JoinArgs),
    /// Take a cluster out of the federation, and withdraw what was placed in it
    Unjoin(membership::UnjoinArgs),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Up(args) => up::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Join(args) => membership::join(args).await,
            Self::Unjoin(args) => membership::unjoin(args).await,
        }
    }

    fn default_log(&self) -> &'static str {
        match self {
            Self::Up(_) | Self::Serve(_) => "warn,flotilla=info",
            Self::Demo(_) => "warn,flotilla_local::programs=info",
            Self::Join(_) | Self::Unjoin(_) => "off",
        }
    }
}

/// Each client and each member takes a socket, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    tracing_subscriber::fmt()
        .with_env_filter(terminal::log_filter(command.default_log()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    raise_open_file_limit();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // An interrupted download must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
