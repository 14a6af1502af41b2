//! `flotilla serve`, and the part of it that `up` and `demo` run too.

mod admission;
mod console;
mod files;
mod metrics_api;
mod renewal;
mod reports;
pub mod revocations;
mod server;
mod settings;

use std::{
    net::{SocketAddr, UdpSocket},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use flotilla_control::Client;
use flotilla_gateway::ADMISSION_PATH;
use flotilla_hub::{Restore, Webhook};
use flotilla_link::Route;
use flotilla_local::StopSignals;
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tracing::info;

pub use self::{
    console::{ConsoleArgs, GatewayConsole},
    server::Server,
    settings::{MonitorArgs, ProbingArgs, SettingsArgs},
};
use crate::{
    flags::{GoStyleBool, duration, read},
    log::LogArgs,
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:5443";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
    /// The gateway's address
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// Where the other replicas reach this one's gateway [default: --listen, with this machine's address towards the apiserver for 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise_address: Option<String>,
    /// The gateway's URL as the apiserver reaches it. With it, defaults show in the reply to a write; without, a moment later
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// The authority of the gateway's certificate, for the apiserver to check it by
    #[arg(long, value_name = "FILE", requires = "webhook_url")]
    webhook_ca_file: Option<PathBuf>,
    /// How long to wait at the start for an apiserver that is not ready
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    apiserver_wait: Duration,
    /// Give this once after restoring etcd, so that nothing which members got since the backup is undone
    #[arg(long, go_switch = false)]
    restored: bool,
    /// The same, but it may stay: it counts only at the first start with this ID
    #[arg(long, value_name = "ID", env = "FLOTILLA_RESTORE_ID")]
    restore_id: Option<String>,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    pub log: LogArgs,
    #[command(flatten)]
    console: ConsoleArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let mut shutdown = None;
    let serve = async {
        let (credentials, contents) = args.files.load().await?;
        let ca_pem = args.webhook_ca_file.as_deref().map(read).transpose()?.unwrap_or_default();
        let listener = bind(args.listen, "--listen").await?;
        let monitor = args.settings.monitor.start().await?;
        let console = args.console.build().await?;
        let client = Client::new(&credentials.apiserver)?;
        await_apiserver(&client, args.apiserver_wait).await;
        let signs = flotilla_hub::signs_of_workloads(&client).await;
        if let Some(sign) = signs.context("cannot use the apiserver")? {
            bail!(
                "the apiserver must be dedicated to the federation, but {sign}: an ordinary cluster would run every template as Pods; \
                 use `flotilla up`, and join this cluster as a member"
            );
        }
        let address = listener.local_addr()?;
        let guess = || own_address(address, &credentials.apiserver).to_string();
        let advertised = args.advertise_address.unwrap_or_else(guess);
        let takes_certificates = credentials.front_proxy.is_some();
        let accepts = if takes_certificates { "certificates and tokens" } else { "tokens only" };
        let (renewals, credentials) = watch::channel(credentials);
        let server = Server {
            webhook: args.webhook_url.as_deref().map(|url| webhook(url, ca_pem)),
            settings: args.settings,
            advertised: Some(advertised.clone()),
            storage_problem: watch::channel(None).1,
            revocations: watch::Sender::default(),
            restore: args.restored.then_some(Restore::Now).or(args.restore_id.map(Restore::Once)),
            credentials,
            listener,
            monitor,
            console,
        };
        let (running, on_stop) = server.install().await?;
        shutdown = Some(on_stop);
        info!(%address, advertised, accepts, "the hub is ready");
        tokio::select! {
            never = running => match never {},
            never = args.files.watch(contents, renewals) => match never {},
        }
    };
    let outcome = StopSignals::catch()?.or(serve).await.unwrap_or(Ok(()));
    if let Some(shutdown) = shutdown {
        shutdown.run().await;
    }
    outcome
}

/// A Pod that exited instead would wait up to five minutes for its next start.
async fn await_apiserver(client: &Client, limit: Duration) {
    let (started, mut last) = (Instant::now(), String::new());
    while started.elapsed() < limit
        && let Err(error) = client.get_text("/readyz").await
        && error.is_transient()
    {
        if std::mem::replace(&mut last, error.to_string()) != last {
            info!(%error, "waiting for the apiserver");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn host_and_port(text: &str) -> Result<String> {
    let url =
        Route::to(text).ok().filter(|_| !text.contains('/')).map(|route| route.config.cluster_url);
    ensure!(url.is_some_and(|url| url.port().is_some()), "it must be like 10.0.0.7:5443");
    Ok(text.into())
}

/// Connecting a datagram socket sends nothing, and has the kernel choose the address.
fn own_address(listening: SocketAddr, apiserver: &Route) -> SocketAddr {
    let towards_apiserver = || {
        let host = apiserver.config.cluster_url.host()?.trim_matches(['[', ']']);
        let socket = UdpSocket::bind((listening.ip(), 0)).ok()?;
        socket.connect((host, 443)).and_then(|()| socket.local_addr()).ok()
    };
    let chosen = listening.ip().is_unspecified().then(towards_apiserver).flatten();
    SocketAddr::new(chosen.unwrap_or(listening).ip().to_canonical(), listening.port())
}

pub fn webhook(gateway_url: &str, ca_pem: Vec<u8>) -> Webhook {
    Webhook { url: format!("{}{ADMISSION_PATH}", gateway_url.trim_end_matches('/')), ca_pem }
}

pub async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}
