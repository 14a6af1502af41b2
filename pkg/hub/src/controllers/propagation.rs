//! Claims each template for a policy, schedules it, and brings its binding and Works up to date.
//!
//! The queue is keyed by template, so all decisions about one object are made in order. The planner
//! makes them; this controller reads its inputs and writes its results.

mod claim;
mod cluster_changes;
mod deletion;
mod early_delivery;
mod events;
mod evictions;
mod finalizers;
mod follower_index;
mod freshness;
mod head_start;
mod latency;
mod policy_triggers;
mod release_holds;
mod reservations;
mod rollout_triggers;
mod template_state;
mod tenant_triggers;
mod triggers;
mod unschedulable;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::{Queue, Reconciler, Requeue, Result, Store};
use flotilla_metrics::METRICS;
use flotilla_planner::{
    Binding, Children, Claim, EvictionPermit, NotLoaded, Plan, RenderError, Template, View, plan,
};
use flotilla_scheduler::Reservations;
use flotilla_sync::{Decided, StatusDeferral};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

pub use self::evictions::EvictionRate;
use self::{
    cluster_changes::ClusterChanges,
    deletion::Deletion,
    early_delivery::EarlyDeliveries,
    evictions::EvictionQueue,
    head_start::HeadStart,
    latency::LatencyTimer,
    release_holds::ReleaseHolds,
    template_state::{TemplateState, TemplateTracker},
    triggers::Triggers,
    unschedulable::UnschedulableQueue,
};
use crate::{
    Manager,
    state::{
        Caches, QuotaStatusWriter, ReconcileResult, ReconcileResults, Recorder, WorkWriter,
        fingerprint,
    },
};

/// A template gets a warning Event after this many failed reconciles in a row.
const TRIES_BEFORE_EVENT: u32 = 3;

/// Lets another reconcile, or a store, catch up first.
const SHORTLY: Duration = Duration::from_millis(20);
/// How often to retry a kind that discovery can neither confirm nor rule out.
const UNKNOWN_KIND_POLL: Duration = Duration::from_secs(2);
/// Lets a lagging watch catch up.
const WHEN_CAUGHT_UP: Duration = Duration::from_millis(200);
/// For errors that can clear without a watch event: a script timed out on a busy machine, an
/// undecodable object was deleted, or etcd's limit was raised.
const LATER: Duration = Duration::from_secs(30);

struct PropagationController {
    caches: Arc<Caches>,
    queue: Queue<ObjectId>,
    triggers: Triggers,
    tracker: TemplateTracker,
    deletion: Deletion,
    early: Arc<EarlyDeliveries>,
    reservations: Arc<Mutex<Reservations>>,
    unschedulable: Arc<UnschedulableQueue>,
    evictions: Arc<EvictionQueue>,
    releases: ReleaseHolds,
    writer: Arc<WorkWriter>,
    quotas: Arc<QuotaStatusWriter>,
    results: Arc<ReconcileResults>,
    events: Arc<Recorder>,
    deferral: Arc<StatusDeferral>,
}

