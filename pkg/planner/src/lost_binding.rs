//! What a deleted binding leaves to the one that replaces it.
//!
//! The Works say where the copies are, but not why, nor which of them a move is leaving. So the old
//! binding is noted on one Work before it goes, and the next plan starts from that note.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, Work,
    binding::{BindingSpec, EvictionTask, TargetCluster},
    keys::annotation::DELETED_BINDING,
    policy::PurgeMode,
};
use flotilla_interpreter::Interpreter;
use flotilla_scheduler::Trigger;
use serde::{Deserialize, Serialize};

use crate::{
    Binding, Children, Template, View, bind,
    moves::{self, tasks::BY_RESCHEDULING},
    render, schedule,
};

#[derive(Serialize, Deserialize)]
struct Note {
    annotations: Option<BTreeMap<String, String>>,
    spec: BindingSpec,
}

impl Note {
    fn of(binding: &Binding) -> Self {
        let mut spec = binding.spec.clone();
        // Without a placement, the next binding takes its policy's, even if that is Lazy.
        (spec.placement, spec.required_by) = (None, Vec::new());
        // The status that says whether a rebalance is over is not noted.
        spec.reschedule_triggered_at.take_if(|_| schedule::trigger(binding) != Trigger::Rebalance);
        Self { annotations: binding.metadata.annotations.clone(), spec }
    }
}

/// The Works to store before `deleted` is released: one with its note, and any with an older one.
pub fn to_record(view: &dyn View, children: &Children, deleted: &Binding) -> Vec<Work> {
    let (clusters, chosen) = (view.clusters(), deleted.targets());
    let is_pull = |name: &str| moves::find(&clusters, name).is_some_and(Cluster::is_pull);
    // Prefer a chosen cluster, whose Work is written again and so loses the note. Then prefer a
    // Push member, since an agent could read it.
    let mut works = Vec::from_iter(carriers(children));
    works.sort_by_cached_key(|work| {
        let name = render::cluster_of(work);
        (work.is_withdrawn(), !chosen.contains(name), is_pull(name))
    });
    let mut note = serde_json::to_string(&Note::of(deleted)).ok();
    let with_note = |old: &Arc<Work>| {
        let note = note.take();
        (old.metadata.annotation(DELETED_BINDING) != note.as_deref()).then(|| {
            let mut new = Work::clone(old);
            new.metadata.set_annotation(DELETED_BINDING, note.as_deref());
            new
        })
    };
    works.into_iter().filter_map(with_note).collect()
}

/// `children` with the noted binding, if they have no other.
pub(crate) fn restore(
    view: &dyn View,
    template: &Template,
    children: &Children,
    interpreter: &Interpreter,
) -> Option<Children> {
    if children.binding().is_some() {
        return None;
    }
    let notes = carriers(children).filter_map(|work| work.metadata.annotation(DELETED_BINDING));
    let mut notes = notes.filter_map(|json| serde_json::from_str::<Note>(json).ok());
    let note = notes.find(|note| note.spec.resource.uid == template.metadata.uid)?;
    let mut binding = bind::fresh(view, &children.id, Vec::new());
    (binding.metadata.annotations, binding.spec) = (note.annotations, note.spec);
    bind::attach(&mut binding, template);
    // A note can be out of date, so a copy that it does not name must not go at once.
    for copy in children.placed(interpreter) {
        match (binding.occupies(&copy.name), schedule::why_skipped(&binding)) {
            (true, _) => {}
            (false, None) => binding.spec.graceful_eviction_tasks.push(leaving(copy)),
            // Only the hub's own scheduler ends a task.
            (false, Some(_)) => binding.spec.clusters.push(copy),
        }
    }
    let (id, works) = (children.id.clone(), children.works.clone());
    Some(Children { id, bindings: vec![binding.into()], works })
}

fn leaving(TargetCluster { name, replicas }: TargetCluster) -> EvictionTask {
    EvictionTask {
        from_cluster: name,
        replicas,
        purge_mode: Some(PurgeMode::Gracefully),
        reason: BY_RESCHEDULING.into(),
        message: Some("the cluster is no longer chosen".into()),
        producer: "flotilla".into(),
        ..EvictionTask::default()
    }
}

/// During a Directly move the only Work may be one that is leaving.
fn carriers(children: &Children) -> impl Iterator<Item = &Arc<Work>> {
    children.works.iter().filter(|work| {
        render::is_from_binding(work) && !render::is_dependency(work) && !work.is_retained()
    })
}
