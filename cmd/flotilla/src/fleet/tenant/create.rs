//! `flotilla tenant create`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::keys::label::POD_SECURITY_ENFORCE;
use flotilla_api::{
    FederatedResourceQuota, MetaExt, Tenant,
    placement::ClusterAffinity,
    quantity::Quantity,
    quota::{QuotaSpec, counted_resource},
    selector::LabelSelector,
    tenant::{TenantGroup, TenantRole, TenantSpec},
};
use flotilla_control::{Api, Partial};
use flotilla_insight::plan::{Input, plan};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name, namespace_name},
    fleet::{Hub, list_of, plan::print},
    terminal::{Format, note, one_line, say},
};

const READY_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("where").required(true).multiple(true))]
pub struct Args {
    /// The Tenant's name
    #[arg(value_parser = namespace_name)]
    name: String,
    /// A group of users, as GROUP, or as GROUP=edit or GROUP=view for less than admin; may be repeated
    #[arg(long, value_name = "GROUP", value_parser = group)]
    group: Vec<TenantGroup>,
    /// Its namespaces, separated by commas [default: its name]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace_name)]
    namespaces: Vec<String>,
    /// The labels that its clusters have, such as region=eu,tier=prod
    #[arg(short = 'l', long, value_name = "LABELS", group = "where", value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    /// Its clusters' names, separated by commas
    #[arg(long, value_name = "NAMES", group = "where", value_delimiter = ',', value_parser = cluster_name)]
    clusters: Vec<String>,
    /// Let it use every cluster
    #[arg(long, group = "where", conflicts_with_all = ["selector", "clusters"])]
    all_clusters: bool,
    /// What each of its namespaces may request in all, such as cpu=40,memory=80Gi
    #[arg(long, value_name = "LIMITS", value_delimiter = ',', value_parser = limit)]
    quota: Vec<(String, Quantity)>,
    /// The Pod Security level of the namespaces that this creates
    #[arg(long, value_name = "LEVEL", default_value = "baseline", value_parser = ["privileged", "baseline", "restricted"])]
    pod_security: String,
    /// Check everything and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    /// Print the objects. With --dry-run, the hub is not asked
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (tenant, name) = (args.tenant(), &args.name);
    let names = &tenant.spec.namespaces;
    let namespaces = Vec::from_iter(names.iter().map(|own| args.namespace(own)));
    let quotas = Vec::from_iter(names.iter().filter_map(|own| args.quota(own)));
    // The Tenant comes first, so that no Namespace goes to every cluster meanwhile.
    let objects = list_of(&[vec![json!(tenant)], namespaces.clone(), quotas.clone()].concat());
    if let Some(format) = args.output.filter(|_| args.dry_run) {
        return format.print(&objects);
    }
    let hub = Hub::connect(&args.hub).await?;
    let (client, tenants) = (&hub.client, hub.client.of::<Tenant>());
    let is_resumed = check(&hub, &tenant).await?;
    if args.dry_run {
        let input =
            Input { origin: format!("the Tenant {name}"), object: json!(tenant), is_edit: true };
        say(print::render(&plan(&mut hub.reader().await?, &[input]).await?, false)?);
        say(format_args!("the Tenant {name} can be created (dry run: nothing was written)"));
        return Ok(());
    }
    if !is_resumed {
        tenants
            .create(&tenant)
            .await
            .with_context(|| format!("cannot create the Tenant {name}"))?;
    }
    let observed = timeout(READY_TIMEOUT, observed(&tenants, name)).await;
    let status = observed
        .context("the hub did not act on the Tenant; once it runs, give this command again")??
        .status;
    for namespace in &namespaces {
        ensure_exists(client.of::<Namespace>(), namespace).await?;
    }
    for quota in &quotas {
        ensure_exists(client.of::<FederatedResourceQuota>(), quota).await?;
    }
    let status = status.unwrap_or_default();
    for failed in status.conditions.iter().filter(|condition| !condition.holds()) {
        note(one_line(&format!("warning: {}", failed.message)));
    }
    if status.clusters.is_empty() {
        note(
            "`kubectl get clusters --show-labels` shows what there is to match. Label a cluster, or edit the Tenant.",
        );
    }
    let Some(format) = args.output else {
        let (namespaces, count) = (status.namespaces.join(", "), status.clusters.len());
        say(format_args!(
            "created the Tenant {name}. Namespaces: {namespaces}. Clusters: {count}."
        ));
        return Ok(());
    };
    format.print(&objects)
}

/// Returns whether an interrupted run has created this very Tenant.
async fn check(hub: &Hub, tenant: &Tenant) -> Result<bool> {
    let name = tenant.metadata.name();
    for other in
        flotilla_insight::tenants::visible(&hub.client).await.context("cannot list the Tenants")?
    {
        let taken = tenant.spec.namespaces.iter().find(|own| other.spec.namespaces.contains(own));
        match (other.metadata.name(), taken) {
            (own, _) if own == name && other.spec == tenant.spec => return Ok(true),
            (own, _) if own == name => {
                bail!("the Tenant {name} exists; change it with `kubectl edit tenant {name}`")
            }
            (other, Some(namespace)) => bail!(
                "the namespace {namespace} belongs to the Tenant {other}; take it out of that one first"
            ),
            _ => {}
        }
    }
    let tried = hub.client.of::<Tenant>().try_create(tenant).await;
    tried.map(|_| false).with_context(|| format!("cannot create the Tenant {name}"))
}

