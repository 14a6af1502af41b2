//! Keeping a Job or a Pod from running twice, and a divided Job's shares from changing.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    binding::TargetCluster,
    keys::{annotation, observe_only},
};
use flotilla_interpreter::{data::is_custom, jobs};
use serde_json::Value;

use crate::{
    Binding, Children, Template, children::reflected, schedule, scheduling_state::SchedulingState,
};

/// How far a Job, a Pod or an operator's run has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// Restarting it elsewhere repeats nothing. All other kinds always have this value.
    None,
    /// Some of it is done, or its completions are shared out, and a member cannot change those.
    Started,
    Finished,
}

impl Progress {
    pub fn of(template: &Template, children: &Children, binding: &Binding) -> Self {
        let id = &children.id;
        if !jobs::can_finish(id) {
            let has_ended = binding
                .chosen()
                .filter_map(|name| children.work_in(name))
                .any(|work| has_ended(work));
            return if has_ended { Self::Started } else { Self::None };
        }
        if jobs::has_finished(id, &template.with_status()["status"]) {
            return Self::Finished;
        }
        let is_own = |work: &&Arc<Work>| work.template_uid() == Some(template.metadata.uid());
        let works =
            binding.occupied().into_iter().filter_map(|target| children.work_in(&target.name));
        let works = Vec::from_iter(works.filter(is_own).map(Arc::as_ref));
        // A Job that every member refuses may still be sent somewhere else.
        let may_run = |work: &&Work| {
            !work.manifest_statuses().is_empty()
                || work.applied_condition().is_none_or(|applied| applied.holds())
        };
        let is_shared_out = is_shared_out(children, binding) && works.iter().any(may_run);
        let has_started = is_shared_out
            || works.iter().any(|work| has_progressed(id, work))
            || !SchedulingState::of(binding).finished.is_empty();
        if has_started { Self::Started } else { Self::None }
    }
}

/// Whether running a Work's copy afresh would repeat something.
pub fn has_progressed(id: &ObjectId, work: &Work) -> bool {
    has_finished(work)
        || reflected(work).is_some_and(|status| jobs::has_progressed(id, &status.to_value()))
}

/// Records on a divided Job's binding the last status of each share that has finished.
pub fn record_finished(children: &Children, binding: &mut Binding) {
    let finished = binding.spec.clusters.iter().filter_map(|target| {
        let work = children.work_in(&target.name).filter(|work| has_finished(work))?;
        Some((target.name.clone(), jobs::outcome(&reflected(work)?.to_value())))
    });
    let finished = Vec::from_iter(finished);
    SchedulingState::edit(binding, |state| state.finished.extend(finished));
}

/// The last status of each finished share of a divided Job, which outlasts its cluster.
pub fn finished_shares(binding: &Binding) -> BTreeMap<String, Value> {
    SchedulingState::of(binding).finished
}

/// Whether a Work's copy has succeeded or failed.
pub fn has_finished(work: &Work) -> bool {
    let is_reported = work.manifest_statuses().first().is_some_and(|entry| {
        let id = entry.identifier.id();
        jobs::can_finish(&id)
            && entry.status.iter().any(|status| jobs::has_finished(&id, &status.to_value()))
    });
    is_reported
        || work.metadata.annotation(annotation::OBSERVE_ONLY) == Some(observe_only::FINISHED)
}

/// Whether a Work's copy is an operator's run that has succeeded or failed.
pub fn has_ended(work: &Work) -> bool {
    work.current_status().is_some_and(|entry| {
        let id = entry.identifier.id();
        is_custom(&id.group)
            && entry.status.iter().any(|status| jobs::has_ended(&id, &status.to_value()))
    })
}

/// Whether the binding is a Job's, and divides it among several clusters.
pub fn is_shared_out(children: &Children, binding: &Binding) -> bool {
    jobs::is_job(&children.id) && binding.spec.clusters.len() > 1 && binding.was_divided()
}

/// Shares out a new parallelism among the clusters that a Job has. Each keeps at least one Pod
/// unless the Job is paused, or its completions would never run.
pub fn share_parallelism(clusters: &mut [TargetCluster], total: i32) {
    let shares = clusters.iter().filter_map(|target| target.replicas).map(i64::from);
    if shares.sum::<i64>() != i64::from(total) {
        schedule::rescale(clusters, total, 1);
    }
}

/// Gives the new version of a share the completions that it was created with. Only an Indexed Job,
/// which is never divided, may change them.
pub fn keep_completions(new: &mut Work, old: &Work) {
    let earlier = old.spec.workload.manifests.first().map(RawObject::to_value).unwrap_or_default();
    let Some(manifest) = new.spec.workload.manifests.first_mut() else { return };
    let mut job = manifest.to_value();
    if !jobs::is_indivisible(&job)
        && let Some((completions, kept)) =
            job.pointer_mut("/spec/completions").zip(earlier.pointer("/spec/completions"))
    {
        completions.clone_from(kept);
        *manifest = RawObject::from(&job);
    }
}
