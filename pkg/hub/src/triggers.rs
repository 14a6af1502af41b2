//! Which change wakes which controller.

mod fleet;
mod rules;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use flotilla_api::{
    MetaExt, ObjectId, Work,
    keys::{annotation, label},
    names,
};
use flotilla_control::{Change, Key, meta};
use flotilla_interpreter::selection;
use flotilla_planner::{Binding, Template, has_finished};
use flotilla_policy::{Policy, claim};

pub use self::fleet::FleetChanges;
use crate::{Hub, finalizers, rbac::Grant};

/// Reports that arrive this close together become one write.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// How long a binding's status waits for members that are still to answer.
pub const REPORT_PATIENCE: Duration = Duration::from_secs(3);

impl Hub {
    pub(crate) fn connect_triggers(self: &Arc<Self>) {
        self.view.clusters.on_change(self.listener(Self::cluster_changed));
        self.view.works.on_change(self.listener(Self::work_changed));
        self.policies.on_change(self.listener(Self::policy_changed));
        self.overrides.on_change(self.listener(Self::override_changed));
        self.view.customizations.on_change(self.listener(Self::customization_changed));
        self.definitions.on_change(self.listener(Self::definition_changed));
        self.rebalancers
            .on_change(self.listener(|hub, change| hub.queues.rebalancers.add(change.key.clone())));
        self.taint_policies.on_change(self.listener(|hub, _| hub.revisit_clusters()));
        self.ways.follow(self.queues.clusters.clone());
        self.bindings.on_change(self.listener(Self::binding_changed));
        for store in self.rbac.stores() {
            store.on_change(self.listener(Self::grant_changed));
        }
        self.leases
            .store
            .on_change(self.listener(|hub, change| hub.wake_cluster(&change.key.name, change)));
        self.requests
            .on_change(self.listener(|hub, change| hub.queues.requests.add(change.key.clone())));
    }

    pub(crate) fn listener<T>(
        self: &Arc<Self>,
        react: fn(&Self, &Change<T>),
    ) -> impl Fn(&Change<T>) + Clone + use<T> {
        let hub = Arc::downgrade(self);
        move |change| hub.upgrade().iter().for_each(|hub| react(hub, change))
    }

    /// The templates that have a binding or a Work.
    pub(crate) fn propagated(&self) -> BTreeSet<ObjectId> {
        let subjects = [
            self.bindings.namespaced.subjects(),
            self.bindings.cluster_wide.subjects(),
            self.view.works.subjects(),
        ];
        subjects.into_iter().flatten().collect()
    }

    /// Looks again, behind new work, at the chosen ones among those.
    pub(crate) fn revisit(&self, chosen: impl Fn(&ObjectId) -> bool) {
        self.propagated()
            .into_iter()
            .filter(chosen)
            .for_each(|id| self.queues.propagate.add_background(id));
    }

    pub(crate) fn request_report(&self, id: &ObjectId) {
        if self.bindings_about(id).is_empty() {
            return;
        }
        let is_awaited = |work: &Work| {
            let is_unanswered = work.applied_condition().is_none()
                && !work.is_suspended()
                && !work.metadata.is_deleting();
            is_unanswered && self.cluster_of(work).is_some_and(|cluster| cluster.is_ready())
        };
        let delay =
            if self.view.works.any_about(id, is_awaited) { REPORT_PATIENCE } else { REPORT_DELAY };
        self.queues.report.add_after(id.clone(), delay);
    }

    fn wake<T>(&self, id: ObjectId, cause: &Change<T>) {
        if cause.is_replay {
            self.queues.propagate.add_background(id)
        } else {
            self.stopwatch.hear(&id);
            self.queues.propagate.add(id)
        }
    }

    fn wake_cluster<T>(&self, name: &str, cause: &Change<T>) {
        match cause.is_replay {
            true => self.queues.clusters.add_background(name.into()),
            false => self.queues.clusters.add(name.into()),
        }
    }

