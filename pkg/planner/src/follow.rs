//! Placing a route, an autoscaler or a disruption budget where its workloads are.
//!
//! Its binding has the workloads' clusters. Its copy comes to one of them once the workloads are
//! healthy there. Its Works name the workloads as prerequisites, so it leaves a cluster first.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, binding::TargetCluster, keys::annotation};
use flotilla_interpreter::links::{is_follower, may_be_workload};
use flotilla_policy::Policy;
use flotilla_scheduler::{Decision, Refusal, ShareReason, Trigger, still_members};
use jiff::Timestamp;

use crate::{
    Binding, Children, NotLoaded, Template, View, links,
    moves::{self, tasks},
    render::{self, cluster_of},
    schedule,
    scheduling_state::SchedulingState,
};

/// Where a follower's copies should be.
#[derive(Default)]
pub(crate) struct Following {
    pub workloads: Vec<ObjectId>,
    pub decision: Decision,
    /// The chosen clusters that are to get no copy yet, each with a workload that is not healthy there.
    pub awaited: BTreeMap<String, ObjectId>,
    /// The clusters that are no longer chosen and keep their copy for now, each with a workload there.
    pub lingering: BTreeMap<String, ObjectId>,
    /// For each cluster, the workloads that must stay there for as long as the copy does.
    pub prerequisites: BTreeMap<String, BTreeSet<ObjectId>>,
}

/// False for a follower that Karmada or an earlier release placed on its own. It stays where it is
/// until its placement changes, or it is rebalanced.
pub(crate) fn may_follow(children: &Children) -> bool {
    let is_placed = |work: &Work| !work.is_withdrawn() && !render::is_dependency(work);
    let has_followed = |work: &Work| work.prerequisites().iter().any(may_be_workload);
    let mut works = children.works.iter();
    children.binding().is_some_and(|binding| binding.workloads().is_some())
        || !works.clone().any(|work| is_placed(work))
        || works.any(|work| has_followed(work))
}

/// Chooses a follower's clusters. `None` leaves the choice to the scheduler.
pub(crate) fn place(
    view: &dyn View,
    template: &Template,
    policy: &Policy,
    children: &Children,
    binding: &mut Binding,
    clusters: &[&Cluster],
    now: Timestamp,
) -> Result<Option<Following>, NotLoaded> {
    let is_routine = || schedule::trigger(binding) == Trigger::Routine;
    if !is_follower(&children.id) || (is_routine() && !may_follow(children)) {
        return Ok(None);
    }
    let workloads = links::workloads_of(view, template, policy)?;
    let (found, former) = (workloads.all(), binding.workloads().unwrap_or_default());
    // A workload that is deleted may be on its way back, so its route neither spreads nor goes.
    let is_dangling = found.is_empty() && !workloads.has_others && is_routine();
    let followed = if is_dangling { former } else { found };
    let listed = serde_json::to_string(&followed).ok();
    binding.metadata.set_annotation(annotation::FOLLOWS, listed.as_deref());
    if followed.is_empty() {
        return Ok(None);
    }
    let backends = workloads.backends.iter().map(|ids| ids.iter().map(|id| view.children(id)));
    let backends = Vec::from_iter(backends.map(Iterator::collect));
    let follower = Follower { children, backends, clusters, now };
    let decision = follower.decide(binding, &followed);
    schedule::record(binding, &decision);
    Ok(Some(follower.copies(binding, decision, followed)))
}

struct Follower<'a> {
    children: &'a Children,
    /// See [`links::Workloads::backends`].
    backends: Vec<Vec<Children>>,
    clusters: &'a [&'a Cluster],
    now: Timestamp,
}

