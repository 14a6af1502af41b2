//! All that is decided about one template at one time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{Cluster, MetaExt, ObjectId, binding::EvictionTask, keys::annotation};
use flotilla_interpreter::{
    Demand, Interpreter, data,
    jobs::{is_indivisible, is_job},
    pod,
};
use flotilla_policy::{Override, Policy, claim, overrides::Secrets};
use flotilla_scheduler::{Decision, Ledger, Occasion, still_members};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Binding, Changes, Fault, NotLoaded, Template, Trail, View, bind,
    dependencies::{Closure, Halt, Reference, Walk, refers_to},
    dependents,
    jobs::Progress,
    moves::{self, Cargo, Mover, Moving, Pace, Stage, tasks},
    render::{self, Renderer},
    schedule, usage,
    works::Dispatch,
};

/// An object that is not a dependency yet wakes nothing when it is shared.
const SHARING_POLL: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Turn {
    /// What the binding should be, if there should be one.
    pub binding: Option<Binding>,
    pub works: Changes,
    /// Present if the hub's own scheduler chose the clusters.
    pub decision: Option<Decision>,
    /// Why it did not, or why a policy's present rules have no effect yet.
    pub remark: Option<String>,
    pub faults: Vec<Fault>,
    /// Present under `propagateDeps`.
    pub dependencies: Option<Closure>,
    /// What the objects that need this one disagree on.
    pub dispute: Option<String>,
    /// The other members of its workload groups, if it moved.
    pub peers: Vec<ObjectId>,
    pub moving: Option<Moving>,
    /// The evictions that this turn began, even if they are already over.
    pub begun: Vec<EvictionTask>,
    /// The clusters that are no longer chosen, each as the decision saw it.
    pub dropped: BTreeMap<String, Option<Arc<Cluster>>>,
    /// When a taint that it bears for now will evict it.
    pub toleration_ends: Option<Timestamp>,
    /// When time alone will change the answer.
    pub again_at: Option<Timestamp>,
}

/// `template` bears the marks of its [`Claim`](crate::Claim), and `policy` is that claim's. The
/// decision is entered in `ledger`, which is not locked while a script runs.
pub fn turn(
    view: &dyn View,
    template: &Template,
    policy: Option<&Policy>,
    trail: &Trail,
    ledger: &Mutex<Ledger>,
    pace: &Pace,
    now: Timestamp,
) -> Result<Turn, NotLoaded> {
    if template.is_migrating() {
        return Ok(Turn {
            binding: trail.binding().cloned(),
            works: Changes::keeping(view, trail),
            remark: Some("`flotilla migrate` holds it; run that again to finish".into()),
            ..Turn::default()
        });
    }
    let interpreter = view.interpreter(&template.api_version, &template.kind);
    let parents = dependents::of(view, template);
    let clusters = view.clusters();
    let manifest = template.manifest.to_value();
    let references = usage::references(&interpreter, &manifest);
    let overrides = view.overrides_over(template.metadata.namespace());
    let secrets = render::secrets(view, &overrides)?;
    Inputs {
        view,
        template,
        manifest,
        references,
        overrides,
        secrets,
        trail,
        interpreter,
        parents,
        clusters,
        ledger,
        pace,
        now,
    }
    .decide(policy)
}

struct Inputs<'a> {
    view: &'a dyn View,
    template: &'a Template,
    manifest: Value,
    /// The objects that the template names.
    references: Vec<ObjectId>,
    overrides: Vec<Arc<Override>>,
    secrets: Secrets,
    trail: &'a Trail,
    interpreter: Interpreter,
    /// The bindings that need the template.
    parents: Vec<Arc<Binding>>,
    clusters: Vec<Arc<Cluster>>,
    ledger: &'a Mutex<Ledger>,
    pace: &'a Pace,
    now: Timestamp,
}

