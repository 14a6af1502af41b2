//! `flotilla up`: the stock programs, with `serve` on top.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use flotilla_control::Client;
use flotilla_gateway::FrontProxy;
use flotilla_hub::Settings;
use flotilla_local::{
    DataDir, Plane, Role, pki,
    programs::{self, Programs, Sources},
};
use tokio::net::TcpListener;
use tracing::info;

use crate::{
    flags::positive_duration,
    serve::{self, DEFAULT_LISTEN, Server, SettingsArgs},
    terminal::{StopSignals, quoted, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the hub keeps its data, keys and kubeconfig [default: ~/.local/share/flotilla]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The federation's address
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// A further host name or IP address by which users reach the hub; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = pki::check_host)]
    tls_san: Vec<String>,
    /// The longest that a certificate from the hub's signer lasts, such as an agent's [default: a year]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    cluster_signing_duration: Option<Duration>,
    #[command(flatten)]
    programs: ProgramArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(clap::Args)]
pub struct ProgramArgs {
    /// A folder to search first for etcd and the Kubernetes programs. Those that are not there, on PATH or in the cache are installed
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
}

impl ProgramArgs {
    pub async fn ensure(&self, names: &'static [&'static str]) -> Result<Programs> {
        let sources = Sources::from_environment(self.bin_dir.clone());
        Ok(tokio::task::spawn_blocking(move || sources.ensure(names)).await??)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let root = args
        .data_dir
        .or_else(|| programs::user_folder("XDG_DATA_HOME", ".local/share"))
        .context("HOME is not set; give --data-dir")?;
    // All that can be refused is checked before the directory is made.
    if DataDir::is_in_use(&root) {
        return Err(flotilla_local::Error::InUse(root).into());
    }
    let listener = serve::bind(args.listen).await?;
    let Some(programs) = signals.or(args.programs.ensure(&programs::SERVERS)).await.transpose()?
    else {
        return Ok(());
    };

    let mut plane = Plane::new(DataDir::open(&root)?, programs, Role::Hub)?;
    plane.signing_duration = args.cluster_signing_duration;
    let serve = async {
        info!(data_dir = %root.display(), "starting etcd and kube-apiserver");
        let (kubeconfig, running) =
            start(&mut plane, listener, args.tls_san, args.settings.into()).await?;
        say(format_args!(
            "Flotilla is ready. To use it:\n\n    export KUBECONFIG={}\n",
            quoted(&kubeconfig)
        ));
        match running.await {}
    };
    let outcome = signals.or(serve).await.unwrap_or(Ok(()));
    plane.stop().await;
    outcome
}

/// Starts a hub on `plane`. Returns its kubeconfig, and the future that serves it.
pub async fn start(
    plane: &mut Plane,
    listener: TcpListener,
    mut hosts: Vec<String>,
    settings: Settings,
) -> Result<(PathBuf, impl Future<Output = Infallible> + use<>)> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    hosts.push(address.ip().to_string());
    let (url, ca) = (format!("https://{address}"), plane.ca.certificate.clone().into_bytes());

    let server = Server {
        serving: plane.ca.server("flotilla", &hosts)?.into(),
        front_proxy: Some(FrontProxy {
            client_ca: ca.clone(),
            identity: plane.front_proxy.clone().into(),
        }),
        webhook: Some(serve::webhook(&url, ca)),
        apiserver: plane.start_apiserver().await?,
        listener,
        settings,
    };
    let client = Client::new(&server.apiserver)?;
    let running = server.install().await?;
    plane.start_controllers(&client).await?;
    Ok((plane.dir.write("kubeconfig", &plane.kubeconfig("flotilla", &url, None))?, running))
}
