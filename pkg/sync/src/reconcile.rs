//! Reconciles one Work: applies or withdraws its objects, then writes its status.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    keys::finalizer,
    work::{Health, ManifestStatus},
};
use flotilla_control::{Client, Key, Requeue, Tasks, discovery::Catalog};
use flotilla_interpreter::order;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    ClusterStatusReporter, ExecutionSpace, Probing, Remote, checkpoint,
    copies::Copies,
    data::DataOwners,
    deferral::HeldReports,
    desired::DesiredObject,
    drift::DriftLog,
    endpoints::{self, EndpointCollector},
    finished,
    interpret::{ObjectInterpreter, Report},
    is_assumed,
    place::{Applier, Placed},
    problem::Problem,
    repairs::Repairs,
    withdraw::{self, Deleter, Withdrawal},
    work_status::{self, SyncResult, is_applied, last_report},
};

/// Enough to hide a slow link's round trips, few enough to spare a small member.
const CONCURRENT_WORKS: usize = 8;
const WATCH_SWEEP_PERIOD: Duration = Duration::from_secs(600);

/// Keeps one member's objects as its Works say.
pub struct WorkReconciler {
    space: Arc<ExecutionSpace>,
    status: Arc<ClusterStatusReporter>,
    member: Client,
    copies: Copies,
    interpreter: ObjectInterpreter,
    data: DataOwners,
    endpoints: EndpointCollector,
    repairs: Repairs,
    drift_log: DriftLog,
    pub held: HeldReports,
}

impl WorkReconciler {
    pub fn new(
        space: Arc<ExecutionSpace>,
        status: Arc<ClusterStatusReporter>,
        member: Client,
        probing: Probing,
    ) -> Self {
        Self {
            copies: Copies::new(member.clone(), space.clone()),
            interpreter: ObjectInterpreter::new(&member, &space, probing),
            data: DataOwners::new(member.clone(), space.clone()),
            endpoints: EndpointCollector::new(member.clone(), space.clone()),
            repairs: Repairs::default(),
            drift_log: DriftLog::default(),
            held: HeldReports::default(),
            space,
            status,
            member,
        }
    }

