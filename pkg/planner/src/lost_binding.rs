//! What a deleted binding leaves to the one that replaces it.
//!
//! The new binding takes its clusters and shares from the Works. Those cannot tell whether they are the
//! answer to the present policy, so one of them gets a hash of the last decision before the old binding goes.

use std::{cmp::Reverse, collections::BTreeMap};

use flotilla_api::{Cluster, MetaExt, Work, keys::annotation, placement::Placement};
use flotilla_policy::affinity;
use serde_json::json;

use crate::{
    Binding, Children, digest::digest, moves, schedule, scheduling_state::SchedulingState,
};

/// The Work to store before `deleted` is released, if it has yet to be.
pub fn to_record(children: &Children, deleted: &Binding) -> Option<Work> {
    let applied = schedule::applied(deleted).filter(|_| deleted.spec.replicas.is_some())?;
    let hash = hash(deleted, &applied, SchedulingState::of(deleted).min_replicas);
    let mut work = Work::clone(children.placed_works().next()?);
    let is_recorded = recorded_on(&work) == Some(&hash);
    work.metadata.set_annotation(annotation::PLACEMENT_HASH, Some(&hash));
    (!is_recorded).then_some(work)
}

/// Whether the shares of a recreated binding came from other rules than its own.
pub(crate) fn has_missed_edit(children: &Children, binding: &Binding) -> bool {
    let recorded = || children.placed_works().find_map(|work| recorded_on(work));
    let own = || {
        hash(binding, &binding.spec.placement.clone().unwrap_or_default(), binding.min_replicas())
    };
    !is_scheduled(binding) && recorded().is_some_and(|recorded| recorded != own())
}

/// A Work keeps its hash until the new binding is scheduled. After that it could only mislead.
pub(crate) fn hash_to_keep<'a>(work: &'a Work, binding: Option<&Binding>) -> Option<&'a str> {
    recorded_on(work).filter(|_| !binding.is_some_and(is_scheduled))
}

/// Gives a recreated binding the first affinity group that has the most of its clusters, so that
/// a workload which failed over does not go back.
pub(crate) fn restore_group(binding: &mut Binding, clusters: &[&Cluster]) {
    if is_scheduled(binding) {
        return;
    }
    let current = Vec::from_iter(binding.chosen().filter_map(|name| moves::find(clusters, name)));
    let terms = binding.spec.placement.iter().flat_map(|placement| &placement.cluster_affinities);
    let counted = terms.map(|term| {
        let held = current.iter().filter(|cluster| affinity::is_in_term(term, cluster));
        (term.group.affinity_name.clone(), held.count())
    });
    let best = counted.filter(|(_, held)| *held > 0).min_by_key(|(_, held)| Reverse(*held));
    if let Some((name, _)) = best {
        SchedulingState::edit(binding, |state| state.group = state.group.take().or(Some(name)));
    }
}

fn is_scheduled(binding: &Binding) -> bool {
    binding.metadata.annotation(annotation::APPLIED_PLACEMENT).is_some()
}

fn recorded_on(work: &Work) -> Option<&str> {
    work.metadata.annotation(annotation::PLACEMENT_HASH)
}

/// The shares count too, since a binding is stored before its Works and may be lost in between.
fn hash(binding: &Binding, placement: &Placement, min_replicas: Option<i32>) -> String {
    let targets = binding.spec.clusters.iter();
    let shares = targets.filter(|target| binding.divides() && target.replicas > Some(0));
    let shares = BTreeMap::from_iter(shares.map(|target| (&target.name, target.replicas)));
    digest(&json!([placement, min_replicas, shares]).to_string())
}
