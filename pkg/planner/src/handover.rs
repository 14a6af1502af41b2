//! Converting Karmada's bindings and Works, so that this hub continues the same placement.

use flotilla_api::{
    MetaExt, RawObject, Work,
    keys::{annotation, finalizer},
    policy::ConflictResolution,
};
use flotilla_policy::claim;

use crate::{Binding, Template, bind, render::recreated, scheduling_state::SchedulingState};

/// `template` is this hub's copy. What Karmada keeps in the status goes into annotations, since a
/// create stores no status.
pub fn binding(karmadas: &Binding, template: &Template) -> Binding {
    let Binding { metadata, spec, status } = karmadas;
    let mut own =
        Binding { metadata: recreated(metadata), spec: spec.clone(), ..Binding::default() };
    bind::attach(&mut own, template);
    own.spec.resource.resource_version.clone_from(&template.metadata.resource_version);
    let triggered = spec.reschedule_triggered_at.clone();
    SchedulingState {
        group: status.scheduler_observing_affinity_name.clone(),
        rebalanced_at: triggered.filter(|at| Some(at) <= status.last_scheduled_time.as_ref()),
        first_uid: spec.resource.uid.clone().filter(|_| template.kind == "Job"),
        ..SchedulingState::default()
    }
    .store(&mut own);
    // Migration is not an edit, so it must not activate a Lazy policy's pending rules.
    let revision = own.has_placement().then(|| template.revision());
    own.metadata.set_annotation(annotation::REVISION, revision.as_deref());
    own
}

/// The value of [`annotation::DORMANT`] for a template that a Lazy policy has claimed and not sent.
/// Under any other policy the hub removes it.
pub fn dormancy(template: &Template, karmadas: Option<&Binding>) -> Option<String> {
    let is_unsent = !karmadas.is_some_and(Binding::has_placement);
    (is_unsent && claim::is_claimed(&template.metadata)).then(|| template.revision())
}

/// `template` is this hub's copy, or `None` for a Work that somebody wrote by hand.
pub fn work(karmadas: &Work, template: Option<&Template>) -> Work {
    let (mut metadata, mut spec) = (recreated(&karmadas.metadata), karmadas.spec.clone());
    metadata.add_finalizer(finalizer::WORK);
    let uid = template.map(|template| template.metadata.uid());
    metadata.set_annotation(annotation::TEMPLATE_UID, uid);
    match template {
        Some(template) => {
            let owner = template.id().is_namespace().then(|| vec![template.as_owner()]);
            metadata.owner_references = owner;
            for manifest in &mut spec.workload.manifests {
                let mut object = manifest.to_value();
                flotilla_interpreter::prune(&mut object);
                *manifest = RawObject::from(&object);
            }
        }
        // Karmada does not label such a Work's objects as managed, so they would read as a conflict.
        None if is_applied(karmadas) => metadata.set_annotation(
            annotation::CONFLICT_RESOLUTION,
            Some(ConflictResolution::Overwrite.as_annotation()),
        ),
        None => {}
    }
    Work { metadata, spec, status: None }
}

/// Karmada's conditions do not say which generation they describe.
pub fn is_applied(karmadas: &Work) -> bool {
    karmadas.condition(flotilla_api::condition::APPLIED).is_some_and(|applied| applied.holds())
}
