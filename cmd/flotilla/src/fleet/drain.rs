//! `flotilla drain`: taints a cluster, and follows the hub as it evicts all that can leave.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use flotilla_api::{
    MetaExt, Work,
    condition::{self, SETTLED},
    names,
};
use flotilla_control::{Partial, Query};
use flotilla_insight::drain::{self, DrainPlan, Eviction};
use flotilla_interpreter::links::is_follower;
use flotilla_policy::taints;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::sleep;

use super::{Hub, taint};
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name, positive_duration},
    terminal::{one_line, say},
};

const POLL: Duration = Duration::from_millis(500);
/// After this long with no progress, the reason is shown.
const STALL_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(
    after_help = "`flotilla uncordon` ends a drain, and `flotilla rebalance` brings back what it moved. The exit status is 1 if a workload cannot leave, or has not in time."
)]
pub struct Args {
    #[arg(value_parser = cluster_name)]
    cluster: String,
    /// Show what would move and what would stay, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    /// How long to wait. The hub goes on draining afterwards [default: as long as it takes]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, name) = (Hub::connect(&args.hub).await?, args.cluster.as_str());
    hub.cluster(name).await?;
    let DrainPlan { evictions, staying } = drain::plan(&mut hub.reader().await?, name).await?;
    if !args.dry_run {
        let drain = |own| Ok(taints::drained(own));
        taint::edit_taints(&hub, name, false, "cordoned and draining", drain).await?;
    }
    staying.iter().for_each(|own| say(format_args!("{}: {}", own.id, one_line(&own.why))));
    let stuck = staying.iter().filter(|own| own.is_stuck).count();
    let count = evictions.len();
    if args.dry_run {
        for Eviction { id, destination, .. } in evictions.values() {
            say(format_args!("{id}: it would leave {destination}"));
        }
        say(format_args!("{count} to leave {name} (dry run)"));
    } else {
        follow(&hub, name, evictions, args.timeout).await?;
    }
    ensure!(stuck == 0, "objects that cannot leave {name}: {stuck}");
    if !args.dry_run {
        say(format_args!("cluster/{name} drained"));
    }
    Ok(())
}

/// Reports each object when its Work is deleted. `evictions` is keyed by Work name.
async fn follow(
    hub: &Hub,
    cluster: &str,
    mut evictions: BTreeMap<String, Eviction>,
    limit: Option<Duration>,
) -> Result<()> {
    let query =
        Query { metadata_only: true, ..Query::namespace(&names::execution_namespace(cluster)) };
    let (total, began) = (evictions.len(), Instant::now());
    let (mut last_progress, mut last_said) = (began, String::new());
    loop {
        let works = hub.client.of::<Work>().list::<Partial>(&query).await?;
        let mut present = BTreeSet::new();
        for Partial { metadata } in &works {
            if evictions.contains_key(metadata.name()) && !is_retained(hub, metadata).await? {
                present.insert(metadata.name());
            }
        }
        let next = total - evictions.len() + 1;
        let mut gone =
            Vec::from_iter(evictions.extract_if(.., |work, _| !present.contains(&**work)));
        // One poll may see both go, and the follower went first.
        gone.sort_by_key(|(_, eviction)| !is_follower(&eviction.id));
        for (number, (_, eviction)) in (next..).zip(gone) {
            say(format_args!("[{number}/{total}] {} left {}", eviction.id, eviction.destination));
            last_progress = Instant::now();
        }
        if evictions.is_empty() {
            return Ok(());
        }
        let is_late = limit.is_some_and(|limit| began.elapsed() >= limit);
        if is_late || last_progress.elapsed() >= STALL_DELAY {
            let why = why_stalled(hub, cluster, &evictions).await?;
            let left = evictions.len();
            if is_late {
                bail!("{left} of {total} have yet to leave, and the hub goes on with them; {why}");
            }
            if why != last_said {
                say(format_args!("waiting: {why}"));
            }
            (last_progress, last_said) = (Instant::now(), why);
        }
        sleep(POLL).await;
    }
}

/// Whether a Work will remain, because its object in the member holds data.
async fn is_retained(hub: &Hub, work: &ObjectMeta) -> Result<bool> {
    if !work.is_deleting() {
        return Ok(false);
    }
    let whole = hub.client.of::<Work>().get::<Work>(work.namespace(), work.name()).await?;
    Ok(whole.is_some_and(|work| work.is_retained()))
}

async fn why_stalled(
    hub: &Hub,
    cluster: &str,
    evictions: &BTreeMap<String, Eviction>,
) -> Result<String> {
    for Eviction { id, binding, .. } in evictions.values() {
        let Some(name) = binding else { continue };
        let Some(binding) = hub.binding(id, name).await? else { continue };
        if let Some(settled) = condition::find(&binding.status.conditions, SETTLED) {
            return Ok(format!("{id}: {}", one_line(&settled.message)));
        }
    }
    Ok(format!("{cluster} has yet to confirm that the old copies are gone"))
}
