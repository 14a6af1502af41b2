//! `flotilla up`: the stock programs, with `serve` on top.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use flotilla_api::names::ADMIN_GROUP;
use flotilla_control::Client;
use flotilla_gateway::{Credentials, FrontProxy, Monitor, Revocation};
use flotilla_link::Route;
use flotilla_local::{
    DataDir, Plane, Role, StopSignals,
    backup::RESTORED_FILE,
    kubeconfig::Kubeconfig,
    pki,
    programs::{self, Programs, Sources},
};
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tracing::{error, info, warn};

use crate::{
    flags::{self, positive_duration},
    log::LogArgs,
    serve::{self, ConsoleArgs, DEFAULT_LISTEN, GatewayConsole, Server, SettingsArgs},
    terminal::{quoted, say},
};

const UPKEEP: Duration = Duration::from_secs(1);
const RENEWAL_RETRY: Duration = Duration::from_secs(10);
const MIN_LIFETIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct DataDirArgs {
    /// Where the hub keeps its data, keys and kubeconfig [default: ~/.local/share/flotilla]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl DataDirArgs {
    pub fn root(&self) -> Result<PathBuf> {
        let usual = || programs::user_folder("XDG_DATA_HOME", ".local/share");
        self.data_dir.clone().or_else(usual).context("HOME is not set; give --data-dir")
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: DataDirArgs,
    /// The federation's address
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// A further host name or IP address by which users reach the hub; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = pki::check_host)]
    tls_san: Vec<String>,
    /// The longest that a certificate from the hub's signer lasts, such as an agent's [default: a year]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    cluster_signing_duration: Option<Duration>,
    /// How long the hub's own certificates last, the kubeconfig's among them. They are renewed halfway [default: a year]
    #[arg(long, value_name = "DURATION", value_parser = certificate_lifetime)]
    certificate_lifetime: Option<Duration>,
    /// A Kubernetes AuthenticationConfiguration, for single sign-on. The apiserver follows edits to it
    #[arg(long, value_name = "FILE")]
    authentication_config: Option<PathBuf>,
    #[command(flatten)]
    programs: ProgramArgs,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    pub log: LogArgs,
    #[command(flatten)]
    console: ConsoleArgs,
}

#[derive(clap::Args)]
pub struct ProgramArgs {
    /// A folder to search first for etcd and the Kubernetes programs. Those that are not there, on PATH or in the cache are installed
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
}

impl ProgramArgs {
    pub fn sources(&self) -> Sources {
        Sources::from_environment(self.bin_dir.clone())
    }

    pub async fn ensure(&self, names: &'static [&'static str]) -> Result<Programs> {
        let sources = self.sources();
        Ok(tokio::task::spawn_blocking(move || sources.ensure(names)).await??)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let root = args.data.root()?;
    // Validate everything before creating the directory.
    ensure!(!DataDir::is_in_use(&root), flotilla_local::Error::InUse(root));
    let readable = |file: &PathBuf| flags::read(file).and_then(|_| Ok(std::path::absolute(file)?));
    let authentication_config = args.authentication_config.as_ref().map(readable).transpose()?;
    let listener = serve::bind(args.listen, "--listen").await?;
    let monitor = args.settings.monitor.start().await?;
    let console = args.console.build().await?;
    let (sources, stored) = (args.programs.sources(), flotilla_local::etcd_version(&root));
    let finding = tokio::task::spawn_blocking(move || sources.ensure_for_hub(stored));
    let Some(programs) = signals.or(finding).await.transpose()?.transpose()? else {
        return Ok(());
    };

    let lifetime = args.certificate_lifetime.unwrap_or(pki::LEAF_LIFETIME);
    let mut plane =
        Plane::with_certificates_for(lifetime, DataDir::open(&root)?, programs, Role::Hub)?;
    plane.signing_duration = args.cluster_signing_duration;
    plane.authentication_config = authentication_config;
    let serve = async {
        info!(data_dir = %root.display(), "starting etcd and kube-apiserver");
        let (kubeconfig, running) =
            start(&mut plane, listener, monitor, console, args.tls_san, args.settings).await?;
        let kubeconfig = quoted(&kubeconfig);
        say(format_args!("Flotilla is ready. To use it:\n\n    export KUBECONFIG={kubeconfig}\n"));
        match running.await {}
    };
    let outcome = signals.or(serve).await.unwrap_or(Ok(()));
    plane.stop().await;
    outcome
}

fn certificate_lifetime(text: &str) -> Result<Duration> {
    let lifetime = flags::duration(text)?;
    ensure!(lifetime >= MIN_LIFETIME, "it must be {}s or more", MIN_LIFETIME.as_secs());
    Ok(lifetime)
}

/// Starts a hub on `plane`. Returns its kubeconfig, and the future that serves it.
pub async fn start(
    plane: &mut Plane,
    listener: TcpListener,
    monitor: Option<Monitor>,
    console: Option<GatewayConsole>,
    mut hosts: Vec<String>,
    settings: SettingsArgs,
) -> Result<(PathBuf, impl Future<Output = Infallible>)> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    hosts.push(address.ip().to_string());
    let (issued, apiserver) = (SystemTime::now(), plane.start_apiserver().await?);
    let (client, restored) = (Client::new(&apiserver)?, plane.dir.path(RESTORED_FILE));
    let revocations = watch::Sender::default();
    let mut local = LocalHub {
        plane,
        url: format!("https://{address}"),
        hosts,
        issued,
        admin: String::new(),
        revocations: revocations.subscribe(),
    };
    let (renewals, credentials) = watch::channel(local.credentials(apiserver)?);
    let (problems, storage_problem) = watch::channel(None);
    let server = Server {
        webhook: Some(serve::webhook(&local.url, local.plane.ca.certificate.clone().into())),
        advertised: None,
        restore: restored.exists().then_some(flotilla_hub::Restore::Now),
        credentials,
        storage_problem,
        revocations,
        listener,
        monitor,
        console,
        settings,
    };
    let (running, _) = server.install().await?;
    if restored.exists() {
        std::fs::remove_file(&restored)
            .with_context(|| format!("cannot remove {}", restored.display()))?;
    }
    local.plane.start_controllers(&client).await?;
    let kubeconfig = local.write_kubeconfig()?;
    let running = async move {
        tokio::select! {
            never = running => never,
            never = local.keep_up(renewals, problems) => never,
        }
    };
    Ok((kubeconfig, running))
}

