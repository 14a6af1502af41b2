//! Planning one template's binding and Works.

mod admit;
mod adopt;
mod place;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{Cluster, MetaExt, ObjectId, Tenant, binding::EvictionTask, keys::annotation};
use flotilla_interpreter::Interpreter;
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Decision, Reservations, still_members};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Binding, Children, NotLoaded, RenderError, Template, View, WorkChanges, bind,
    confinement::Confinement,
    dependencies::{DependencyClosure, DependencyWalk, Reference, WalkError, refers_to},
    dependents,
    follow::Following,
    jobs::Progress,
    lost_binding, manual_jobs,
    moves::{self, EvictionPermit, MovePhase, MoveStatus, tasks},
    rollouts::Versions,
    usage,
    works::Dispatch,
};

/// A new workload has no Work yet, by which a change of its ConfigMap's Work would find it.
const CONFIG_POLL: SignedDuration = SignedDuration::from_millis(500);

/// How much of what a template asks for a plan may give it. Only a quota allows less than all.
#[derive(Clone, Copy, PartialEq)]
enum Allowance {
    All,
    StoredReplicas,
    StoredReplicasAndClusters,
}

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
    /// The workloads or the CronJob that decide its clusters.
    pub follows: Vec<ObjectId>,
    /// The other members of its workload groups, if it moved.
    pub peers: Vec<ObjectId>,
    pub moving: Option<MoveStatus>,
    /// The evictions that this plan began, even if they are already over.
    pub begun: Vec<EvictionTask>,
    /// The clusters that are no longer chosen, each as the decision saw it.
    pub dropped: BTreeMap<String, Option<Arc<Cluster>>>,
    /// The Tenant of its namespace, as the decision saw it.
    pub tenant: Option<Arc<Tenant>>,
    /// When a toleration expires and its taint evicts the template.
    pub toleration_ends: Option<Timestamp>,
    /// Which replicas this plan moved, because their cluster cannot schedule them.
    pub descheduled: Option<String>,
    /// Which replicas this plan gave up for a workload of higher priority.
    pub preempted: Option<String>,
    /// The replicas to give the template, so that it follows the members' autoscalers.
    pub scale_to: Option<i32>,
    /// When to requeue, because time alone will change the plan.
    pub again_at: Option<Timestamp>,
}

impl Plan {
    /// The plan that leaves the binding and the Works as they are.
    pub fn unchanged(view: &dyn View, children: &Children) -> Self {
        let (binding, works) = (children.binding().cloned(), WorkChanges::keeping(view, children));
        Self { binding, works, ..Self::default() }
    }

    /// The clusters of a first placement, if no Work in any other could have changed the choice.
    /// The Works say how much capacity is still reserved, and where a workload runs.
    pub fn independent_clusters(&self) -> Option<BTreeSet<&str>> {
        let binding = self.binding.as_ref()?;
        let placement = binding.spec.placement.as_ref()?;
        let is_independent = !binding.divides_by_capacity()
            && binding.spec.components.is_empty()
            && binding.spec.required_by.is_empty()
            && placement.spread_constraints.is_empty()
            && placement.workload_affinity.is_none()
            && binding.workloads().is_none()
            && self.follows.is_empty();
        is_independent.then(|| binding.targets())
    }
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
        let remark = Some("`flotilla migrate` holds it; run that again to finish".into());
        return Ok(Plan { remark, ..Plan::unchanged(view, children) });
    }
    let interpreter = &view.interpreter(&template.api_version, &template.kind);
    let (parents, clusters) = (&dependents::of(view, template), &view.clusters());
    let restored = (policy.is_some() || !parents.is_empty())
        .then(|| lost_binding::restore(view, template, children, interpreter));
    let children = restored.as_ref().and_then(Option::as_ref).unwrap_or(children);
    let confinement = &Confinement::of(view, template, policy, parents);
    let quotas = template.metadata.namespace.as_ref().map(|name| view.quotas_in(name));
    let quotas = quotas.unwrap_or_default();
    let inputs = |template: &Template, allowance| {
        let versions = Versions::of(view, template, children, interpreter)?;
        Ok(Inputs {
            view,
            manifest: template.manifest.to_value(),
            versions,
            cron_job: manual_jobs::cron_job(view, template, policy, children)?,
            children,
            interpreter,
            parents,
            clusters,
            confinement,
            has_quota: !quotas.is_empty(),
            allowance,
            reservations,
            permit,
            now,
        })
    };
    let asked = inputs(template, Allowance::All)?;
    let mut plan = match policy.filter(|_| asked.has_quota) {
        Some(policy) => asked.decide_within(&quotas, policy, |template, allowance| {
            inputs(template, allowance)?.decide(Some(policy))
        }),
        None => asked.decide(policy),
    }?;
    policy.iter().for_each(|policy| asked.adopt_replicas(policy, &mut plan));
    Ok(plan)
}

struct Inputs<'a> {
    view: &'a dyn View,
    manifest: Value,
    versions: Versions,
    /// The CronJob that the template, a Job, was created from.
    cron_job: Option<Arc<Template>>,
    children: &'a Children,
    interpreter: &'a Interpreter,
    /// The bindings that need the template.
    parents: &'a [Arc<Binding>],
    clusters: &'a [Arc<Cluster>],
    confinement: &'a Confinement,
    has_quota: bool,
    allowance: Allowance,
    reservations: &'a Mutex<Reservations>,
    permit: &'a EvictionPermit,
    now: Timestamp,
}

