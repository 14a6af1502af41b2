//! One cluster's Work, as it should be.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{Cluster, MetaExt, ObjectId, RawObject, Work, keys::annotation, work::WorkSpec};
use flotilla_interpreter::{
    json,
    links::{is_follower, may_be_workload},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{Dispatch, holds};
use crate::{
    Binding, RenderError, dependents,
    jobs::{self, Progress},
    render::{self, Renderer},
    restart,
    rollouts::{Choice, Staged},
    source::Source,
};

/// One cluster that is to have the object.
pub(super) struct Target<'a> {
    pub cluster: &'a Cluster,
    pub binding: Option<&'a Binding>,
    pub old: Option<&'a Arc<Work>>,
    pub config: &'a restart::Rendered,
}

fn manifest_of(work: &Work) -> Value {
    work.spec.workload.manifests.first().map(RawObject::to_value).unwrap_or_default()
}

impl Dispatch<'_> {
    pub(super) fn desired(
        &self,
        target: &Target,
        choice: &Choice,
        metadata: ObjectMeta,
    ) -> Result<Work, RenderError> {
        match (choice, target.old) {
            (Choice::Staged(staged), old) => {
                let mut new = self.render(target, &staged.source, Some(staged), metadata)?;
                staged.mark(
                    &mut new,
                    target.cluster,
                    old.is_none_or(|old| old.is_withdrawn() && !old.is_retained()),
                );
                Ok(new)
            }
            (Choice::Held | Choice::Withdrawn, Some(old)) => {
                let new = self.render(target, &self.versions.live, None, metadata);
                Ok(self.held(old, new.as_ref().unwrap_or(old)))
            }
            _ => {
                let mut new = self.render(target, &self.versions.live, None, metadata)?;
                new.metadata.set_annotation(annotation::ROLLOUT_CONTENT, None);
                new.metadata.set_annotation(annotation::ROLLOUT_ADDED, None);
                Ok(new)
            }
        }
    }

    /// A Work that keeps its content, and takes only its replicas and its settings from `new`.
    fn held(&self, old: &Work, new: &Work) -> Work {
        let (mut manifest, mut workload) = (manifest_of(old), old.spec.workload.clone());
        let replicas = self.interpreter.count(&manifest_of(new));
        if replicas != self.interpreter.count(&manifest)
            && !flotilla_interpreter::jobs::can_finish(&self.children.id)
        {
            self.interpreter.set_count(&mut manifest, replicas);
            workload.manifests = vec![RawObject::from(&manifest)];
        }
        let spec = WorkSpec { workload, ..new.spec.clone() };
        Work { metadata: old.metadata.clone(), spec, status: None }
    }

    fn render(
        &self,
        target: &Target,
        source: &Source,
        staged: Option<&Staged>,
        metadata: ObjectMeta,
    ) -> Result<Work, RenderError> {
        let Target { cluster, binding, old, config } = *target;
        let name = cluster.metadata.name();
        let mut renderer =
            Renderer { cron_job: self.cron_job, ..source.renderer(self.interpreter) };
        if staged.is_some_and(|staged| !staged.is_live_template) {
            // The template's status takes this number for proof that the cluster runs that generation.
            let stored = old.map(|old| manifest_of(old)).unwrap_or_default();
            let claimed = json::annotation(&stored, annotation::TEMPLATE_GENERATION);
            let claimed = claimed.and_then(|text| text.parse().ok());
            renderer.generation = claimed.filter(|own| Some(*own) < renderer.generation);
        }
        let after = self.prerequisites_in(target, staged);
        let mut new = renderer.work(binding, cluster, &Vec::from_iter(&after), config, metadata)?;
        let used = Vec::from_iter(source.references.iter().filter(|id| !after.contains(id)));
        let used = serde_json::to_string(&used).ok().filter(|_| !used.is_empty());
        new.metadata.set_annotation(annotation::USES, used.as_deref());
        render::require_pod_security(
            self.view,
            source.template.metadata.namespace(),
            &mut new.metadata,
        );
        new.metadata.set_annotation(annotation::PURGE, None);
        new.metadata.set_annotation(annotation::OBSERVE_ONLY, None);
        let revision = holds::kept_revision(&source.template);
        new.metadata.set_annotation(annotation::REVISION, revision.as_deref());
        let is_placed = old.is_some_and(|old| !old.manifest_statuses().is_empty());
        if !binding.is_some_and(|binding| binding.is_placed_in(name))
            && dependents::suspend(self.parents, name, is_placed)
        {
            new.spec.suspend_dispatching = Some(true);
        }
        if let Some(old) = old.filter(|old| !self.is_predecessor(old)) {
            if self.progress != Progress::None {
                jobs::keep_completions(&mut new, old);
            }
            holds::lost_override(old, &new, &source.overrides).map_or(Ok(()), Err)?;
        }
        Ok(with_earlier_needs(new, old))
    }

    /// The objects that the cluster gets before this one.
    fn prerequisites_in(&self, target: &Target, staged: Option<&Staged>) -> BTreeSet<ObjectId> {
        let name = target.cluster.metadata.name();
        let mut after = self.prerequisites.get(name).cloned().unwrap_or_default();
        // The member would wait for ever for an object that only a later revision has.
        if let Some(Staged { sendable, .. }) = staged {
            let follows = is_follower(&self.children.id);
            after.retain(|id| sendable.contains(id) || (follows && may_be_workload(id)));
            let placed =
                target.binding.filter(|own| !sendable.is_empty() && own.is_placed_in(name));
            after.extend(
                placed.iter().flat_map(|own| own.needs()).filter(|id| sendable.contains(id)),
            );
        }
        after.extend(target.config.prerequisites.iter().cloned());
        after
    }
}

/// Until the member runs a new version, the old one may be using dependencies that were dropped.
fn with_earlier_needs(mut new: Work, old: Option<&Arc<Work>>) -> Work {
    let running = old.filter(|old| old.spec != new.spec || !old.is_well());
    let mut dropped = BTreeSet::from_iter(running.iter().flat_map(|old| old.needs()));
    new.metadata.set_annotation(annotation::STILL_NEEDED, None);
    for id in new.needs() {
        dropped.remove(&id);
    }
    // A route that never gets an address would otherwise hold its former workloads for ever.
    if !dropped.is_empty() && new.subjects().iter().any(is_follower) {
        dropped.retain(|id| !may_be_workload(id));
    }
    let listed = serde_json::to_string(&dropped).ok().filter(|_| !dropped.is_empty());
    new.metadata.set_annotation(annotation::STILL_NEEDED, listed.as_deref());
    new
}
