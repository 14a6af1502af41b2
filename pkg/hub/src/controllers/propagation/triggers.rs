//! Which templates to requeue when a template, a binding or a Work changes.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, Work, keys::annotation, names};
use flotilla_control::{Change, Queue, Resource};
use flotilla_interpreter::{
    links::{AUTOSCALER, Link},
    selection,
};
use flotilla_planner::{Binding, Template, Withholding, has_ended, has_finished, is_config, links};
use flotilla_policy::claim;

use super::{follower_index::FollowerIndex, latency::LatencyTimer};
use crate::state::{Caches, ReconcileResults, is_binding_status_change, is_template_status_change};

const MANY_WORKS: u32 = 200;
/// About twenty times what rendering one takes.
const DELAY_PER_WORK: Duration = Duration::from_millis(1);

/// The propagation controller's event handlers. Those for policies are in `policy_triggers`.
pub struct Triggers {
    pub caches: Arc<Caches>,
    pub results: Arc<ReconcileResults>,
    pub latency: LatencyTimer,
    pub followers: FollowerIndex,
    pub queue: Queue<ObjectId>,
}

/// Whether a template has yet to be claimed, which makes it urgent even if it came from a list.
pub fn awaits_claim(caches: &Caches, template: &Template) -> bool {
    !claim::is_claimed(&template.metadata)
        && !template.metadata.is_deleting()
        && flotilla_policy::is_within_reach(&template.id())
        && !caches.policies.selecting(template.candidate()).is_empty()
}

impl Triggers {
    pub(super) fn enqueue<T>(&self, id: ObjectId, cause: &Change<T>) {
        if !cause.is_replay {
            self.latency.start(&id);
        }
        self.queue.add_for(cause, id);
    }

    /// Enqueues at low priority the `chosen` templates among those that have a binding or a Work.
    fn enqueue_propagated(&self, chosen: impl Fn(&ObjectId) -> bool) {
        let propagated = self.caches.propagated().into_iter();
        propagated.filter(chosen).for_each(|id| self.queue.add_background(id));
    }

    /// Finds templates that were deleted while unwatched, of which only a binding or a Work is left.
    pub fn kind_listed(&self, resource: &Resource) {
        self.enqueue_propagated(|id| id.group_kind() == (resource.group(), &resource.kind));
    }

    pub fn catalog_changed(&self) {
        let is_unwatched =
            |id: &ObjectId| self.caches.templates.watched(&id.group, &id.kind).is_none();
        self.enqueue_propagated(is_unwatched);
        for binding in self.caches.bindings.all() {
            if binding.needs().iter().any(is_unwatched) {
                self.queue.add_background(binding.subject());
            }
        }
    }

    pub fn template_changed(&self, change: &Change<Template>) {
        let template = change.new.as_ref().or(change.old.as_ref());
        let Some(template) = template.filter(|_| !is_template_status_change(change)) else {
            return;
        };
        let id = template.id();
        match id.group_kind() {
            ("scheduling.k8s.io", "PriorityClass") => self.priority_class_changed(change),
            ("", "Secret") => self.secret_changed(&id, change),
            _ => {}
        }
        let by_labels = ObjectId { name: String::new(), ..id.clone() };
        let parents = [&id, &by_labels].map(|need| self.caches.bindings.needing(need)).concat();
        let held = self.results.with_errors(|error| error.involved.contains(&id));
        if change.is_replay && change.new.iter().any(|new| awaits_claim(&self.caches, new)) {
            self.queue.add(id.clone());
        }
        self.enqueue(id, change);
        change.versions().for_each(|version| self.enqueue_linked(version, change));
        let dependents = parents.iter().map(|parent| parent.subject()).chain(held);
        dependents.for_each(|dependent| self.enqueue(dependent, change));
    }

    pub fn binding_changed(&self, change: &Change<Binding>) {
        if is_binding_status_change(change) {
            return;
        }
        self.followers.binding_changed(change);
        // A follower that has lost its policy no longer holds its workloads.
        if change.new.as_ref().is_none_or(|new| !claim::is_claimed(&new.metadata)) {
            let workloads = change.old.iter().flat_map(|old| old.workloads()).flatten();
            workloads.for_each(|workload| self.enqueue(workload, change));
        }
        for need in &change.needs {
            if need.name.is_empty() {
                let templates = self.caches.templates.like(need);
                templates.iter().for_each(|template| self.enqueue(template.id(), change));
            } else {
                let victim = flotilla_planner::victim_of(&*self.caches, need);
                self.enqueue(victim.unwrap_or_else(|| need.clone()), change);
            }
        }
        for id in &change.subjects {
            self.enqueue(id.clone(), change);
            self.enqueue_followers(id, change);
        }
    }

    /// For a change of a template's binding or Works, which leaves its links as they are.
    fn enqueue_followers<T>(&self, id: &ObjectId, cause: &Change<T>) {
        if id.group_kind() == AUTOSCALER {
            self.caches.templates.get(id).iter().for_each(|own| self.enqueue_linked(own, cause));
        }
        self.followers.of(id).into_iter().for_each(|follower| self.enqueue(follower, cause));
    }

    /// Enqueues a workload's followers, or an autoscaler's workload.
    fn enqueue_linked<T>(&self, template: &Template, cause: &Change<T>) {
        // A list enqueues every template anyway, but a Job's claim does not wait for the CronJobs.
        if cause.is_replay && cause.old.is_none() && template.kind != "CronJob" {
            return;
        }
        let mut linked = links::followers_of(&*self.caches, template);
        if let Some(Link::Autoscaler { target, .. }) = template.link.as_deref() {
            linked.push(target.clone());
        }
        linked.into_iter().for_each(|id| self.enqueue(id, cause));
    }