    /// The probe goes first, so that all else shares the connection that it opened.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let (space, status) = (&self.space, &self.status);
        space.enqueue_all();
        status.reachable().await;
        let caught_up = async {
            status.capacity.listed().await;
            space.queue.drained().await;
        };
        let admission = space.hub.starts.with_permit(|| space.may_begin.notify_one(), caught_up);
        let work = async {
            space.may_begin.notified().await;
            let (mut tasks, this) = (Tasks::default(), self.clone());
            let [discovering, measuring] = [status.clone(), status.clone()];
            tasks.spawn(async move { discovering.discovery.run().await });
            tasks.spawn(async move { measuring.capacity.run().await });
            tasks.spawn(async move {
                this.space.queue.run(CONCURRENT_WORKS, |key| this.clone().reconcile(key)).await
            });
            tokio::select! {
                never = tasks.run() => never,
                never = self.interpreter.autoscalers.store.run() => never,
                never = self.interpreter.unschedulable.run(&status.capacity, space) => never,
                never = self.follow_catalog() => never,
                never = self.follow_contact() => never,
                never = self.held.run(space, || status.round_trip().is_some()) => never,
            }
        };
        tokio::join!(work, admission).0
    }

    /// A Work may be waiting for a new kind. A removed kind's objects vanish without watch events.
    async fn follow_catalog(&self) -> Infallible {
        let mut catalogs = self.status.discovery.subscribe();
        loop {
            if let Some(catalog) = self.status.discovery.current() {
                if self.copies.drop_unserved(&catalog) {
                    self.space.enqueue_all();
                }
                self.space.queue.retry_failed();
            }
            while timeout(WATCH_SWEEP_PERIOD, catalogs.changed()).await.is_err() {
                self.copies.stop_unused();
            }
        }
    }

    /// An agent reports everything afresh when the hub answers again.
    async fn follow_contact(&self) -> Infallible {
        if let Some(Remote { mut contact, .. }) = self.space.hub.remote.clone() {
            while contact.changed().await.is_ok() {
                if !self.space.is_cut_off() {
                    self.space.enqueue_all();
                    self.status.generation.send_modify(|_| {});
                }
            }
        }
        pending().await
    }

    /// Starts the watch of the object's kind, if none runs.
    fn applier<'a>(&'a self, work: &'a Work, wanted: &'a DesiredObject) -> Applier<'a> {
        let Self { space, member, copies, interpreter, repairs, drift_log, .. } = self;
        let store = copies.watch(&wanted.resource, wanted.id.namespace.as_deref());
        Applier { space, member, copies, interpreter, repairs, drift_log, work, wanted, store }
    }

    fn deleter(&self) -> Deleter<'_> {
        let Self { space, member, data, repairs, .. } = self;
        Deleter { space, member, data, repairs }
    }

    fn earlier_tries(&self, work: &Work) -> u32 {
        self.space.queue.failures(&Key::of(&work.metadata))
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Requeue, Problem> {
        let was_assumed = self.space.hub.works.get(&key).is_some_and(|work| is_assumed(&work));
        let outcome = self.sync_work(&key).await;
        // Storing an assumed Work enqueues it again.
        if was_assumed {
            self.held.owe(key)
        } else {
            self.held.end_reconcile(&key)
        }
        outcome
    }

    async fn sync_work(&self, key: &Key) -> Result<Requeue, Problem> {
        let hub = &self.space.hub;
        self.status.reachable().await;
        let _ = self.status.discovery.subscribe().wait_for(Option::is_some).await;
        // Without its Retain script, an apply could undo what an operator wrote.
        hub.customizations.try_synced().await.map_err(Problem::of("the customizations"))?;
        hub.webhooks.configurations.try_synced().await.map_err(Problem::of("the webhooks"))?;
        self.await_lists(key).await;
        // Nothing is applied until the finalizer guarantees a reconcile that can withdraw it.
        let work = hub.works.get(key).filter(|work| work.metadata.has_finalizer(finalizer::WORK));
        if work.is_none() {
            self.drift_log.forget(key);
            self.copies.finished.forget(key);
        }
        if let Some(work) = work.as_deref().filter(|work| !work.metadata.is_deleting())
            && let Some(service) = work.collected_service()
        {
            return Box::pin(self.endpoints.report(work, service)).await.map(|()| None);
        }
        self.endpoints.forget(key);
        if let Err(problem) = checkpoint::before_sync(hub, &self.copies, key, work.as_deref()).await
        {
            let Some(work) = &work else { return Err(problem) };
            return Box::pin(self.fail(work, problem)).await;
        }
        let (Some(work), Some(catalog)) = (work, self.status.discovery.current()) else {
            return Ok(None);
        };
        let manifests: Vec<_> =
            work.spec.workload.manifests.iter().map(RawObject::to_value).collect();
        if !work.metadata.is_deleting() {
            let dispatched = Box::pin(self.dispatch(&work, manifests, &catalog)).await;
            let saved = checkpoint::after_sync(hub, &self.copies, &work).await;
            return dispatched.and_then(|requeue| saved.map(|()| requeue));
        }
        if !work.is_released()
            && self.space.is_confirmed(&work).await.map_err(Problem::of("the Work"))?
            && withdraw::is_intended(&work, self.space.cluster().as_deref())
        {
            return Box::pin(self.finalize(&work, &manifests, &catalog)).await;
        }
        Ok(None)
    }

    /// After a restart, many reconciles wait for their kind's first list. Waiting here keeps no
    /// parsed manifest in memory, and they read the Work's current version afterwards.
    async fn await_lists(&self, key: &Key) {
        let work = self.space.hub.works.get(key).filter(|work| !work.metadata.is_deleting());
        let (Some(work), Some(catalog)) = (work, self.status.discovery.current()) else { return };
        for ManifestStatus { identifier, .. } in work.manifest_statuses() {
            let group = identifier.group.as_deref().unwrap_or_default();
            if let Some(served) = catalog.preferred(group, &identifier.kind)
                && served.resource.version() == identifier.version
            {
                let _ = self
                    .copies
                    .watch(&served.resource, identifier.namespace.as_deref())
                    .try_synced()
                    .await;
            }
        }
    }

    async fn dispatch(
        &self,
        work: &Work,
        mut manifests: Vec<Value>,
        catalog: &Catalog,
    ) -> Result<Requeue, Problem> {
        let mut dropped = self.dropped_from(work, &manifests).await?;
        let (mut found, mut in_place, mut requeue) = (SyncResult::default(), Vec::new(), None);
        let mut awaits_webhook = false;
        for ordinal in order::for_apply(&manifests) {
            let manifest = manifests[ordinal].take();
            let id = ObjectId::of(&manifest);
            let (mut report, mut is_observed) = (None, false);
            let placed = async {
                let hub = &self.space.hub.id;
                let wanted =
                    DesiredObject::new(work, manifest, ordinal, catalog, hub, &self.copies)?;
                is_observed = finished::is_only_observed(&self.copies, work, &wanted);
                let placed = match is_observed {
                    true => Ok(Placed::default()),
                    false => self.applier(work, &wanted).place().await,
                };
                if work.is_suspended() && !is_observed && placed.is_ok() {
                    found.is_behind |= self.applier(work, &wanted).is_behind().await?;
                }
                if let Some(copy) = self.copies.own(work, &wanted) {
                    if self.space.hub.remote.is_some() {
                        self.copies.finished.remember(Key::of(&work.metadata), &wanted.id, &copy);
                    }
                    found.data = found.data.take().or_else(|| self.data.cached(&wanted.id, &copy));
                    let Some(Report { entry, script_error, recheck }) =
                        self.interpreter.report(&wanted, copy).await
                    else {
                        awaits_webhook = true;
                        return placed;
                    };
                    (report, requeue) = (Some(entry), requeue.into_iter().chain(recheck).min());
                    found.script_error = found.script_error.take().or(script_error);
                }
                placed
            };
            let placed = placed.await;
            let earlier = id.as_ref().and_then(|id| last_report(work, id));
            if is_observed {
                // The final status must outlast the copy.
                report = report.or(earlier.cloned());
            } else if !matches!(placed, Ok(Placed { drift: None, .. })) {
                // The entry also records that the object was placed, so an error must not erase it.
                let blank = |old: &ManifestStatus| ManifestStatus {
                    status: None,
                    health: Some(Health::Unknown),
                    retained_replicas: None,
                    unschedulable_replicas: None,
                    ..old.clone()
                };
                report = report.or(earlier.map(blank));
            }
            match placed {
                Ok(placed) => {
                    requeue = requeue.into_iter().chain(placed.requeue).min();
                    found.drift = found.drift.or(placed.drift);
                    in_place.extend(id);
                }
                Err(failure) => {
                    let object = id.map_or(format!("manifest {ordinal}"), |id| id.to_string());
                    found.problems.push(Problem::of(object)(failure));
                }
            }
            found.reports.extend(report);
        }
        // A manifest that cannot be placed may be a mistyped form of the one that was dropped.
        let may_drop = !dropped.is_empty()
            && found.problems.is_empty()
            && !work.is_suspended()
            && !work.is_unverified()
            && self.space.is_confirmed(work).await.map_err(Problem::of("the Work"))?;
        while let Some(old) = dropped.last().filter(|_| may_drop && found.problems.is_empty()) {
            match self.deleter().withdraw(work, &old.identifier.id(), catalog).await {
                Ok(Withdrawal::Retained(_)) => break,
                Ok(_) => drop(dropped.pop()),
                Err(failure) => found.problems.push(Problem::of(old.identifier.id())(failure)),
            }
        }
        found.reports.sort_by_key(|report| report.identifier.ordinal);
        found.reports.extend(dropped);
        let tries = self.earlier_tries(work);
        let is_clean = found.problems.is_empty();
        // Only its first reconcile counts. Later ones mostly follow the copy's status, while Pods start.
        if is_assumed(work) && is_clean && !self.held.is_owed(&Key::of(&work.metadata)) {
            self.space.hub.deferral.note_early_delivery();
        }
        let is_held = awaits_webhook
            || is_assumed(work)
            || (is_clean && !work.is_suspended() && self.held.hold(work, &self.space.hub.deferral));
        let should_report =
            is_clean || found.problems.iter().any(|problem| problem.is_worth_reporting(tries));
        let written = match should_report && !is_held {
            true => work_status::write(&self.space, &self.drift_log, work, &found).await,
            false => Ok(()),
        };
        let is_reported = is_clean && !is_held && written.is_ok() && !self.space.is_cut_off();
        if !work.is_suspended() && !is_reported {
            in_place.into_iter().for_each(|id| self.repairs.set_placed(id, work));
        } else if !work.is_suspended() {
            in_place.iter().for_each(|id| self.repairs.set_reported(id));
        }
        written?;
        if !is_applied(work) {
            for id in work.subjects() {
                let dependents = self.space.works_needing(&id);
                dependents.for_each(|dependent| self.space.queue.add(Key::of(&dependent.metadata)));
            }
        }
        found.problems.into_iter().next().map_or(Ok(requeue), Err)
    }

    async fn finalize(
        &self,
        work: &Work,
        manifests: &[Value],
        catalog: &Catalog,
    ) -> Result<Requeue, Problem> {
        let dropped = self.dropped_from(work, manifests).await?;
        let mut ids = Vec::from_iter(dropped.iter().map(|old| old.identifier.id()));
        let in_reverse = order::for_apply(manifests).into_iter().rev();
        ids.extend(in_reverse.filter_map(|index| ObjectId::of(&manifests[index])));
        for id in ids {
            match self.deleter().withdraw(work, &id, catalog).await.map_err(Problem::of(&id)) {
                Ok(Withdrawal::Done) => {}
                Ok(Withdrawal::Pending(wait)) => return Ok(Some(wait)),
                Ok(Withdrawal::Retained(reason)) => {
                    work_status::report_retained(&self.space, work, reason).await?;
                    return Ok(None);
                }
                Err(problem) => return self.fail(work, problem).await,
            }
        }
        self.space.release(work).await.map_err(Problem::of("the Work"))?;
        Ok(None)
    }

    /// Ends a reconcile with a problem, which the Work's status gets unless it is often transient.
    async fn fail(&self, work: &Work, problem: Problem) -> Result<Requeue, Problem> {
        if !problem.is_worth_reporting(self.earlier_tries(work)) {
            return Err(problem);
        }
        let reports = work.manifest_statuses().to_vec();
        let mut found = SyncResult { reports, problems: vec![problem], ..SyncResult::default() };
        work_status::write(&self.space, &self.drift_log, work, &found).await?;
        Err(found.problems.remove(0))
    }

    /// The objects that the Work once placed and no longer names.
    async fn dropped_from(
        &self,
        work: &Work,
        manifests: &[Value],
    ) -> Result<Vec<ManifestStatus>, Problem> {
        let mut placed =
            Box::pin(endpoints::delivered(&self.copies, &self.space.hub.id, work)).await?;
        placed.retain(|own| last_report(work, &own.identifier.id()).is_none());
        let named: Vec<_> = manifests.iter().filter_map(ObjectId::of).collect();
        let is_dropped = |old: &&ManifestStatus| !named.contains(&old.identifier.id());
        Ok(work.manifest_statuses().iter().chain(&placed).filter(is_dropped).cloned().collect())
    }
}
