//! `flotilla serve`, and the part of it that `up` and `demo` run too.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use flotilla_control::Client;
use flotilla_gateway::{ADMISSION_PATH, FrontProxy, Gateway, IdentityHeaders, KeyPair};
use flotilla_hub::{Hub, Probing, Settings, Webhook};
use flotilla_link::{Route, parse_timeout, roster::Roster};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::ConfigMap};
use tokio::net::TcpListener;
use tracing::info;

use crate::{
    flags::{positive_duration, read},
    terminal::StopSignals,
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:5443";

#[derive(clap::Args)]
pub struct Args {
    /// An administrator's kubeconfig for the apiserver
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The gateway's address
    #[arg(long, value_name = "IP:PORT", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// The gateway's serving certificate
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// The key of that certificate
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: PathBuf,
    /// A front-proxy certificate that the apiserver trusts. Without one the gateway takes tokens only
    #[arg(long, value_name = "FILE", requires_all = ["proxy_client_key_file", "client_ca_file"])]
    proxy_client_cert_file: Option<PathBuf>,
    /// The key of the front-proxy certificate
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// The authorities of the users' client certificates
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    client_ca_file: Option<PathBuf>,
    /// The gateway's URL as the apiserver reaches it. With it, defaults show in the reply to a write; without, a moment later
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// The authority of the gateway's certificate, for the apiserver to check it by
    #[arg(long, value_name = "FILE", requires = "webhook_url")]
    webhook_ca_file: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(clap::Args, Clone, Copy)]
pub struct SettingsArgs {
    #[command(flatten)]
    pub probing: ProbingArgs,
    /// How soon a dead connection to a member is replaced, unless the member has a timeout of its own
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_timeout)]
    link_timeout: Duration,
    /// How long an agent may be silent before its cluster's readiness is Unknown
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = parse_timeout)]
    cluster_monitor_grace_period: Duration,
    /// The most events of type Normal to record in a second, on average; 0 for none. Warnings are always recorded
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    success_events_per_second: u32,
}

impl From<SettingsArgs> for Settings {
    fn from(args: SettingsArgs) -> Self {
        Self {
            probing: args.probing.into(),
            link_timeout: args.link_timeout,
            agent_grace: args.cluster_monitor_grace_period,
            success_events_per_second: args.success_events_per_second,
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct ProbingArgs {
    /// How often each member is probed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    cluster_status_update_frequency: Duration,
    /// How long a Ready member must fail its probes before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    cluster_failure_threshold: Duration,
    /// How long it must then pass them before it is Ready again
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    cluster_success_threshold: Duration,
}

impl From<ProbingArgs> for Probing {
    fn from(args: ProbingArgs) -> Self {
        Self {
            period: args.cluster_status_update_frequency,
            failure_threshold: args.cluster_failure_threshold,
            success_threshold: args.cluster_success_threshold,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let serve = async {
        let front_proxy =
            match (&args.proxy_client_cert_file, &args.proxy_client_key_file, &args.client_ca_file)
            {
                (Some(certificate), Some(key), Some(ca)) => Some(FrontProxy {
                    identity: read_pair(certificate, key)?,
                    client_ca: read(ca)?,
                }),
                _ => None,
            };
        let ca_pem = args.webhook_ca_file.as_deref().map(read).transpose()?.unwrap_or_default();
        let server = Server {
            apiserver: flotilla_link::kubeconfig::load(
                Some(&args.kubeconfig),
                args.context.as_deref(),
            )
            .await?,
            serving: read_pair(&args.tls_cert_file, &args.tls_private_key_file)?,
            webhook: args.webhook_url.as_deref().map(|url| webhook(url, ca_pem)),
            listener: bind(args.listen).await?,
            settings: args.settings.into(),
            front_proxy,
        };
        let signs = flotilla_hub::signs_of_workloads(&Client::new(&server.apiserver)?)
            .await
            .context("cannot use the apiserver")?;
        if let Some(sign) = signs {
            bail!(
                "the apiserver must be dedicated to the federation, but {sign}: an ordinary cluster would run every template as Pods; \
                 use `flotilla up`, and join this cluster as a member"
            );
        }
        let (address, takes_certificates) =
            (server.listener.local_addr()?, server.front_proxy.is_some());
        let running = server.install().await?;
        info!(%address, accepts = if takes_certificates { "certificates and tokens" } else { "tokens only" }, "the hub is ready");
        match running.await {}
    };
    StopSignals::catch()?.or(serve).await.unwrap_or(Ok(()))
}

fn read_pair(certificate: &Path, key: &Path) -> Result<KeyPair> {
    Ok(KeyPair { certificate: read(certificate)?, key: read(key)? })
}

pub fn webhook(gateway_url: &str, ca_pem: Vec<u8>) -> Webhook {
    Webhook { url: format!("{}{ADMISSION_PATH}", gateway_url.trim_end_matches('/')), ca_pem }
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (--listen)"))
}

/// The gateway and the controllers.
pub struct Server {
    pub apiserver: Route,
    pub listener: TcpListener,
    pub serving: KeyPair,
    pub front_proxy: Option<FrontProxy>,
    pub webhook: Option<Webhook>,
    pub settings: Settings,
}

impl Server {
    /// Installs the API, and returns the future that serves it. No client is answered before that.
    pub async fn install(self) -> Result<impl Future<Output = Infallible>> {
        let client = Client::new(&self.apiserver)?;
        let (namespace, name) = IdentityHeaders::SOURCE;
        let published = client
            .of::<ConfigMap>()
            .get::<ConfigMap>(namespace, name)
            .await
            .context("cannot use the apiserver")?;
        let headers = IdentityHeaders::from_published(
            &published.and_then(|map| map.data).unwrap_or_default(),
        );
        if let Some(front_proxy) = &self.front_proxy {
            check_front_proxy(&self.apiserver, &front_proxy.identity, &headers).await?;
        }
        let roster = Roster::default();
        let gateway = Gateway::new(flotilla_gateway::Config {
            roster: roster.clone(),
            serving: self.serving,
            front_proxy: self.front_proxy,
            apiserver: self.apiserver,
            headers,
            review: flotilla_hub::admission::review,
        })?;
        let id = flotilla_hub::install(&client, self.webhook.as_ref()).await?;
        let hub = Hub::new(client, &id, self.settings, roster);
        Ok(async move {
            tokio::select! {
                never = gateway.run(self.listener) => never,
                never = hub.run() => never,
            }
        })
    }
}

/// An apiserver that took the certificate for an ordinary user's would make every caller that user.
async fn check_front_proxy(
    apiserver: &Route,
    identity: &KeyPair,
    headers: &IdentityHeaders,
) -> Result<()> {
    const PROBE: &str = "flotilla:front-proxy-probe";
    let mut route = apiserver.with_certificate(&identity.certificate, &identity.key);
    route.config.headers.push((headers.user().clone(), PROBE.parse()?));
    match Client::new(&route)?.of::<SelfSubjectReview>().create(&SelfSubjectReview::default()).await
    {
        Ok(review) if review["status"]["userInfo"]["username"] == PROBE => Ok(()),
        Err(error) if error.code().is_none() => Err(error).context("cannot use the apiserver"),
        _ => bail!(
            "the apiserver does not accept --proxy-client-cert-file as a front proxy's: check its --requestheader-* flags"
        ),
    }
}
