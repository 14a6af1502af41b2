//! `flotilla join` and `flotilla unjoin`. The flags are karmadactl's, and a few more.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use flotilla_link::{Proxy, Route, RouteError, kubeconfig};
use flotilla_membership::{Join, Unjoin};

use crate::terminal::say;

const HUB: &str = "the hub (--kubeconfig)";
const MEMBER: &str = "the member (--cluster-kubeconfig)";

/// karmadactl's switches also come as `--flag=true` and `--flag=false`.
trait GoSwitch {
    fn go_switch(self, _: ()) -> Self;
}

impl GoSwitch for clap::Arg {
    fn go_switch(self, (): ()) -> Self {
        let optional = self
            .action(clap::ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL");
        optional
            .default_value("false")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true)
    }
}

#[derive(clap::Args)]
struct HubArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The hub's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    karmada_context: Option<String>,
    /// A user to impersonate in the hub
    #[arg(long, value_name = "USER")]
    karmada_as: Option<String>,
    /// A group to impersonate in the hub; may be repeated
    #[arg(long, value_name = "GROUP", requires = "karmada_as")]
    karmada_as_group: Vec<String>,
    /// A UID to impersonate in the hub
    #[arg(long, value_name = "UID", requires = "karmada_as")]
    karmada_as_uid: Option<String>,
}

impl HubArgs {
    async fn route(self) -> Result<Route> {
        let loaded = kubeconfig::load(self.kubeconfig.as_deref(), self.karmada_context.as_deref());
        let mut route = loaded.await.context(HUB)?;
        if self.karmada_as.is_some() {
            route.config.auth_info.impersonate = self.karmada_as;
            route.config.auth_info.impersonate_groups = Some(self.karmada_as_group);
        }
        if let Some(uid) = self.karmada_as_uid {
            route
                .config
                .headers
                .push(("impersonate-uid".parse()?, uid.parse().context("--karmada-as-uid")?));
        }
        Ok(route)
    }
}

#[derive(clap::Args)]
struct MemberArgs {
    /// An administrator's kubeconfig for the member [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The member's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
    // Not parsed by clap, whose errors would quote the password.
    /// The http, https or socks5 proxy that leads to the member, in place of its kubeconfig's proxy-url
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
}

impl MemberArgs {
    async fn route(&self, default_context: Option<&str>) -> Result<Route> {
        let context = self.cluster_context.as_deref().or(default_context);
        let loaded = kubeconfig::load(self.cluster_kubeconfig.as_deref(), context);
        let mut route = loaded.await.context(MEMBER)?;
        if let Some(url) = &self.proxy_url {
            route.proxy = Some(Proxy::parse(url)?);
        }
        Ok(route)
    }
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The cluster's name in the federation: up to 48 lower-case letters, digits and hyphens
    name: String,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    member: MemberArgs,
    /// The namespace for credentials, in the hub and in the member [default: karmada-cluster]
    #[arg(long, value_name = "NAME")]
    cluster_namespace: Option<String>,
    /// Who runs the cluster's machines, for policies to select by
    #[arg(long, value_name = "NAME")]
    cluster_provider: Option<String>,
    /// The cluster's region, for policies to select by
    #[arg(long, value_name = "NAME")]
    cluster_region: Option<String>,
    /// The cluster's zones, separated by commas, for policies to select by
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cluster_zones: Vec<String>,
    /// How long to wait for the cluster to be Ready; 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Check everything and write nothing
    #[arg(long, go_switch = ())]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(
    mut_arg("cluster_kubeconfig", |arg| arg.help(
        "An administrator's kubeconfig for the member; with it, the hub's account is removed there too"
    )),
    mut_arg("cluster_context", |arg| arg.help(
        "The member's context [default: the one with the cluster's name, or else the current one]"
    )),
)]
pub struct UnjoinArgs {
    /// The cluster's name in the federation
    name: String,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    member: MemberArgs,
    /// The namespace for credentials [default: the one that the cluster joined with]
    #[arg(long, value_name = "NAME")]
    cluster_namespace: Option<String>,
    /// Leave everything that was placed in the member there, unmanaged
    #[arg(long)]
    keep_resources: bool,
    /// How long to wait for the cluster to leave
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// After that wait, leave behind whatever could not be withdrawn
    #[arg(long, go_switch = ())]
    force: bool,
    /// Check everything and write nothing
    #[arg(long, go_switch = ())]
    dry_run: bool,
}

pub async fn join(args: JoinArgs) -> Result<()> {
    let request = Join {
        name: args.name,
        hub: args.hub.route().await?,
        member: args.member.route(None).await?,
        namespace: args.cluster_namespace,
        provider: args.cluster_provider,
        region: args.cluster_region,
        zones: args.cluster_zones,
        wait: args.wait,
        dry_run: args.dry_run,
    };
    Ok(flotilla_membership::join(&request, &|line| say(line)).await?)
}

pub async fn unjoin(args: UnjoinArgs) -> Result<()> {
    let (mut member, mut is_member_guessed) = (None, false);
    if args.member.cluster_kubeconfig.is_some() {
        let named = args.member.route(Some(&args.name)).await;
        let failure = named.as_ref().err().and_then(anyhow::Error::downcast_ref);
        is_member_guessed = matches!(failure, Some(RouteError::NoContext { .. }));
        member = Some(if is_member_guessed { args.member.route(None).await? } else { named? });
    }
    let request = Unjoin {
        name: args.name,
        hub: args.hub.route().await?,
        member,
        is_member_guessed,
        namespace: args.cluster_namespace,
        keep_resources: args.keep_resources,
        wait: args.wait,
        force: args.force,
        dry_run: args.dry_run,
    };
    Ok(flotilla_membership::unjoin(&request, &|line| say(line)).await?)
}
