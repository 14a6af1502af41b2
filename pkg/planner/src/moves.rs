//! Changing an object's clusters without downtime: eviction for a taint or a failure, failback, and
//! rescheduling after an edit, which skips the first three steps.
//!
//! ```text
//! due ──▶ may it move? ──▶ is there somewhere to go? ──▶ has a permit? ──▶ a task ──▶ the old copy goes
//!               └─────────── Stranded ───┘               Paced, Paused     Awaiting…
//! ```

mod arrival;
mod call_off;
pub mod descheduling;
mod due;
mod failback;
mod pinned;
mod reschedule;
mod state;
pub mod tasks;

use std::{collections::BTreeSet, ops::Deref};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Tenant,
    binding::{BindingSpec, EvictionTask, TargetCluster},
    keys::annotation,
};
use flotilla_scheduler::{Decision, Refusal, Reservations, authorize};
use jiff::Timestamp;

use self::arrival::ReplacementCheck;
pub use self::arrival::advance;
use crate::{
    Binding, Children, View,
    jobs::Progress,
    schedule::MoveRequest,
    scheduling_state::{SchedulingState, stamp},
};

/// Whether a move may begin now.
#[derive(Clone, Debug, PartialEq)]
pub enum EvictionPermit {
    Go,
    Wait,
    /// With the reason.
    Paused(String),
}

/// A move that is due or under way.
#[derive(Clone, Debug, PartialEq)]
pub struct MoveStatus {
    pub phase: MovePhase,
    pub message: String,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MovePhase {
    Stranded,
    Paced,
    Paused,
    AwaitingRemoval,
    AwaitingReplacement,
    AwaitingWorkload,
    Kept,
    InUse,
}

impl MovePhase {
    /// The reason of the binding's Settled condition. Clients match on these.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Stranded => "Stranded",
            Self::Paced => "Paced",
            Self::Paused => "Paused",
            Self::AwaitingRemoval => "AwaitingRemoval",
            Self::AwaitingReplacement => "AwaitingReplacement",
            Self::AwaitingWorkload => "AwaitingWorkload",
            Self::Kept => "Kept",
            Self::InUse => "InUse",
        }
    }
}

/// The state that an object would leave behind if it moved.
#[derive(Clone, Copy, PartialEq)]
pub enum Statefulness {
    Nothing,
    /// Data in other objects that it uses, such as claims.
    UsedData,
    /// Data of its own, so the old copy stays.
    Data,
    /// As `Data`, and each replica's part is deleted with that replica.
    DataPerReplica,
    /// It is a Namespace or a CRD.
    OtherObjects,
}

impl Statefulness {
    pub(crate) fn has_data(self) -> bool {
        self == Self::UsedData || self.is_retained()
    }

    fn is_retained(self) -> bool {
        matches!(self, Self::Data | Self::DataPerReplica)
    }
}

/// Whether an object that a workload uses holds data. A claim counts even if only the member has it.
pub(crate) fn stands_for_data(view: &dyn View, id: &ObjectId) -> bool {
    match id.group_kind() {
        ("", kind) => kind == "PersistentVolumeClaim" || kind == "PersistentVolume",
        _ => {
            view.children(id).holds_data()
                || view.template(id).is_some_and(|other| {
                    view.interpreter(&other.api_version, &other.kind)
                        .is_stateful(&other.manifest.to_value())
                })
        }
    }
}

/// The scheduling decision, any move that is held back, and when to requeue.
#[derive(Default)]
pub struct Outcome {
    pub decision: Decision,
    /// A move that is due, and has not begun.
    pub held: Option<MoveStatus>,
    pub toleration_ends: Option<Timestamp>,
    pub again_at: Option<Timestamp>,
    /// Which replicas this decision took from a cluster that cannot schedule them.
    pub descheduled: Option<String>,
}

/// A binding as a move would leave it.
struct ProposedMove {
    binding: Binding,
    decision: Decision,
}

/// `clusters` are sorted by name.
pub(crate) fn find<'a>(
    clusters: &'a [impl Deref<Target = Cluster>],
    name: &str,
) -> Option<&'a Cluster> {
    let index = clusters.binary_search_by_key(&name, |cluster| cluster.metadata.name());
    index.ok().map(|index| &*clusters[index])
}

/// Whether a cluster has a NoExecute taint that the binding no longer tolerates.
pub fn is_evicted(clusters: &[&Cluster], name: &str, spec: &BindingSpec, now: Timestamp) -> bool {
    let eviction = find(clusters, name).and_then(|cluster| due::eviction(cluster, spec, now));
    eviction.is_some_and(|(end, _)| end <= now)
}

