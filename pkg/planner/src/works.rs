//! Which of one template's Works to create, update and withdraw.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    keys::{annotation, finalizer},
    names,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    Binding, Fault, Trail, View,
    moves::tasks,
    render::{self, Renderer},
};

/// The writes that one template's Works need.
#[derive(Default)]
pub struct Changes {
    /// Each Work to store, after the one that it replaces.
    pub writes: Vec<(Option<Arc<Work>>, Work)>,
    pub withdrawals: Vec<Arc<Work>>,
}

impl Changes {
    /// Leaves every Work as it is.
    pub fn keeping(view: &dyn View, trail: &Trail) -> Self {
        let (mut changes, clusters) = (Self::default(), view.clusters());
        let staying = staying(&clusters);
        for work in &trail.works {
            changes.keep(work, staying.contains_key(render::cluster_of(work)));
        }
        changes
    }

    pub(crate) fn edit_a_manifest(&self) -> bool {
        self.writes.iter().any(|(old, new)| {
            old.as_ref().is_some_and(|old| old.spec.workload != new.spec.workload)
        })
    }

    /// Leaves a Work as it is: one that somebody deleted comes back unchanged.
    fn keep(&mut self, work: &Arc<Work>, is_cluster_staying: bool) {
        if work.is_withdrawn() {
            self.withdrawals.push(work.clone());
        } else if work.metadata.is_deleting() && is_cluster_staying {
            let ObjectMeta { name, namespace, labels, annotations, owner_references, .. } =
                work.metadata.clone();
            let mut metadata = ObjectMeta {
                name,
                namespace,
                labels,
                annotations,
                owner_references,
                ..ObjectMeta::default()
            };
            metadata.add_finalizer(finalizer::WORK);
            let revived = Work { metadata, spec: work.spec.clone(), status: None };
            self.writes.push((Some(work.clone()), revived));
        }
    }
}

/// Until the member runs a new version, the old one may be using dependencies that were dropped.
fn with_earlier_needs(mut new: Work, old: Option<&Arc<Work>>) -> Work {
    let running = old.filter(|old| old.spec != new.spec || !old.is_well());
    let mut dropped = BTreeSet::from_iter(running.iter().flat_map(|old| old.needs()));
    new.prerequisites().iter().for_each(|id| {
        dropped.remove(id);
    });
    let listed = serde_json::to_string(&dropped).ok().filter(|_| !dropped.is_empty());
    new.metadata.set_annotation(annotation::STILL_NEEDED, listed.as_deref());
    new
}

fn staying(clusters: &[Arc<Cluster>]) -> BTreeMap<&str, &Cluster> {
    let staying = clusters.iter().filter(|cluster| !cluster.is_leaving());
    staying.map(|cluster| (cluster.metadata.name(), cluster.as_ref())).collect()
}

pub(crate) struct Dispatch<'a> {
    pub view: &'a dyn View,
    pub trail: &'a Trail,
    pub clusters: &'a [Arc<Cluster>],
    pub renderer: Renderer<'a>,
    /// Whether a policy is in force. Without one, whatever an earlier one placed stays as it is.
    pub is_governed: bool,
    /// The objects that each cluster gets before this one.
    pub prerequisites: BTreeMap<String, BTreeSet<ObjectId>>,
    pub now: Timestamp,
}

impl Dispatch<'_> {
    pub fn changes(&self, binding: Option<&Binding>) -> (Changes, Vec<Fault>) {
        let staying = staying(self.clusters);
        let targets = self.targets(binding, &staying);
        let (mut changes, mut faults) = (Changes::default(), Vec::new());
        let mut to_clear = binding.iter().flat_map(|it| tasks::to_clear(&it.spec, self.now));
        let is_clearing = self.is_governed
            && to_clear
                .any(|name| !targets.contains_key(name) && self.trail.work_in(name).is_some());
        for (name, (cluster, binding)) in &targets {
            let old = self.trail.work_in(name);
            let Some(metadata) = self.metadata_over(old, name) else { continue };
            let after: Vec<_> = self.prerequisites.get(*name).into_iter().flatten().collect();
            let rendered = self.renderer.work(*binding, cluster, &after, metadata);
            match (rendered.map(|new| with_earlier_needs(new, old)), old) {
                (Ok(new), Some(old))
                    if (&old.metadata, &old.spec) == (&new.metadata, &new.spec) => {}
                // It is rendered all the same, since a fault must keep the old copy.
                (Ok(_), old) if is_clearing => old.iter().for_each(|old| changes.keep(old, true)),
                (Ok(new), old) => changes.writes.push((old.cloned(), new)),
                (Err(fault), old) => {
                    faults.push(Fault { cluster: Some((*name).into()), ..fault });
                    old.into_iter().for_each(|old| changes.keep(old, true));
                }
            }
        }

        let users = self.view.works_needing(&self.trail.id);
        let in_use: BTreeSet<_> = users.iter().map(|work| render::cluster_of(work)).collect();
        for work in &self.trail.works {
            let cluster = render::cluster_of(work);
            if targets.contains_key(cluster) {
                continue;
            }
            let is_unwanted = render::is_from_binding(work)
                && (self.is_governed || render::is_dependency(work))
                && !binding.is_some_and(|binding| tasks::keeps(&binding.spec, cluster));
            // After a fault, the cluster that was to take over may have nothing.
            if is_unwanted && faults.is_empty() && !in_use.contains(cluster) {
                changes.withdrawals.push(work.clone());
            } else {
                changes.keep(work, staying.contains_key(cluster));
            }
        }
        (changes, faults)
    }

    /// The clusters whose Work is kept up to date, each with the binding that it is rendered from.
    fn targets<'a>(
        &self,
        binding: Option<&'a Binding>,
        staying: &BTreeMap<&'a str, &'a Cluster>,
    ) -> BTreeMap<&'a str, (&'a Cluster, Option<&'a Binding>)> {
        let mut targets = BTreeMap::new();
        if render::goes_everywhere(self.renderer.template) {
            let is_frozen = |name: &str| {
                let work = self.trail.work_in(name).filter(|_| !self.is_governed);
                work.is_some_and(|work| render::is_from_binding(work))
            };
            let open = staying.iter().filter(|(name, _)| !is_frozen(name));
            targets.extend(open.map(|(name, cluster)| (*name, (*cluster, None))));
        }
        if let Some(Binding { spec, .. }) = binding {
            let chosen = spec.clusters.iter().filter(|_| self.is_governed);
            let required = spec.required_by.iter().flat_map(|parent| &parent.clusters);
            let known = chosen.chain(required).filter_map(|it| staying.get_key_value(&*it.name));
            targets.extend(known.map(|(name, cluster)| (*name, (*cluster, binding))));
        }
        targets
    }

    /// The metadata to render a cluster's Work over, unless the Work must wait.
    fn metadata_over(&self, old: Option<&Arc<Work>>, cluster: &str) -> Option<ObjectMeta> {
        let Some(old) = old else {
            let (id, namespace) = (&self.trail.id, names::execution_namespace(cluster));
            let usual = names::work(id);
            let name =
                if self.view.has_work(&namespace, &usual) { names::fallback(id) } else { usual };
            return Some(render::fresh_metadata(cluster, name));
        };
        let is_predecessor = old.template_uid() != Some(self.renderer.template.metadata.uid());
        match old.metadata.is_deleting() {
            false => Some(old.metadata.clone()),
            // A deleted template's copy must leave before its namesake's arrives.
            true if is_predecessor && old.is_withdrawn() => None,
            true => Some(render::fresh_metadata(cluster, old.metadata.name().into())),
        }
    }
}