impl Follower<'_> {
    fn decide(&self, binding: &Binding, followed: &[ObjectId]) -> Decision {
        let wanted = self.wanted().unwrap_or_else(|| {
            let mut kept = still_members(&binding.spec.clusters, self.clusters);
            kept.retain(|target| {
                !self.backends.is_empty()
                    || !moves::is_evicted(self.clusters, &target.name, &binding.spec, self.now)
            });
            kept.into_iter().map(|target| target.name).collect()
        });
        let leaders = Vec::from_iter(followed.iter().map(ToString::to_string)).join(" and ");
        let (mut decision, resource) = (Decision::default(), &binding.spec.resource);
        for cluster in self.clusters {
            let name = cluster.metadata.name();
            let refusal = if !wanted.contains(name) {
                Refusal::Without(leaders.clone())
            } else if !binding.is_placed_in(name)
                && !cluster.serves(&resource.api_version, &resource.kind)
            {
                Refusal::MissingApi
            } else {
                decision.clusters.push(TargetCluster { name: name.into(), replicas: None });
                decision.note(name, ShareReason::Follows(leaders.clone()));
                continue;
            };
            decision.refusals.push((name.into(), refusal));
        }
        decision
    }

    /// The clusters that are to serve every backend or, if there is none, those that serve any.
    /// `None` while no workload has a cluster.
    fn wanted(&self) -> Option<BTreeSet<String>> {
        let serving = |backend: &Vec<Children>| {
            let bindings = backend.iter().filter_map(Children::binding);
            BTreeSet::from_iter(bindings.flat_map(Binding::serving).cloned())
        };
        let sets = Vec::from_iter(self.backends.iter().map(serving).filter(|set| !set.is_empty()));
        let common = sets.iter().cloned().reduce(|one, other| &one & &other)?;
        Some(if common.is_empty() { sets.into_iter().flatten().collect() } else { common })
    }

    fn copies(&self, binding: &Binding, decision: Decision, workloads: Vec<ObjectId>) -> Following {
        let mut following = Following { decision, ..Following::default() };
        for name in binding.chosen() {
            let is_there =
                |workload: &&Children| workload.binding().is_some_and(|own| own.serves_in(name));
            if live_work(self.children, name).is_none() {
                let awaited = match self.backends.is_empty() {
                    true => workloads.first(),
                    false => self.unready_in(name),
                };
                following.awaited.extend(awaited.map(|id| (name.clone(), id.clone())));
            }
            let there = self.present_in(name).filter(is_there).map(|workload| workload.id.clone());
            following.prerequisites.insert(name.clone(), there.collect());
        }
        for old in &self.children.works {
            let name = cluster_of(old);
            if old.is_withdrawn() || binding.is_placed_in(name) {
                continue;
            }
            if let Some(workload) = self.keeper_of(old, binding) {
                following.lingering.insert(name.into(), workload.clone());
                let there = self.present_in(name).map(|workload| workload.id.clone());
                following.prerequisites.insert(name.into(), there.collect());
            }
        }
        Following { workloads, ..following }
    }

    fn present_in(&self, cluster: &str) -> impl Iterator<Item = &Children> {
        self.backends.iter().flatten().filter(|workload| live_work(workload, cluster).is_some())
    }

    /// A workload of a backend that is meant for the cluster, and that nothing there serves yet.
    fn unready_in(&self, cluster: &str) -> Option<&ObjectId> {
        let is_meant = |workload: &&Children| {
            workload
                .binding()
                .is_none_or(|own| own.spec.clusters.is_empty() || own.serves_in(cluster))
        };
        let is_ready =
            |workload: &Children| live_work(workload, cluster).is_some_and(Work::is_well);
        self.backends.iter().find_map(|backend| {
            let mut meant = backend.iter().filter(is_meant);
            let first = meant.clone().next()?;
            (!meant.any(is_ready)).then_some(&first.id)
        })
    }

    /// The workload for whose sake a copy stays in a cluster that is no longer chosen: its own move
    /// is not over, or no other cluster takes its requests yet.
    fn keeper_of(&self, old: &Work, binding: &Binding) -> Option<&ObjectId> {
        let cluster = cluster_of(old);
        let bindings = || self.present_in(cluster).filter_map(Children::binding);
        let must_go_first =
            bindings().any(|own| tasks::to_clear(&own.spec, self.now).any(|name| name == cluster));
        let is_moving = bindings().any(|own| {
            tasks::keeps(&own.spec, cluster)
                || SchedulingState::of(own).old_shares.contains_key(cluster)
        });
        let has_taken_over = |new: &&Cluster| {
            let name = new.metadata.name();
            let works = |work: &Work| match old.was_never_healthy() {
                true => work.applied_condition().is_some_and(|applied| applied.holds()),
                false => work.is_well(),
            };
            new.is_ready()
                && binding.is_placed_in(name)
                && live_work(self.children, name).is_some_and(works)
        };
        let is_served = |backend: &Vec<Children>| {
            let is_needed = |workload: &Children| old.prerequisites().contains(&workload.id);
            !backend.iter().any(is_needed)
                || backend.iter().any(|workload| live_work(workload, cluster).is_some())
        };
        let stays = !must_go_first
            && self.backends.iter().all(is_served)
            && (is_moving
                || (!binding.spec.clusters.is_empty()
                    && !self.clusters.iter().any(has_taken_over)));
        self.present_in(cluster).next().filter(|_| stays).map(|workload| &workload.id)
    }
}

fn live_work<'a>(children: &'a Children, cluster: &str) -> Option<&'a Work> {
    children.work_in(cluster).map(AsRef::as_ref).filter(|work| !work.is_withdrawn())
}