    pub(crate) fn template_changed(&self, change: &Change<Template>) {
        let Some(id) = change.new.as_ref().or(change.old.as_ref()).map(|template| template.id())
        else {
            return;
        };
        if change.new.is_none() {
            self.templates.seen_deleted.lock().insert(id.clone());
        }
        let is_orphaning = |template: &&Arc<Template>| {
            template.metadata.is_deleting() && template.metadata.has_finalizer(finalizers::ORPHAN)
        };
        if let Some(template) = change.new.iter().find(is_orphaning) {
            self.templates.orphaned.lock().insert(id.clone(), template.metadata.uid().into());
        }
        if let Some(cluster) = names::cluster_of(&id.name).filter(|_| id.is_namespace()) {
            self.wake_cluster(cluster, change);
            if change.old.is_none() {
                self.fleet_changes.add(self.view.clusters.get(&Key::new("", cluster)));
            }
        }
        if change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| {
            !old.differs_from(new) && old.metadata.finalizers == new.metadata.finalizers
        }) {
            return self.request_report(&id);
        }
        change.old.iter().chain(&change.new).for_each(|template| self.recount_policies(template));
        self.recount_overrides(&id);
        match id.group_kind() {
            ("scheduling.k8s.io", "PriorityClass") => self.priority_class_changed(change),
            ("", "Secret") => self.secret_changed(&id, change),
            _ => {}
        }
        let by_labels = ObjectId { name: String::new(), ..id.clone() };
        let parents = [&id, &by_labels].map(|need| self.bindings.needing(need)).concat();
        let held = self.faulty(|fault| fault.involved.contains(&id));
        if change.is_replay && change.new.iter().any(|it| self.awaits_claim(it)) {
            self.queues.propagate.add(id.clone());
        }
        self.wake(id, change);
        parents
            .iter()
            .map(|parent| parent.subject())
            .chain(held)
            .for_each(|it| self.wake(it, change));
    }

    /// Whether a template is new work, even if a list revealed it.
    fn awaits_claim(&self, template: &Template) -> bool {
        let selects = |policy: &Arc<Policy>| policy.selects(template.candidate()).is_some();
        !claim::is_claimed(&template.metadata)
            && !template.metadata.is_deleting()
            && flotilla_policy::is_within_reach(&template.id())
            && self.policies.over(template.metadata.namespace()).iter().any(selects)
    }

    fn binding_changed(&self, change: &Change<Binding>) {
        let versions = change.old.as_ref().zip(change.new.as_ref());
        if versions.is_some_and(|(old, new)| {
            old.spec == new.spec && !meta::differs(&old.metadata, &new.metadata)
        }) {
            return change.subjects.iter().for_each(|id| self.request_report(id));
        }
        for need in &change.needs {
            if need.name.is_empty() {
                self.templates.like(need).iter().for_each(|it| self.wake(it.id(), change));
            } else {
                self.wake(need.clone(), change);
            }
        }
        for id in &change.subjects {
            self.wake(id.clone(), change);
            if versions.is_none() {
                self.recount_overrides(id);
            }
        }
    }

    fn work_changed(&self, change: &Change<Work>) {
        let Some(cluster) = names::cluster_of(&change.key.namespace) else { return };
        self.stopwatch.work_changed(change);
        let is_status_only = !flotilla_sync::concerns_worker(change);
        // After a restart, the worker for which there is something new is started first.
        let lacks_worker = !is_status_only && !self.members.notify(cluster, &change.key);
        let is_push =
            || self.view.clusters.get(&Key::new("", cluster)).is_some_and(|it| !it.is_pull());
        if lacks_worker && change.old.is_none() && is_push() {
            self.wake_cluster(cluster, change);
        }
        let has_ended = |work: &Arc<Work>| work.is_released() || work.is_retained();
        if !is_status_only || change.new.as_ref().is_some_and(has_ended) {
            self.queues.works.add(change.key.clone());
        }
        let is_emptying = || {
            self.is_terminating(&change.key.namespace)
                || self.view.clusters.get(&Key::new("", cluster)).is_some_and(|c| c.is_leaving())
        };
        if is_emptying() || change.old.iter().any(|work| work.is_plumbing()) {
            self.queues.clusters.add(cluster.into());
        }
        // What the planner reads of a Work, apart from its health.
        let state =
            |work: &Arc<Work>| (work.is_retained(), work.is_suspended(), has_finished(work));
        let has_turned =
            change.old.iter().zip(&change.new).any(|(old, new)| state(old) != state(new));
        if change.old.iter().chain(&change.new).any(|work| work.template_uid().is_some()) {
            let has_dropped_needs = change
                .new
                .iter()
                .any(|it| it.metadata.annotation(annotation::STILL_NEEDED).is_some());
            let follows_health = |id| self.bindings_about(id).iter().any(|it| it.follows_health());
            for id in &change.subjects {
                if is_status_only && !follows_health(id) && !has_dropped_needs && !has_turned {
                    self.request_report(id)
                } else {
                    self.wake(id.clone(), change)
                }
            }
        }
        // A dependency stays in a member for as long as a Work there names it.
        let is_steady = |_: &&Arc<Work>| !change.needs.is_empty() && !has_turned;
        let still_named = change.new.as_ref().filter(is_steady).map(|new| new.needs());
        for need in
            change.needs.iter().filter(|need| !still_named.iter().flatten().any(|it| it == *need))
        {
            self.wake(need.clone(), change);
        }
        if change.old.is_some() && (!is_status_only || has_turned) {
            change.subjects.iter().for_each(|id| self.wake_selectors_of(id, cluster, change));
        }
        if let Some((old, new)) = change.old.as_ref().zip(change.new.as_ref()) {
            self.announce_work(old, new);
        }
    }

    /// A Service, say, stays in a cluster that is no longer chosen while it selects a workload there.
    fn wake_selectors_of(&self, workload: &ObjectId, cluster: &str, cause: &Change<Work>) {
        if !selection::may_be_selected(workload) {
            return;
        }
        let namespace = workload.namespace.as_deref().unwrap_or_default();
        let bindings = &self.bindings.namespaced;
        for (group, kind) in selection::SELECTING_KINDS {
            let Some(store) = self.templates.watched(group, kind) else { continue };
            for id in store.in_namespace(namespace).iter().map(|template| template.id()) {
                if bindings.any_about(&id, |binding| !binding.is_placed_in(cluster))
                    && !self.view.works.keys_about(&id, &cause.key.namespace).is_empty()
                {
                    self.wake(id, cause);
                }
            }
        }
    }

    fn grant_changed(&self, change: &Change<Grant>) {
        for grant in change.old.iter().chain(&change.new) {
            if let Some(cluster) = grant.metadata.label(label::CLUSTER) {
                self.wake_cluster(cluster, change);
            }
            if self.rbac.bears_on_proxies(grant) {
                self.revisit_clusters();
            }
        }
    }

    fn revisit_clusters(&self) {
        for cluster in self.view.clusters.all() {
            self.queues.clusters.add_background(cluster.metadata.name().into());
        }
    }
}