pub fn register(manager: &mut Manager) {
    let (caches, queue) = (manager.shared::<Caches>(), Queue::default());
    let unschedulable = Arc::new(UnschedulableQueue::new(queue.clone()));
    let controller = PropagationController {
        caches: caches.clone(),
        queue: queue.clone(),
        triggers: Triggers {
            caches: caches.clone(),
            results: manager.shared(),
            latency: LatencyTimer::default(),
            followers: Default::default(),
            queue: queue.clone(),
        },
        tracker: TemplateTracker::new(caches.templates.clone()),
        deletion: Deletion::new(manager, queue.clone()),
        early: EarlyDeliveries::start(manager, queue.clone()),
        reservations: reservations::register(manager, unschedulable.clone()),
        unschedulable,
        evictions: EvictionQueue::start(manager, queue.clone()),
        releases: ReleaseHolds::new(manager),
        writer: manager.shared(),
        quotas: manager.shared(),
        results: manager.shared(),
        events: manager.shared(),
        deferral: manager.shared(),
    };
    ClusterChanges::start(manager, queue.clone());
    let (templates, head_start) = (&caches.templates, HeadStart::new(manager));
    manager
        .controller_with_queue("templates", queue, controller)
        .head_start(|this| head_start.run(this))
        .watches(&templates.changes, |this, change, _| {
            this.tracker.template_changed(change);
            this.triggers.template_changed(change);
        })
        .watches(&templates.first_lists, |this, kind, _| this.triggers.kind_listed(kind))
        .watches(&templates.catalog_changes, |this, (), _| this.triggers.catalog_changed())
        .watches(&caches.bindings, |this, change, _| {
            this.triggers.binding_changed(change);
            this.triggers.release_quota(change, &this.unschedulable);
        })
        .watches(&caches.works, |this, change, _| {
            this.triggers.work_changed(change);
            this.triggers.enqueue_namespaces(change);
        })
        .watches(&caches.tenants, |this, change, _| this.triggers.tenant_changed(change))
        .watches(&caches.quotas, |this, change, _| this.triggers.quota_changed(change))
        .watches(&caches.autoscalers, |_, change, queue| {
            if change.update().is_none_or(|(old, new)| old.target() != new.target()) {
                change.subjects.iter().for_each(|id| queue.add_for(change, id.clone()));
            }
        })
        .watches(&caches.policies, |this, change, _| this.triggers.policy_changed(change))
        .watches(&caches.services, |this, change, _| this.triggers.policy_changed(change))
        .watches(&caches.overrides, |this, change, _| this.triggers.override_changed(change))
        .watches(&caches.rollouts.policies, |this, change, _| this.triggers.rollout_changed(change))
        .watches(&caches.customizations, |this, change, _| {
            this.triggers.customization_changed(change)
        })
        .watches(&caches.webhooks.configurations, |this, _, _| this.triggers.webhooks_changed())
        .watches(&caches.definitions, |this, change, _| this.triggers.definition_changed(change));
}

impl Reconciler for PropagationController {
    type Key = ObjectId;
    /// More would only queue up in the apiserver.
    const CONCURRENCY: usize = 32;

    async fn reconcile(&self, id: ObjectId) -> Result<Requeue> {
        if let Some(delivery) = self.early.pending(&id) {
            // Nothing more is decided about a template until its Works are stored.
            return self.early.finish(&id, &delivery).await;
        }
        if self.unschedulable.must_yield(&id) {
            return Ok(Some(SHORTLY));
        }
        METRICS.decisions.inc();
        let _attempt = self.unschedulable.begin_attempt(&id);
        let (heard, children) = (self.triggers.latency.take_start(&id), self.caches.children(&id));
        let has_children = !children.bindings.is_empty() || !children.works.is_empty();
        if !has_children && self.caches.templates.get(&id).is_none() {
            self.forget(&id);
        }
        let state = self.tracker.state_of(&children).await;
        if self.deletion.orphan_bindings(&self.tracker, &children).await? {
            return Ok(Some(Duration::ZERO));
        }
        let (templates, template) = match state {
            Ok(TemplateState::Alive(templates, template)) => (templates, template),
            Ok(TemplateState::Finalizing(templates, template)) => {
                self.deletion.finalize(&templates, &template, &children).await?;
                return Ok(None);
            }
            Ok(TemplateState::Deleted) => {
                return self.deletion.delete_children(&children, None).await.map(|_| None);
            }
            unknown => {
                let again = self.deletion.release_on_timeout(&children).await?;
                return unknown.map(|_| again);
            }
        };
        if freshness::has_undecodable_policy(&self.caches, &template, &children) {
            return Ok(Some(LATER));
        }
        if self.deletion.delete_children(&children, Some(&template)).await? {
            return Ok(Some(SHORTLY));
        }
        let delivered = self.deliver(&templates, template.clone(), &children, heard).await;
        if let Err(error) = &delivered
            && error.code().is_some_and(|code| code != 409)
            && self.queue.failures(&id) == TRIES_BEFORE_EVENT
        {
            self.events.warn(&*template, "SyncWorkFailed", &error.to_string());
        }
        self.results.reconciled.notify(&id);
        delivered
    }
}

