//! `flotilla rebalance`: has workloads placed afresh, such as those that a drain moved.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::{
    ClusterResourceBinding, MetaExt, ObjectId, ResourceBinding, WorkloadRebalancer,
    keys::taint::UNSCHEDULABLE,
    rebalancer::{RebalancerSpec, WorkloadReference},
};
use flotilla_control::Query;
use flotilla_insight::phrases::shares;
use flotilla_planner::{Binding, Snapshot, View};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::Hub;
use crate::{
    flags::{GoStyleBool, HubArgs, cluster_name},
    terminal::{one_line, say},
};

/// Long enough to look at its status.
const TTL_SECONDS: u32 = 3600;
/// Keeps each rebalancer, with its status, well within an object's size limit.
const BATCH: usize = 1000;
const OBJECTS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(
    override_usage = "flotilla rebalance <KIND/NAME... | -C CLUSTER | -n NAMESPACE | -A> [OPTIONS]",
    after_help = "Each old copy stays until its replacement is healthy. `flotilla status` shows the moves under way."
)]
pub struct Args {
    /// The objects, such as deploy/web
    #[arg(value_name = "KIND/NAME", required_unless_present_any = ["cluster", "namespace", "all_namespaces"])]
    objects: Vec<String>,
    /// Only what a drain or a failover moved away from this cluster
    #[arg(short = 'C', long, value_name = "NAME", value_parser = cluster_name)]
    cluster: Option<String>,
    /// Only the objects in this namespace [default: the context's with KIND/NAME, and otherwise all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Every object of the fleet
    #[arg(short = 'A', long, go_switch = false, conflicts_with_all = ["objects", "namespace"])]
    all_namespaces: bool,
    /// Show what would move, and write nothing
    #[arg(long, go_switch = false)]
    dry_run: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = Hub::connect(&args.hub).await?;
    if let Some(name) = &args.cluster {
        // The hub would forget what was moved, and still have nowhere to bring it.
        let is_cordoned =
            hub.cluster(name).await?.spec.taints.iter().any(|taint| taint.key == UNSCHEDULABLE);
        ensure!(!is_cordoned, "{name} is cordoned; run `flotilla uncordon {name}` first");
    }
    if let Some(name) = &args.namespace {
        flotilla_insight::check_namespace(&hub.client, name).await?;
    }
    let mut reader = hub.reader().await?;
    let mut named = Vec::new();
    for word in &args.objects {
        let (kind, name) = word.split_once('/').with_context(|| {
            format!("give {word:?} as KIND/NAME, such as deploy/web, or a cluster with -C")
        })?;
        let (resource, default) = (reader.resolve(kind)?, &hub.route.config.default_namespace);
        let namespace =
            resource.is_namespaced.then(|| args.namespace.as_ref().unwrap_or(default).as_str());
        named.push(ObjectId::new(&resource.api_version, &resource.kind, namespace, name));
    }
    let (mut before, now) = (reader.snapshot().await?, Timestamp::now());
    reader.require_everything("a rebalance")?;
    if let Some(id) =
        named.iter().find(|id| !before.children(id).binding().is_some_and(Binding::has_placement))
    {
        bail!("{id} does not exist, or no policy has placed it");
    }
    let is_chosen = |binding: &&Arc<Binding>| {
        let is_named = match &named[..] {
            [] => args.namespace.iter().all(|namespace| binding.metadata.namespace() == namespace),
            named => named.contains(&binding.subject()),
        };
        is_named
            && binding.has_placement()
            && !binding.metadata.is_deleting()
            && args.cluster.iter().all(|name| binding.displaced_from().contains(name))
    };
    let chosen = Vec::from_iter(before.bindings().filter(is_chosen).cloned());
    let simulate = |before: &Snapshot| {
        let mut after = before.clone();
        for mut binding in chosen.iter().map(|binding| Binding::clone(binding)) {
            binding.spec.reschedule_triggered_at = Some(Time(now));
            after.add_binding(binding);
        }
        after.settle(now).map(|_| after)
    };
    let after = reader.with_kinds(&mut before, simulate).await?;
    reader.require_everything("a rebalance")?;

    let moves = moves(&before, &after, &chosen);
    moves.iter().for_each(say);
    let outcome = if args.dry_run { "would move (dry run)" } else { "will move" };
    if !args.dry_run {
        request(&hub, &chosen).await?;
    }
    say(format_args!("objects that {outcome}: {}", moves.len()));
    Ok(())
}

/// A line for each of the chosen objects, and of their followers, whose clusters or shares change.
fn moves(before: &Snapshot, after: &Snapshot, chosen: &[Arc<Binding>]) -> Vec<String> {
    let chosen = BTreeSet::from_iter(chosen.iter().map(|binding| binding.subject()));
    let line = |old: &Arc<Binding>| {
        let (id, leaders) = (old.subject(), old.workloads().unwrap_or_default());
        let new = after.children(&id).binding()?.spec.clusters.clone();
        let is_concerned =
            chosen.contains(&id) || leaders.iter().any(|leader| chosen.contains(leader));
        (is_concerned && new != old.spec.clusters).then(|| {
            one_line(&format!("{id}: from {} to {}", shares(&old.spec.clusters), shares(&new)))
        })
    };
    before.bindings().filter_map(line).collect()
}

async fn request(hub: &Hub, bindings: &[Arc<Binding>]) -> Result<()> {
    let reference = |binding: &Arc<Binding>| {
        let ObjectId { kind, namespace, name, .. } = binding.subject();
        WorkloadReference {
            api_version: binding.spec.resource.api_version.clone(),
            kind,
            namespace,
            name,
        }
    };
    for batch in bindings.chunks(BATCH) {
        let workloads = batch.iter().map(reference).collect();
        let spec = RebalancerSpec { workloads, ttl_seconds_after_finished: Some(TTL_SECONDS) };
        let mut rebalancer = WorkloadRebalancer { spec, ..WorkloadRebalancer::default() };
        rebalancer.metadata.generate_name = Some("rebalance-".into());
        let created = hub.client.of::<WorkloadRebalancer>().create(&rebalancer).await;
        created.context("cannot create a WorkloadRebalancer")?;
    }
    Ok(())
}

/// Lists what was moved away from a cluster, as far as the user may see it.
pub async fn suggest(hub: &Hub, cluster: &str) {
    let mut moved = Vec::new();
    for api in [hub.client.of::<ResourceBinding>(), hub.client.of::<ClusterResourceBinding>()] {
        moved.extend(api.list::<Binding>(&Query::default()).await.unwrap_or_default());
    }
    moved.retain(|binding| binding.displaced_from().iter().any(|name| name == cluster));
    // A whole copy returns by itself, as soon as the hub sees the cluster's new taints.
    moved.retain(|binding| !binding.goes_to_every_match());
    for binding in moved.iter().take(OBJECTS_SHOWN) {
        say(one_line(&format!(
            "{} was moved to {}",
            binding.subject(),
            shares(&binding.spec.clusters)
        )));
    }
    if !moved.is_empty() {
        say(format_args!(
            "{} moved away; `flotilla rebalance -C {cluster}` brings them back",
            moved.len()
        ));
    }
}
