//! Which of one template's Works to create, update and withdraw.

mod desired;
mod holds;
mod placeholder;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    keys::{annotation, finalizer, observe_only},
    names,
};
use flotilla_interpreter::{Interpreter, links::is_follower};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) use self::placeholder::placeholder;
use crate::{
    Binding, Children, RenderError, Template, View,
    confinement::{Confinement, Withholding},
    jobs::{self, Progress},
    moves::{self, tasks},
    render, restart,
    rollouts::{Choice, Versions},
    usage,
};

/// The writes that one template's Works need.
#[derive(Default)]
pub struct WorkChanges {
    /// Each Work to store, as a pair of the old Work and the new one.
    pub writes: Vec<(Option<Arc<Work>>, Work)>,
    pub withdrawals: Vec<Arc<Work>>,
    /// Whether a write is left out until another template's Work is up to date.
    pub is_partial: bool,
}

impl WorkChanges {
    /// Leaves every Work as it is.
    pub fn keeping(view: &dyn View, children: &Children) -> Self {
        let (mut changes, clusters) = (Self::default(), view.clusters());
        let staying = Staying(&clusters);
        for work in &children.works {
            changes.keep(work, staying.has(render::cluster_of(work)));
        }
        changes
    }

    pub fn edit_a_manifest(&self) -> bool {
        self.writes.iter().any(|(old, new)| {
            old.as_ref().is_some_and(|old| old.spec.workload != new.spec.workload)
        })
    }

    /// Leaves a Work as it is. If somebody deleted it, it is recreated unchanged.
    fn keep(&mut self, work: &Arc<Work>, is_cluster_staying: bool) {
        if work.is_withdrawn() {
            self.withdrawals.extend((!work.is_retained()).then(|| work.clone()));
        } else if work.metadata.is_deleting() && is_cluster_staying {
            let mut metadata = render::recreated(&work.metadata);
            metadata.owner_references.clone_from(&work.metadata.owner_references);
            metadata.add_finalizer(finalizer::WORK);
            // The recreated Work will have no status to show that its copy finished.
            if jobs::has_finished(work) {
                metadata.set_annotation(annotation::OBSERVE_ONLY, Some(observe_only::FINISHED));
            }
            let revived = Work { metadata, spec: work.spec.clone(), status: None };
            self.writes.push((Some(work.clone()), revived));
        }
    }
}

/// The clusters that are not leaving. Most plans ask for a few of them, however many there are.
#[derive(Clone, Copy)]
struct Staying<'a>(&'a [Arc<Cluster>]);

impl<'a> Staying<'a> {
    fn get(self, name: &str) -> Option<&'a Cluster> {
        moves::find(self.0, name).filter(|cluster| !cluster.is_leaving())
    }

    fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn all(self) -> impl Iterator<Item = &'a Cluster> {
        self.0.iter().map(Arc::as_ref).filter(|cluster| !cluster.is_leaving())
    }
}

/// The name for an object's new Work in a cluster.
pub fn free_name(view: &dyn View, id: &ObjectId, cluster: &str) -> String {
    let usual = names::work(id);
    let is_taken = view.has_work(&names::execution_namespace(cluster), &usual);
    if is_taken { names::fallback(id) } else { usual }
}

/// The clusters whose Work is kept up to date, each with the binding that it is rendered from.
type Targets<'a> = BTreeMap<&'a str, (&'a Cluster, Option<&'a Binding>)>;

pub(crate) struct Dispatch<'a> {
    pub view: &'a dyn View,
    pub children: &'a Children,
    pub clusters: &'a [Arc<Cluster>],
    pub confinement: &'a Confinement,
    pub versions: &'a Versions,
    pub interpreter: &'a Interpreter,
    /// The CronJob that the template, a Job, was created from.
    pub cron_job: Option<&'a Template>,
    /// Whether a policy is in force. Without one, whatever an earlier one placed stays as it is.
    pub is_governed: bool,
    /// The objects that each cluster gets before this one.
    pub prerequisites: BTreeMap<String, BTreeSet<ObjectId>>,
    /// The bindings that need the template.
    pub parents: &'a [Arc<Binding>],
    /// For each cluster that is not chosen, a copy there that still relies on this one.
    pub users: BTreeMap<String, ObjectId>,
    /// The chosen clusters that are to get no copy yet.
    pub awaited: &'a BTreeMap<String, ObjectId>,
    pub progress: Progress,
    pub now: Timestamp,
}

