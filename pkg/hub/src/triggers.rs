//! Which change wakes which controller.

use std::{sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, ObjectId, Work, keys::label, names};
use flotilla_control::{Change, Key};
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::taints;

use crate::{Hub, bind::Binding, rbac::Grant, templates::Template};

/// Reports that arrive this close together become one write.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// How long a binding's status waits for members that are still to answer.
const REPORT_PATIENCE: Duration = Duration::from_secs(3);

impl Hub {
    pub(crate) fn connect_triggers(self: &Arc<Self>) {
        self.view.clusters.on_change(self.listener(Self::cluster_changed));
        self.view.works.on_change(self.listener(Self::work_changed));
        self.policies.on_change(self.listener(Self::policy_changed));
        self.bindings.on_change(self.listener(Self::binding_changed));
        for store in self.rbac.stores() {
            store.on_change(self.listener(Self::grant_changed));
        }
        self.leases.store.on_change(
            self.listener(|hub, change| hub.queues.clusters.add(change.key.name.clone())),
        );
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

    /// Looks again, behind new work, at the chosen templates that have a binding or a Work.
    pub(crate) fn revisit(&self, chosen: impl Fn(&ObjectId) -> bool) {
        let subjects = [
            self.bindings.namespaced.subjects(),
            self.bindings.cluster_wide.subjects(),
            self.view.works.subjects(),
        ];
        subjects
            .into_iter()
            .flatten()
            .filter(chosen)
            .for_each(|id| self.queues.propagate.add_background(id));
    }

    pub(crate) fn request_report(&self, id: &ObjectId) {
        let is_awaited = |work: &Arc<Work>| {
            let is_unanswered = work.applied_condition().is_none()
                && !work.is_suspended()
                && !work.metadata.is_deleting();
            is_unanswered && self.cluster_of(work).is_some_and(|cluster| cluster.is_ready())
        };
        let delay = if self.view.works.about(id).iter().any(is_awaited) {
            REPORT_PATIENCE
        } else {
            REPORT_DELAY
        };
        self.queues.report.add_after(id.clone(), delay);
    }

    fn wake<T>(&self, id: ObjectId, cause: &Change<T>) {
        if cause.is_replay {
            self.queues.propagate.add_background(id)
        } else {
            self.queues.propagate.add(id)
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
        if let Some(cluster) = names::cluster_of(&id.name).filter(|_| id.is_namespace()) {
            self.queues.clusters.add(cluster.into());
            if change.old.is_none() {
                self.revisit_everything();
            }
        }
        match (&change.old, &change.new) {
            (Some(old), Some(new)) if !old.differs_from(new) => self.request_report(&id),
            _ => self.wake(id, change),
        }
    }

    fn policy_changed(&self, change: &Change<Policy>) {
        self.queues.policies.add(change.key.clone());
        let versions: Vec<_> = change.old.iter().chain(&change.new).collect();
        if let [old, new] = versions[..]
            && (&old.spec, old.id(), old.metadata.is_deleting())
                == (&new.spec, new.id(), new.metadata.is_deleting())
        {
            return;
        }
        for policy in versions {
            for template in self.templates_in_sight(policy) {
                if policy.selects(template.candidate()).is_some()
                    || claim::is_held_by(&template.metadata, policy)
                {
                    self.wake(template.id(), change);
                }
            }
        }
    }

    fn binding_changed(&self, change: &Change<Binding>) {
        let is_status_only = change
            .old
            .as_ref()
            .zip(change.new.as_ref())
            .is_some_and(|(old, new)| !old.differs_from(new));
        for id in &change.subjects {
            if is_status_only { self.request_report(id) } else { self.wake(id.clone(), change) }
        }
    }

    fn work_changed(&self, change: &Change<Work>) {
        let Some(cluster) = names::cluster_of(&change.key.namespace) else { return };
        let is_status_only = !flotilla_sync::concerns_worker(change);
        if !is_status_only {
            self.members.notify(cluster, &change.key);
        }
        if !is_status_only || change.new.as_ref().is_some_and(|work| work.is_released()) {
            self.queues.works.add(change.key.clone());
        }
        let is_emptying = || {
            self.is_terminating(&change.key.namespace)
                || self.view.clusters.get(&Key::new("", cluster)).is_some_and(|c| c.is_leaving())
        };
        if (!is_status_only && is_emptying()) || change.old.iter().any(|work| work.is_plumbing()) {
            self.queues.clusters.add(cluster.into());
        }
        if change.old.iter().chain(&change.new).any(|work| work.template_uid().is_some()) {
            for id in &change.subjects {
                if is_status_only { self.request_report(id) } else { self.wake(id.clone(), change) }
            }
        }
    }

    fn grant_changed(&self, change: &Change<Grant>) {
        for grant in change.old.iter().chain(&change.new) {
            if let Some(cluster) = grant.metadata.label(label::CLUSTER) {
                self.queues.clusters.add(cluster.into());
            }
            if self.rbac.bears_on_proxies(grant) {
                for cluster in self.view.clusters.all() {
                    self.queues.clusters.add_background(cluster.metadata.name().into());
                }
            }
        }
    }

    fn cluster_changed(&self, change: &Change<Cluster>) {
        self.queues.clusters.add(change.key.name.clone());
        if change.new.as_ref().is_some_and(|new| new.is_leaving()) {
            // That is the word which a Work that was already being deleted may be waiting for.
            for work in self.view.works.in_namespace(&names::execution_namespace(&change.key.name))
            {
                self.members.notify(&change.key.name, &Key::of(&work.metadata));
            }
        }
        let is_same_to_the_scheduler =
            change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| {
                (&old.metadata.labels, old.metadata.generation, old.is_leaving())
                    == (&new.metadata.labels, new.metadata.generation, new.is_leaving())
                    && taints::effective(old) == taints::effective(new)
                    && old.api_enablements() == new.api_enablements()
            });
        if !is_same_to_the_scheduler {
            self.revisit_everything();
        }
    }

    /// Includes the Namespaces that have no Work yet because no cluster had joined.
    fn revisit_everything(&self) {
        for namespace in
            self.templates.watched("", "Namespace").iter().flat_map(|store| store.all())
        {
            self.queues.propagate.add_background(namespace.id());
        }
        self.revisit(|_| true);
    }
}
