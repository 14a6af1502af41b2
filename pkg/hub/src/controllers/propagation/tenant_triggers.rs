//! Which templates to requeue when a Tenant or a quota changes, or when quota comes free.

use flotilla_api::{FederatedResourceQuota, MetaExt, ObjectId, Tenant};
use flotilla_control::Change;
use flotilla_planner::{Binding, View};

use super::{triggers::Triggers, unschedulable::UnschedulableQueue};
use crate::state::is_binding_status_change;

impl Triggers {
    fn enqueue_bound_in<T>(&self, namespace: &str, cause: &Change<T>) {
        for binding in self.caches.bindings_in(namespace) {
            self.enqueue(binding.subject(), cause);
            binding
                .needs()
                .into_iter()
                .filter(|id| !id.name.is_empty())
                .for_each(|id| self.enqueue(id, cause));
        }
    }

    pub(super) fn tenant_changed(&self, change: &Change<Tenant>) {
        let claims = |tenant: &Tenant| {
            let held = tenant.status.as_ref().map(|status| status.namespaces.clone());
            (tenant.metadata.uid().to_owned(), tenant.metadata.generation, held)
        };
        if change.update().is_some_and(|(old, new)| claims(old) == claims(new)) {
            return;
        }
        for namespace in change.versions().flat_map(|tenant| &tenant.spec.namespaces) {
            self.enqueue(ObjectId::of_namespace(namespace), change);
            self.enqueue_bound_in(namespace, change);
        }
    }

    pub(super) fn quota_changed(&self, change: &Change<FederatedResourceQuota>) {
        if change.update().is_none_or(|(old, new)| old.spec.overall != new.spec.overall) {
            self.enqueue_bound_in(&change.key.namespace, change);
        }
    }

    pub(super) fn release_quota(&self, change: &Change<Binding>, waiters: &UnschedulableQueue) {
        let (namespace, Some(old)) = (&change.key.namespace, &change.old) else { return };
        if namespace.is_empty()
            || is_binding_status_change(change)
            || self.caches.quotas_in(namespace).is_empty()
        {
            return;
        }
        let new = change.new.as_ref().map(|new| new.quota_usage()).unwrap_or_default();
        if old.quota_usage().iter().any(|(name, amount)| new.get(name) < Some(amount)) {
            waiters.requeue(|id| id.namespace.as_ref() == Some(namespace));
        }
    }
}
