//! Planning one template's binding and Works.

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
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Decision, Reservations, Trigger, still_members};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Binding, Children, NotLoaded, RenderError, Template, View, WorkChanges, bind,
    dependencies::{DependencyClosure, DependencyWalk, Reference, WalkError, refers_to},
    dependents,
    jobs::Progress,
    moves::{self, EvictionPermit, MovePhase, MovePlanner, MoveStatus, Statefulness, tasks},
    render::{self, Renderer},
    schedule, usage,
    works::Dispatch,
};

/// Sharing an object that is not yet a dependency enqueues nothing, so the planner polls.
const SHARING_POLL: SignedDuration = SignedDuration::from_secs(10);

/// The desired binding and Works of one template.
#[derive(Default)]
pub struct Plan {
    /// What the binding should be, if there should be one.
    pub binding: Option<Binding>,
    pub works: WorkChanges,
    /// Present if the hub's own scheduler chose the clusters.
    pub decision: Option<Decision>,
    /// Why the scheduler did not choose, or why a policy's current rules have no effect yet.
    pub remark: Option<String>,
    pub errors: Vec<RenderError>,
    /// Present under `propagateDeps`.
    pub dependencies: Option<DependencyClosure>,
    /// What the objects that need this one disagree on.
    pub dispute: Option<String>,
    /// The other members of its workload groups, if it moved.
    pub peers: Vec<ObjectId>,
    pub moving: Option<MoveStatus>,
    /// The evictions that this plan began, even if they are already over.
    pub begun: Vec<EvictionTask>,
    /// The clusters that are no longer chosen, each as the decision saw it.
    pub dropped: BTreeMap<String, Option<Arc<Cluster>>>,
    /// When a toleration expires and its taint evicts the template.
    pub toleration_ends: Option<Timestamp>,
    /// When to requeue, because time alone will change the plan.
    pub again_at: Option<Timestamp>,
}

