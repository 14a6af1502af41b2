//! What a deleted binding leaves to the one that replaces it.
//!
//! The new binding takes its clusters and shares from the Works. Those cannot tell which affinity group
//! was in use, which copies a move is leaving, or whether they answer the present policy. So the old
//! binding notes that on one Work before it goes.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    MetaExt, Work,
    binding::EvictionTask,
    keys::annotation::{AFFINITY_GROUP, EVICTION_TASKS, PLACEMENT_HASH},
    placement::Placement,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{
    Binding, Children, digest::digest, moves::tasks, render, schedule,
    scheduling_state::SchedulingState,
};

const NOTES: [&str; 3] = [PLACEMENT_HASH, AFFINITY_GROUP, EVICTION_TASKS];

/// The Works to store before `deleted` is released: one with its notes, and any with older ones.
pub fn to_record(children: &Children, deleted: &Binding) -> Vec<Work> {
    let Some(applied) = schedule::applied(deleted) else { return Vec::new() };
    let state = SchedulingState::of(deleted);
    let hash = deleted.spec.replicas.map(|_| hash(deleted, &applied, state.min_replicas));
    let keeping = deleted.spec.graceful_eviction_tasks.iter();
    let keeping = Vec::from_iter(keeping.filter(|task| !tasks::is_direct(task)));
    let keeping = (!keeping.is_empty()).then(|| json!(keeping).to_string());
    let notes = [hash.as_deref(), state.group.as_deref(), keeping.as_deref()];

    // Only a chosen cluster's Work is written again, and so loses its notes.
    let (mut works, chosen) = (Vec::from_iter(children.placed_works()), deleted.targets());
    works.sort_by_key(|work| !chosen.contains(render::cluster_of(work)));
    let with_notes = |(index, old): (usize, &Arc<Work>)| {
        let notes = if index == 0 { notes } else { [None; NOTES.len()] };
        (NOTES.map(|key| old.metadata.annotation(key)) != notes).then(|| {
            let mut new = Work::clone(old);
            NOTES.iter().zip(notes).for_each(|(key, note)| new.metadata.set_annotation(key, note));
            new
        })
    };
    works.into_iter().enumerate().filter_map(with_notes).collect()
}

/// Whether the shares of a recreated binding came from other rules than its own.
pub(crate) fn has_missed_edit(children: &Children, binding: &Binding) -> bool {
    recorded(children, binding, PLACEMENT_HASH).is_some_and(|recorded| {
        let placement = binding.spec.placement.clone().unwrap_or_default();
        recorded != hash(binding, &placement, binding.min_replicas())
    })
}

/// Keeps a workload that failed over from going back to its first group, and resumes its moves.
pub(crate) fn restore(children: &Children, binding: &mut Binding) {
    if let Some(group) = recorded(children, binding, AFFINITY_GROUP) {
        SchedulingState::edit(binding, |state| {
            state.group.get_or_insert_with(|| group.into());
        });
    }
    let tasks = recorded(children, binding, EVICTION_TASKS);
    let tasks = tasks.and_then(|json| serde_json::from_str::<Vec<EvictionTask>>(json).ok());
    for task in tasks.into_iter().flatten() {
        if binding.is_placed_in(&task.from_cluster) {
            binding.spec.clusters.retain(|target| target.name != task.from_cluster);
            binding.spec.graceful_eviction_tasks.push(task);
        }
    }
}

/// A Work keeps the notes until the new binding is scheduled. After that they could only mislead.
pub(crate) fn carry_over(old: Option<&Work>, new: &mut ObjectMeta, binding: Option<&Binding>) {
    for key in NOTES {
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
