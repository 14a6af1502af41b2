//! `flotilla demo`: a whole federation on this machine.

mod applications;
mod summary;

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flotilla_api::{Cluster, MetaExt, agent::Applicant, names::SYSTEM_NAMESPACE};
use flotilla_control::{Client, Key, Partial, Query, Store, typed};
use flotilla_link::{Route, kubeconfig};
use flotilla_local::{DataDir, Plane, Role, StopSignals, programs, sandbox::Member};
use flotilla_membership::{Deploy, Join, Register, token};
use futures::future::{join_all, try_join_all};
use indicatif::ProgressBar;
use tempfile::TempDir;
use tokio::{sync::Notify, task::JoinSet};

use crate::{
    console,
    serve::{self, SettingsArgs},
    terminal::say,
    up::{self, ProgramArgs},
};

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");
const ROLLOUT_EXAMPLE: &str = include_str!("../../../examples/rollout.yaml");
/// The member that is in Pull mode.
const SHIP: &str = "ship";
const LINK_ANNOTATION: &str = "demo.flotilla.io/link";
const STEP_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(clap::Args)]
pub struct Args {
    /// The federation's address; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The console's address, on loopback
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", value_parser = console::loopback)]
    console_listen: SocketAddr,
    #[command(flatten)]
    programs: ProgramArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::catch()?.and_hangup()?;
    let listener = serve::bind(args.listen, "--listen").await?;
    say(
        "Flotilla demo. The hub and its members are real Kubernetes apiservers with real controllers.",
    );
    say("The members' nodes are simulated: Pods turn Ready, but no container runs.\n");
    let Some(programs) = signals.or(args.programs.ensure(&programs::ALL)).await.transpose()? else {
        return Ok(());
    };

    let root = TempDir::with_prefix("flotilla-demo-").context("cannot make a temporary folder")?;
    let member = |name| {
        Member::new(root.path(), name, programs.clone(), Role::Member).map(Member::with_metrics)
    };
    let mut members = [
        member("member1")?,
        member("member2")?,
        member("edge")?.behind_proxy().await?,
        member(SHIP)?,
    ];
    let mut hub =
        Plane::new(DataDir::open(&root.path().join("hub"))?, programs.clone(), Role::Hub)?;
    let show = async {
        let monitor = args.settings.monitor.start().await?;
        let start_members =
            async { Ok(try_join_all(members.iter_mut().map(Member::start)).await?) };
        let start_hub = up::start(&mut hub, listener, monitor, None, Vec::new(), args.settings);
        let start_all = async { tokio::try_join!(start_hub, start_members) };
        let ((kubeconfig, running), _) = step("Start a hub and four members", start_all).await?;
        tokio::select! {
            never = running => match never {},
            failed = tour(&kubeconfig, &members, programs.path(programs::KUBECTL)?, &args) => failed,
        }
    };
    let outcome = signals.or(show).await;

    say("\nStopping…");
    tokio::join!(hub.stop(), join_all(members.iter_mut().map(Member::stop)));
    match outcome {
        Some(Err(error)) => Err(error
            .context(format!("the demo failed, and left its logs in {}", root.keep().display()))),
        _ => Ok(()),
    }
}