/// `template` has the metadata of its [`Claim`](crate::Claim), and `policy` is that claim's. The
/// decision is recorded in `reservations`, which is not locked while a script runs.
pub fn plan(
    view: &dyn View,
    template: &Template,
    policy: Option<&Policy>,
    children: &Children,
    reservations: &Mutex<Reservations>,
    permit: &EvictionPermit,
    now: Timestamp,
) -> Result<Plan, NotLoaded> {
    if template.is_migrating() {
        return Ok(Plan {
            binding: children.binding().cloned(),
            works: WorkChanges::keeping(view, children),
            remark: Some("`flotilla migrate` holds it; run that again to finish".into()),
            ..Plan::default()
        });
    }
    let interpreter = &view.interpreter(&template.api_version, &template.kind);
    let parents = dependents::of(view, template);
    let clusters = view.clusters();
    let manifest = template.manifest.to_value();
    let references = usage::references(interpreter, &manifest);
    let overrides = &view.overrides_over(template.metadata.namespace());
    let secrets = &render::secrets(view, overrides)?;
    Inputs {
        view,
        template,
        manifest,
        references,
        renderer: Renderer { template, interpreter, overrides, secrets },
        children,
        interpreter,
        parents,
        clusters,
        reservations,
        permit,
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
    renderer: Renderer<'a>,
    children: &'a Children,
    interpreter: &'a Interpreter,
    /// The bindings that need the template.
    parents: Vec<Arc<Binding>>,
    clusters: Vec<Arc<Cluster>>,
    reservations: &'a Mutex<Reservations>,
    permit: &'a EvictionPermit,
    now: Timestamp,
}

impl Inputs<'_> {
    fn decide(&self, policy: Option<&Policy>) -> Result<Plan, NotLoaded> {
        let mut plan = Plan::default();
        let mut in_force = None;
        if self.template.metadata.annotation(annotation::DORMANT).is_some() {
            plan.remark = Some("the policy is Lazy, and waits for the object's next edit".into());
        } else if let Some(policy) = policy {
            match bind::preconditions(self.view, policy)? {
                Ok(priority) => in_force = Some((policy, priority)),
                Err(error) => plan.errors.push(error),
            }
        }
        let is_governed = in_force.is_some();
        let is_wanted = is_governed || !self.parents.is_empty();
        let old = self.children.binding();
        if old.is_none() && !is_wanted {
            self.dispatch(None, false, BTreeMap::new(), &mut plan);
            return Ok(plan);
        }

        let fresh =
            || bind::fresh(self.view, &self.children.id, self.children.placed(self.interpreter));
        let mut binding = old.cloned().unwrap_or_else(fresh);
        if is_wanted {
            bind::attach(&mut binding, self.template);
        }
        dependents::record_parents(&mut binding, &self.parents);
        let outcome = match in_force {
            Some((policy, priority)) => {
                bind::govern(&mut binding, self.template, policy, priority);
                self.place(&mut binding, policy, &mut plan)
            }
            None => {
                self.leave(&mut binding, &mut plan);
                Ok(())
            }
        };
        let claimant = policy.filter(|_| binding.has_placement());
        claim::set(&mut binding.metadata, claimant);
        match outcome.and_then(|()| self.prerequisites(&binding, &plan)) {
            Ok(after) => self.dispatch(Some(&mut binding), is_governed, after, &mut plan),
            Err(WalkError::NotLoaded(kind)) => return Err(kind),
            Err(WalkError::Failed(error)) => {
                plan.errors.push(error);
                plan.works = WorkChanges::keeping(self.view, self.children);
            }
        }
        if is_wanted && (old != Some(&binding) || plan.works.edit_a_manifest()) {
            let version = self.template.metadata.resource_version.clone();
            binding.spec.resource.resource_version = version;
        }
        for name in
            old.into_iter().flat_map(Binding::chosen).filter(|name| !binding.is_placed_in(name))
        {
            let seen = self.clusters.iter().find(|cluster| cluster.metadata.name() == name);
            plan.dropped.insert(name.clone(), seen.cloned());
        }
        plan.binding = Some(binding);
        Ok(plan)
    }

    fn members(&self) -> Vec<&Cluster> {
        self.clusters.iter().map(Arc::as_ref).collect()
    }

    /// Without a policy in force, a binding keeps those of its clusters that are still members.
    fn leave(&self, binding: &mut Binding, plan: &mut Plan) {
        binding.spec.clusters = still_members(&binding.spec.clusters, &self.members());
        if !self.parents.is_empty() {
            let was_preserved = binding.spec.preserve_resources_on_deletion == Some(true);
            plan.dispute = dependents::inherit(binding, &self.parents);
            // The copies that an earlier policy placed keep the protection that it gave them.
            if was_preserved && binding.has_placement() {
                binding.spec.preserve_resources_on_deletion = Some(true);
            }
        }
    }

    fn place(
        &self,
        binding: &mut Binding,
        policy: &Policy,
        plan: &mut Plan,
    ) -> Result<(), WalkError> {
        let demand = self.interpreter.demand(&self.manifest);
        let mut demand = demand.map_err(|error| WalkError::Failed(error.into()))?;
        if binding.spec.propagate_deps {
            let refusal = |reference: &Reference| reference.refusal(policy);
            let walk = DependencyWalk {
                view: self.view,
                requester: policy.to_string(),
                refusal: &refusal,
            };
            plan.dependencies = Some(walk.run(self.template)?);
        }
        let closure = plan.dependencies.as_ref().filter(|closure| !closure.listed.is_empty());
        let listed = closure.and_then(|closure| serde_json::to_string(&closure.listed).ok());
        binding.metadata.set_annotation(annotation::DEPENDENCIES, listed.as_deref());
        let is_routine = schedule::trigger(binding) == Trigger::Routine;
        // If a CRD gains a scale subresource, keep the full copies until the next rebalance.
        if is_routine
            && !self.interpreter.has_scripts()
            && demand.replicas.is_some()
            && binding.has_whole_copies_to_divide()
        {
            demand = Demand::default();
            plan.remark = Some("it was placed whole, and is divided at the next rebalance".into());
        }
        bind::describe(&mut binding.spec, self.template, demand);
        if binding.spec.placement != Some(policy.spec.placement.clone().unwrap_or_default()) {
            let why = "the policy is Lazy: its new placement waits for the object's next edit";
            plan.remark = Some(why.into());
        }

        let (statefulness, progress) =
            (self.statefulness(plan), Progress::of(self.template, self.children, binding));
        if progress == Progress::Finished {
            plan.remark = Some("it has finished, so it is never placed or moved again".into());
        }
        // A member cannot change the completions of the Job that it has.
        let is_whole_job = is_job(&self.children.id)
            && binding.spec.clusters.len() == 1
            && self.children.works.iter().any(|work| !work.manifest_statuses().is_empty());
        let is_indivisible = is_whole_job || is_indivisible(&self.manifest);
        let (id, started) = (&self.children.id, |cluster: &str| self.children.started(cluster));
        let containers = pod::container_resources(&self.manifest);
        let mut reservations = self.reservations.lock();
        reservations.set_containers(id, containers);
        if let Some(why) = schedule::why_skipped(binding) {
            plan.remark = Some(why);
        } else {
            // An earlier decision that was never stored must not count against this one.
            reservations.reserve(id, self.children.binding().map(|stored| &stored.spec), started);
            let Self { children, permit, now, .. } = *self;
            let clusters = &self.members();
            let planner = MovePlanner {
                children,
                clusters,
                reservations: &reservations,
                statefulness,
                progress,
                is_indivisible,
                permit,
                now,
            };
            let placed = planner.place(binding);
            (plan.decision, plan.moving) = (Some(placed.decision), placed.held);
            let stored =
                children.binding().map_or(&[][..], |old| &old.spec.graceful_eviction_tasks);
            let is_new = |task: &&EvictionTask| {
                !stored.contains(task) && task.reason != tasks::BY_RESCHEDULING
            };
            plan.begun =
                binding.spec.graceful_eviction_tasks.iter().filter(is_new).cloned().collect();
            (plan.again_at, plan.toleration_ends) = (placed.again_at, placed.toleration_ends);
        }
        if plan.dependencies.as_ref().is_some_and(DependencyClosure::awaits_sharing) {
            plan.again_at = plan.again_at.into_iter().chain([self.now + SHARING_POLL]).min();
        }
        plan.peers = reservations.record(id, Some(&binding.spec), started);
        Ok(())
    }

    fn statefulness(&self, plan: &Plan) -> Statefulness {
        let holds_data = |children: &Children| children.works.iter().any(|work| work.holds_data());
        let stands_for_data = |id: &ObjectId| {
            let is_stateful = |other: Arc<Template>| {
                let interpreter = self.view.interpreter(&other.api_version, &other.kind);
                interpreter.is_stateful(&other.manifest.to_value())
            };
            match id.group_kind() {
                // A PersistentVolumeClaim counts even if only the member has it.
                ("", kind) => kind == "PersistentVolumeClaim" || kind == "PersistentVolume",
                _ => {
                    holds_data(&self.view.children(id))
                        || self.view.template(id).is_some_and(is_stateful)
                }
            }
        };
        let needed = plan.dependencies.iter().flat_map(|closure| &closure.found);
        if self.children.id.is_namespace() || self.children.id.is_crd() {
            Statefulness::OtherObjects
        } else if data::is_lost_on_scale_down(&self.manifest) {
            Statefulness::DataPerReplica
        } else if self.interpreter.is_stateful(&self.manifest) || holds_data(self.children) {
            Statefulness::Data
        } else if needed.chain(&self.references).any(stands_for_data) {
            Statefulness::UsedData
        } else {
            Statefulness::Nothing
        }
    }

    /// For each cluster, those of the template's own dependencies that are sent there.
    fn prerequisites(
        &self,
        binding: &Binding,
        plan: &Plan,
    ) -> Result<BTreeMap<String, BTreeSet<ObjectId>>, WalkError> {
        let mut after = BTreeMap::<_, BTreeSet<_>>::new();
        if let Some(own) = plan.dependencies.as_ref().filter(|closure| !closure.direct.is_empty()) {
            after.extend(binding.chosen().map(|name| (name.clone(), own.direct.clone())));
        }
        let lists: Vec<_> = self.parents.iter().map(|parent| parent.dependencies()).collect();
        let Some(first) = self.parents.first() else { return Ok(after) };
        let refusal = |reference: &Reference| {
            (!lists.iter().any(|listed| listed.contains(reference.dependency)))
                .then_some("it is not listed")
        };
        let requester = format!("propagateDeps of {}", first.subject());
        let walk = DependencyWalk { view: self.view, requester, refusal: &refusal };
        for next in walk.run(self.template)?.direct.iter().filter_map(|id| self.view.template(id)) {
            let senders = self.parents.iter().zip(&lists);
            let senders = senders
                .filter(|(_, listed)| listed.iter().any(|dependency| refers_to(dependency, &next)));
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
        plan: &mut Plan,
    ) {
        let Self { view, template, children, now, .. } = *self;
        let progress = |binding| Progress::of(template, children, binding);
        let dispatch = Dispatch {
            view,
            children,
            clusters: &self.clusters,
            renderer: self.renderer,
            is_governed,
            prerequisites,
            references: &self.references,
            parents: &self.parents,
            users: usage::users(view, template, children, binding.as_deref()),
            progress: binding.as_deref().map_or(Progress::None, progress),
            now,
        };
        let (mut works, mut errors) = dispatch.changes(binding.as_deref());
        if let Some(binding) = binding.filter(|binding| binding.is_moving()) {
            let is_delivered = works.writes.is_empty()
                && errors.is_empty()
                && plan.decision.as_ref().is_some_and(|decision| decision.failure.is_none());
            let waiting = moves::advance(binding, children, &self.members(), is_delivered, now);
            let next = tasks::next_change(&binding.spec, now);
            plan.again_at = next.into_iter().chain(plan.again_at).min();
            plan.moving = plan.moving.take().or(waiting);
            (works, errors) = dispatch.changes(Some(binding));
        }
        let in_use = dispatch.users.first_key_value().filter(|_| is_governed);
        plan.moving = plan.moving.take().or(in_use.map(|(cluster, user)| MoveStatus {
            phase: MovePhase::InUse,
            message: format!("it stays in {cluster} for as long as {user} relies on it there"),
        }));
        plan.works = works;
        plan.errors.extend(errors);
    }
}
