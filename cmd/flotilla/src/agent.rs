//! `flotilla register`, which installs the agent, and `flotilla agent`.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use flotilla_api::{agent::Applicant, names::SYSTEM_NAMESPACE};
use flotilla_control::Client;
use flotilla_link::{Route, kubeconfig};
use flotilla_local::StopSignals;
use flotilla_membership::{Deploy, Register, parse_hash, token::Token};

use crate::{
    flags::{GoSwitch, LinkArgs, PlaceArgs, positive_duration},
    log::LogArgs,
    serve::ProbingArgs,
    terminal::{quoted, say},
};

/// Where the agent lives.
#[derive(clap::Args)]
struct HomeArgs {
    /// An administrator's kubeconfig for the member [default: $KUBECONFIG, the Pod's own account, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The member's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The agent's namespace in the member
    #[arg(short, long, value_name = "NAME", default_value = SYSTEM_NAMESPACE)]
    namespace: String,
}

impl HomeArgs {
    async fn route(&self) -> Result<Route> {
        let is_chosen = self.kubeconfig.is_some()
            || self.context.is_some()
            || env::var_os("KUBECONFIG").is_some();
        if let Some(own) = (!is_chosen).then(kubeconfig::in_cluster).flatten() {
            return Ok(own);
        }
        let loaded = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref());
        loaded.await.context("the member (--kubeconfig)")
    }

    fn agent_command(&self) -> String {
        let flags = [
            self.kubeconfig.as_ref().map(|file| format!(" --kubeconfig {}", quoted(file))),
            self.context.as_ref().map(|name| format!(" --context {}", quoted(name))),
            (self.namespace != SYSTEM_NAMESPACE)
                .then(|| format!(" --namespace {}", self.namespace)),
        ];
        format!("flotilla agent{}", String::from_iter(flags.into_iter().flatten()))
    }
}

#[derive(clap::Args)]
pub struct RegisterArgs {
    /// The hub's address, as this cluster reaches it
    #[arg(value_name = "HOST:PORT")]
    hub: String,
    /// The name that the token was made for
    #[arg(long, value_name = "NAME")]
    cluster_name: String,
    /// From `flotilla token create`
    #[arg(long, env = "FLOTILLA_TOKEN", hide_env_values = true)]
    token: String,
    /// The hash of an authority of the hub; may be repeated [default: trust the system's authorities]
    #[arg(long, value_name = "sha256:HEX", value_delimiter = ',', value_parser = parse_hash)]
    discovery_token_ca_cert_hash: Vec<String>,
    /// The name to expect in the hub's certificate, if not that of its address
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    #[command(flatten)]
    home: HomeArgs,
    #[command(flatten)]
    place: PlaceArgs,
    /// The agent's image, which must have flotilla on its PATH [default: as last registered, or else flotilla:VERSION]
    #[arg(long, value_name = "IMAGE", alias = "karmada-agent-image")]
    agent_image: Option<String>,
    /// Make no Deployment, because you will run `flotilla agent` as a plain process
    #[arg(long, conflicts_with = "agent_image")]
    no_deploy: bool,
    /// How long each of the agent's certificates lasts [default: as long as the hub allows]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(600..=i32::MAX.into()))]
    cert_expiration_seconds: Option<u32>,
    /// How long the hub has to issue the certificate
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    discovery_timeout: Duration,
    /// Check the member, the way to the hub and the token, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    link: LinkArgs,
}

pub async fn register(args: RegisterArgs) -> Result<()> {
    let mut hub = args.link.apply(Route::to(&args.hub)?)?;
    hub.config.tls_server_name = args.tls_server_name;
    let PlaceArgs { cluster_provider: provider, cluster_region: region, cluster_zones: zones } =
        args.place;
    let request = Register {
        name: args.cluster_name,
        hub,
        token: Token::parse(args.token.trim())?,
        ca_hashes: args.discovery_token_ca_cert_hash,
        member: args.home.route().await?,
        namespace: args.home.namespace.clone(),
        deploy: match args.agent_image {
            Some(image) => Deploy::Image(image),
            None if args.no_deploy => Deploy::No,
            None => Deploy::AsBefore,
        },
        applicant: Applicant { provider, region, zones, ..Applicant::default() },
        lifetime_seconds: args.cert_expiration_seconds,
        wait: args.discovery_timeout,
        dry_run: args.dry_run,
    };
    let is_deployed = flotilla_membership::register(&request, &|line| say(line)).await?;
    if !is_deployed && !args.dry_run {
        say(format_args!("to run it: {}", args.home.agent_command()));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct AgentArgs {
    #[command(flatten)]
    home: HomeArgs,
    #[command(flatten)]
    probing: ProbingArgs,
    #[command(flatten)]
    pub log: LogArgs,
}

pub async fn run(args: AgentArgs) -> Result<()> {
    let run = async {
        let member = Client::new(&args.home.route().await?)?;
        Ok(flotilla_agent::run(member, &args.home.namespace, args.probing.into()).await?)
    };
    StopSignals::catch()?.or(run).await.unwrap_or(Ok(()))
}