/// Chooses one binding's clusters, and begins or cancels its moves.
#[derive(Clone, Copy)]
pub struct MovePlanner<'a> {
    pub children: &'a Children,
    /// Sorted by name.
    pub clusters: &'a [&'a Cluster],
    /// The only clusters that matter to the object, if that is known. See [`View::prefilter`].
    pub prefiltered: Option<&'a BTreeSet<String>>,
    /// The Tenant to whose clusters the object is confined.
    pub tenant: Option<&'a Tenant>,
    pub reservations: &'a Reservations,
    pub statefulness: Statefulness,
    pub progress: Progress,
    /// Whether a policy that divides replicas must give it to one cluster whole.
    pub is_indivisible: bool,
    /// Whether a FederatedHPA scales it, so that some more replicas are better than none.
    pub is_autoscaled: bool,
    /// The clusters in which it is making room for a workload of higher priority.
    pub preempted: &'a [String],
    pub permit: &'a EvictionPermit,
    pub now: Timestamp,
}

impl MovePlanner<'_> {
    /// Chooses the binding's clusters, and begins whatever move is due.
    pub fn place(&self, binding: &mut Binding) -> Outcome {
        if self.progress != Progress::None {
            return self.pin(binding);
        }
        let before = binding.clone();
        // These tasks' clusters are healthy, so the scheduler may choose them again at once.
        binding.spec.graceful_eviction_tasks.retain(|task| task.reason != tasks::BY_RESCHEDULING);
        let mut outcome = self.choose(binding);
        self.hand_over(&before, binding, &mut outcome);
        outcome
    }

    fn choose(&self, binding: &mut Binding) -> Outcome {
        let recheck = self.call_off(binding);
        let due = self.due(binding);
        let immovable = self.why_immovable(binding);
        let mut outcome = Outcome {
            toleration_ends: due.toleration_ends.filter(|_| immovable.is_none()),
            again_at: [recheck, due.toleration_ends, due.timeout_at].into_iter().flatten().min(),
            ..Outcome::default()
        };
        let Some(first) = due.tasks.first().cloned() else {
            outcome.decision = self.schedule(binding, MoveRequest::None);
            if immovable.is_none() {
                self.fail_back(binding, &mut outcome);
                self.deschedule(binding, &mut outcome);
            }
            return outcome;
        };
        let cause = first.message.unwrap_or_default();
        let stranded = |why| MoveStatus {
            phase: MovePhase::Stranded,
            message: format!("it stays in {} although {cause}, because {why}", first.from_cluster),
        };
        let evicted = immovable.map_or_else(|| self.try_eviction(binding, due.tasks), Err);
        let what = format!("it is to leave {}, as {cause}", first.from_cluster);
        match evicted.map_err(stranded).and_then(|trial| self.begin(binding, trial, &what)) {
            Ok(decision) => outcome.decision = decision,
            Err(held) => {
                outcome.decision = self.schedule(binding, MoveRequest::None);
                // The old copy still serves, and a failback that does not work is cancelled.
                let is_on_trial = first.reason == tasks::BY_FAILURE
                    && tasks::is_returning_to(&binding.spec, &first.from_cluster);
                outcome.held =
                    (binding.is_placed_in(&first.from_cluster) && !is_on_trial).then_some(held);
            }
        }
        outcome
    }

    fn cluster(&self, name: &str) -> Option<&Cluster> {
        find(self.clusters, name).filter(|cluster| !cluster.is_leaving())
    }

    /// Whether a member's autoscaler has scaled its copy to zero, and needs it to scale up again.
    fn is_idle(&self, binding: &Binding, name: &str) -> bool {
        let report = self.children.work_in(name).and_then(|work| work.manifest_statuses().first());
        binding.is_idle_in(name)
            || (binding.divides() && report.is_some_and(|own| own.retained_replicas == Some(0)))
    }

    /// Why the object may not be in a member, whatever its policy says.
    pub(crate) fn why_forbidden(&self, name: &str) -> Option<Refusal> {
        authorize(&self.children.id, self.tenant, self.cluster(name)?).err()
    }

    /// Why the object is never moved automatically, if there is a reason.
    fn why_immovable(&self, binding: &Binding) -> Option<String> {
        let key = annotation::MOVE_STATEFUL;
        if self.statefulness.has_data() && binding.metadata.annotation(key) != Some("true") {
            return Some(format!("it holds data, and its policy lacks the annotation {key}=true"));
        }
        (self.statefulness == Statefulness::OtherObjects)
            .then(|| "other objects may depend on it".into())
    }

    fn trial(&self, binding: &Binding, move_request: MoveRequest) -> ProposedMove {
        let mut binding = binding.clone();
        let decision = self.schedule(&mut binding, move_request);
        ProposedMove { binding, decision }
    }

    fn try_eviction(
        &self,
        binding: &Binding,
        mut tasks: Vec<EvictionTask>,
    ) -> Result<ProposedMove, String> {
        let leaving = Vec::from_iter(tasks.iter().map(|task| task.from_cluster.clone()));
        let mut trial = self.trial(binding, MoveRequest::Leave(&leaving));
        // A failing copy is better than none, so some cluster must take over its share.
        let must_gain = tasks.iter().all(|task| task.reason == tasks::BY_FAILURE);
        let takes_it = |new: &TargetCluster| {
            self.cluster(&new.name).is_some_and(Cluster::is_ready)
                && (!must_gain || binding.would_gain(new))
        };
        if trial.decision.failure.is_some() || !trial.decision.clusters.iter().any(takes_it) {
            return Err("no other cluster can take it".into());
        }
        let keeper = match binding.spec.preserve_resources_on_deletion {
            Some(true) => Some("preserveResourcesOnDeletion"),
            _ => self.statefulness.is_retained().then_some("its data"),
        };
        if let Some(keeper) = keeper.filter(|_| tasks.iter().any(tasks::is_direct)) {
            return Err(format!("{keeper} would leave it running, which Directly forbids"));
        }
        for task in &mut tasks {
            let status = self.children.reflected(&task.from_cluster);
            task.preserved_label_state =
                state::extract(due::rules_for(task, &binding.spec), status)?;
        }
        trial.binding.spec.graceful_eviction_tasks.extend(tasks);
        let why = format!("it cannot stay there without {}", leaving.join(", "));
        self.keep_dropped(binding, &mut trial, tasks::BY_REGROUPING, &why);
        SchedulingState::edit(&mut trial.binding, |state| {
            state.unhealthy_since.retain(|name, _| !leaving.contains(name));
            state.displaced_from.extend(leaving);
        });
        Ok(trial)
    }

    /// Adds an eviction task for each other copy that a trial drops. Returns their clusters.
    fn keep_dropped(
        &self,
        binding: &Binding,
        trial: &mut ProposedMove,
        reason: &str,
        why: &str,
    ) -> Vec<String> {
        let mut dropped = Vec::from_iter(binding.chosen().cloned());
        dropped.retain(|name| {
            self.children.work_in(name).is_some()
                && !trial.binding.occupies(name)
                && !self.is_idle(binding, name)
        });
        let tasks =
            dropped.iter().map(|name| self.task(binding, name, reason, "flotilla", why.into()));
        trial.binding.spec.graceful_eviction_tasks.extend(tasks);
        dropped
    }

    /// Applies a trial to the binding, if the eviction permit allows it.
    fn begin(
        &self,
        binding: &mut Binding,
        mut trial: ProposedMove,
        what: &str,
    ) -> Result<Decision, MoveStatus> {
        let (phase, why) = match self.permit {
            EvictionPermit::Wait => (MovePhase::Paced, "it waits for its turn".into()),
            EvictionPermit::Paused(why) => {
                (MovePhase::Paused, format!("moves are paused while {why}"))
            }
            EvictionPermit::Go => {
                let is_first = !tasks::is_under_way(&binding.spec);
                let group = SchedulingState::of(binding).group;
                SchedulingState::edit(&mut trial.binding, |state| {
                    state.may_return_since = None;
                    if is_first {
                        state.former_group = group;
                    }
                });
                *binding = trial.binding;
                return Ok(trial.decision);
            }
        };
        Err(MoveStatus { phase, message: format!("{what}; {why}") })
    }

    /// An eviction task, starting now, for one of the binding's clusters.
    fn task(
        &self,
        binding: &Binding,
        from: &str,
        reason: &str,
        producer: &str,
        message: String,
    ) -> EvictionTask {
        EvictionTask {
            from_cluster: from.into(),
            replicas: binding.target(from).and_then(|target| target.replicas),
            purge_mode: Some(Default::default()),
            reason: reason.into(),
            message: Some(message),
            producer: producer.into(),
            creation_timestamp: Some(stamp(self.now)),
            clusters_before_failover: binding.chosen().cloned().collect(),
            ..EvictionTask::default()
        }
    }
}
