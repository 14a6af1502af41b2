//! What a deleted binding leaves to the one that replaces it.
//!
//! The new binding takes its shares from the Works. Those cannot tell whether the policy was edited
//! since they were divided, so one of them gets a hash of the placement before the old binding goes.

use flotilla_api::{MetaExt, Work, keys::annotation, placement::Placement};

use crate::{Binding, Children, digest::digest, schedule};

/// The Work to store before `deleted` is released, if it has yet to be.
pub fn to_record(children: &Children, deleted: &Binding) -> Option<Work> {
    let hash = hash(&schedule::applied(deleted).filter(|_| deleted.spec.replicas.is_some())?);
    let mut work = Work::clone(children.placed_works().next()?);
    let is_recorded = work.metadata.annotation(annotation::PLACEMENT_HASH) == Some(&hash);
    work.metadata.set_annotation(annotation::PLACEMENT_HASH, Some(&hash));
    (!is_recorded).then_some(work)
}

/// Whether the shares of a recreated binding came from another placement than its own.
pub(crate) fn has_missed_edit(children: &Children, binding: &Binding) -> bool {
    let recorded = || {
        let mut works = children.placed_works();
        works.find_map(|work| work.metadata.annotation(annotation::PLACEMENT_HASH))
    };
    let own = || hash(&binding.spec.placement.clone().unwrap_or_default());
    schedule::applied(binding).is_none() && recorded().is_some_and(|recorded| recorded != own())
}

fn hash(placement: &Placement) -> String {
    digest(&serde_json::to_string(placement).unwrap_or_default())
}
