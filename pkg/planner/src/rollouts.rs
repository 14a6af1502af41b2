//! What a rollout policy means for templates and Works. `flotilla-rollout` decides the stages.
//!
//! ```text
//! templates ──Draft──▶ revision ──step──▶ each cluster's revision ──Versions──▶ Works ──reports──▶ step
//! ```

pub mod checks;
pub mod deleted;
mod draft;
mod frozen;
mod pending;
mod reports;
mod versions;

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, RolloutRevision, rollout::RevisionObject};
use flotilla_policy::helm;
use flotilla_rollout::Rollout;

pub(crate) use self::versions::{Choice, Staged, Versions};
pub use self::{
    draft::Draft,
    frozen::Frozen,
    pending::{NO_POLICY, Pending, pending},
    reports::{reports, unplaced},
};
use crate::{NotLoaded, Template, View, dependents};

/// Whether a template can be part of a revision. Helm waits for a hook before it writes the release,
/// and neither a manual Job nor an endpoint is a change. Everything else in a Namespace waits for it.
fn can_be_staged(template: &Template) -> bool {
    !helm::is_hook(&template.metadata)
        && template.cron_job().is_none()
        && !template.id().is_namespace()
        && !template.is_imported_slice()
}

/// The policy that stages a template: the oldest that selects it, or else one that stages an object
/// which needs it. So a new policy never takes an object out of a rollout that is under way.
pub fn governing(view: &dyn View, template: &Template) -> Result<Option<Arc<Rollout>>, NotLoaded> {
    let rollouts = view.rollouts_over(template.metadata.namespace());
    if rollouts.is_empty() || !can_be_staged(template) {
        return Ok(None);
    }
    let age = |own: &Arc<Rollout>| {
        (
            own.metadata.creation_timestamp.clone(),
            own.metadata.namespace.clone(),
            own.metadata.name.clone(),
        )
    };
    let selecting = |template: &Template| {
        let all = rollouts.iter().filter(|own| !own.metadata.is_deleting());
        all.filter(|own| own.selects(template.candidate())).cloned().min_by_key(age)
    };
    if let Some(rollout) = selecting(template) {
        return Ok(Some(rollout));
    }
    let mut inherited = Vec::new();
    for parent in dependents::of(view, template).iter().map(|binding| binding.subject()) {
        view.load(&parent.group, &parent.kind)?;
        let parent = view.template(&parent).filter(|parent| can_be_staged(parent));
        inherited.extend(parent.and_then(|parent| selecting(&parent)));
    }
    Ok(inherited.into_iter().min_by_key(age))
}

fn is_same(one: &Rollout, other: Option<&Rollout>) -> bool {
    other.is_some_and(|other| other.metadata.uid == one.metadata.uid)
}

/// A revision's entry for one template.
pub fn entry<'a>(revision: &'a RolloutRevision, id: &ObjectId) -> Option<&'a RevisionObject> {
    let objects = &revision.spec.objects;
    objects.get(objects.binary_search_by_key(&id, |entry| &entry.object).ok()?)
}

/// Whether a template, or one that it names, differs between two revisions.
pub fn differs(one: &RolloutRevision, other: &RolloutRevision, id: &ObjectId) -> bool {
    let mut named = entry(one, id).into_iter().flat_map(|own| &own.references).chain([id]);
    named.any(|id| entry(one, id) != entry(other, id))
}
