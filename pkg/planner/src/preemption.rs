//! A workload that finds no room takes that of workloads with a lower priority.
//!
//! ```text
//! its binding names the victims ──▶ their plans lower their shares ──▶ the room shows ──▶ it is placed
//!                └── after 5 minutes without that, the victims get their room back
//! ```
//!
//! Each binding is still written by its own plan alone. A victim is only scaled down, and holds no data.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, keys::annotation};
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Failure, Refusal, capacity};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::{
    Binding, EvictionPermit, MovePhase, View,
    moves::{MovePlanner, Outcome, Statefulness, stands_for_data},
    quota, schedule,
    scheduling_state::{SchedulingState, after, backoff_end, stamp},
};

/// Time for the victims' Pods to end, and for their clusters to report that.
const TIMEOUT_SECONDS: u64 = 300;
/// A rival that turns healthy becomes a candidate, and no event tells of that.
const SEARCH_PERIOD: SignedDuration = SignedDuration::from_secs(60);
/// Bounds the time of one decision. Those with the lowest priority are looked at.
const MAX_CANDIDATES: usize = 256;
const DEPLOYMENT: (&str, &str) = ("apps", "Deployment");

/// The content of a binding's [`annotation::PREEMPTION`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Preemption {
    at: Time,
    /// How many in a row made no room in time.
    failures: u32,
    /// Empty while it waits to try again.
    pub victims: Vec<Victim>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Victim {
    /// Its template's. A name would tell one team of another's workloads.
    uid: String,
    cluster: String,
    /// The most replicas that it may have there.
    keeps: i32,
}

impl Victim {
    pub fn key(&self) -> ObjectId {
        victim_key(&self.uid)
    }
}

/// What bindings are indexed by for a victim. No template has this ID, since it lacks a namespace.
fn victim_key(uid: &str) -> ObjectId {
    ObjectId::new("apps/v1", DEPLOYMENT.1, None, uid)
}

fn uid_of(binding: &Binding) -> &str {
    binding.spec.resource.uid.as_deref().unwrap_or_default()
}

/// The template for which an entry of [`Binding::affected`] stands, if that is a victim's.
pub fn victim_of(view: &dyn View, key: &ObjectId) -> Option<ObjectId> {
    let is_victim = key.group_kind() == DEPLOYMENT && key.namespace.is_none();
    let bindings = is_victim.then(|| view.namespaced_bindings())?;
    bindings.iter().find(|own| uid_of(own) == key.name).map(|own| own.subject())
}

impl Preemption {
    pub fn of(binding: &Binding) -> Option<Self> {
        serde_json::from_str(binding.metadata.annotation(annotation::PREEMPTION)?).ok()
    }

    fn ends_at(&self) -> Timestamp {
        match self.victims.is_empty() {
            true => backoff_end(&self.at, self.failures),
            false => after(&self.at, TIMEOUT_SECONDS),
        }
    }
}

/// What preemption means for one plan.
#[derive(Default)]
pub(crate) struct Effect {
    /// Where a victim may not grow.
    pub clusters: Vec<String>,
    pub remark: Option<String>,
    /// Whether this plan takes replicas from a victim.
    pub is_new: bool,
    pub again_at: Option<Timestamp>,
}

fn priority(binding: &Binding) -> i32 {
    binding.spec.schedule_priority.as_ref().map_or(0, |class| class.priority)
}

/// Lowers a victim's shares to what its preemptors leave it.
pub(crate) fn give_way(
    view: &dyn View,
    binding: &mut Binding,
    statefulness: Statefulness,
    now: Timestamp,
) -> Effect {
    let (key, mut effect) = (victim_key(uid_of(binding)), Effect::default());
    if !binding.divides_by_capacity() || statefulness.has_data() {
        return effect;
    }
    for rival in view.bindings_needing(&key).iter().filter(|rival| !rival.metadata.is_deleting()) {
        let Some(preemption) = Preemption::of(rival).filter(|own| now < own.ends_at()) else {
            continue;
        };
        effect.again_at = effect.again_at.into_iter().chain([preemption.ends_at()]).min();
        for Victim { cluster, keeps, .. } in
            preemption.victims.into_iter().filter(|own| own.uid == key.name)
        {
            if binding.target(&cluster).is_some_and(|target| target.replicas > Some(keeps)) {
                binding.set_share(&cluster, keeps);
                SchedulingState::edit(binding, |state| {
                    state.old_shares.remove(&cluster);
                    state.preempted = true;
                });
                effect.is_new = true;
            }
            // The victim's team may not know of other namespaces.
            let is_near = rival.metadata.namespace == binding.metadata.namespace;
            let name =
                if is_near { rival.subject().to_string() } else { "another workload".into() };
            effect.remark = Some(format!(
                "it keeps {keeps} replicas in {cluster}, to make room for {name}, which has a higher priority"
            ));
            effect.clusters.push(cluster);
        }
    }
    effect
}

