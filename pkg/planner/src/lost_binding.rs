//! What a deleted binding leaves to the one that replaces it.
//!
//! The Works say where the copies are, but not why, nor which of them a move is leaving. So the old
//! binding notes its last decision on one Work before it goes, and the new one starts from that.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, Work,
    binding::{EvictionTask, TargetCluster},
    keys::annotation::{APPLIED_PLACEMENT, LAST_DECISION, SCHEDULE},
    policy::PurgeMode,
};
use serde::{Deserialize, Serialize};

use crate::{Binding, Children, Template, View, moves::tasks::BY_RESCHEDULING, render};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LastDecision {
    template_uid: Option<String>,
    clusters: Vec<TargetCluster>,
    graceful_eviction_tasks: Vec<EvictionTask>,
    /// These two are the binding's annotations, as they were.
    applied_placement: Option<String>,
    schedule: Option<String>,
}

/// The Works to store before `deleted` is released: one with its note, and any with an older one.
pub fn to_record(view: &dyn View, children: &Children, deleted: &Binding) -> Vec<Work> {
    let annotation = |key| deleted.metadata.annotation(key).map(String::from);
    let note = serde_json::to_string(&LastDecision {
        template_uid: deleted.spec.resource.uid.clone(),
        clusters: deleted.spec.clusters.clone(),
        graceful_eviction_tasks: deleted.spec.graceful_eviction_tasks.clone(),
        applied_placement: annotation(APPLIED_PLACEMENT),
        schedule: annotation(SCHEDULE),
    });
    let (clusters, chosen) = (view.clusters(), deleted.targets());
    let is_pull = |name: &str| {
        let index = clusters.binary_search_by_key(&name, |cluster| cluster.metadata.name());
        index.is_ok_and(|index| clusters[index].is_pull())
    };
    // Only a chosen cluster's Work is written again, and so loses the note. An agent could read it.
    let mut works = Vec::from_iter(carriers(children));
    works.sort_by_cached_key(|work| {
        let name = render::cluster_of(work);
        (work.is_withdrawn(), !chosen.contains(name), is_pull(name))
    });
    let mut note = note.ok();
    let with_note = |old: &Arc<Work>| {
        let note = note.take();
        (old.metadata.annotation(LAST_DECISION) != note.as_deref()).then(|| {
            let mut new = Work::clone(old);
            new.metadata.set_annotation(LAST_DECISION, note.as_deref());
            new
        })
    };
    works.into_iter().filter_map(with_note).collect()
}

/// Gives a new binding, which has the Works' clusters, the decision that its predecessor noted.
pub(crate) fn restore(binding: &mut Binding, template: &Template, children: &Children) {
    let mut notes = carriers(children).filter_map(|work| work.metadata.annotation(LAST_DECISION));
    let last = notes.find_map(|json| serde_json::from_str::<LastDecision>(json).ok());
    let Some(last) = last.filter(|last| last.template_uid == template.metadata.uid) else { return };
    binding.metadata.set_annotation(APPLIED_PLACEMENT, last.applied_placement.as_deref());
    binding.metadata.set_annotation(SCHEDULE, last.schedule.as_deref());
    binding.spec.graceful_eviction_tasks = last.graceful_eviction_tasks;
    // A note can be out of date, so a copy that it does not name still leaves gracefully.
    for TargetCluster { name, replicas } in
        std::mem::replace(&mut binding.spec.clusters, last.clusters)
    {
        if !binding.occupies(&name) {
            binding.spec.graceful_eviction_tasks.push(EvictionTask {
                from_cluster: name,
                replicas,
                purge_mode: Some(PurgeMode::Gracefully),
                reason: BY_RESCHEDULING.into(),
                message: Some("the cluster is no longer chosen".into()),
                producer: "flotilla".into(),
                ..EvictionTask::default()
            });
        }
    }
}

/// During a Directly move the only Work may be one that is leaving.
fn carriers(children: &Children) -> impl Iterator<Item = &Arc<Work>> {
    children.works.iter().filter(|work| {
        render::is_from_binding(work) && !render::is_dependency(work) && !work.is_retained()
    })
}
