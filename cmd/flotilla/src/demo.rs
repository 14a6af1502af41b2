//! `flotilla demo`: a whole federation on this machine.

mod summary;

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flotilla_control::{Client, discovery::Catalog};
use flotilla_link::{Route, kubeconfig};
use flotilla_local::{DataDir, Plane, Role, programs, sandbox::Member};
use flotilla_membership::Join;
use futures::future::{join_all, try_join_all};
use indicatif::ProgressBar;
use serde_json::Value;

use crate::{
    serve::{self, ProbingArgs},
    terminal::{StopSignals, say},
    up::{self, ProgramArgs},
};

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");
const STEP_LIMIT: Duration = Duration::from_secs(240);

#[derive(clap::Args)]
pub struct Args {
    /// The federation's address; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    #[command(flatten)]
    programs: ProgramArgs,
    #[command(flatten)]
    probing: ProbingArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::catch()?.and_hangup()?;
    let listener = serve::bind(args.listen).await?;
    say(
        "Flotilla demo. The hub and its members are real Kubernetes apiservers with real controllers.",
    );
    say("The members' nodes are simulated: Pods turn Ready, but no container runs.\n");
    let Some(programs) = signals.or(args.programs.ensure(&programs::ALL)).await.transpose()? else {
        return Ok(());
    };

    let root = tempfile::Builder::new()
        .prefix("flotilla-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let member = |name| Member::new(root.path(), name, programs.clone(), Role::Member);
    let mut members =
        [member("member1")?, member("member2")?, member("edge")?.behind_proxy().await?];
    let mut hub =
        Plane::new(DataDir::open(&root.path().join("hub"))?, programs.clone(), Role::Hub)?;
    let show = async {
        let start_members =
            async { Ok(try_join_all(members.iter_mut().map(Member::start)).await?) };
        let start_all = async {
            tokio::try_join!(
                up::start(&mut hub, listener, Vec::new(), args.probing.into()),
                start_members
            )
        };
        let ((kubeconfig, running), _) = step("Start a hub and three members", start_all).await?;
        tokio::select! {
            never = running => match never {},
            failed = tour(&kubeconfig, &members, programs.path(programs::KUBECTL)?) => failed,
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

async fn tour(kubeconfig: &Path, members: &[Member], kubectl: &Path) -> Result<Infallible> {
    let hub = kubeconfig::load(Some(kubeconfig), None).await?;
    let client = Client::new(&hub)?;
    for member in members {
        let way = if member.proxy.is_some() {
            ", through a password-protected CONNECT proxy"
        } else {
            ""
        };
        step(&format!("Join {}{way}", member.name), join(&hub, member)).await?;
    }
    step("Apply examples/web.yaml", apply_example(&client)).await?;
    let table = step("Wait for the rollout", summary::when_rolled_out(&client)).await?;
    say(format_args!("\n{table}\n\n{}", summary::things_to_try(kubeconfig, members, kubectl)));
    std::future::pending().await
}

/// Shows a spinner while `work` runs, and then a line with the time that it took.
async fn step<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (started, spinner) =
        (Instant::now(), ProgressBar::new_spinner().with_message(what.to_owned()));
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = tokio::time::timeout(STEP_LIMIT, work).await;
    spinner.finish_and_clear();
    let done = outcome.context("it took too long").flatten().with_context(|| what.to_owned())?;
    say(format_args!("✓ {what} ({:.1}s)", started.elapsed().as_secs_f64()));
    Ok(done)
}

async fn join(hub: &Route, member: &Member) -> Result<()> {
    let request = Join {
        name: member.name.clone(),
        hub: hub.clone(),
        member: kubeconfig::load(Some(&member.kubeconfig()), None).await?,
        namespace: None,
        provider: None,
        region: Some(if member.proxy.is_some() { "offshore" } else { "eu" }.into()),
        zones: Vec::new(),
        wait: STEP_LIMIT / 2,
        dry_run: false,
    };
    Ok(flotilla_membership::join(&request, &|_| {}).await?)
}

async fn apply_example(hub: &Client) -> Result<()> {
    let catalog = Catalog::fetch(hub).await?;
    for object in serde_saphyr::from_multiple::<Value>(EXAMPLE)? {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let served = catalog
            .exact(api_version, kind)
            .with_context(|| format!("the hub does not serve {kind}"))?;
        hub.api(served.resource.clone()).create(&object).await?;
    }
    Ok(())
}
