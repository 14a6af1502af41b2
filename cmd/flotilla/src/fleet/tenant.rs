//! `flotilla tenant`: giving a team its part of the fleet, showing it, and taking it away.

mod create;

use anyhow::{Context, Result, bail};
use flotilla_api::{FederatedResourceQuota, MetaExt, Tenant};
use flotilla_control::{Client, Query};
use flotilla_insight::{phrases::first_few, plan::plan_without_tenant, tenants};

use super::{Hub, NAMES_SHOWN, plan::print};
use crate::{
    flags::{GoStyleBool, HubArgs},
    terminal::{note, one_line, say, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a Tenant, with its namespaces and their quota
    Create(create::Args),
    /// List the Tenants that you may see
    List(HubArgs),
    /// Show a Tenant's clusters with their labels, and how much of its quota is used
    Describe {
        name: String,
        #[command(flatten)]
        hub: HubArgs,
    },
    /// End a team's rights and its confinement. Its namespaces, workloads and quota stay
    Delete(DeleteArgs),
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    name: String,
    /// Go on although workloads would spread to other clusters
    #[arg(long, go_switch = false)]
    force: bool,
    /// Show what would spread, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Create(args) => create::run(args).await,
            Self::List(hub) => list(&Hub::connect(&hub).await?.client).await,
            Self::Describe { name, hub } => {
                describe(&Hub::connect(&hub).await?.client, &name).await
            }
            Self::Delete(args) => delete(args).await,
        }
    }
}

async fn find(hub: &Client, name: &str) -> Result<Tenant> {
    let found = hub.of::<Tenant>().get("", name).await;
    let found = found.with_context(|| {
        format!("cannot read the Tenant {name}; `flotilla tenant list` lists yours")
    })?;
    found.with_context(|| format!("no Tenant is named {name}; `flotilla tenant list` lists them"))
}

fn groups(tenant: &Tenant) -> Vec<String> {
    let groups = tenant.spec.groups.iter();
    groups.map(|group| format!("{} ({})", group.name, group.role.as_str())).collect()
}

async fn list(hub: &Client) -> Result<()> {
    let (tenants, mut rows) = (
        tenants::visible(hub).await.context("cannot list the Tenants")?,
        table(["NAME", "NAMESPACES", "CLUSTERS", "GROUPS"]),
    );
    for tenant in &tenants {
        let status = tenant.status.clone().unwrap_or_default();
        let clusters = Vec::from_iter(status.clusters.into_iter().map(|own| own.name));
        let lists = [status.namespaces, clusters, groups(tenant)]
            .map(|all| one_line(&first_few(&all, NAMES_SHOWN)));
        rows.add_row([tenant.metadata.name().into()].into_iter().chain(lists));
    }
    say(if tenants.is_empty() {
        "There is no Tenant that you may see.".into()
    } else {
        rows.trim_fmt()
    });
    Ok(())
}

async fn describe(hub: &Client, name: &str) -> Result<()> {
    let tenant = find(hub, name).await?;
    let status = tenant.status.clone().unwrap_or_default();
    let mut clusters = table(["CLUSTER", "LABELS"]);
    for cluster in &status.clusters {
        let labels =
            Vec::from_iter(cluster.labels.iter().map(|(key, value)| format!("{key}={value}")));
        clusters.add_row([cluster.name.clone(), one_line(&labels.join(","))]);
    }
    let mut namespaces = table(["NAMESPACE", "QUOTA", "USED OF LIMIT"]);
    for namespace in &status.namespaces {
        let (api, query) = (hub.of::<FederatedResourceQuota>(), Query::namespace(namespace));
        let quotas: Vec<FederatedResourceQuota> = api.list(&query).await?;
        for quota in &quotas {
            namespaces.add_row([namespace, quota.metadata.name(), &one_line(&usage(quota))]);
        }
        if quotas.is_empty() {
            namespaces.add_row([namespace, "none"]);
        }
    }
    say(one_line(&format!("Groups: {}", groups(&tenant).join(", "))));
    say(format_args!("\n{}\n\n{}", namespaces.trim_fmt(), clusters.trim_fmt()));
    for failed in status.conditions.iter().filter(|condition| !condition.holds()) {
        note(one_line(&format!("warning: {}", failed.message)));
    }
    Ok(())
}

fn usage(quota: &FederatedResourceQuota) -> String {
    let shares = tenants::usage(quota)
        .map(|(name, usage)| format!("{name} {}/{}", usage.requested, usage.allocatable));
    Vec::from_iter(shares).join(", ")
}

async fn delete(DeleteArgs { name, force, dry_run, hub }: DeleteArgs) -> Result<()> {
    let hub = Hub::connect(&hub).await?;
    let tenant = find(&hub.client, &name).await?;
    let plan = plan_without_tenant(&mut hub.reader().await?, &name).await?;
    say(print::render(&plan, false)?);
    if dry_run {
        return Ok(());
    }
    if !force && plan.changes.iter().any(|change| !change.object.is_namespace()) {
        bail!(
            "without the Tenant {name}, its workloads would change as shown; narrow their policies first, or give --force"
        );
    }
    hub.client.of::<Tenant>().delete(&tenant.metadata).await?;
    say(format_args!("deleted the Tenant {name}; its namespaces and quota stay"));
    Ok(())
}
