//! Reconciles one Work: applies or withdraws its objects, then writes its status.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    condition::Condition,
    keys::{annotation, finalizer},
    work::{Health, ManifestStatus},
};
use flotilla_control::{Client, Error, Key, Requeue, Tasks, discovery::Catalog};
use flotilla_interpreter::order;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    ClusterStatusReporter, ExecutionSpace,
    autoscalers::Autoscalers,
    copies::Copies,
    data::DataOwners,
    deferral::HeldReports,
    drift::DriftLog,
    finished,
    interpret::{Interpretation, ObjectInterpreter},
    ownership,
    place::{Applier, DesiredObject, Failure, Placed},
    repairs::Repairs,
    withdraw::{self, Deleter, Withdrawal},
    work_status::{SyncResult, WorkStatusWriter},
};

/// Enough to hide a slow link's round trips, few enough to spare a small member.
const CONCURRENT_WORKS: usize = 8;
const WATCH_SWEEP_PERIOD: Duration = Duration::from_secs(600);
/// A failure that is often transient is reported only after this many tries.
const QUIET_TRIES: u32 = 4;

/// A failure, and the object that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("{object}: {failure}")]
pub struct Problem {
    object: String,
    failure: Failure,
}

impl Problem {
    pub fn of<F: Into<Failure>>(object: impl ToString) -> impl FnOnce(F) -> Self {
        move |failure| Self { object: object.to_string(), failure: failure.into() }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self.failure, Failure::Conflict(_))
    }

    fn is_worth_reporting(&self, earlier_tries: u32) -> bool {
        match &self.failure {
            // An outage is reported on the Cluster, and says nothing about the object.
            Failure::Request(Error::Unreachable(_)) => false,
            // A race with another writer, or with the object's own Namespace or CRD.
            Failure::Request(error) if matches!(error.code(), Some(404 | 409 | 429)) => {
                earlier_tries >= QUIET_TRIES
            }
            Failure::NotServed { .. } | Failure::Awaits(_) | Failure::PodSecurity { .. } => {
                earlier_tries >= QUIET_TRIES
            }
            _ => true,
        }
    }
}

/// Keeps one member's objects as its Works say.
pub struct WorkReconciler {
    space: Arc<ExecutionSpace>,
    status: Arc<ClusterStatusReporter>,
    member: Client,
    copies: Copies,
    interpreter: ObjectInterpreter,
    data: DataOwners,
    repairs: Repairs,
    drift_log: DriftLog,
    pub held: HeldReports,
}

impl WorkReconciler {
    pub fn new(
        space: Arc<ExecutionSpace>,
        status: Arc<ClusterStatusReporter>,
        member: Client,
    ) -> Self {
        let (customizations, autoscalers) =
            (space.hub.customizations.clone(), Autoscalers::new(&member, space.clone()));
        Self {
            copies: Copies::new(member.clone(), space.clone()),
            interpreter: ObjectInterpreter { customizations, autoscalers },
            data: DataOwners::new(member.clone(), space.clone()),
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
        let admission = space.hub.starts.pass(|| space.may_begin.notify_one(), caught_up);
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
        if let Some(mut contact) = self.space.hub.remote.clone() {
            while contact.changed().await.is_ok() {
                if !self.space.is_cut_off() {
                    self.space.enqueue_all();
                    self.status.generation.send_modify(|_| {});
                }
            }
        }
        pending().await
    }

    fn applier(&self) -> Applier<'_> {
        let Self { space, member, copies, interpreter, repairs, drift_log, .. } = self;
        Applier { space, member, copies, interpreter, repairs, drift_log }
    }