impl Inputs<'_> {
    fn template(&self) -> &Template {
        &self.versions.live.template
    }

    fn decide(&self, policy: Option<&Policy>) -> Result<Plan, NotLoaded> {
        let mut plan = Plan { tenant: self.confinement.owner.clone(), ..Plan::default() };
        let mut in_force = None;
        if self.template().metadata.annotation(annotation::DORMANT).is_some() {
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
            self.dispatch(None, false, Following::default(), &mut plan);
            return Ok(plan);
        }

        let fresh =
            || bind::fresh(self.view, &self.children.id, self.children.placed(self.interpreter));
        let mut binding = old.cloned().unwrap_or_else(fresh);
        if is_wanted {
            bind::attach(&mut binding, self.template());
        }
        dependents::record_parents(&mut binding, self.parents);
        let outcome = match in_force {
            Some((policy, priority)) => {
                bind::govern(&mut binding, self.template(), policy, priority);
                self.place(&mut binding, policy, &mut plan)
            }
            None => {
                self.leave(&mut binding, &mut plan);
                Ok(Following::default())
            }
        };
        let claimant = policy.filter(|_| binding.has_placement());
        claim::set_on_binding(&mut binding.metadata, claimant);
        match outcome.and_then(|mut following| {
            self.add_prerequisites(&binding, &plan, &mut following.prerequisites)?;
            Ok(following)
        }) {
            Ok(following) => self.dispatch(Some(&mut binding), is_governed, following, &mut plan),
            Err(WalkError::NotLoaded(kind)) => return Err(kind),
            Err(WalkError::Failed(error)) => {
                plan.errors.push(error);
                plan.works = WorkChanges::keeping(self.view, self.children);
            }
        }
        self.record_usage(&mut binding, is_governed, &plan.errors);
        self.versions.note_pending(self.view, &mut binding, self.children, self.interpreter);
        if is_wanted && (old != Some(&binding) || plan.works.edit_a_manifest()) {
            let version = self.template().metadata.resource_version.clone();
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
            plan.dispute = dependents::inherit(binding, self.parents);
            // The copies that an earlier policy placed keep the protection that it gave them.
            if was_preserved && binding.has_placement() {
                binding.spec.preserve_resources_on_deletion = Some(true);
            }
        }
    }

    /// Adds, for each cluster, those of the template's own dependencies that are sent there.
    fn add_prerequisites(
        &self,
        binding: &Binding,
        plan: &Plan,
        after: &mut BTreeMap<String, BTreeSet<ObjectId>>,
    ) -> Result<(), WalkError> {
        if let Some(own) = plan.dependencies.as_ref().filter(|closure| !closure.direct.is_empty()) {
            for name in binding.chosen() {
                after.entry(name.clone()).or_default().extend(own.direct.iter().cloned());
            }
        }
        let lists: Vec<_> = self.parents.iter().map(|parent| parent.dependencies()).collect();
        let Some(first) = self.parents.first() else { return Ok(()) };
        let refusal = |reference: &Reference| {
            (!lists.iter().any(|listed| listed.contains(reference.dependency)))
                .then_some("it is not listed")
        };
        let requester = format!("propagateDeps of {}", first.subject());
        let walk = DependencyWalk { view: self.view, requester, refusal: &refusal };
        for next in walk.run(self.template())?.direct.iter().filter_map(|id| self.view.template(id))
        {
            let senders = self.parents.iter().zip(&lists);
            let senders = senders
                .filter(|(_, listed)| listed.iter().any(|dependency| refers_to(dependency, &next)));
            for target in senders.flat_map(|(parent, _)| parent.occupied()) {
                after.entry(target.name).or_default().insert(next.id());
            }
        }
        Ok(())
    }

    fn dispatch(
        &self,
        binding: Option<&mut Binding>,
        is_governed: bool,
        following: Following,
        plan: &mut Plan,
    ) {
        let Following { prerequisites, awaited, lingering, .. } = following;
        let (&Self { view, children, now, .. }, template) = (self, self.template());
        let progress = |binding| Progress::of(template, children, binding);
        let mut users = usage::users(view, template, children, binding.as_deref());
        users.extend(lingering);
        let dispatch = Dispatch {
            view,
            children,
            clusters: self.clusters,
            confinement: self.confinement,
            versions: &self.versions,
            interpreter: self.interpreter,
            cron_job: self.cron_job.as_deref(),
            is_governed,
            prerequisites,
            parents: self.parents,
            users,
            awaited: &awaited,
            progress: binding.as_deref().map_or(Progress::None, progress),
            now,
        };
        let (mut works, mut errors) = dispatch.changes(binding.as_deref());
        if let Some(binding) = binding.filter(|binding| binding.is_moving()) {
            let is_delivered = works.writes.is_empty()
                && !works.is_partial
                && errors.is_empty()
                && plan.decision.as_ref().is_some_and(|decision| decision.failure.is_none());
            let waiting = moves::advance(binding, children, &self.members(), is_delivered, now);
            let next = tasks::next_change(&binding.spec, now);
            plan.again_at = next.into_iter().chain(plan.again_at).min();
            plan.moving = plan.moving.take().or(waiting);
            (works, errors) = dispatch.changes(Some(binding));
        }
        if works.is_partial {
            plan.again_at = plan.again_at.into_iter().chain([now + CONFIG_POLL]).min();
        }
        plan.moving =
            plan.moving.take().or(awaited.first_key_value().map(|(cluster, workload)| {
                MoveStatus {
                    phase: MovePhase::AwaitingWorkload,
                    message: format!("it goes to {cluster} once {workload} is healthy there"),
                }
            }));
        let in_use = dispatch.users.first_key_value().filter(|_| is_governed);
        plan.moving = plan.moving.take().or(in_use.map(|(cluster, user)| MoveStatus {
            phase: MovePhase::InUse,
            message: format!("it stays in {cluster} for as long as {user} relies on it there"),
        }));
        plan.works = works;
        plan.errors.extend(errors);
    }
}
