//! What a deleted binding leaves to the one that replaces it.
//!
//! The new binding takes its clusters and shares from the Works. Those cannot tell which affinity group
//! was in use, or whether they answer the present policy. So the old binding notes both on one Work before it goes.

use std::collections::BTreeMap;

use flotilla_api::{
    MetaExt, Work,
    keys::annotation::{AFFINITY_GROUP, PLACEMENT_HASH},
    placement::Placement,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{Binding, Children, digest::digest, schedule, scheduling_state::SchedulingState};

/// The Work to store before `deleted` is released, if it has yet to be.
pub fn to_record(children: &Children, deleted: &Binding) -> Option<Work> {
    let (applied, state) = (schedule::applied(deleted)?, SchedulingState::of(deleted));
    let hash = deleted.spec.replicas.map(|_| hash(deleted, &applied, state.min_replicas));
    let old = children.placed_works().next()?;
    let mut new = Work::clone(old);
    new.metadata.set_annotation(PLACEMENT_HASH, hash.as_deref());
    new.metadata.set_annotation(AFFINITY_GROUP, state.group.as_deref());
    (new.metadata != old.metadata).then_some(new)
}

/// Whether the shares of a recreated binding came from other rules than its own.
pub(crate) fn has_missed_edit(children: &Children, binding: &Binding) -> bool {
    recorded(children, binding, PLACEMENT_HASH).is_some_and(|recorded| {
        let placement = binding.spec.placement.clone().unwrap_or_default();
        recorded != hash(binding, &placement, binding.min_replicas())
    })
}

/// Keeps a workload that failed over from going back to its first group.
pub(crate) fn restore_group(children: &Children, binding: &mut Binding) {
    if let Some(group) = recorded(children, binding, AFFINITY_GROUP) {
        SchedulingState::edit(binding, |state| state.group = Some(group.into()));
    }
}

/// A Work keeps the notes until the new binding is scheduled. After that they could only mislead.
pub(crate) fn carry_over(old: Option<&Work>, new: &mut ObjectMeta, binding: Option<&Binding>) {
    for key in [PLACEMENT_HASH, AFFINITY_GROUP] {
        if let Some(note) = old.and_then(|old| old.metadata.annotation(key)) {
            new.set_annotation(key, binding.and_then(schedule::applied).is_none().then_some(note));
        }
    }
}

fn recorded<'a>(children: &'a Children, binding: &Binding, key: &str) -> Option<&'a str> {
    let note = children.placed_works().find_map(|work| work.metadata.annotation(key));
    note.filter(|_| schedule::applied(binding).is_none())
}

/// The shares count too, since a binding is stored before its Works and may be lost in between.
fn hash(binding: &Binding, placement: &Placement, min_replicas: Option<i32>) -> String {
    let targets = binding.spec.clusters.iter();
    let shares = targets.filter(|target| binding.divides() && target.replicas > Some(0));
    let shares = BTreeMap::from_iter(shares.map(|target| (&target.name, target.replicas)));
    digest(&json!([placement, min_replicas, shares]).to_string())
}