    fn deleter(&self) -> Deleter<'_> {
        let Self { space, member, data, repairs, .. } = self;
        Deleter { space, member, data, repairs }
    }

    fn status_writer(&self) -> WorkStatusWriter<'_> {
        WorkStatusWriter { space: &self.space, drift_log: &self.drift_log }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Requeue, Problem> {
        let outcome = self.sync_work(&key).await;
        self.held.end_reconcile(&key);
        outcome
    }

    async fn sync_work(&self, key: &Key) -> Result<Requeue, Problem> {
        self.status.reachable().await;
        let _ = self.status.discovery.subscribe().wait_for(Option::is_some).await;
        // Without its Retain script, an apply could undo what an operator wrote.
        self.space
            .hub
            .customizations
            .try_synced()
            .await
            .map_err(Problem::of("the customizations"))?;
        self.await_lists(key).await;
        // Nothing is applied until the finalizer guarantees a reconcile that can withdraw it.
        let work = self
            .space
            .hub
            .works
            .get(key)
            .filter(|work| work.metadata.has_finalizer(finalizer::WORK));
        if work.is_none() {
            self.drift_log.forget(key);
            self.copies.cleaned_up.forget(key);
        }
        let (Some(work), Some(catalog)) = (work, self.status.discovery.current()) else {
            return Ok(None);
        };
        let manifests: Vec<_> =
            work.spec.workload.manifests.iter().map(RawObject::to_value).collect();
        if !work.metadata.is_deleting() {
            return Box::pin(self.dispatch(&work, manifests, &catalog)).await;
        }
        if !work.is_released()
            && self.space.is_confirmed(&work).await.map_err(Problem::of("the Work"))?
            && withdraw::is_intended(
                &work,
                self.space.hub.clusters.get(&self.space.cluster).as_deref(),
            )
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
            let served = catalog
                .preferred(identifier.group.as_deref().unwrap_or_default(), &identifier.kind);
            if let Some(served) =
                served.filter(|served| served.resource.version() == identifier.version)
            {
                let _ = self.copies.watch(&served.resource).try_synced().await;
            }
        }
    }

    async fn dispatch(
        &self,
        work: &Work,
        mut manifests: Vec<Value>,
        catalog: &Catalog,
    ) -> Result<Requeue, Problem> {
        let mut dropped = dropped_from(work, &manifests);
        let (mut found, mut in_place, mut again) = (SyncResult::default(), Vec::new(), None);
        for ordinal in order::for_apply(&manifests) {
            let manifest = manifests[ordinal].take();
            let id = ObjectId::of(&manifest);
            let (mut report, mut is_observed) = (None, false);
            let placed = async {
                let wanted = self.prepare(work, manifest, ordinal, catalog)?;
                is_observed = finished::is_only_observed(&self.copies, work, &wanted);
                let placed = match is_observed {
                    true => Ok(Placed::default()),
                    false => self.applier().place(work, &wanted).await,
                };
                if work.is_suspended() && !is_observed && placed.is_ok() {
                    found.is_behind |= self.applier().is_behind(work, &wanted).await?;
                }
                if let Some(copy) = self.copies.own(work, &wanted) {
                    found.data = found.data.take().or_else(|| self.data.cached(&wanted.id, &copy));
                    let Interpretation { status, health, identity, error } =
                        self.interpreter.read(&wanted, copy).await;
                    let (identifier, identity) =
                        (wanted.identifier(), identity.or(wanted.identity));
                    report =
                        Some(ManifestStatus { identifier, status, health: Some(health), identity });
                    found.script_error = found.script_error.take().or(error);
                }
                placed
            };
            let placed = placed.await;
            let earlier =
                work.manifest_statuses().iter().find(|old| Some(old.identifier.id()) == id);
            if is_observed {
                // The final status must outlast the copy.
                report = report.or(earlier.cloned());
            } else if !matches!(placed, Ok(Placed { dispute: None, .. })) {
                // The entry also records that the object was placed, so an error must not erase it.
                let blank = |old: &ManifestStatus| ManifestStatus {
                    status: None,
                    health: Some(Health::Unknown),
                    ..old.clone()
                };
                report = report.or(earlier.map(blank));
            }
            match placed {
                Ok(placed) => {
                    again = again.into_iter().chain(placed.again).min();
                    found.dispute = found.dispute.or(placed.dispute);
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
        let tries = self.space.queue.failures(&Key::of(&work.metadata));
        let is_clean = found.problems.is_empty();
        let is_held =
            is_clean && !work.is_suspended() && self.held.hold(work, &self.space.hub.deferral);
        let is_news =
            is_clean || found.problems.iter().any(|problem| problem.is_worth_reporting(tries));
        let written = match is_news && !is_held {
            true => self.status_writer().write(work, &found).await,
            false => Ok(()),
        };
        if (!is_clean || is_held || written.is_err() || self.space.is_cut_off())
            && !work.is_suspended()
        {
            in_place.into_iter().for_each(|id| self.repairs.set_placed(id, &work.metadata));
        } else if !work.is_suspended() {
            in_place.iter().for_each(|id| self.repairs.set_reported(id));
        }
        written?;
        if !work.applied_condition().is_some_and(Condition::holds) {
            for id in work.subjects() {
                let dependents = self.space.works_needing(&id);
                dependents.for_each(|dependent| self.space.queue.add(Key::of(&dependent.metadata)));
            }
        }
        found.problems.into_iter().next().map_or(Ok(again), Err)
    }

    async fn finalize(
        &self,
        work: &Work,
        manifests: &[Value],
        catalog: &Catalog,
    ) -> Result<Requeue, Problem> {
        let current = order::for_apply(manifests)
            .into_iter()
            .rev()
            .filter_map(|index| ObjectId::of(&manifests[index]));
        let ids: Vec<_> = dropped_from(work, manifests)
            .iter()
            .map(|old| old.identifier.id())
            .chain(current)
            .collect();
        for id in ids {
            match self.deleter().withdraw(work, &id, catalog).await.map_err(Problem::of(&id)) {
                Ok(Withdrawal::Done) => {}
                Ok(Withdrawal::Pending(wait)) => return Ok(Some(wait)),
                Ok(Withdrawal::Retained(reason)) => {
                    return self.status_writer().report_retained(work, reason).await.map(|()| None);
                }
                Err(problem)
                    if problem.is_worth_reporting(
                        self.space.queue.failures(&Key::of(&work.metadata)),
                    ) =>
                {
                    let reports = work.manifest_statuses().to_vec();
                    let mut found =
                        SyncResult { reports, problems: vec![problem], ..SyncResult::default() };
                    self.status_writer().write(work, &found).await?;
                    return Err(found.problems.remove(0));
                }
                Err(problem) => return Err(problem),
            }
        }
        self.space.release(work).await.map_err(Problem::of("the Work"))?;
        Ok(None)
    }

    fn prepare(
        &self,
        work: &Work,
        mut manifest: Value,
        ordinal: usize,
        catalog: &Catalog,
    ) -> Result<DesiredObject, Failure> {
        let id = ObjectId::of(&manifest)
            .ok_or(Failure::Manifest("needs an apiVersion, a kind and a name"))?;
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default().to_owned();
        let served = catalog
            .exact(&api_version, &id.kind)
            .ok_or(Failure::NotServed { api_version, kind: id.kind.clone() })?;
        match (served.resource.is_namespaced, &id.namespace) {
            (true, None) => return Err(Failure::Manifest("needs a namespace")),
            (false, Some(_)) => {
                return Err(Failure::Manifest("has a namespace, but its kind is cluster-scoped"));
            }
            _ => {}
        }
        if work.template_uid().is_none() {
            flotilla_interpreter::prune(&mut manifest);
        }
        ownership::mark(&mut manifest, &self.space.hub.id, work)
            .ok_or(Failure::Manifest("has malformed labels or annotations"))?;
        let scale = work
            .metadata
            .annotation(annotation::SCALE)
            .and_then(|json| serde_json::from_str(json).ok());
        let ignored = work.metadata.annotation(annotation::DRIFT_IGNORE).map(Into::into);
        let awaits_status = work.metadata.annotation(annotation::AWAITS_STATUS).is_some();
        let earlier = work.manifest_statuses().iter().find(|old| old.identifier.id() == id);
        let identity = earlier.and_then(|old| old.identity.clone());
        let resource = served.resource.clone();
        let wanted = DesiredObject {
            has_finished: false,
            id,
            resource,
            manifest,
            scale,
            awaits_status,
            identity,
            work: Key::of(&work.metadata),
            ordinal,
            ignored,
        };
        Ok(DesiredObject {
            has_finished: finished::has_finished(&self.copies, work, &wanted),
            ..wanted
        })
    }
}

/// The objects that the Work once placed and no longer names.
fn dropped_from(work: &Work, manifests: &[Value]) -> Vec<ManifestStatus> {
    let named: Vec<_> = manifests.iter().filter_map(ObjectId::of).collect();
    work.manifest_statuses()
        .iter()
        .filter(|old| !named.contains(&old.identifier.id()))
        .cloned()
        .collect()
}
