//! What a binding takes from the bindings that need its template.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId, binding::BindingSnapshot, keys::label, names, policy::ConflictResolution,
};

use crate::{Binding, Template, View, dependencies::refers_to};

/// The bindings that need a template, sorted.
pub fn of(view: &dyn View, template: &Template) -> Vec<Arc<Binding>> {
    let id = template.id();
    let mut parents = view.bindings_needing(&id);
    parents.extend(view.bindings_needing(&ObjectId { name: String::new(), ..id.clone() }));
    parents.retain(|parent| {
        !parent.metadata.is_deleting()
            && parent.subject() != id
            && parent.dependencies().iter().any(|dependency| refers_to(dependency, template))
    });
    if !parents.is_empty() && !template.may_leave(view) {
        parents.clear();
    }
    let key =
        |parent: &Arc<Binding>| (parent.metadata.namespace.clone(), parent.metadata.name.clone());
    parents.sort_by_key(key);
    parents.dedup_by_key(|parent| key(parent));
    parents
}

/// Records on a binding which bindings need it, and in which clusters.
pub fn record_parents(binding: &mut Binding, parents: &[Arc<Binding>]) {
    let metadata = &mut binding.metadata;
    let keys = metadata.labels.iter().flat_map(|labels| labels.keys());
    let earlier = keys.filter(|key| key.starts_with(label::DEPENDED_BY_PREFIX));
    for key in Vec::from_iter(earlier.cloned()) {
        metadata.set_label(&key, None);
    }
    for parent in parents {
        let key = names::depended_by_label(parent.metadata.namespace(), parent.metadata.name());
        metadata.set_label(&key, parent.metadata.label(parent.id_label()));
    }
    let snapshot = |parent: &Arc<Binding>| BindingSnapshot {
        namespace: parent.metadata.namespace.clone(),
        name: parent.metadata.name().into(),
        clusters: parent.occupied(),
    };
    binding.spec.required_by = parents.iter().map(snapshot).collect();
}

/// Whether a dependency inherits a suspension from `parents` in a cluster. One suspended parent
/// suspends an existing copy, but a copy that another parent needs is still created.
pub fn suspend(parents: &[Arc<Binding>], cluster: &str, is_placed: bool) -> bool {
    let is_suspended = |parent: &Arc<Binding>| {
        parent.spec.suspension.iter().any(|paused| paused.dispatch.covers(cluster))
    };
    let there = || parents.iter().filter(|parent| parent.occupies(cluster));
    there().any(is_suspended) && (is_placed || there().all(is_suspended))
}

/// Gives a binding without a policy its parents' settings: Overwrite if any has it, and
/// preservation if any has it. Returns what they disagree on, if anything.
pub fn inherit(binding: &mut Binding, parents: &[Arc<Binding>]) -> Option<String> {
    let count = |test: fn(&Binding) -> bool| parents.iter().filter(|parent| test(parent)).count();
    let overwriting =
        count(|parent| parent.spec.conflict_resolution == ConflictResolution::Overwrite);
    let preserving = count(|parent| parent.spec.preserve_resources_on_deletion == Some(true));
    binding.spec.conflict_resolution =
        if overwriting > 0 { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
    binding.spec.preserve_resources_on_deletion = Some(preserving > 0);
    let disputes = [
        (overwriting, "ConflictResolution conflicted (Overwrite vs Abort)"),
        (preserving, "PreserveResourcesOnDeletion conflicted (true vs false)"),
    ];
    let disputes = disputes.iter().filter(|(ayes, _)| (1..parents.len()).contains(ayes));
    let disputes: Vec<_> = disputes.map(|(_, what)| *what).collect();
    let prefix = "the objects that need it disagree, and the first value holds";
    (!disputes.is_empty()).then(|| format!("{prefix}: {}", disputes.join("; ")))
}
