//! Writes the members' reports to each binding's status, and their aggregate to its template's.

mod conditions;
mod trim;

use std::{collections::HashMap, sync::Arc, time::Duration};

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    binding::ClusterReport,
    condition::{self, Condition, FULLY_APPLIED, INTERPRETED, ROLLED_OUT},
    work::Health,
};
use flotilla_control::{Error, Queue, Reconciler, Requeue, Result};
use flotilla_interpreter::{Interpreter, Report, jobs::is_job, staged, unconfirmed};
use flotilla_planner::{
    Binding, Children, Template, View, finished_shares, render, report_of,
    rollouts::{self, Pending},
};

use crate::{
    Manager,
    state::{
        Caches, ReconcileResults, Recorder, Workers, is_binding_status_change,
        is_template_status_change,
    },
};

/// Reports that arrive this close together become one write.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// How long a binding's status waits for members that are still to answer.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);

struct BindingStatusController {
    caches: Arc<Caches>,
    results: Arc<ReconcileResults>,
    workers: Arc<Workers>,
    events: Arc<Recorder>,
    queue: Queue<ObjectId>,
}

/// It watches only statuses. Any other change is planned first, and arrives through [`ReconcileResults`].
pub fn register(manager: &mut Manager) {
    let (caches, results) = (manager.shared::<Caches>(), manager.shared::<ReconcileResults>());
    let controller = BindingStatusController {
        caches: caches.clone(),
        results: results.clone(),
        workers: manager.shared(),
        events: manager.shared(),
        queue: Queue::default(),
    };
    manager
        .controller_with_queue("statuses", controller.queue.clone(), controller)
        .watches(&results.reconciled, BindingStatusController::enqueue)
        .watches(&caches.works, |this, change, queue| {
            if !flotilla_sync::concerns_worker(change) {
                change.subjects.iter().for_each(|id| this.enqueue(id, queue));
            }
        })
        .watches(&caches.bindings, |this, change, queue| {
            if is_binding_status_change(change) {
                change.subjects.iter().for_each(|id| this.enqueue(id, queue));
            }
        })
        .watches(&caches.templates.changes, |this, change, queue| {
            if is_template_status_change(change) {
                change.new.iter().for_each(|template| this.enqueue(&template.id(), queue));
            }
        });
}

impl Reconciler for BindingStatusController {
    type Key = ObjectId;
    /// Lower than the propagation controller's, so that in a burst delivery goes before status.
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, id: ObjectId) -> Result<Requeue> {
        let children = self.caches.children(&id);
        let Some(binding) = children.binding() else { return Ok(None) };
        if children.works.iter().any(|work| flotilla_sync::is_assumed(work)) {
            // A status tells the next leader that the Works are stored. The plan after that comes here again.
            return Ok(None);
        }
        // Wait for deferred reports, or the status is written twice. The timer covers a lost report.
        let is_owed =
            |work: &Arc<Work>| work.applied_condition().is_none() && self.workers.owes_report(work);
        if children.works.iter().any(is_owed) {
            return Ok(Some(REPORT_TIMEOUT));
        }
        let works: Vec<_> = (children.works.iter().map(Arc::as_ref))
            .filter(|work| render::is_from_binding(work) && !work.metadata.is_deleting())
            .collect();
        let result = self.results.get(&id);
        let reports =
            works.iter().map(|work| report_of(work, self.caches.cluster_of(work).as_deref()));
        let mut status = conditions::status(binding, &works, reports.collect(), result);
        conditions::set_retained(&mut status, &children);
        let template = self.caches.templates.get(&id).filter(|template| binding.is_for(template));
        let pending =
            template.as_ref().and_then(|own| rollouts::pending(&*self.caches, own, binding));
        let unreleased = pending.as_ref().map(|pending| (pending.reason, pending.message.clone()));
        condition::set_failure(&mut status.conditions, ROLLED_OUT, unreleased);
        let aggregated = match &template {
            Some(template) => {
                let items = &status.aggregated_status;
                self.aggregate(template, binding, &children, items, pending.as_ref()).await
            }
            None => Ok(None),
        };
        let is_trimmed = trim::fit(&mut status.aggregated_status, binding);
        let script_error = aggregated.as_ref().ok().cloned().flatten();
        conditions::set_interpreted(&mut status, &works, script_error, is_trimmed);
        if status != binding.status {
            let store = self.caches.bindings.of(binding.metadata.namespace());
            store.update_status(&binding.metadata, &status).await?;
        }
        let [was_whole, is_whole] = [&binding.status, &status].map(|status| {
            condition::find(&status.conditions, FULLY_APPLIED).is_some_and(Condition::holds)
        });
        if let Some(template) = template.filter(|_| is_whole && !was_whole) {
            let heard = || "every chosen cluster has reported".into();
            self.events.note(binding, "AggregateStatusSucceed", heard);
            self.events.note(&*template, "AggregateStatusSucceed", heard);
        }
        aggregated.map(|_| None)
    }
}

