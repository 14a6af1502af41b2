//! Writing the members' reports to a binding and its template.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    binding::ClusterReport,
    condition::{self, Condition, FULLY_APPLIED},
    work::Health,
};
use flotilla_control::{Requeue, Result};
use flotilla_interpreter::{Interpreter, Report, unconfirmed};
use flotilla_planner::{Binding, Template, Trail, View, finished_shares, render, report_of};

use crate::{Hub, aggregate, caches::Caches, triggers::REPORT_PATIENCE};

impl Hub {
    pub(crate) async fn report(self: Arc<Self>, id: ObjectId) -> Result<Requeue> {
        let trail = self.trail(&id);
        let Some(binding) = trail.binding() else { return Ok(None) };
        self.note_started(&trail, binding);
        // The status would only be written twice. The timer is for a report that never comes.
        let is_owed =
            |it: &Arc<Work>| it.applied_condition().is_none() && self.members.owes_report(it);
        if trail.works.iter().any(is_owed) {
            return Ok(Some(REPORT_PATIENCE));
        }
        let works: Vec<_> = (trail.works.iter().map(Arc::as_ref))
            .filter(|work| render::is_from_binding(work) && !work.metadata.is_deleting())
            .collect();
        let verdict = self.verdicts.lock().get(&id).cloned();
        let reports = works.iter().map(|work| report_of(work, self.cluster_of(work).as_deref()));
        let mut status = aggregate::status(binding, &works, reports.collect(), verdict);
        aggregate::set_retained(&mut status, &trail);
        let template = self.templates.get(&id).filter(|template| binding.is_for(template));
        let folded = match &template {
            Some(template) => self.fold(template, binding, &trail, &status.aggregated_status).await,
            None => Ok(None),
        };
        let is_trimmed = aggregate::trim(&mut status, binding);
        let misreading = folded.as_ref().ok().cloned().flatten();
        aggregate::set_interpreted(&mut status, &works, misreading, is_trimmed);
        if status != binding.status {
            self.bindings
                .of(binding.metadata.namespace())
                .replace_status(&binding.metadata, &status)
                .await?;
        }
        let [was_whole, is_whole] = [&binding.status, &status]
            .map(|it| condition::find(&it.conditions, FULLY_APPLIED).is_some_and(Condition::holds));
        if let Some(template) = template.filter(|_| is_whole && !was_whole) {
            let heard = || "every chosen cluster has reported".into();
            self.events.note(binding, "AggregateStatusSucceed", heard);
            self.events.note(&*template, "AggregateStatusSucceed", heard);
        }
        folded.map(|_| None)
    }

    /// Writes the template's status. Returns what is wrong with the script that folds it, if anything.
    async fn fold(
        self: &Arc<Self>,
        template: &Template,
        binding: &Binding,
        trail: &Trail,
        items: &[ClusterReport],
    ) -> Result<Option<String>> {
        let Some(store) = self.templates.watched(&trail.id.group, &trail.id.kind) else {
            return Ok(None);
        };
        let mut items = items.to_vec();
        for item in items.iter_mut().filter(|item| item.last_heard_time.is_some()) {
            item.status = item
                .status
                .as_ref()
                .map(|it| RawObject::from(&unconfirmed(it.to_value(), &trail.id.group)));
        }
        let finished = finished_shares(binding);
        let report = |cluster: &str| {
            let work = trail
                .work_in(cluster)
                .filter(|it| it.template_uid() == Some(template.metadata.uid()));
            let entry = work.and_then(|work| work.manifest_statuses().first());
            let target = binding.spec.clusters.iter().find(|target| target.name == cluster);
            let status = entry
                .and_then(|it| it.status.as_ref())
                .map(RawObject::to_value)
                .or_else(|| finished.get(cluster).cloned())
                .unwrap_or_default();
            let is_silent = work
                .and_then(|it| self.cluster_of(it))
                .is_some_and(|it| it.silent_since().is_some());
            Report {
                cluster: cluster.into(),
                share: target.and_then(|target| target.replicas),
                status: if is_silent { unconfirmed(status, &trail.id.group) } else { status },
                is_well: !is_silent && work.is_some_and(|work| work.is_well()),
                is_undecided: !is_silent
                    && work.and_then(|work| work.applied_condition()).is_some_and(Condition::holds)
                    && entry.is_some_and(|entry| entry.health == Some(Health::Unknown)),
            }
        };
        let reports: Vec<_> = binding.targets().into_iter().map(report).collect();
        let interpreter = Caches(self).interpreter(&template.api_version, &template.kind);
        let object = template.with_status();
        let patch = match self.with_scripts(|| interpreter.fold(&object, &reports, &items)) {
            Ok(folded) => Interpreter::status_patch(&object, &folded),
            Err(error) => return Ok(Some(error.to_string())),
        };
        let Some(patch) = patch else { return Ok(None) };
        match store.patch_status(&template.metadata, patch).await {
            Err(error)
                if error.is_too_large()
                    || (interpreter.has_scripts() && error.code() == Some(422)) =>
            {
                Ok(Some(format!("the hub refuses the folded status: {error}")))
            }
            written => written.map(|()| None),
        }
    }
}
