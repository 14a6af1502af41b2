//! The benchmarks' command line. Progress goes to stderr, and the figures to stdout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use flotilla_bench::{
    Figures, TestEnv, agent, autoscaling, bystanders, connect, console, endpoints, gateway, large,
    propagation::{self, Federation, Size},
    reconnect, rollout, scale, search, tenants,
};
use flotilla_local::StopSignals;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Flotilla's benchmarks. docs/performance.md says what each measures. hack/bench.sh also runs `placement`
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
        size: Size,
        /// Run in one of this many Tenants, each with a quota, as a user whose writes are audited
        #[arg(long, value_name = "COUNT", conflicts_with = "hub", value_parser = clap::value_parser!(u32).range(1..))]
        tenants: Option<u32>,
        #[command(flatten)]
        existing: Existing,
    },
    /// Join, fill, edit, idle and restart a fleet of simulated members
    Scale(scale::Size),
    /// Take the hub away from many agents, and time their return
    Reconnect(reconnect::Size),
    /// Weigh large ConfigMaps in the hub
    Large(large::Content),
    /// Time the console's pages in Chromium, on the same fleet
    Console(scale::Size),
    /// Take one change through five stages of simulated members
    Rollout(rollout::Size),
    /// Run many FederatedHPAs over simulated members
    Autoscaling(autoscaling::Size),
    /// Time a changed endpoint's way from one real member to two others
    Endpoints,
    /// Search the Pods of simulated members
    Search(search::Size),
    /// Weigh the Secrets and Pods in a member that are not the federation's
    Bystanders,
    /// Time reads through the gateway
    Gateway,
    /// Weigh an agent, and time downloads through its tunnel
    Agent,
}

#[derive(clap::Args)]
struct Existing {
    /// An administrator's kubeconfig for a running hub, Flotilla's or Karmada's. The workloads go
    /// into a new namespace, which is deleted at the end
    #[arg(long, value_name = "FILE", requires = "member")]
    hub: Option<PathBuf>,
    /// A Cluster of that hub, and an administrator's kubeconfig for it. Repeat for each
    #[arg(long, value_name = "NAME=FILE", requires = "hub", value_parser = name_and_file)]
    member: Vec<(String, PathBuf)>,
    /// A process of that hub's own, whose CPU and memory are to be counted. Repeat for each
    #[arg(long, requires = "hub")]
    pid: Vec<u32>,
    /// Its etcd, apiserver or controller manager, to be counted in the whole. Repeat for each
    #[arg(long, value_name = "PID", requires = "pid")]
    stock_pid: Vec<u32>,
}

fn name_and_file(text: &str) -> Result<(String, PathBuf)> {
    let (name, file) =
        text.split_once('=').context("it must be like member1=member1.kubeconfig")?;
    Ok((name.into(), file.into()))
}

/// Ends `work` early on SIGINT or SIGTERM, so that what it made can be removed.
async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    StopSignals::catch()?.or(work).await.context("interrupted")?
}

async fn measure_existing(hub: &Path, existing: &Existing, size: Size) -> Result<Figures> {
    let mut members = Vec::new();
    for (name, file) in &existing.member {
        members.push((name.clone(), connect(file).await?));
    }
    let federation = Federation::of(connect(hub).await?, members, existing.pid.clone()).await?;
    let federation = federation.with_stock_processes(existing.stock_pid.clone())?;
    let namespace = &federation.namespace;
    eprintln!("using the namespace {namespace}");
    let figures = interruptible(propagation::measure(&federation, size, None)).await;
    match interruptible(federation.clear()).await {
        Ok(()) => eprintln!("the hub is deleting the namespace {namespace}"),
        Err(error) => eprintln!("delete the namespace {namespace} yourself: {error:#}"),
    }
    figures
}

/// Dropping the environment ends its programs and removes its folder.
async fn measure_in_test_env(Cli { flotilla, benchmark }: Cli) -> Result<Figures> {
    let mut env = TestEnv::start(&flotilla).await?;
    let figures = match benchmark {
        Benchmark::Propagation { size, tenants, .. } => {
            let mut federation = env.federate().await?;
            if let Some(count) = tenants {
                tenants::add(&env, &mut federation, count).await?;
            }
            propagation::measure(&federation, size, Some(&mut env)).await
        }
        Benchmark::Scale(size) => scale::measure(&mut env, size).await,
        Benchmark::Reconnect(size) => reconnect::measure(&mut env, size).await,
        Benchmark::Large(content) => large::measure(&env, content).await,
        Benchmark::Console(size) => console::measure(&mut env, size).await,
        Benchmark::Rollout(size) => rollout::measure(&env, size).await,
        Benchmark::Autoscaling(size) => autoscaling::measure(&env, size).await,
        Benchmark::Endpoints => endpoints::measure(&mut env).await,
        Benchmark::Search(size) => search::measure(&env, size).await,
        Benchmark::Bystanders => bystanders::measure(&mut env).await,
        Benchmark::Gateway => gateway::measure(&env).await,
        Benchmark::Agent => agent::measure(&mut env).await,
    };
    env.stop().await;
    figures
}

#[tokio::main]
async fn main() -> Result<()> {
    // Each simulated member takes up to three sockets here.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let cli = Cli::parse();
    let figures = match &cli.benchmark {
        Benchmark::Propagation {
            size,
            existing: existing @ Existing { hub: Some(hub), .. },
            ..
        } => measure_existing(hub, existing, *size).await,
        _ => interruptible(measure_in_test_env(cli)).await,
    };
    print!("{}", figures?);
    Ok(())
}