impl BindingStatusController {
    fn enqueue(&self, id: &ObjectId, queue: &Queue<ObjectId>) {
        if self.caches.bindings.about(id).is_empty() {
            return;
        }
        let is_awaited = |work: &Work| {
            let is_unanswered = work.applied_condition().is_none()
                && !work.is_suspended()
                && !work.metadata.is_deleting();
            is_unanswered && self.caches.cluster_of(work).is_some_and(|cluster| cluster.is_ready())
        };
        let delay =
            if self.caches.works.any_about(id, is_awaited) { REPORT_TIMEOUT } else { REPORT_DELAY };
        queue.add_after(id.clone(), delay);
    }

    /// Writes the template's status. Returns the aggregation script's error, if any.
    async fn aggregate(
        &self,
        template: &Template,
        binding: &Binding,
        children: &Children,
        items: &[ClusterReport],
        pending: Option<&Pending>,
    ) -> Result<Option<String>> {
        let ObjectId { group, kind, .. } = &children.id;
        let Some(store) = self.caches.templates.watched(group, kind) else { return Ok(None) };
        let mut items = items.to_vec();
        let silent = items.iter_mut().filter(|item| item.last_heard_time.is_some());
        for status in silent.filter_map(|item| item.status.as_mut()) {
            *status = RawObject::from(&unconfirmed(status.to_value(), group));
        }
        // Reading them parses an annotation, and only a Job has any.
        let finished = is_job(&children.id).then(|| finished_shares(binding));
        let shares = binding.spec.clusters.iter().map(|target| (&*target.name, target.replicas));
        let shares = HashMap::<_, _>::from_iter(shares);
        let report = |cluster: &str| {
            let work = children.work_in(cluster);
            let work = work.filter(|work| work.template_uid() == Some(template.metadata.uid()));
            let entry = work.and_then(|work| work.manifest_statuses().first());
            let reflected = entry.and_then(|entry| entry.status.as_ref()).map(RawObject::to_value);
            let status =
                reflected.or_else(|| finished.as_ref()?.get(cluster).cloned()).unwrap_or_default();
            let member = work.and_then(|work| self.caches.cluster_of(work));
            let is_silent = member.is_some_and(|member| member.silent_since().is_some());
            Report {
                cluster: cluster.into(),
                share: shares.get(cluster).copied().flatten(),
                status: if is_silent { unconfirmed(status, group) } else { status },
                is_well: !is_silent && work.is_some_and(|work| work.is_well()),
                is_undecided: !is_silent
                    && work.and_then(|work| work.applied_condition()).is_some_and(Condition::holds)
                    && entry.is_some_and(|entry| entry.health == Some(Health::Unknown)),
            }
        };
        let mut reports: Vec<_> = binding.targets().into_iter().map(report).collect();
        let interpreter = self.caches.interpreter(&template.api_version, &template.kind);
        let object = template.with_status();
        for report in reports.iter_mut().filter(|_| pending.is_some()) {
            staged::discount_earlier(&object, &mut report.status);
        }
        let aggregate = || interpreter.aggregate(&object, &reports, &items);
        let Some(decided) = self.caches.interpret(&self.queue, &children.id, aggregate) else {
            // Until the webhook responds, what was last said of it stands.
            let said = condition::find(&binding.status.conditions, INTERPRETED);
            return Ok(said
                .filter(|own| own.reason == "ScriptFailed")
                .map(|own| own.message.clone()));
        };
        let patch = match decided.outcome {
            Ok(mut aggregated) => {
                if let Some(Pending { message, has_failed, .. }) = pending {
                    staged::hold_back(&object, &mut aggregated, has_failed.then_some(message));
                }
                Interpreter::status_patch(&object, &aggregated)
            }
            Err(error) => return Ok(Some(error.to_string())),
        };
        let Some(patch) = patch else { return Ok(None) };
        let is_refusal = |error: &Error| {
            error.is_too_large() || (interpreter.has_extensions() && error.code() == Some(422))
        };
        match store.patch_status(&template.metadata, patch).await {
            Err(error) if is_refusal(&error) => {
                Ok(Some(format!("the hub refuses the aggregated status: {error}")))
            }
            written => written.map(|()| None),
        }
    }
}
