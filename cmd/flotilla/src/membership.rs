//! `flotilla join`, `unjoin` and `unregister`.

use std::time::Duration;

use anyhow::Result;
use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_membership::{Join, Unjoin, remove_agent};

use crate::{
    flags::{self, GoStyleBool, HubArgs, LocationArgs, MemberArgs},
    terminal::say,
};

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The cluster's name in the federation: up to 48 lower-case letters, digits and hyphens
    name: String,
    /// The namespace for credentials, in the hub and in the member [default: karmada-cluster]
    #[arg(long, value_name = "NAME")]
    cluster_namespace: Option<String>,
    #[command(flatten)]
    place: LocationArgs,
    /// How long to wait for the cluster to be Ready; 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    wait: Duration,
    /// If the kubeconfig skips TLS verification and the member's own authority does not fit its certificate, let the hub skip it too
    #[arg(long)]
    insecure_skip_tls_verification: bool,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    member: MemberArgs,
}

#[derive(clap::Args)]
#[command(
    mut_arg("cluster_kubeconfig", |arg| arg.help(
        "An administrator's kubeconfig for the member; with it, the hub's account or agent is removed there too"
    )),
    mut_arg("cluster_context", |arg| arg.help(
        "The member's context [default: the one with the cluster's name, or else the current one]"
    )),
)]
struct LeaveArgs {
    /// The cluster's name in the federation
    name: String,
    /// Leave everything that was placed in the member there, unmanaged
    #[arg(long)]
    keep_resources: bool,
    /// How long to wait for the cluster to leave
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = flags::duration)]
    wait: Duration,
    /// After that wait, leave behind whatever could not be withdrawn
    #[arg(long, go_switch = false)]
    force: bool,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    member: MemberArgs,
}

#[derive(clap::Args)]
pub struct UnjoinArgs {
    /// The namespace for credentials [default: the one that the cluster joined with]
    #[arg(long, value_name = "NAME")]
    cluster_namespace: Option<String>,
    #[command(flatten)]
    leave: LeaveArgs,
}

#[derive(clap::Args)]
pub struct UnregisterArgs {
    /// The agent's namespace in the member
    #[arg(short, long, value_name = "NAME", default_value = SYSTEM_NAMESPACE)]
    namespace: String,
    /// Remove just the agent from the member, without contacting the hub. What it placed stays
    #[arg(long, requires = "cluster_kubeconfig")]
    agent_only: bool,
    #[command(flatten)]
    leave: LeaveArgs,
}

pub async fn join(args: JoinArgs) -> Result<()> {
    let request = Join {
        name: args.name,
        hub: args.hub.route().await?,
        member: args.member.route(None).await?,
        other_routes: args.member.other_routes().await,
        allow_insecure: args.insecure_skip_tls_verification,
        namespace: args.cluster_namespace,
        provider: args.place.cluster_provider,
        region: args.place.cluster_region,
        zones: args.place.cluster_zones,
        lent_namespaces: args.place.namespaces,
        wait: args.wait,
        dry_run: args.dry_run,
    };
    Ok(flotilla_membership::join(&request, &|line| say(line)).await?)
}

pub async fn unjoin(args: UnjoinArgs) -> Result<()> {
    let request = args.leave.request(args.cluster_namespace).await?;
    Ok(flotilla_membership::unjoin(&request, &|line| say(line)).await?)
}

pub async fn unregister(args: UnregisterArgs) -> Result<()> {
    let UnregisterArgs { namespace, agent_only, mut leave } = args;
    // As for `register`, these flags lead to the hub.
    let link = std::mem::take(&mut leave.member.link);
    if !agent_only {
        let mut request = leave.request(Some(namespace)).await?;
        request.hub = link.apply(request.hub)?;
        return Ok(flotilla_membership::unregister(&request, &|line| say(line)).await?);
    }
    let LeaveArgs { name, member, dry_run, .. } = leave;
    let (member, _) = member.route_or_guess(&name).await?;
    Ok(remove_agent(&member, &name, &namespace, dry_run, &|line| say(line)).await?)
}

impl LeaveArgs {
    async fn request(self, namespace: Option<String>) -> Result<Unjoin> {
        let found = match self.member.cluster_kubeconfig {
            Some(_) => Some(self.member.route_or_guess(&self.name).await?),
            None => None,
        };
        let (member, is_guess) = found.unzip();
        Ok(Unjoin {
            hub: self.hub.route().await?,
            name: self.name,
            member,
            is_member_guessed: is_guess.unwrap_or_default(),
            namespace,
            keep_resources: self.keep_resources,
            wait: self.wait,
            force: self.force,
            dry_run: self.dry_run,
        })
    }
}
