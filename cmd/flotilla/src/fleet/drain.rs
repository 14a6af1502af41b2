//! `flotilla drain`: taints a cluster, and follows the hub as it evicts all that can leave.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use flotilla_api::{
    MetaExt, ObjectId, Work,
    condition::{self, SETTLED},
    names,
};
use flotilla_control::{Partial, Query};
use flotilla_insight::phrases::shares;
use flotilla_interpreter::links::is_follower;
use flotilla_planner::{MovePhase, Plan, Snapshot, View, has_finished, render};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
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

/// An object that is expected to leave.
struct ExpectedEviction {
    id: ObjectId,
    /// The name of its binding.
    binding: Option<String>,
    destination: String,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, name) = (Hub::connect(&args.hub).await?, args.cluster.as_str());
    hub.cluster(name).await?;
    let (before, after, plans) = simulate(&hub, name).await?;
    if !args.dry_run {
        let drain = |taints| Ok(taint::drained(taints));
        taint::edit_taints(&hub, name, false, "cordoned and draining", &drain).await?;
    }
    let (mut evictions, mut stuck) = (BTreeMap::new(), 0);
    let is_placed = |work: &&Arc<Work>| {
        render::cluster_of(work) == name && !work.is_plumbing() && !work.is_retained()
    };
    for work in before.works().filter(is_placed) {
        let Some(id) = work.subjects().pop().filter(|id| !id.is_namespace() && !id.is_crd()) else {
            continue;
        };
        let (children, plan) = (after.children(&id), plans.get(&id));
        let hand_written = work.template_uid().is_none().then_some(work);
        let remaining = children.work_in(name).or(hand_written).map(Arc::as_ref);
        if let Some(remaining) = remaining.filter(|work| !work.metadata.is_deleting()) {
            let (why, is_stuck) = why_it_stays(remaining, plan);
            say(format_args!("{id}: {}", one_line(&why)));
            stuck += usize::from(is_stuck);
            continue;
        }
        let (binding, earlier) = (children.binding(), before.children(&id));
        let is_there_already = |target| {
            earlier.binding().is_some_and(|binding| binding.spec.clusters.contains(target))
        };
        let mut destination = match binding.map_or(&[][..], |binding| &binding.spec.clusters) {
            [] => "after what needs it".into(),
            chosen if let Some(workload) = plan.and_then(|plan| plan.follows.first()) => {
                format!("ahead of {workload}, for {}", shares(chosen))
            }
            chosen if chosen.iter().all(is_there_already) => {
                format!("with no new copy, as it is in {}", shares(chosen))
            }
            chosen => format!("for {}", shares(chosen)),
        };
        if work.spec.preserve_resources_on_deletion == Some(true) {
            destination += " (its policy preserves the old copy, which goes on running unmanaged)";
        }
        if remaining.is_some_and(Work::is_retained) {
            destination += " (the old copy holds data, and stays until `flotilla purge`)";
        }
        let binding = binding.map(|binding| binding.metadata.name().into());
        let eviction = ExpectedEviction { id, binding, destination };
        evictions.insert(work.metadata.name().to_owned(), eviction);
    }
    let count = evictions.len();
    if args.dry_run {
        for ExpectedEviction { id, destination, .. } in evictions.values() {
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

/// Snapshots of the hub before and after it acts on the drain, with its final plans.
async fn simulate(hub: &Hub, name: &str) -> Result<(Snapshot, Snapshot, BTreeMap<ObjectId, Plan>)> {
    let mut reader = hub.reader().await?;
    let (mut before, now) = (reader.snapshot().await?, Timestamp::now());
    let drain = |before: &Snapshot| {
        let mut after = before.clone();
        for cluster in after.clusters.iter_mut().filter(|cluster| cluster.metadata.name() == name) {
            Arc::make_mut(cluster).spec.taints = taint::drained(cluster.spec.taints.clone());
        }
        after.settle(now).map(|plans| (after, plans))
    };
    let (after, plans) = reader.with_kinds(&mut before, drain).await?;
    reader.require_everything("a drain")?;
    Ok((before, after, plans))
}

/// Why a Work stays, and whether it is stuck rather than kept there by its policy.
fn why_it_stays(work: &Work, plan: Option<&Plan>) -> (String, bool) {
    let Some(plan) = plan.filter(|_| work.template_uid().is_some()) else {
        return ("it stays, because no template and policy govern its Work".into(), true);
    };
    let (why, is_stuck) = match (&plan.moving, plan.errors.first(), plan.toleration_ends) {
        _ if render::is_dependency(work) => ("an object that stays needs it".into(), false),
        _ if has_finished(work) => ("it has finished".into(), false),
        _ if let Some(leader) = plan.follows.first() => (format!("it goes with {leader}"), false),
        (Some(moving), ..) if moving.phase == MovePhase::InUse => {
            return (moving.message.clone(), false);
        }
        (Some(moving), ..) if moving.phase != MovePhase::AwaitingReplacement => {
            return (moving.message.clone(), true);
        }
        (_, Some(fault), _) => (fault.to_string(), true),
        (.., Some(end)) => (format!("its policy tolerates a drain until {end}"), false),
        _ if plan.decision.is_none() => {
            (plan.remark.clone().unwrap_or("no policy claims it".into()), true)
        }
        _ => ("its policy tolerates a drain".into(), false),
    };
    (format!("it stays, because {why}"), is_stuck)
}

/// Reports each object when its Work is deleted. `evictions` is keyed by Work name.
async fn follow(
    hub: &Hub,
    cluster: &str,
    mut evictions: BTreeMap<String, ExpectedEviction>,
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
    evictions: &BTreeMap<String, ExpectedEviction>,
) -> Result<String> {
    for ExpectedEviction { id, binding, .. } in evictions.values() {
        let Some(name) = binding else { continue };
        let Some(binding) = hub.binding(id, name).await? else { continue };
        if let Some(settled) = condition::find(&binding.status.conditions, SETTLED) {
            return Ok(format!("{id}: {}", one_line(&settled.message)));
        }
    }
    Ok(format!("{cluster} has yet to confirm that the old copies are gone"))
}