impl Dispatch<'_> {
    pub fn changes(&self, binding: Option<&Binding>) -> (WorkChanges, Vec<RenderError>) {
        let running = binding.and_then(Binding::with_old_shares);
        let binding = running.as_ref().or(binding);
        let staying = Staying(self.clusters);
        let targets = self.targets(binding, staying);
        let (mut changes, mut errors) = (WorkChanges::default(), Vec::new());
        let is_clearing = binding.is_some_and(|binding| self.is_clearing(binding, &targets));
        let started = binding.filter(|_| self.progress == Progress::Started);
        let finished = started.map(jobs::finished_shares).unwrap_or_default();
        let followed =
            binding.map(|own| usage::followed_without_share(self.view, self.children, own));
        for (name, (cluster, binding)) in &targets {
            let old = self.children.work_in(name);
            let choice = self.versions.choose(cluster, old);
            if let Ok(choice @ (Choice::Held | Choice::Withdrawn)) = &choice
                && self.settles_held(choice, name, *binding, &mut changes, &mut errors)
            {
                continue;
            }
            let source = choice.as_ref().ok().and_then(Choice::source);
            let config =
                source.map(|own| restart::render(&own.configs, cluster)).unwrap_or_default();
            changes.is_partial |= config.is_pending;
            let must_wait = config.is_pending
                || self.awaited.contains_key(*name)
                || (old.is_some() && followed.iter().any(|clusters| clusters.contains(*name)));
            // A Work that is made again would lose the status which says that its copy has finished.
            let is_frozen = |old: &Work| {
                self.is_predecessor(old)
                    || old.metadata.is_deleting()
                    || old.metadata.annotation(annotation::OBSERVE_ONLY).is_some()
            };
            if let Some(old) = old.filter(|old| jobs::has_finished(old) && is_frozen(old)) {
                // A new template of the same name is another Job, and must run.
                match self.is_predecessor(old) {
                    true => changes.withdrawals.push(old.clone()),
                    false => changes.keep(old, true),
                }
                continue;
            }
            let is_finished = self.progress == Progress::Finished || finished.contains_key(*name);
            if old.is_none() && is_finished {
                continue;
            }
            let Some(metadata) = self.metadata_over(old, name) else { continue };
            let target = desired::Target { cluster, binding: *binding, old, config: &config };
            let mut desired = choice.and_then(|choice| self.desired(&target, &choice, metadata));
            // The binding is stored before its Works, so its predecessor's note has been used.
            if let (Ok(new), Some(_)) = (&mut desired, binding) {
                new.metadata.set_annotation(annotation::DELETED_BINDING, None);
            }
            let allow =
                |new| self.confinement.check(self.template(), cluster, old.map(Arc::as_ref), new);
            match (desired.and_then(allow), old) {
                (Ok(new), Some(old))
                    if (&old.metadata, &old.spec) == (&new.metadata, &new.spec) => {}
                (Ok(new), Some(old))
                    if old.spec != new.spec && holds::awaits_edit(old, self.template()) =>
                {
                    changes.keep(old, true);
                }
                // The Work is still rendered, since a render error must keep the old copy.
                (Ok(_), old) if is_clearing || must_wait => {
                    old.iter().for_each(|old| changes.keep(old, true))
                }
                (Ok(new), old) => changes.writes.push((old.cloned(), new)),
                (Err(error), old) => {
                    errors.push(RenderError { cluster: Some((*name).into()), ..error });
                    old.into_iter().for_each(|old| changes.keep(old, true));
                }
            }
        }
        if let Some(binding) = binding.filter(|_| !self.is_governed) {
            let mut lost = WorkChanges::placeholders(self.view, self.children, binding);
            lost.retain(|work| !targets.contains_key(render::cluster_of(work)));
            changes.writes.extend(lost.into_iter().map(|work| (None, work)));
        }

        for work in &self.children.works {
            let cluster = render::cluster_of(work);
            if targets.contains_key(cluster) {
                continue;
            }
            let is_dropped = match render::is_from_binding(work) {
                true => self.is_governed || render::is_dependency(work),
                false => staying.get(cluster).is_some_and(|cluster| self.is_withheld(cluster)),
            };
            let is_unwanted = is_dropped
                && !work.is_retained()
                && !binding.is_some_and(|binding| tasks::keeps(&binding.spec, cluster));
            // After a render error, the cluster that was to take over may have no copy.
            if is_unwanted && errors.is_empty() && !self.users.contains_key(cluster) {
                changes.withdrawals.push(work.clone());
            } else {
                changes.keep(work, staying.has(cluster));
            }
        }
        (changes, errors)
    }

    /// Deals with a cluster whose revision lacks the object. False if its Work is to get new replicas and settings.
    fn settles_held(
        &self,
        choice: &Choice,
        cluster: &str,
        binding: Option<&Binding>,
        changes: &mut WorkChanges,
        errors: &mut Vec<RenderError>,
    ) -> bool {
        let is_user = |work: &Arc<Work>| {
            render::cluster_of(work) == cluster && !work.subjects().iter().any(is_follower)
        };
        let is_needed = || self.view.works_needing(&self.children.id).iter().any(is_user);
        match self.children.work_in(cluster) {
            // The error keeps the old copy, even if the move has a deadline.
            None if binding.is_some_and(Binding::is_moving) => {
                let cause = "its rollout has no revision for this cluster yet".into();
                let error = RenderError::new("Waiting", &self.children.id, cause);
                errors.push(RenderError { cluster: Some(cluster.into()), ..error });
            }
            None => {}
            Some(old)
                if matches!(choice, Choice::Withdrawn) && !old.is_retained() && !is_needed() =>
            {
                changes.withdrawals.push(old.clone());
            }
            Some(old) if old.metadata.is_deleting() || self.progress != Progress::None => {
                changes.keep(old, true)
            }
            Some(_) => return false,
        }
        true
    }

    /// Whether a Directly move's old copy must go before any other is written.
    fn is_clearing(&self, binding: &Binding, targets: &Targets) -> bool {
        let old_copy =
            |name: &str| self.children.work_in(name).filter(|_| !targets.contains_key(name));
        let is_retained = |name: &str| old_copy(name).is_some_and(|old| old.is_retained());
        let mut all = binding.spec.graceful_eviction_tasks.iter();
        self.is_governed
            && (tasks::to_clear(&binding.spec, self.now).any(|name| old_copy(name).is_some())
                || all.any(|task| tasks::is_direct(task) && is_retained(&task.from_cluster)))
    }

    fn template(&self) -> &Template {
        &self.versions.live.template
    }

    /// Whether the template is a Namespace that the cluster has no use for.
    fn is_withheld(&self, cluster: &Cluster) -> bool {
        Withholding::of(self.view, self.template(), cluster).is_some()
    }

    fn is_predecessor(&self, work: &Work) -> bool {
        work.template_uid() != Some(self.template().metadata.uid())
    }

    fn targets<'a>(&self, binding: Option<&'a Binding>, staying: Staying<'a>) -> Targets<'a> {
        let mut targets = BTreeMap::new();
        if render::goes_everywhere(self.template()) {
            let is_frozen = |name: &str| {
                let work = self.children.work_in(name).filter(|_| !self.is_governed);
                work.is_some_and(|work| render::is_from_binding(work))
            };
            let open = staying.all().filter(|own| {
                own.accepts(&self.children.id)
                    && !is_frozen(own.metadata.name())
                    && !self.is_withheld(own)
            });
            targets.extend(open.map(|cluster| (cluster.metadata.name(), (cluster, None))));
        }
        if let Some(Binding { spec, .. }) = binding {
            let chosen = spec.clusters.iter().filter(|_| self.is_governed);
            let required = spec.required_by.iter().flat_map(|parent| &parent.clusters);
            // A copy that stays because another uses it must still be updated. It has no share.
            let follows_users = self.is_governed && spec.replicas.is_none();
            let used = self.users.keys().filter(|name| follows_users && !tasks::keeps(spec, name));
            let names = chosen.chain(required).map(|target| &target.name).chain(used);
            let known = names.filter_map(|name| staying.get(name));
            targets.extend(known.map(|cluster| (cluster.metadata.name(), (cluster, binding))));
        }
        targets
    }

    /// The metadata to render a cluster's Work over, unless the Work must wait.
    fn metadata_over(&self, old: Option<&Arc<Work>>, cluster: &str) -> Option<ObjectMeta> {
        let Some(old) = old else {
            let name = free_name(self.view, &self.children.id, cluster);
            return Some(render::fresh_metadata(cluster, name));
        };
        match old.metadata.is_deleting() {
            false => Some(old.metadata.clone()),
            // A deleted template's copy must go before a new template of the same name is sent.
            true if self.is_predecessor(old) && old.is_withdrawn() && !old.is_retained() => None,
            true => Some(render::fresh_metadata(cluster, old.metadata.name().into())),
        }
    }
}