/// The upkeep that a running hub does on this machine.
struct LocalHub<'a> {
    plane: &'a mut Plane,
    url: String,
    hosts: Vec<String>,
    /// Wall-clock time, as certificates use, since timers stop while a machine is suspended.
    issued: SystemTime,
    /// The certificate in the kubeconfig.
    admin: String,
    revocations: watch::Receiver<Vec<Revocation>>,
}

impl LocalHub<'_> {
    fn credentials(&self, apiserver: Route) -> Result<Credentials> {
        let Plane { ca, front_proxy, .. } = &*self.plane;
        let ca_pem = Vec::from(ca.certificate.clone());
        Ok(Credentials {
            serving: ca.server("flotilla", &self.hosts)?.into(),
            serving_ca: Some(ca_pem.clone()),
            front_proxy: Some(FrontProxy {
                client_ca: ca_pem,
                identity: front_proxy.clone().into(),
            }),
            apiserver,
        })
    }

    /// The user is not in `system:masters`, because RBAC cannot revoke that group's rights.
    fn write_kubeconfig(&mut self) -> Result<PathBuf> {
        let Plane { ca, dir, .. } = &*self.plane;
        let (user, ca) = (ca.client("system:admin", Some(ADMIN_GROUP))?, &ca.certificate);
        let kubeconfig =
            Kubeconfig { name: "flotilla", server: &self.url, ca, user: &user, proxy_url: None };
        let path = dir.write("kubeconfig", &kubeconfig.to_yaml())?;
        self.admin = user.certificate;
        Ok(path)
    }

    async fn keep_up(
        &mut self,
        renewals: watch::Sender<Credentials>,
        problems: watch::Sender<Option<String>>,
    ) -> Infallible {
        loop {
            let problem = self.plane.dir.check_space().err().map(|error| error.to_string());
            match (problems.send_replace(problem.clone()), problem) {
                (None, Some(problem)) => error!("{problem}"),
                (Some(_), None) => info!("the disk has room again"),
                _ => {}
            }
            let is_revoked = (self.revocations.borrow().iter())
                .any(|revocation| revocation.covers_pem(self.admin.as_bytes()));
            if is_revoked && let Err(error) = self.write_kubeconfig() {
                warn!(error = format!("{error:#}"), "cannot replace the revoked kubeconfig");
                sleep(RENEWAL_RETRY).await;
            }
            let is_due = self.issued.elapsed().is_ok_and(|age| age >= self.plane.leaf_lifetime / 2);
            if is_due && let Err(error) = self.renew(&renewals).await {
                warn!(error = format!("{error:#}"), "cannot renew the certificates");
                sleep(RENEWAL_RETRY).await;
            }
            sleep(UPKEEP).await;
        }
    }

    async fn renew(&mut self, renewals: &watch::Sender<Credentials>) -> Result<()> {
        let (issued, apiserver) = (SystemTime::now(), self.plane.renew().await?);
        renewals.send_replace(self.credentials(apiserver)?);
        self.write_kubeconfig()?;
        self.issued = issued;
        Ok(())
    }
}
