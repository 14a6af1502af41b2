//! Choosing the clusters of a template that a policy governs.

use std::collections::BTreeSet;

use flotilla_api::{MetaExt, ObjectId, binding::EvictionTask, keys::annotation};
use flotilla_interpreter::{
    Demand, data,
    jobs::{is_indivisible, is_job},
    pod,
};
use flotilla_policy::Policy;
use flotilla_scheduler::{Decision, Trigger, still_members};
use jiff::SignedDuration;

use super::{Allowance, Inputs, Plan};
use crate::{
    Binding, NotLoaded, bind,
    dependencies::{DependencyClosure, DependencyWalk, Reference, WalkError},
    follow::{self, Following},
    jobs::Progress,
    links, manual_jobs,
    moves::{self, MovePlanner, Statefulness, tasks},
    ordinals,
    preemption::{self, Preemptor},
    schedule,
};

/// Sharing an object that is not yet a dependency enqueues nothing, so the planner polls.
const SHARING_POLL: SignedDuration = SignedDuration::from_secs(10);

impl Inputs<'_> {
    pub(super) fn place(
        &self,
        binding: &mut Binding,
        policy: &Policy,
        plan: &mut Plan,
    ) -> Result<Following, WalkError> {
        // A revision that asks for too much must not keep the stable one from failing over.
        let stable = self.versions.stable().map(|stable| stable.manifest.to_value());
        let demand = self.interpreter.demand(stable.as_ref().unwrap_or(&self.manifest));
        let mut demand = demand.map_err(|error| WalkError::Failed(error.into()))?;
        let is_adopted = self.keep_adopted(binding, &mut demand, plan);
        if let Some(replicas) =
            demand.replicas.filter(|count| *count > 0 && binding.has_division() && !is_adopted)
            && let Some((autoscaler, minimum)) =
                self.minimum(policy)?.filter(|(_, min)| *min > replicas)
        {
            demand.replicas = Some(minimum);
            plan.remark = Some(format!("its {minimum} replicas are the minimum of {autoscaler}"));
        }
        self.list_dependencies(binding, policy, plan)?;
        let is_routine = schedule::trigger(binding) == Trigger::Routine;
        // If a kind gains a scale subresource or a built-in rule, keep the full copies until the next rebalance.
        if is_routine
            && !self.interpreter.has_replica_extension()
            && demand.replicas.is_some()
            && binding.has_whole_copies_to_divide()
        {
            demand = Demand::default();
            plan.remark = Some("it was placed whole, and is divided at the next rebalance".into());
        }
        bind::describe(&mut binding.spec, self.template(), demand);
        if binding.spec.placement != Some(policy.spec.placement.clone().unwrap_or_default()) {
            let why = "the policy is Lazy: its new placement waits for the object's next edit";
            plan.remark = Some(why.into());
        }

        if plan.dependencies.as_ref().is_some_and(DependencyClosure::awaits_sharing) {
            plan.again_at = Some(self.now + SHARING_POLL);
        }
        let following = match schedule::why_skipped(binding) {
            None if !self.keeps_clusters() => {
                self.follow(binding, policy).map_err(WalkError::NotLoaded)?
            }
            _ => None,
        };
        let Some(mut following) = following else {
            self.schedule(binding, policy, plan);
            ordinals::allocate(self.template(), binding, self.children, &self.members());
            return Ok(Following::default());
        };
        plan.decision = Some(std::mem::take(&mut following.decision));
        plan.follows.clone_from(&following.workloads);
        let started = |cluster: &str| self.children.started(cluster);
        plan.peers =
            self.reservations.lock().record(&self.children.id, Some(&binding.spec), started);
        Ok(following)
    }

    /// Lists on the binding what the template needs, in every version that a cluster may have.
    fn list_dependencies(
        &self,
        binding: &mut Binding,
        policy: &Policy,
        plan: &mut Plan,
    ) -> Result<(), WalkError> {
        let mut listed = Vec::new();
        if binding.spec.propagate_deps {
            let refusal = &|reference: &Reference| reference.refusal(policy);
            let walk = DependencyWalk { view: self.view, requester: policy.to_string(), refusal };
            listed.clone_from(&plan.dependencies.insert(walk.run(self.template())?).listed);
            for earlier in self.versions.earlier() {
                for dependency in walk.run(earlier)?.listed {
                    listed.extend((!listed.contains(&dependency)).then_some(dependency));
                }
            }
        }
        let listed = serde_json::to_string(&listed).ok().filter(|_| !listed.is_empty());
        binding.metadata.set_annotation(annotation::DEPENDENCIES, listed.as_deref());
        Ok(())
    }

    /// The autoscaler that asks for the most replicas at least, and that number.
    fn minimum(&self, policy: &Policy) -> Result<Option<(ObjectId, i32)>, WalkError> {
        let autoscalers = links::autoscalers_of(self.view, &self.children.id, policy);
        let autoscalers = autoscalers.map_err(WalkError::NotLoaded)?.into_iter();
        let following = autoscalers.filter(|(id, _)| follow::may_follow(&self.view.children(id)));
        let limit = self.admitted_replicas().filter(|_| self.allowance != Allowance::All);
        let highest = following.max_by_key(|(_, minimum)| *minimum);
        Ok(highest.map(|(id, minimum)| (id, minimum.min(limit.unwrap_or(minimum)))))
    }

    fn keeps_clusters(&self) -> bool {
        self.allowance == Allowance::StoredReplicasAndClusters
    }

    /// Chooses the clusters of a template that goes with another one.
    fn follow(
        &self,
        binding: &mut Binding,
        policy: &Policy,
    ) -> Result<Option<Following>, NotLoaded> {
        let (Self { view, children, now, .. }, clusters) = (self, &self.members());
        let template = self.template();
        // The Job stays put even while its CronJob is being deleted.
        let is_inherited =
            self.cron_job.is_some() || policy.selects(template.candidate()).is_none();
        let Some(cron_job) = template.cron_job().filter(|_| is_inherited).cloned() else {
            return follow::place(*view, template, policy, children, binding, clusters, *now);
        };
        let decision = manual_jobs::place(*view, &cron_job, binding, clusters);
        Ok(Some(Following { workloads: vec![cron_job], decision, ..Following::default() }))
    }

    fn schedule(&self, binding: &mut Binding, policy: &Policy, plan: &mut Plan) {
        let (statefulness, progress) =
            (self.statefulness(plan), Progress::of(self.template(), self.children, binding));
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
        } else if self.keeps_clusters() {
            binding.spec.clusters = still_members(&binding.spec.clusters, &self.members());
            plan.decision = Some(Decision::default());
        } else {
            // An earlier decision that was never stored must not count against this one.
            reservations.reserve(id, self.children.binding().map(|stored| &stored.spec), started);
            let Self { children, permit, now, .. } = *self;
            let (view, clusters) = (self.view, &self.members());
            let prefiltered = self.prefilter(binding);
            let as_victim = preemption::give_way(view, binding, statefulness, now);
            let planner = MovePlanner {
                children,
                clusters,
                prefiltered: prefiltered.as_ref(),
                tenant: self.confinement.tenant(),
                reservations: &reservations,
                statefulness,
                progress,
                is_indivisible,
                is_autoscaled: !view.autoscalers_of(id).is_empty(),
                preempted: &as_victim.clusters,
                permit,
                now,
            };
            let placed = planner.place(binding);
            let is_over_quota = self.allowance != Allowance::All;
            let as_preemptor =
                Preemptor { view, planner, policy, is_over_quota }.update(binding, &placed);
            plan.preempted = as_victim.remark.clone().filter(|_| as_victim.is_new);
            plan.remark = as_victim.remark.or(as_preemptor.remark).or(plan.remark.take());
            (plan.decision, plan.moving, plan.descheduled) =
                (Some(placed.decision), placed.held, placed.descheduled);
            let stored =
                children.binding().map_or(&[][..], |old| &old.spec.graceful_eviction_tasks);
            let is_new = |task: &&EvictionTask| {
                !stored.contains(task) && task.reason != tasks::BY_RESCHEDULING
            };
            plan.begun =
                binding.spec.graceful_eviction_tasks.iter().filter(is_new).cloned().collect();
            plan.again_at =
                [plan.again_at, placed.again_at, as_victim.again_at, as_preemptor.again_at]
                    .into_iter()
                    .flatten()
                    .min();
            plan.toleration_ends = placed.toleration_ends;
        }
        plan.peers = reservations.record(id, Some(&binding.spec), started);
    }

    /// The clusters that the object could get, and those that it has or is leaving.
    fn prefilter(&self, binding: &Binding) -> Option<BTreeSet<String>> {
        let mut names = self.view.prefilter(binding.spec.placement.as_ref()?)?;
        let tasks = binding.spec.graceful_eviction_tasks.iter();
        names.extend(binding.chosen().chain(tasks.map(|task| &task.from_cluster)).cloned());
        Some(names)
    }

    fn statefulness(&self, plan: &Plan) -> Statefulness {
        let stands_for_data = |id| moves::stands_for_data(self.view, id);
        let needed = plan.dependencies.iter().flat_map(|closure| &closure.found);
        if self.children.id.is_namespace() || self.children.id.is_crd() {
            Statefulness::OtherObjects
        } else if data::is_lost_on_scale_down(&self.manifest) {
            Statefulness::DataPerReplica
        } else if self.interpreter.is_stateful(&self.manifest) || self.children.holds_data() {
            Statefulness::Data
        } else if needed.chain(&self.versions.live.references).any(stands_for_data) {
            Statefulness::UsedData
        } else {
            Statefulness::Nothing
        }
    }
}
