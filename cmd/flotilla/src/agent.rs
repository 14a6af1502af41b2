//! `flotilla register`, which installs the agent, and `flotilla agent`.

use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::{agent::Applicant, names::SYSTEM_NAMESPACE};
use flotilla_control::Client;
use flotilla_link::Route;
use flotilla_local::StopSignals;
use flotilla_membership::{Deploy, Register, parse_hash, token::Token};

use crate::{
    flags::{GoStyleBool, LinkArgs, LocationArgs, OwnClusterArgs, positive_duration},
    log::LogArgs,
    serve::{MonitorArgs, ProbingArgs},
    terminal::{quoted, say},
};

/// Where the agent is installed in the member.
#[derive(clap::Args)]
struct InstallationArgs {
    #[command(flatten)]
    cluster: OwnClusterArgs,
    /// The agent's namespace in the member
    #[arg(short, long, value_name = "NAME", default_value = SYSTEM_NAMESPACE)]
    namespace: String,
}

impl InstallationArgs {
    async fn route(&self) -> Result<Route> {
        self.cluster.route().await.context("the member (--kubeconfig)")
    }

    fn agent_command(&self) -> String {
        let flags = [
            self.cluster.kubeconfig.as_ref().map(|file| format!(" --kubeconfig {}", quoted(file))),
            self.cluster.context.as_ref().map(|name| format!(" --context {}", quoted(name))),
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
    home: InstallationArgs,
    #[command(flatten)]
    place: LocationArgs,
    /// The agent's image, which must have flotilla on its PATH [default: as last registered, or else flotilla:VERSION]
    #[arg(long, value_name = "IMAGE", alias = "karmada-agent-image")]
    agent_image: Option<String>,
    /// Make no Deployment, because you will run `flotilla agent` as a plain process
    #[arg(long, conflicts_with = "agent_image")]
    no_deploy: bool,
    /// Run before each start of the agent, as the agent's own account. If this token has already registered the cluster, only the way to the hub is updated
    #[arg(long, conflicts_with_all = ["agent_image", "no_deploy", "dry_run"])]
    init: bool,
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
    let LocationArgs {
        cluster_provider: provider,
        cluster_region: region,
        cluster_zones: zones,
        namespaces,
    } = args.place;
    let request = Register {
        name: args.cluster_name,
        hub,
        token: Token::parse(args.token.trim())?,
        ca_hashes: args.discovery_token_ca_cert_hash,
        member: args.home.route().await?,
        namespace: args.home.namespace.clone(),
        deploy: match args.agent_image {
            Some(image) => Deploy::Image(image),
            None if args.init => Deploy::FromItsOwnPod,
            None if args.no_deploy => Deploy::No,
            None => Deploy::AsBefore,
        },
        applicant: Applicant { provider, region, zones, namespaces, ..Applicant::default() },
        lifetime_seconds: args.cert_expiration_seconds,
        wait: args.discovery_timeout,
        dry_run: args.dry_run,
    };
    let is_deployed = flotilla_membership::register(&request, &|line| say(line)).await?;
    if !is_deployed && !args.dry_run && !args.init {
        say(format_args!("to run it: {}", args.home.agent_command()));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct AgentArgs {
    #[command(flatten)]
    home: InstallationArgs,
    #[command(flatten)]
    probing: ProbingArgs,
    #[command(flatten)]
    monitor: MonitorArgs,
    #[command(flatten)]
    pub log: LogArgs,
}

pub async fn run(args: AgentArgs) -> Result<()> {
    let run = async {
        let member = Client::new(&args.home.route().await?)?;
        let monitor = args.monitor.start().await?;
        // Being cut off from the hub is no reason to hold up a rollout or a drain.
        let on_start = || monitor.iter().for_each(|monitor| monitor.set(Ok(())));
        Ok(flotilla_agent::run(member, &args.home.namespace, args.probing.into(), on_start).await?)
    };
    StopSignals::catch()?.or(run).await.unwrap_or(Ok(()))
}
