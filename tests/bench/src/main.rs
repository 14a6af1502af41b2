//! The benchmarks' command line. Progress goes to stderr, and the figures to stdout.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use flotilla_bench::{
    Figures, Rig, agent, bystanders, connect, gateway,
    propagation::{self, Federation},
    scale,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Flotilla's benchmarks. docs/performance.md says what each measures
#[derive(Parser)]
struct Cli {
    /// The binary to measure
    #[arg(long, global = true, value_name = "FILE", default_value = "target/release/flotilla")]
    flotilla: PathBuf,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Put Deployments on real members: three of its own, or those of a federation that you name
    Propagation {
        #[command(flatten)]
        size: propagation::Size,
        #[command(flatten)]
        existing: Existing,
    },
    /// Join, fill, edit, idle and restart a fleet of simulated members
    Scale(scale::Size),
    /// Weigh the Secrets and Pods in a member that are not the federation's
    Bystanders,
    /// Time reads through the gateway
    Gateway,
    /// Weigh an agent, and time downloads through its tunnel
    Agent,
}

#[derive(clap::Args)]
struct Existing {
    /// An administrator's kubeconfig for a running hub, Flotilla's or Karmada's
    #[arg(long, value_name = "FILE", requires = "member")]
    hub: Option<PathBuf>,
    /// A Cluster of that hub, and an administrator's kubeconfig for it. Repeat for each
    #[arg(long, value_name = "NAME=FILE", requires = "hub", value_parser = name_and_file)]
    member: Vec<(String, PathBuf)>,
    /// A process of that hub's own, whose CPU and memory are to be counted. Repeat for each
    #[arg(long, requires = "hub")]
    pid: Vec<u32>,
}

fn name_and_file(text: &str) -> Result<(String, PathBuf)> {
    let (name, file) =
        text.split_once('=').context("it must be like member1=member1.kubeconfig")?;
    Ok((name.into(), file.into()))
}

async fn measure(Cli { flotilla, benchmark }: Cli) -> Result<Figures> {
    if let Benchmark::Propagation { size, existing: Existing { hub: Some(hub), member, pid } } =
        benchmark
    {
        let mut members = Vec::new();
        for (name, file) in member {
            members.push((name, connect(&file).await?));
        }
        let federation = Federation { hub: connect(&hub).await?, members, processes: pid };
        return propagation::measure(&federation, size, None).await;
    }
    let mut rig = Rig::start(&flotilla).await?;
    let figures = match benchmark {
        Benchmark::Propagation { size, .. } => {
            propagation::measure(&rig.federate().await?, size, Some(&mut rig)).await
        }
        Benchmark::Scale(size) => scale::measure(&mut rig, size).await,
        Benchmark::Bystanders => bystanders::measure(&mut rig).await,
        Benchmark::Gateway => gateway::measure(&rig).await,
        Benchmark::Agent => agent::measure(&mut rig).await,
    };
    rig.stop().await;
    figures
}

#[tokio::main]
async fn main() -> Result<()> {
    // Each simulated member takes up to three sockets here.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    tokio::select! {
        figures = measure(Cli::parse()) => print!("{}", figures?),
        // Dropping the rig ends its programs and removes its folder.
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    Ok(())
}