impl PropagationController {
    /// Drops all that is remembered of a template that is gone.
    fn forget(&self, id: &ObjectId) {
        self.tracker.forget(id);
        self.results.set(id, None);
        self.evictions.note(id, &EvictionPermit::Wait, None);
        self.unschedulable.remove(id);
        let mut reservations = self.reservations.lock();
        let had_any = reservations.reserved_replicas(id) > 0
            || reservations.admitted_beside(id).contains_key(id);
        let peers = reservations.record(id, None, |_| 0);
        drop(reservations);
        peers.into_iter().for_each(|peer| self.queue.add(peer));
        if had_any {
            self.unschedulable.requeue(|_| true);
        }
    }

    async fn deliver(
        &self,
        templates: &Store<Template>,
        seen: Arc<Template>,
        children: &Children,
        heard: Instant,
    ) -> Result<Requeue> {
        let _delivery = self.deferral.begin_delivery();
        let id = &children.id;
        let (caches, now) = (&*self.caches, Timestamp::now());
        let Claim { policy, metadata } = Claim::decide(caches, &seen, children, now);
        let policy = policy.as_deref();
        let release = self.releases.of(&seen).await?;
        let write_claim = || claim::write(templates, seen.clone(), &metadata, policy.is_some());
        let may_go_early =
            policy.is_some() && release.is_none() && early_delivery::is_candidate(&seen, children);
        // Annotating a Deployment raises its generation, so the plan uses the patched template.
        let template = match may_go_early {
            true => Arc::new(seen.after_patch(metadata.clone())),
            false => write_claim().await?,
        };
        events::record_claim(&self.events, &caches.policies, &seen, policy);
        let (epoch, permit) = (self.unschedulable.epoch(), self.evictions.permit(id));
        let inputs =
            fingerprint(&template, policy, &caches.overrides_over(template.metadata.namespace()));
        let is_being_written =
            release.as_ref().is_some_and(|release| release.is_being_written(caches));
        let decide = || plan(caches, &template, policy, children, &self.reservations, &permit, now);
        let reserved = self.reservations.lock().save(id);
        let plan = match caches.interpret(&self.queue, id, decide) {
            Some(Decided { outcome, failure: None }) => outcome,
            discarded => {
                let mut reservations = self.reservations.lock();
                reservations.restore(id, reserved);
                reservations.set_admitted(id, None);
                let Some(error) = discarded.and_then(|own| own.failure) else { return Ok(None) };
                Ok(Plan { errors: vec![error.into()], ..Plan::unchanged(caches, children) })
            }
        };
        plan.iter().flat_map(|plan| &plan.peers).for_each(|peer| self.queue.add(peer.clone()));
        let mut plan = match plan {
            Ok(plan) if self.has_overlooked_a_dependency(&plan).await => return Ok(Some(SHORTLY)),
            Ok(plan) => plan,
            Err(kind) => return self.await_kind(&kind).await,
        };
        if let Some(release) = release.filter(|release| release.concerns(&template, &plan.works)) {
            if is_being_written && release.may_hold(Instant::now()) {
                return Ok(Some(WHEN_CAUGHT_UP));
            }
            // Helm wrote the template before the policies, but the watch of its kind may lag.
            if !freshness::is_current(templates, &template).await? {
                return Ok(Some(SHORTLY));
            }
        }
        if !freshness::inputs_are_current(caches, templates, &template, policy, &plan).await?
            || self.early.record_dropped(children, &plan).await?
        {
            return Ok(Some(WHEN_CAUGHT_UP));
        }

        let early = if may_go_early { self.early.take_works(&mut plan) } else { Vec::new() };
        if may_go_early && early.is_empty() {
            write_claim().await?;
        }
        let old = children.binding();
        let stored = match &plan.binding {
            Some(binding) => match self.store_binding(old, binding).await {
                // The namespace's deletion removed the binding first, and the template will follow.
                Err(error) if error.is_namespace_terminating() => return Ok(Some(LATER)),
                stored => Some(stored?),
            },
            None => None,
        };
        let stored = stored.as_deref();
        self.evictions.note(id, &permit, plan.moving.as_ref());
        // The error stays until a write succeeds, so that the condition does not flap with each retry.
        let refused = too_large(&template);
        let was_too_large =
            !plan.works.writes.is_empty() && self.results.has_error(id, |error| *error == refused);
        plan.errors.extend(was_too_large.then(|| refused.clone()));
        let earlier = self.results.set(id, ReconcileResult::new(stored, &plan));
        self.unschedulable.note(children, &plan, epoch);
        events::record_plan(&self.events, &template, old, stored, &plan, earlier.as_ref());
        let is_early = !early.is_empty();
        let writes = plan.works.writes.iter().map(|(old, new)| (old.as_deref(), new));
        self.triggers.latency.sent(writes.chain(early.iter().map(|new| (None, new))), heard);
        if is_early {
            self.early.begin(seen.clone(), metadata.clone(), early);
        }
        let retry = match self.writer.dispatch(&plan.works).await {
            Ok(()) => {
                if !plan.works.is_partial && !is_early {
                    self.results.set_delivered(id, inputs);
                }
                let works = plan.works.writes.iter().map(|(_, work)| work);
                events::record_works(&self.events, &template, stored, works);
                let has_failed = self.results.has_error(id, |error| error.reason == "ScriptFailed");
                was_too_large.then_some(Duration::ZERO).or(has_failed.then_some(LATER))
            }
            Err(error) if error.is_too_large() => {
                if !was_too_large {
                    plan.errors.push(refused);
                    self.results.set(id, ReconcileResult::new(stored, &plan));
                    self.events.warn(&*template, "SyncWorkFailed", &error.to_string());
                }
                Some(LATER)
            }
            Err(error) => return Err(error),
        };
        if let Some(replicas) = plan.scale_to {
            caches.templates.scale(&template, replicas).await?;
        }
        let timer = plan.again_at.map(|at| now.duration_until(at).try_into().unwrap_or_default());
        Ok(timer.into_iter().chain(retry).min())
    }