    /// Enqueues the workloads that asked to restart when this ConfigMap or Secret changes in a cluster.
    fn enqueue_readers(&self, config: &ObjectId, cause: &Change<Work>) {
        let Caches { works, templates, .. } = &*self.caches;
        let readers = works.keys_needing(config, &cause.key.namespace);
        for id in readers.iter().filter_map(|key| works.get(key)).flat_map(|work| work.subjects()) {
            if templates.get(&id).is_some_and(|reader| reader.restarts_on_change()) {
                self.enqueue(id, cause);
            }
        }
    }

    /// The more Works a plan must look at, the more of their changes share one.
    fn enqueue_batched(&self, id: ObjectId, works: usize, cause: &Change<Work>) {
        match u32::try_from(works).unwrap_or(u32::MAX) {
            many @ MANY_WORKS.. if !cause.is_replay => {
                self.queue.add_after(id, DELAY_PER_WORK.saturating_mul(many))
            }
            _ => self.enqueue(id, cause),
        }
    }

    pub fn work_changed(&self, change: &Change<Work>) {
        let Some(cluster) = names::cluster_of(&change.key.namespace) else { return };
        self.latency.work_changed(change);
        let is_status_only = !flotilla_sync::concerns_worker(change);
        // What the planner reads of a Work, apart from its health.
        let state = |work: &Arc<Work>| {
            (
                work.is_retained(),
                work.is_suspended(),
                work.metadata.is_deleting(),
                has_finished(work) || has_ended(work),
            )
        };
        let has_new_state = change.update().is_some_and(|(old, new)| state(old) != state(new));
        if change.versions().any(|work| work.template_uid().is_some()) {
            let new = change.new.as_ref();
            let still_needed =
                new.and_then(|work| work.metadata.annotation(annotation::STILL_NEEDED));
            let counts = |work: &Work| {
                let entry = work.current_status()?;
                Some((entry.retained_replicas, entry.unschedulable_replicas))
                    .filter(|own| *own != (None, None))
            };
            let has_new_counts =
                change.update().is_some_and(|(old, new)| counts(old) != counts(new));
            let always_matters =
                !is_status_only || has_new_state || has_new_counts || still_needed.is_some();
            let follows_health =
                |id| self.caches.bindings.about(id).iter().any(|binding| binding.follows_health());
            for id in change.subjects.iter().filter(|id| always_matters || follows_health(id)) {
                self.enqueue_batched(id.clone(), self.caches.works.count_about(id), change);
            }
        }
        let has_new_health =
            change.update().is_some_and(|(old, new)| old.is_well() != new.is_well());
        for id in change.subjects.iter().filter(|_| !is_status_only || has_new_health) {
            if is_config(id) {
                self.enqueue_readers(id, change);
            } else {
                self.enqueue_followers(id, change);
            }
        }
        // A dependency stays in a member for as long as a Work there names it.
        let is_steady = |_: &&Arc<Work>| !change.needs.is_empty() && !has_new_state;
        let still_named =
            change.new.as_ref().filter(is_steady).map_or(Vec::new(), |new| new.needs());
        for need in change.needs.iter().filter(|need| !still_named.contains(need)) {
            self.enqueue(need.clone(), change);
        }
        if !is_status_only {
            self.enqueue_withheld_needs(change);
        }
        if change.old.is_some() && (!is_status_only || has_new_state) {
            change.subjects.iter().for_each(|id| self.enqueue_selectors_of(id, cluster, change));
        }
    }

    /// A withheld Namespace comes with the first Work in it, and goes with the last.
    pub fn enqueue_namespaces(&self, change: &Change<Work>) {
        let work = change.versions().next().filter(|_| change.update().is_none());
        let Some(cluster) = work.and_then(|work| self.caches.cluster_of(work)) else { return };
        let Caches { clusters, templates, works, .. } = &*self.caches;
        let names = change.subjects.iter().filter_map(|id| id.namespace.as_deref());
        for namespace in names.filter_map(|name| templates.namespace(name)) {
            let is_there = |key| works.get(key).is_some_and(|work| !work.is_withdrawn());
            if Withholding::rule(&*self.caches, &namespace, &cluster).is_none() {
                continue;
            }
            let id = namespace.id();
            if change.new.is_none() {
                self.enqueue_batched(id, clusters.count(), change);
            } else if !works.keys_about(&id, &change.key.namespace).iter().any(is_there) {
                self.enqueue(id, change);
            }
        }
    }

    /// A Service, say, stays in a cluster that is no longer chosen while it selects a workload there.
    fn enqueue_selectors_of(&self, workload: &ObjectId, cluster: &str, cause: &Change<Work>) {
        if !selection::may_be_selected(workload) {
            return;
        }
        let namespace = workload.namespace.as_deref().unwrap_or_default();
        let bindings = &self.caches.bindings.namespaced;
        for (group, kind) in selection::SELECTING_KINDS {
            let Some(store) = self.caches.templates.watched(group, kind) else { continue };
            for id in store.in_namespace(namespace).iter().map(|template| template.id()) {
                if bindings.any_about(&id, |binding| !binding.is_placed_in(cluster))
                    && !self.caches.works.keys_about(&id, &cause.key.namespace).is_empty()
                {
                    self.enqueue(id, cause);
                }
            }
        }
    }
}