/// Chooses one workload's victims.
pub(crate) struct Preemptor<'a> {
    pub view: &'a dyn View,
    pub planner: MovePlanner<'a>,
    pub policy: &'a Policy,
    /// Whether a quota has refused what the workload asks for.
    pub is_over_quota: bool,
}

/// One cluster's share of a workload that could be a victim.
struct Candidate {
    binding: Arc<Binding>,
    cluster: String,
    share: i32,
}

fn lacks_room(outcome: &Outcome) -> bool {
    outcome.decision.failure.as_ref().is_some_and(Failure::lacks_room)
        || outcome.held.as_ref().is_some_and(|held| held.phase == MovePhase::Stranded)
}

impl Preemptor<'_> {
    /// Begins, continues or ends the preemption of a binding whose scheduling had this `outcome`.
    pub fn update(&self, binding: &mut Binding, outcome: &Outcome) -> Effect {
        let (now, old) = (self.planner.now, Preemption::of(binding));
        let is_waiting = lacks_room(outcome) || outcome.held.is_some() || self.is_over_quota;
        let mut again_at = None;
        let new = match old {
            _ if !is_waiting || !self.is_allowed(binding) => None,
            Some(old) if now < old.ends_at() => Some(old),
            Some(old) if !old.victims.is_empty() => Some(Preemption {
                at: stamp(now),
                failures: old.failures.saturating_add(1),
                victims: Vec::new(),
            }),
            old => {
                let may_begin = lacks_room(outcome)
                    && !self.is_over_quota
                    && !matches!(self.planner.permit, EvictionPermit::Paused(_));
                let failures = old.as_ref().map_or(0, |old| old.failures);
                let victims = may_begin.then(|| self.victims(binding, outcome)).flatten();
                again_at = may_begin.then(|| now + SEARCH_PERIOD);
                victims.map(|victims| Preemption { at: stamp(now), failures, victims }).or(old)
            }
        };
        let json = new.as_ref().and_then(|new| serde_json::to_string(new).ok());
        binding.metadata.set_annotation(annotation::PREEMPTION, json.as_deref());
        let Some(new) = new.filter(|new| now < new.ends_at()) else {
            return Effect { again_at, ..Effect::default() };
        };
        let remark = match new.victims.is_empty() {
            true => format!(
                "preempting other workloads made no room for it; it tries again at {}",
                new.ends_at()
            ),
            false => "it waits for the room that workloads of lower priority are giving up".into(),
        };
        Effect { remark: Some(remark), again_at: Some(new.ends_at()), ..Effect::default() }
    }

    fn is_allowed(&self, binding: &Binding) -> bool {
        let forbids = |name: &str| {
            let class = self.view.template(&ObjectId::new(
                "scheduling.k8s.io/v1",
                "PriorityClass",
                None,
                name,
            ));
            class.is_some_and(|class| class.manifest.to_value()["preemptionPolicy"] == "Never")
        };
        binding.metadata.annotation(annotation::PREEMPT) == Some("true")
            && self
                .policy
                .spec
                .schedule_priority
                .as_ref()
                .is_some_and(|own| !forbids(&own.priority_class_name))
    }

    /// The fewest replicas, of the lowest priorities, without which the workload fits. `None` if it never does.
    fn victims(&self, binding: &Binding, outcome: &Outcome) -> Option<Vec<Victim>> {
        let candidates = self.candidates(binding, outcome);
        let fits = |taken: &[i32]| self.fits(binding, &candidates, taken);
        let all = Vec::from_iter(candidates.iter().map(|candidate| candidate.share));
        if all.is_empty() || !fits(&all) {
            return None;
        }
        let mut taken = all[..least(all.len(), |count| fits(&all[..count]))].to_vec();
        // Those with the highest priority are the first to be spared.
        for index in (0..taken.len()).rev() {
            let suffices = |count: usize| {
                fits(&[&taken[..index], &[count as i32], &taken[index + 1..]].concat())
            };
            taken[index] = least(all[index] as usize, suffices) as i32;
        }
        let chosen = candidates.into_iter().zip(taken).filter(|(_, taken)| *taken > 0);
        let victim = |(own, taken): (Candidate, i32)| Victim {
            uid: uid_of(&own.binding).into(),
            cluster: own.cluster,
            keeps: own.share - taken,
        };
        Some(Vec::from_iter(chosen.map(victim))).filter(|victims| !victims.is_empty())
    }

    /// The lowest priority first, and then the youngest.
    fn candidates(&self, binding: &Binding, outcome: &Outcome) -> Vec<Candidate> {
        // Any editor may name any priority class, so only an administrator's policy reaches other namespaces.
        let mut rivals = match self.policy.is_namespaced() {
            true => self.view.bindings_in(binding.metadata.namespace()),
            false => self.view.namespaced_bindings(),
        };
        rivals.retain(|rival| {
            priority(rival) < priority(binding)
                && rival.subject().group_kind() == DEPLOYMENT
                && rival.divides_by_capacity()
                && claim::is_claimed(&rival.metadata)
                && !rival.metadata.is_deleting()
                && schedule::why_skipped(rival).is_none()
        });
        rivals.sort_by_key(|rival| {
            (priority(rival), Reverse(rival.metadata.creation_timestamp.clone()))
        });
        let is_usable = |name: &str| {
            let mut refusals = outcome.decision.refusals.iter();
            refusals.all(|(refused, why)| refused != name || *why == Refusal::NoRoom)
                && self.planner.prefiltered.is_none_or(|names| names.contains(name))
                && self
                    .planner
                    .clusters
                    .iter()
                    .any(|own| own.metadata.name() == name && own.is_ready())
        };
        let shares_of = |rival: Arc<Binding>| {
            let children = self.view.children(&rival.subject());
            let uses_data = |work: &Work| {
                work.holds_data() || work.needs().iter().any(|id| stands_for_data(self.view, id))
            };
            let is_running = |name: &str| {
                children.scaled_by_member().is_none()
                    && children.work_in(name).is_some_and(|work| {
                        work.is_well() && !work.is_suspended() && !uses_data(work)
                    })
            };
            let targets = rival
                .spec
                .clusters
                .iter()
                .filter(|target| is_usable(&target.name) && is_running(&target.name));
            Vec::from_iter(targets.filter_map(|target| {
                let share = target.replicas.filter(|share| *share > 0)?;
                Some(Candidate { binding: rival.clone(), cluster: target.name.clone(), share })
            }))
        };
        rivals.into_iter().flat_map(shares_of).take(MAX_CANDIDATES).collect()
    }

    /// Whether the workload would be placed if each candidate gave up that many replicas.
    fn fits(&self, binding: &Binding, candidates: &[Candidate], taken: &[i32]) -> bool {
        let mut emptier = BTreeMap::<&str, Cluster>::new();
        for (Candidate { binding: rival, cluster: name, .. }, &count) in
            candidates.iter().zip(taken)
        {
            if let Some(&real) =
                self.planner.clusters.iter().find(|own| count > 0 && own.metadata.name() == name)
            {
                let cluster = emptier.entry(name).or_insert_with(|| real.clone());
                capacity::release(cluster, &rival.subject(), &rival.spec, count);
            }
        }
        let clusters = &Vec::from_iter(
            self.planner
                .clusters
                .iter()
                .map(|&real| emptier.get(real.metadata.name()).unwrap_or(real)),
        );
        let mut trial = binding.clone();
        let outcome =
            MovePlanner { clusters, permit: &EvictionPermit::Go, ..self.planner }.place(&mut trial);
        outcome.decision.failure.is_none()
            && outcome.held.is_none()
            && quota::would_admit(self.view, binding, trial)
    }
}

/// The least number up to `most` that `suffices`, given that `most` does.
fn least(most: usize, suffices: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = low.midpoint(high);
        if suffices(middle) { high = middle } else { low = middle + 1 }
    }
    high
}