async fn tour(
    kubeconfig: &Path,
    members: &[Member],
    kubectl: &Path,
    args: &Args,
) -> Result<Infallible> {
    let hub = kubeconfig::load(Some(kubeconfig), None).await?;
    let client = Client::new(&hub)?;
    let console = console::start(args.console_listen, "--console-listen", hub.clone()).await?;
    let probing = args.settings.probing.into();
    let mut agents = JoinSet::new();
    for member in members {
        let name = &member.name;
        let route = kubeconfig::load(Some(&member.kubeconfig()), None).await?;
        if name == SHIP {
            let start_agent = async {
                register(&hub, &route).await?;
                let member = Client::new(&route)?;
                agents.spawn(flotilla_agent::run(member, SYSTEM_NAMESPACE, probing, || {}));
                summary::when_ready(&client, name).await
            };
            step(&format!("Register {name}, whose agent dials the hub"), start_agent).await?;
        } else {
            let way =
                route.proxy.as_ref().map_or("", |_| ", through a password-protected CONNECT proxy");
            step(&format!("Join {name}{way}"), join(&hub, name, route)).await?;
        }
    }
    step("Apply examples/web.yaml", applications::create(&client, "examples/web.yaml", EXAMPLE))
        .await?;
    let table = step("Wait for the rollout", summary::when_rolled_out(&client)).await?;
    step("Add a team, and a release that waits for approval", applications::add(&client)).await?;
    let rollout = kubeconfig.with_file_name("rollout.yaml");
    std::fs::write(&rollout, ROLLOUT_EXAMPLE)?;
    say(format_args!("\n{table}\n\n{}\n", summary::things_to_try(kubeconfig, members, kubectl)));
    say(format_args!("{}\n", summary::rollout_tour(&rollout)));
    say(format_args!("{}\n", summary::console_tour(&console.link())));
    say("Press Ctrl-C to stop the demo and remove all of it.");
    let run_agents = async {
        while let Some(ended) = agents.join_next().await {
            ended??;
        }
        std::future::pending().await
    };
    tokio::select! {
        failed = run_agents => failed,
        Err(error) = console.run() => Err(error.into()),
        never = obey_annotations(&client, members) => match never {},
    }
}

/// Closes a member's proxy while its Cluster has the annotation.
async fn obey_annotations(hub: &Client, members: &[Member]) -> Infallible {
    let query = Query { metadata_only: true, ..Query::default() };
    let (clusters, changed) =
        (Store::new(hub.of::<Cluster>(), query, typed::<Partial>), Arc::new(Notify::new()));
    let notify = changed.clone();
    clusters.on_change(move |_| notify.notify_one());
    let obey = async {
        loop {
            changed.notified().await;
            for (name, proxy) in
                members.iter().filter_map(|own| Some((&own.name, own.proxy.as_ref()?)))
            {
                let cluster = clusters.get(&Key::new("", name));
                proxy.set_open(
                    cluster
                        .is_none_or(|own| own.metadata.annotation(LINK_ANNOTATION) != Some("cut")),
                );
            }
        }
    };
    tokio::select! {
        never = clusters.run() => never,
        never = obey => never,
    }
}

/// Shows a spinner while `work` runs, and then a line with the time that it took.
async fn step<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    let spinner = ProgressBar::new_spinner().with_message(what.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = tokio::time::timeout(STEP_TIMEOUT, work).await;
    spinner.finish_and_clear();
    let done = outcome.context("it took too long").flatten().with_context(|| what.to_owned())?;
    say(format_args!("✓ {what} ({:.1}s)", started.elapsed().as_secs_f64()));
    Ok(done)
}

async fn register(hub: &Route, member: &Route) -> Result<()> {
    let issued = token::create(hub, SHIP, STEP_TIMEOUT, "").await?;
    let request = Register {
        name: SHIP.into(),
        hub: Route::to(&hub.endpoint())?,
        token: issued.token,
        ca_hashes: issued.ca_hashes,
        member: member.clone(),
        namespace: SYSTEM_NAMESPACE.into(),
        // A simulated node runs no image, so the agent runs in this process.
        deploy: Deploy::No,
        applicant: Applicant { region: Some("offshore".into()), ..Applicant::default() },
        lifetime_seconds: None,
        wait: STEP_TIMEOUT / 2,
        dry_run: false,
    };
    Ok(flotilla_membership::register(&request, &|_| {}).await.map(drop)?)
}

async fn join(hub: &Route, name: &str, member: Route) -> Result<()> {
    let request = Join {
        lent_namespaces: Vec::new(),
        name: name.into(),
        hub: hub.clone(),
        region: Some(if member.proxy.is_some() { "offshore" } else { "eu" }.into()),
        member,
        other_routes: Vec::new(),
        allow_insecure: false,
        namespace: None,
        provider: None,
        zones: Vec::new(),
        wait: STEP_TIMEOUT / 2,
        dry_run: false,
    };
    Ok(flotilla_membership::join(&request, &|_| {}).await?)
}
