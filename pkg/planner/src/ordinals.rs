//! Giving each copy of a divided StatefulSet a range of ordinals, so that no two Pods share a name.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{
    Cluster, MetaExt, Work, condition::CONFLICT, keys::annotation, policy::ConflictResolution,
};
use flotilla_interpreter::json::{self, insert, set_annotation};
use serde_json::{Value, json};

use crate::{
    Binding, Children, RenderError, Template,
    render::{self, cluster_of},
    scheduling_state::SchedulingState,
};

/// The size of each range.
const STRIDE: i64 = 1000;
/// The first minor version of Kubernetes that has `spec.ordinals` by default.
const FIRST_MINOR: u32 = 27;

/// Gives each newly chosen cluster the lowest free range. A cluster keeps its range after it has
/// left, since its claims stay there. A StatefulSet that was placed without ranges gets none.
pub(crate) fn allocate(
    template: &Template,
    binding: &mut Binding,
    children: &Children,
    clusters: &[&Cluster],
) {
    if children.id.group_kind() != ("apps", "StatefulSet") {
        return;
    }
    let mut starts = SchedulingState::of(binding).ordinals;
    if starts.is_empty() {
        // The binding may have been lost.
        starts = BTreeMap::from_iter(children.works.iter().filter_map(|work| allocated(work)));
    }
    let is_new = binding.divides() && children.works.is_empty();
    if starts.is_empty() && !is_new {
        return;
    }
    // A StatefulSet that a member already has may be taken over, and must then come back as it was.
    starts.retain(|name, _| {
        children.work_in(name).is_none_or(|work| work.condition(CONFLICT).is_none())
    });
    let may_adopt =
        render::conflict_resolution(template, Some(binding)) == ConflictResolution::Overwrite;
    let mut taken = BTreeSet::from_iter(starts.values().copied());
    for cluster in clusters.iter().filter(|cluster| has_ordinals(cluster) && !may_adopt) {
        let name = cluster.metadata.name();
        // A copy that was sent without a range has the ordinals of its claims already.
        if binding.is_placed_in(name)
            && !starts.contains_key(name)
            && children.work_in(name).is_none()
        {
            let mut free = (0..).map(|index| index * STRIDE).filter(|start| !taken.contains(start));
            let start = free.next().unwrap_or_default();
            taken.insert(start);
            starts.insert(name.into(), start);
        }
    }
    SchedulingState::edit(binding, |state| state.ordinals = starts);
}

/// Writes a cluster's range into its copy, unless the user has set the ordinals.
pub(crate) fn render(
    manifest: &mut Value,
    binding: &Binding,
    cluster: &str,
) -> Result<(), RenderError> {
    if manifest["kind"] != "StatefulSet" || !manifest["spec"]["ordinals"].is_null() {
        return Ok(());
    }
    let starts = SchedulingState::of(binding).ordinals;
    let Some(start) = starts.get(cluster) else { return Ok(()) };
    let has_neighbour = starts.values().any(|other| *other == start + STRIDE);
    if has_neighbour && manifest["spec"]["replicas"].as_i64() > Some(STRIDE) {
        let cause =
            format!("a cluster has {STRIDE} ordinals at most, unless you set spec.ordinals");
        return Err(RenderError::new("TooManyReplicas", &binding.subject(), cause));
    }
    if *start > 0 {
        insert(manifest, "/spec", "ordinals", json!({"start": start}));
    }
    set_annotation(manifest, annotation::ALLOCATED_ORDINALS, "true");
    Ok(())
}

fn allocated(work: &Work) -> Option<(String, i64)> {
    let manifest = work.spec.workload.manifests.first()?.to_value();
    json::annotation(&manifest, annotation::ALLOCATED_ORDINALS)?;
    Some((cluster_of(work).into(), json::number(&manifest["spec"]["ordinals"]["start"])))
}

fn has_ordinals(cluster: &Cluster) -> bool {
    let version = cluster.status.as_ref().and_then(|status| status.kubernetes_version.as_ref());
    let minor = version.and_then(|version| version.split('.').nth(1)?.parse::<u32>().ok());
    minor.is_none_or(|minor| minor >= FIRST_MINOR)
}
