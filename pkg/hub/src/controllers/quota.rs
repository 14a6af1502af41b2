//! Sends a FederatedResourceQuota's static assignments to the members, and keeps its status.
//! The planner enforces its overall limits.

use std::{sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt, Work, keys::label, names};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result};
use flotilla_planner::Binding;
use serde_json::json;

use crate::{
    Manager,
    state::{
        Caches, QuotaStatusWriter, Recorder, StandaloneWorks, is_binding_status_change,
        quota_status::member_quota,
        standalone_works::{alters_membership, new_namespace},
    },
};

/// Changes of usage that come this close together cost one write.
const BATCH_DELAY: Duration = Duration::from_millis(500);

struct QuotaController {
    caches: Arc<Caches>,
    works: Arc<StandaloneWorks>,
    status: Arc<QuotaStatusWriter>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let caches = manager.shared::<Caches>();
    let controller = QuotaController {
        caches: caches.clone(),
        works: manager.shared(),
        status: manager.shared(),
        events: manager.shared(),
    };
    manager
        .controller("quotas", controller)
        .reconciles(&caches.quotas)
        .watches(&caches.bindings, QuotaController::binding_changed)
        .watches(&caches.works, |_, change, queue| work_changed(change, queue))
        .watches(&caches.clusters, |this, change, queue| {
            if alters_membership(change) {
                this.enqueue_assigned_to(&change.key.name, queue);
            }
        })
        .watches(&caches.templates.changes, |this, change, queue| {
            if let Some(cluster) = new_namespace(change).and_then(names::cluster_of) {
                this.enqueue_assigned_to(cluster, queue);
            }
        });
}

/// This also finds the Works of a quota that was deleted while the hub was down.
fn work_changed(change: &Change<Work>, queue: &Queue<Key>) {
    for Work { metadata, .. } in change.versions().map(Arc::as_ref) {
        if let Some(name) = metadata.label(label::QUOTA_NAME) {
            queue.add(Key::new(metadata.label(label::QUOTA_NAMESPACE).unwrap_or_default(), name));
        }
    }
}

impl Reconciler for QuotaController {
    type Key = Key;
    const CONCURRENCY: usize = 4;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let quota = self.caches.quotas.get(&key);
        if quota.is_none() && self.caches.quotas.is_hidden(&key) {
            return Ok(None);
        }
        // Karmada's Works are still to be copied, and only they can take over its ResourceQuotas.
        if quota.as_ref().is_some_and(|own| own.metadata.is_migrating()) {
            return self.status.write(&key).await.map(|_| None);
        }
        let assignments = quota.as_ref().map_or(&[][..], |own| &own.spec.static_assignments);
        let manifests = |cluster: &Cluster| {
            let own = assignments.iter().find(|own| own.cluster_name == cluster.metadata.name());
            let metadata = json!({"namespace": key.namespace, "name": key.name});
            Vec::from_iter(own.map(|own| json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": own.hard}})))
        };
        let labels = [(label::QUOTA_NAME, &*key.name), (label::QUOTA_NAMESPACE, &*key.namespace)];
        let synced = self.works.sync(&member_quota(&key), &labels, manifests).await;
        match (quota.as_deref(), &synced) {
            (Some(quota), Ok(true)) => {
                self.events.confirm(quota, "SyncWorkSucceed", "its assignments are on their way");
            }
            (Some(quota), Err(error)) if !error.is_conflict() => {
                self.events.warn(quota, "SyncWorkFailed", &error.to_string());
            }
            _ => {}
        }
        self.status.write(&key).await.and(synced).map(|_| None)
    }
}

impl QuotaController {
    fn binding_changed(&self, change: &Change<Binding>, queue: &Queue<Key>) {
        if change.key.namespace.is_empty() || is_binding_status_change(change) {
            return;
        }
        for quota in self.caches.quotas.in_namespace(&change.key.namespace) {
            queue.add_after(Key::of(&quota.metadata), BATCH_DELAY);
        }
    }

    fn enqueue_assigned_to(&self, cluster: &str, queue: &Queue<Key>) {
        for quota in self.caches.quotas.all() {
            if quota.spec.static_assignments.iter().any(|own| own.cluster_name == cluster) {
                queue.add(Key::of(&quota.metadata));
            }
        }
    }
}
