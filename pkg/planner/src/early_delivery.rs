//! Which copies may reach their members before their Works are stored.
//!
//! A new binding names its clusters, and its finalizer outlasts the template. So once it is stored,
//! a crash leaks no copy: the next leader finds the [`missing_works`].

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, keys::annotation};
use flotilla_interpreter::jobs::can_finish;

use crate::{Binding, Children, Plan, Template, View, render, usage, works::placeholder};

/// Any etcd stores a Work of this size, so its copy is never left without one.
const MAX_BYTES: usize = 32 << 10;

/// Whether a template is about to be placed for the first time, and can wait for its Works.
pub fn is_candidate(template: &Template, children: &Children) -> bool {
    children.bindings.is_empty()
        && children.works.is_empty()
        && template.manifest.stored_bytes() <= MAX_BYTES
        // Only its Work can record that a Job has run, and so must not run again.
        && !can_finish(&children.id)
        && !children.id.is_namespace()
}

/// Takes from a candidate's plan the Works to deliver early, and marks its binding if there are any.
/// `is_at_hand` says whether this process can apply a Work now.
pub fn take_works(plan: &mut Plan, is_at_hand: impl Fn(&Work) -> bool) -> Vec<Work> {
    let Plan { binding: Some(binding), works, errors, .. } = plan else { return Vec::new() };
    let is_recorded = |work: &Work| binding.is_placed_in(render::cluster_of(work));
    // Otherwise a missing Work could be one that was never meant to exist.
    let planned = works.writes.iter().filter(|(_, work)| is_recorded(work)).count();
    if planned < binding.spec.clusters.len() || !errors.is_empty() {
        return Vec::new();
    }
    let early = works.writes.extract_if(.., |(_, work)| {
        is_recorded(work)
            && !work.is_suspended()
            && work.stored_bytes() <= MAX_BYTES
            && is_at_hand(work)
    });
    let early = Vec::from_iter(early.map(|(_, work)| work));
    if !early.is_empty() {
        binding.metadata.set_annotation(annotation::EARLY_DELIVERY, Some("true"));
    }
    early
}

pub fn went_early(binding: &Binding) -> bool {
    binding.metadata.annotation(annotation::EARLY_DELIVERY).is_some()
}

/// Whether a leader may have stopped between a binding and its Works. Its status follows those.
pub fn may_lack_works(binding: &Binding) -> bool {
    went_early(binding) && binding.status.conditions.is_empty()
}

/// A placeholder for each of a binding's Push clusters that has no Work, even one that is leaving.
pub fn missing_works(view: &dyn View, binding: &Binding) -> Vec<Work> {
    let children = view.children(&binding.subject());
    let template = view.template(&children.id).filter(|template| binding.is_for(template));
    let missing = BTreeSet::from_iter(
        binding.chosen().filter(|name| children.work_in(name).is_none()).map(String::as_str),
    );
    let mut clusters = if missing.is_empty() { Vec::new() } else { view.clusters() };
    clusters.retain(|cluster| missing.contains(cluster.metadata.name()) && !cluster.is_pull());
    let stand_in = |cluster: &Arc<Cluster>| {
        let mut work = placeholder(view, &children, binding, cluster.metadata.name());
        template.iter().for_each(|template| describe(view, template, &mut work));
        work
    };
    clusters.iter().map(stand_in).collect()
}

/// The placeholders to store before `plan`, which would otherwise forget a copy whose Work was refused.
pub fn to_record_first(view: &dyn View, children: &Children, plan: &Plan) -> Vec<Work> {
    let old = children.binding().filter(|old| went_early(old) && !plan.dropped.is_empty());
    let mut missing = old.map(|old| missing_works(view, old)).unwrap_or_default();
    missing.retain(|work| {
        let dropped = plan.dropped.get(render::cluster_of(work));
        dropped.is_some_and(|seen| seen.as_ref().is_some_and(|cluster| !cluster.is_leaving()))
    });
    missing
}

/// Lets the hub see what the copy relies on and what selects it, so that those do not leave first.
fn describe(view: &dyn View, template: &Template, work: &mut Work) {
    let interpreter = view.interpreter(&template.api_version, &template.kind);
    let used: Vec<ObjectId> = usage::references(&interpreter, &template.manifest.to_value());
    let used = serde_json::to_string(&used).ok().filter(|_| !used.is_empty());
    if template.manifest.stored_bytes() <= MAX_BYTES {
        work.metadata.set_annotation(annotation::USES, used.as_deref());
        work.spec.workload.manifests = vec![template.manifest.clone()];
    }
}