impl Inputs<'_> {
    fn decide(&self, policy: Option<&Policy>) -> Result<Turn, NotLoaded> {
        let mut turn = Turn::default();
        let mut in_force = None;
        if self.template.metadata.annotation(annotation::DORMANT).is_some() {
            turn.remark = Some("the policy is Lazy, and waits for the object's next edit".into());
        } else if let Some(policy) = policy {
            match bind::preconditions(self.view, policy)? {
                Ok(priority) => in_force = Some((policy, priority)),
                Err(fault) => turn.faults.push(fault),
            }
        }
        let is_governed = in_force.is_some();
        let old = self.trail.binding();
        if old.is_none() && !is_governed && self.parents.is_empty() {
            self.dispatch(None, false, BTreeMap::new(), &mut turn);
            return Ok(turn);
        }

        let fresh = || bind::fresh(self.view, &self.trail.id, self.trail.placed(&self.interpreter));
        let mut binding = old.cloned().unwrap_or_else(fresh);
        if is_governed || !self.parents.is_empty() {
            bind::attach(&mut binding, self.template);
        }
        dependents::serve(&mut binding, &self.parents);
        let outcome = match in_force {
            Some((policy, priority)) => {
                bind::govern(&mut binding, self.template, policy, priority);
                self.place(&mut binding, policy, &mut turn)
            }
            None => {
                self.leave(&mut binding, &mut turn);
                Ok(())
            }
        };
        let claimant = policy.filter(|_| binding.has_placement());
        claim::set(&mut binding.metadata, claimant);
        match outcome.and_then(|()| self.prerequisites(&binding, &turn)) {
            Ok(after) => self.dispatch(Some(&mut binding), is_governed, after, &mut turn),
            Err(Halt::NotLoaded(kind)) => return Err(kind),
            Err(Halt::Fault(fault)) => {
                turn.faults.push(fault);
                turn.works = Changes::keeping(self.view, self.trail);
            }
        }
        let is_edited = is_governed || !self.parents.is_empty();
        if is_edited && (old != Some(&binding) || turn.works.edit_a_manifest()) {
            let version = self.template.metadata.resource_version.clone();
            binding.spec.resource.resource_version = version;
        }
        for target in old.iter().flat_map(|old| &old.spec.clusters) {
            if !binding.is_placed_in(&target.name) {
                let seen = self.clusters.iter().find(|it| it.metadata.name() == target.name);
                turn.dropped.insert(target.name.clone(), seen.cloned());
            }
        }
        turn.binding = Some(binding);
        Ok(turn)
    }

    fn members(&self) -> Vec<&Cluster> {
        self.clusters.iter().map(Arc::as_ref).collect()
    }

    /// Without a policy in force, a binding keeps its clusters while they last.
    fn leave(&self, binding: &mut Binding, turn: &mut Turn) {
        binding.spec.clusters = still_members(&binding.spec.clusters, &self.members());
        if !self.parents.is_empty() {
            let was_preserved = binding.spec.preserve_resources_on_deletion == Some(true);
            turn.dispute = dependents::inherit(binding, &self.parents);
            // The copies that an earlier policy placed keep the protection that it gave them.
            if was_preserved && binding.has_placement() {
                binding.spec.preserve_resources_on_deletion = Some(true);
            }
        }
    }

    fn place(&self, binding: &mut Binding, policy: &Policy, turn: &mut Turn) -> Result<(), Halt> {
        let mut demand =
            self.interpreter.demand(&self.manifest).map_err(|error| Halt::Fault(error.into()))?;
        if binding.spec.propagate_deps {
            let refusal = |reference: &Reference| reference.refusal(policy);
            let walk = Walk { view: self.view, culprit: policy.to_string(), refusal: &refusal };
            turn.dependencies = Some(walk.run(self.template)?);
        }
        let listed = turn.dependencies.as_ref().map(|it| &it.listed).filter(|it| !it.is_empty());
        let listed = listed.and_then(|listed| serde_json::to_string(listed).ok());
        binding.metadata.set_annotation(annotation::DEPENDENCIES, listed.as_deref());
        let is_routine = schedule::occasion(binding) == Occasion::Routine;
        // Learning that a kind has replicas is no wish to take a whole copy out of some cluster.
        if is_routine
            && !self.interpreter.has_scripts()
            && demand.replicas.is_some()
            && binding.has_whole_copies_to_divide()
        {
            demand = Demand::default();
            turn.remark = Some("it was placed whole, and is divided at the next rebalance".into());
        }
        bind::describe(&mut binding.spec, self.template, demand);
        if binding.spec.placement != Some(policy.spec.placement.clone().unwrap_or_default()) {
            turn.remark = Some(
                "the policy is Lazy: its new placement waits for the object's next edit".into(),
            );
        }

        let (cargo, progress) =
            (self.cargo(turn), Progress::of(self.template, self.trail, binding));
        if progress == Progress::Finished {
            turn.remark = Some("it has finished, so it is never placed or moved again".into());
        }
        // A member cannot change the completions of the Job that it has.
        let is_whole_job = is_job(&self.trail.id)
            && binding.spec.clusters.len() == 1
            && self.trail.works.iter().any(|work| !work.manifest_statuses().is_empty());
        let is_indivisible = is_whole_job || is_indivisible(&self.manifest);
        let (id, started) = (&self.trail.id, |cluster: &str| self.trail.started(cluster));
        let containers = pod::container_resources(&self.manifest);
        let mut ledger = self.ledger.lock();
        ledger.set_containers(id, containers);
        if let Some(why) = schedule::abstention(binding) {
            turn.remark = Some(why);
        } else {
            // An earlier decision that was never stored must not count against this one.
            ledger.promise(id, self.trail.binding().map(|stored| &stored.spec), started);
            let Self { trail, pace, now, .. } = *self;
            let clusters = &self.members();
            let mover = Mover {
                trail,
                clusters,
                ledger: &ledger,
                cargo,
                progress,
                is_indivisible,
                pace,
                now,
            };
            let placed = mover.place(binding);
            (turn.decision, turn.moving) = (Some(placed.decision), placed.held);
            let stored = trail.binding().map_or(&[][..], |it| &it.spec.graceful_eviction_tasks);
            turn.begun.clone_from(&binding.spec.graceful_eviction_tasks);
            turn.begun
                .retain(|task| !stored.contains(task) && task.reason != tasks::BY_RESCHEDULING);
            (turn.again_at, turn.toleration_ends) = (placed.again_at, placed.toleration_ends);
        }
        if turn.dependencies.as_ref().is_some_and(Closure::awaits_sharing) {
            turn.again_at = turn.again_at.into_iter().chain([self.now + SHARING_POLL]).min();
        }
        turn.peers = ledger.record(id, Some(&binding.spec), started);
        Ok(())
    }

    fn cargo(&self, turn: &Turn) -> Cargo {
        let holds_data = |trail: &Trail| trail.works.iter().any(|work| work.holds_data());
        let stands_for_data = |id: &ObjectId| {
            let is_stateful = |other: Arc<Template>| {
                let interpreter = self.view.interpreter(&other.api_version, &other.kind);
                interpreter.is_stateful(&other.manifest.to_value())
            };
            match id.group_kind() {
                // A claim counts even if only the member has it.
                ("", kind) => kind == "PersistentVolumeClaim" || kind == "PersistentVolume",
                _ => {
                    holds_data(&self.view.trail(id))
                        || self.view.template(id).is_some_and(is_stateful)
                }
            }
        };
        let needed = turn.dependencies.iter().flat_map(|closure| &closure.found);
        if self.trail.id.is_namespace() || self.trail.id.is_crd() {
            Cargo::OtherObjects
        } else if data::is_lost_on_scale_down(&self.manifest) {
            Cargo::DataPerReplica
        } else if self.interpreter.is_stateful(&self.manifest) || holds_data(self.trail) {
            Cargo::Data
        } else if needed.chain(&self.references).any(stands_for_data) {
            Cargo::UsedData
        } else {
            Cargo::Nothing
        }
    }

    /// For each cluster, those of the template's own dependencies that are sent there.
    fn prerequisites(
        &self,
        binding: &Binding,
        turn: &Turn,
    ) -> Result<BTreeMap<String, BTreeSet<ObjectId>>, Halt> {
        let mut after = BTreeMap::<_, BTreeSet<_>>::new();
        if let Some(own) = turn.dependencies.as_ref().filter(|it| !it.direct.is_empty()) {
            after.extend(
                binding.spec.clusters.iter().map(|it| (it.name.clone(), own.direct.clone())),
            );
        }
        let lists: Vec<_> = self.parents.iter().map(|parent| parent.dependencies()).collect();
        let Some(first) = self.parents.first() else { return Ok(after) };
        let refusal = |it: &Reference| {
            (!lists.iter().any(|listed| listed.contains(it.dependency)))
                .then_some("it is not listed")
        };
        let culprit = format!("propagateDeps of {}", first.subject());
        let direct =
            Walk { view: self.view, culprit, refusal: &refusal }.run(self.template)?.direct;
        for next in direct.iter().filter_map(|id| self.view.template(id)) {
            let senders = self.parents.iter().zip(&lists);
            let senders =
                senders.filter(|(_, listed)| listed.iter().any(|it| refers_to(it, &next)));
            for target in senders.flat_map(|(parent, _)| parent.occupied()) {
                after.entry(target.name).or_default().insert(next.id());
            }
        }
        Ok(after)
    }

    fn dispatch(
        &self,
        binding: Option<&mut Binding>,
        is_governed: bool,
        prerequisites: BTreeMap<String, BTreeSet<ObjectId>>,
        turn: &mut Turn,
    ) {
        let Self { view, template, trail, interpreter, clusters, overrides, secrets, now, .. } =
            self;
        let renderer = Renderer { template, interpreter, overrides, secrets };
        let dispatch = Dispatch {
            view: *view,
            trail,
            clusters,
            renderer,
            is_governed,
            prerequisites,
            references: &self.references,
            parents: &self.parents,
            users: usage::users(*view, template, trail, binding.as_deref()),
            progress: binding
                .as_deref()
                .map_or(Progress::None, |binding| Progress::of(template, trail, binding)),
            now: *now,
        };
        let (mut works, mut faults) = dispatch.changes(binding.as_deref());
        if let Some(binding) = binding.filter(|binding| binding.is_moving()) {
            let is_delivered = works.writes.is_empty()
                && faults.is_empty()
                && turn.decision.as_ref().is_some_and(|decision| decision.failure.is_none());
            let waiting = moves::advance(binding, trail, &self.members(), is_delivered, *now);
            let next = tasks::next_change(&binding.spec, *now);
            turn.again_at = next.into_iter().chain(turn.again_at).min();
            turn.moving = turn.moving.take().or(waiting);
            (works, faults) = dispatch.changes(Some(binding));
        }
        let in_use = dispatch.users.first_key_value().filter(|_| is_governed);
        turn.moving = turn.moving.take().or(in_use.map(|(cluster, user)| Moving {
            stage: Stage::InUse,
            message: format!("it stays in {cluster} for as long as {user} relies on it there"),
        }));
        turn.works = works;
        turn.faults.extend(faults);
    }
}