async fn observed(tenants: &Api, name: &str) -> Result<Tenant> {
    loop {
        let tenant: Tenant = tenants.get("", name).await?.context("somebody deleted the Tenant")?;
        if tenant.status.as_ref().and_then(|own| own.observed_generation)
            == tenant.metadata.generation
        {
            return Ok(tenant);
        }
        sleep(POLL).await;
    }
}

async fn ensure_exists(api: Api, object: &Value) -> Result<()> {
    let Partial { metadata } = serde_json::from_value(object.clone())?;
    let what = format!("the {} {}", api.resource().kind, metadata.name());
    match api.create(object).await {
        Err(error) if error.is_conflict() => {
            note(format_args!("{what} exists, and is left as it is"))
        }
        created => drop(
            created.with_context(|| format!("cannot create {what}; give this command again"))?,
        ),
    }
    Ok(())
}

impl Args {
    fn tenant(&self) -> Tenant {
        let match_labels = BTreeMap::from_iter(self.selector.iter().cloned());
        let clusters = ClusterAffinity {
            label_selector: (!match_labels.is_empty())
                .then(|| LabelSelector { match_labels, ..LabelSelector::default() }),
            cluster_names: self.clusters.clone(),
            ..ClusterAffinity::default()
        };
        let namespaces = if self.namespaces.is_empty() {
            vec![self.name.clone()]
        } else {
            self.namespaces.clone()
        };
        Tenant::new(&self.name, TenantSpec { namespaces, clusters, groups: self.group.clone() })
    }

    fn namespace(&self, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {POD_SECURITY_ENFORCE: self.pod_security}}})
    }

    fn quota(&self, namespace: &str) -> Option<Value> {
        let spec =
            QuotaSpec { overall: self.quota.iter().cloned().collect(), ..QuotaSpec::default() };
        let mut quota = FederatedResourceQuota::new(&self.name, spec);
        quota.metadata.namespace = Some(namespace.into());
        (!self.quota.is_empty()).then(|| json!(quota))
    }
}

/// A group's own name may contain `=`, as an LDAP name does, so only a known role is split off.
fn group(text: &str) -> Result<TenantGroup> {
    let with_role =
        |role: TenantRole| Some((text.strip_suffix(role.as_str())?.strip_suffix('=')?, role));
    let found = TenantRole::ALL.into_iter().find_map(with_role);
    ensure!(found.is_some() || !text.contains('='), "it must end in =admin, =edit or =view");
    let (name, role) = found.unwrap_or((text, TenantRole::Admin));
    ensure!(!name.trim().is_empty(), "the group needs a name");
    ensure!(
        !name.contains(',') || name.split(',').all(|part| part.contains('=')),
        "give --group once for each group"
    );
    Ok(TenantGroup { name: name.trim().into(), role })
}

fn label(text: &str) -> Result<(String, String)> {
    let is_plain =
        |part: &str| part.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let pair = text
        .split_once('=')
        .filter(|(key, value)| !key.is_empty() && is_plain(key) && is_plain(value));
    let (key, value) =
        pair.context("give KEY=VALUE; for other tests, edit the Tenant's spec.clusters")?;
    Ok((key.trim().into(), value.trim().into()))
}

fn limit(text: &str) -> Result<(String, Quantity)> {
    let (name, amount) = text.split_once('=').context("give RESOURCE=AMOUNT, such as cpu=40")?;
    let amount: Quantity =
        amount.trim().parse().ok().context("give an amount such as 4, 500m or 8Gi")?;
    let (name, few_bytes) = (name.trim(), Quantity::from_millis(1)..Quantity::units(1 << 20));
    let is_bytes = name.ends_with("memory") || name.ends_with("storage");
    ensure!(
        !is_bytes || !few_bytes.contains(&amount),
        "that is a number of bytes; give a unit, as in 8Gi"
    );
    ensure!(
        counted_resource(name).is_some(),
        "the hub counts cpu, memory, ephemeral-storage, pods, huge pages and devices such as nvidia.com/gpu"
    );
    ensure!(amount >= Quantity::default(), "the amount cannot be negative");
    Ok((name.into(), amount))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_role_label_or_limit_is_refused_and_never_widens_anything() {
        let role_of = |text| group(text).ok().map(|group| (group.name, group.role.as_str()));
        assert_eq!(role_of("oidc:orders"), Some(("oidc:orders".into(), "admin")));
        assert_eq!(role_of("cn=orders=view"), Some(("cn=orders".into(), "view")));
        assert_eq!(["orders=viewer", "=view", "a,b"].map(role_of), [None, None, None]);
        assert!(
            ["region", "region!=eu", "=eu", "region==eu"].iter().all(|text| label(text).is_err())
        );
        assert!(
            ["cpu", "cpus=1", "memory=1GB", "memory=80", "cpu=-1"]
                .iter()
                .all(|text| limit(text).is_err())
        );
        assert_eq!(limit(" cpu=500m").unwrap(), ("cpu".into(), Quantity::from_millis(500)));
    }
}