    async fn await_kind(&self, NotLoaded { group, kind }: &NotLoaded) -> Result<Requeue> {
        match self.caches.templates.watched(group, kind) {
            Some(store) => store.try_synced().await.map(|()| Some(Duration::ZERO)),
            None => Ok(Some(UNKNOWN_KIND_POLL)),
        }
    }

    /// A Secret that was applied just before its workload may not be in its own store yet.
    async fn has_overlooked_a_dependency(&self, plan: &Plan) -> bool {
        let closure = plan.dependencies.iter().filter(|_| !plan.works.writes.is_empty());
        for id in closure.flat_map(|closure| closure.missing()).collect::<Vec<_>>() {
            if let Some(store) = self.caches.templates.watched(&id.group, &id.kind)
                && let Ok(Some(found)) = store.fetch(&(&id).into()).await
                && !found.metadata.is_deleting()
                && Some(&id) != plan.binding.as_ref().map(Binding::subject).as_ref()
            {
                return true;
            }
        }
        false
    }

    async fn store_binding(&self, old: Option<&Binding>, new: &Binding) -> Result<Arc<Binding>> {
        let store = self.caches.bindings.of(new.metadata.namespace());
        let write = async {
            match old {
                None => store.create(new).await,
                Some(_) => store.update(new).await,
            }
        };
        let stored = if old == Some(new) {
            Arc::new(new.clone())
        } else if self.deferral.is_on() {
            // In a burst, delivery goes before reporting.
            write.await?
        } else {
            // Whoever sees a copy must find it counted.
            self.quotas.count_during(new, write).await?
        };
        self.reservations.lock().set_admitted(&new.subject(), None);
        Ok(stored)
    }
}

/// For an etcd whose size limit is below the default that the planner assumes.
fn too_large(template: &Template) -> RenderError {
    let cause = "the hub's etcd refuses a Work of this size";
    RenderError::new("TooLarge", &template.id(), cause.into())
}
