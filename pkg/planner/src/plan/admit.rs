//! Keeping a plan within the quotas of its namespace.
//!
//! A plan that does not fit gives way to one that asks for less, so that a refused change holds up
//! as little else as it can:
//!
//! ```text
//! as asked ──▶ with the replicas it has ──▶ also with the clusters it has ──▶ nothing changes
//! ```

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, FederatedResourceQuota, MetaExt, keys::annotation, quantity::ResourceList,
};
use flotilla_interpreter::{Demand, jobs::can_finish};
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Failure, FailureCause, still_members};
use jiff::SignedDuration;

use super::{Allowance, Inputs, Plan};
use crate::{
    Binding, NotLoaded, RenderError, Template, WorkChanges,
    jobs::{self, Progress},
    quota,
    render::Renderer,
    scheduling_state::SchedulingState,
    source::Source,
};

/// Usage that was admitted and then never stored comes free without any event.
const RETRY_PERIOD: SignedDuration = SignedDuration::from_secs(60);

impl Inputs<'_> {
    /// `retry` plans again, for a template that may have fewer replicas.
    pub(super) fn decide_within(
        &self,
        quotas: &[Arc<FederatedResourceQuota>],
        policy: &Policy,
        retry: impl Fn(&Template, Allowance) -> Result<Plan, NotLoaded>,
    ) -> Result<Plan, NotLoaded> {
        let (id, stored) = (&self.children.id, self.children.binding());
        let old = stored.and_then(Binding::recorded_usage).unwrap_or_else(|| self.usage_of_works());
        let saved = self.reservations.lock().save(id);
        // One lock covers the check and the charge, so two workloads cannot both take what is left.
        let admit = |plan: &Plan| {
            let new = plan.binding.as_ref().map(Binding::quota_usage).unwrap_or_default();
            let is_raised = new.iter().any(|(name, amount)| old.get(name) < Some(amount));
            let mut reservations = self.reservations.lock();
            if is_raised {
                let bindings = self.view.bindings_in(self.template().metadata.namespace());
                let others = quota::used_by_others(id, &bindings, reservations.admitted_beside(id));
                if let Some(excess) = quota::excess(quotas, &others, &old, &new) {
                    reservations.restore(id, saved.clone());
                    return Err(excess);
                }
            }
            // The write may fail, so what it lowers stays charged until it is stored.
            let mut charge = new;
            quota::raise_to(&mut charge, &old);
            reservations.set_admitted(id, is_raised.then_some(charge));
            Ok(())
        };
        let mut plan = self.decide(Some(policy))?;
        let Err(excess) = admit(&plan) else { return Ok(plan) };
        let refusals = plan.decision.take().unwrap_or_default().refusals;
        let refused = |mut plan: Plan| {
            plan.again_at = plan.again_at.into_iter().chain([self.now + RETRY_PERIOD]).min();
            let (decision, message) = (
                plan.decision.get_or_insert_default(),
                format!("{}: {}", excess.quota, excess.cause()),
            );
            decision.clusters =
                plan.binding.iter().flat_map(|own| own.spec.clusters.clone()).collect();
            decision.failure = Some(Failure { cause: FailureCause::Quota, message });
            decision.refusals = refusals;
            plan
        };
        let scaled_back = self.with_admitted_replicas();
        let template = scaled_back.as_ref().unwrap_or(self.template());
        let fewer_replicas = self.admitted_replicas().map(|_| Allowance::StoredReplicas);
        for allowance in fewer_replicas.into_iter().chain([Allowance::StoredReplicasAndClusters]) {
            plan = retry(template, allowance)?;
            if admit(&plan).is_ok() {
                return Ok(refused(plan));
            }
        }
        let mut binding = stored.cloned().or(plan.binding).unwrap_or_default();
        binding.spec.clusters = still_members(&binding.spec.clusters, &self.members());
        claim::set_on_binding(&mut binding.metadata, Some(policy));
        record(&mut binding, &old);
        self.reservations.lock().set_admitted(id, None);
        let frozen = Plan {
            binding: Some(binding),
            works: WorkChanges::keeping(self.view, self.children),
            errors: vec![RenderError::new(
                FailureCause::Quota.reason(),
                &excess.quota,
                excess.cause(),
            )],
            ..Plan::default()
        };
        Ok(refused(frozen))
    }

    pub(super) fn admitted_replicas(&self) -> Option<i32> {
        let placed = self.children.binding().filter(|stored| !stored.spec.clusters.is_empty())?;
        placed.spec.replicas.filter(|_| !can_finish(&self.children.id))
    }

    /// The template as it was before it was scaled up, if it was.
    fn with_admitted_replicas(&self) -> Option<Template> {
        let admitted = self.admitted_replicas()?;
        self.interpreter.count(&self.manifest).filter(|wanted| *wanted > admitted)?;
        let mut manifest = self.manifest.clone();
        self.interpreter.set_count(&mut manifest, Some(admitted));
        Some(self.template().with_manifest(&manifest))
    }

    /// Notes on a binding what its copies request once they are rendered, overrides included.
    pub(super) fn record_usage(
        &self,
        binding: &mut Binding,
        is_governed: bool,
        errors: &[RenderError],
    ) {
        if !self.has_quota {
            if binding.metadata.annotation(annotation::QUOTA_USAGE).is_some() {
                SchedulingState::edit(binding, |state| state.suspended_usage.clear());
            }
            return binding.metadata.set_annotation(annotation::QUOTA_USAGE, None);
        }
        if !self.interpreter.may_have_replicas(&self.manifest) {
            return record(binding, &ResourceList::new());
        }
        let (mut usages, mut suspended) = (Vec::new(), BTreeMap::new());
        let mut earlier = SchedulingState::of(binding).suspended_usage;
        let has_finished =
            Progress::of(self.template(), self.children, binding) == Progress::Finished;
        for cluster in self.clusters.iter().filter(|_| !has_finished) {
            let name = cluster.metadata.name();
            let work = self.children.work_in(name);
            if !binding.is_placed_in(name)
                || work.is_some_and(|work| jobs::has_finished(work) || jobs::has_ended(work))
            {
                continue;
            }
            let sent = || self.sent_demand(name).as_ref().map(quota::of_copy).unwrap_or_default();
            let has_error =
                errors.iter().any(|own| own.cluster.as_ref().is_none_or(|own| own == name));
            let is_updated = is_governed && !has_error;
            let planned = is_updated.then(|| self.planned_demand(binding, cluster)).flatten();
            let mut usage = planned.as_ref().map_or_else(sent, quota::of_copy);
            // The member goes on running such a copy as it was, whatever its Work comes to say.
            if binding.spec.suspension.iter().any(|paused| paused.dispatch.covers(name)) {
                let running = earlier.remove(name).unwrap_or_else(sent);
                quota::raise_to(&mut usage, &running);
                suspended.extend((!running.is_empty()).then(|| (name.to_owned(), running)));
            } else if work.is_some_and(|work| work.is_unverified()) {
                quota::raise_to(&mut usage, &sent());
            }
            usages.push(usage);
        }
        SchedulingState::edit(binding, |state| state.suspended_usage = suspended);
        record(binding, &quota::sum(usages));
    }

    /// `None` if the cluster's Work will stay as it is.
    fn planned_demand(&self, binding: &Binding, cluster: &Cluster) -> Option<Demand> {
        let name = cluster.metadata.name();
        let rendered = |source: &Source| {
            let cron_job = self.cron_job.as_deref();
            let renderer = Renderer { cron_job, ..source.renderer(self.interpreter) };
            self.interpreter.demand(&renderer.manifest(Some(binding), cluster).ok()?.0).ok()
        };
        match self.versions.choose(cluster, self.children.work_in(name)).ok()?.source() {
            Some(source) => rendered(source),
            None => {
                // A copy that has yet to pass its stages is charged from now on.
                let live = rendered(&self.versions.live)?;
                Some(Demand { replicas: live.replicas, ..self.sent_demand(name).unwrap_or(live) })
            }
        }
    }

    fn sent_demand(&self, cluster: &str) -> Option<Demand> {
        let work = self.children.work_in(cluster).filter(|work| !work.is_withdrawn())?;
        self.interpreter.demand(&work.spec.workload.manifests.first()?.to_value()).ok()
    }

    /// What a workload had before its namespace had a quota, which a new quota does not take away.
    fn usage_of_works(&self) -> ResourceList {
        let placed = self.children.placed(self.interpreter).into_iter();
        quota::sum(
            placed.filter_map(|target| Some(quota::of_copy(&self.sent_demand(&target.name)?))),
        )
    }
}

fn record(binding: &mut Binding, usage: &ResourceList) {
    let is_workload = binding.spec.replicas.is_some() || !binding.spec.components.is_empty();
    let json = serde_json::to_string(usage).ok().filter(|_| is_workload || !usage.is_empty());
    binding.metadata.set_annotation(annotation::QUOTA_USAGE, json.as_deref());
}
