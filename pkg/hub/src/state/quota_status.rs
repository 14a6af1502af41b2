//! Writing what a namespace uses into the statuses of its FederatedResourceQuotas.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    FederatedResourceQuota, MetaExt, ObjectId, keys::label, names, quantity::ResourceList,
};
use flotilla_control::{Key, Result, Shared};
use flotilla_planner::{Binding, View, quota};
use tokio::sync::Mutex;

use super::{Caches, Recorder, StandaloneWorks};
use crate::{Config, Manager};

pub struct QuotaStatusWriter {
    caches: Arc<Caches>,
    works: Arc<StandaloneWorks>,
    events: Arc<Recorder>,
    /// Shared among the namespaces. Writers take turns, so that one count serves all who waited.
    turns: [Mutex<()>; 32],
    /// The usage of each binding that is being stored just now.
    pending: parking_lot::Mutex<BTreeMap<ObjectId, ResourceList>>,
}

impl Shared<Config> for QuotaStatusWriter {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let (caches, works, events) = (manager.shared(), manager.shared(), manager.shared());
        Arc::new(Self {
            caches,
            works,
            events,
            turns: Default::default(),
            pending: Default::default(),
        })
    }
}

/// The ResourceQuota that a FederatedResourceQuota puts into members.
pub fn member_quota(Key { namespace, name }: &Key) -> ObjectId {
    ObjectId::new("v1", "ResourceQuota", Some(namespace), name)
}

impl QuotaStatusWriter {
    pub async fn write(&self, key: &Key) -> Result<()> {
        let turn = names::fnv1a(&key.namespace) as usize % self.turns.len();
        let _turn = self.turns[turn].lock().await;
        let Some(quota) = self.caches.quotas.get(key) else { return Ok(()) };
        let works = self.works.find(&member_quota(key), label::QUOTA_NAME);
        let mut pending = self.pending.lock().clone();
        pending.retain(|id, _| id.namespace.as_ref() == Some(&key.namespace));
        let used = quota::used(&self.caches.bindings_in(&key.namespace), &pending);
        let new = quota::status(&quota, &used, &works);
        if quota.status.as_ref() == Some(&new) {
            return Ok(());
        }
        self.caches.quotas.replace_status(&quota.metadata, &new).await?;
        let (quota, old): (&FederatedResourceQuota, _) =
            (&quota, quota.status.clone().unwrap_or_default());
        if old.overall != new.overall {
            self.events.confirm(quota, "CollectOverallStatusSucceed", "its limits are in force");
        }
        if old.aggregated_status.len() != new.aggregated_status.len() {
            let message = format!("members that report on it: {}", new.aggregated_status.len());
            self.events.confirm(quota, "AggregateStatusSucceed", &message);
        }
        Ok(())
    }

    /// Counts a binding while `store` writes it, so that its delivery waits for one write, not two.
    pub async fn count_during<T>(
        &self,
        binding: &Binding,
        store: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (id, namespace) = (binding.subject(), binding.metadata.namespace());
        if self.caches.quotas_in(namespace).is_empty() {
            return store.await;
        }
        self.pending.lock().insert(id.clone(), binding.quota_usage());
        let (stored, ()) = tokio::join!(store, self.write_all(namespace));
        self.pending.lock().remove(&id);
        if stored.is_err() {
            self.write_all(namespace).await;
        }
        stored
    }

    /// A failed write is left to the quota controller, since it must not hold up a delivery.
    async fn write_all(&self, namespace: &str) {
        for quota in self.caches.quotas_in(namespace) {
            let _ = self.write(&Key::new(namespace, quota.metadata.name())).await;
        }
    }
}
