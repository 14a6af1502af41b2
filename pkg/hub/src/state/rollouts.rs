//! The stores of rollout policies and their revisions.

use std::sync::Arc;

use flotilla_api::{
    ClusterRolloutPolicy, MetaExt, ObjectId, ResourceSnapshot, RolloutPolicy, RolloutRevision,
    keys::label,
};
use flotilla_control::{Query, Shared, Store, typed};
use flotilla_planner::rollouts::Frozen;
use flotilla_rollout::Rollout;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::ScopedStores;
use crate::{Config, Manager};

/// Each store is indexed by [`index_key`].
pub struct RolloutCaches {
    pub policies: Arc<ScopedStores<Rollout>>,
    pub revisions: Arc<Store<RolloutRevision>>,
    pub snapshots: Arc<Store<Frozen>>,
}

/// Stands for the policy with this UID. A snapshot may be in another namespace, so it has no owner reference.
pub fn index_key(uid: &str) -> ObjectId {
    ObjectId::new("", "", None, uid)
}

pub fn owner(object: &ObjectMeta) -> Vec<ObjectId> {
    object.label(label::ROLLOUT_POLICY).map(index_key).into_iter().collect()
}

impl Shared<Config> for RolloutCaches {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let (hub, all) = (manager.client.clone(), Query::default);
        let apis = [hub.of::<RolloutPolicy>(), hub.of::<ClusterRolloutPolicy>()];
        let policies = ScopedStores::watch(manager, apis, |api| {
            Store::whole(api, Query::default())
                .indexed_by(|rollout: &Rollout| vec![index_key(rollout.metadata.uid())])
        });
        let revisions = Store::whole(hub.of::<RolloutRevision>(), all())
            .indexed_by(|revision: &RolloutRevision| owner(&revision.metadata));
        let decode = |object| typed::<ResourceSnapshot>(object).map(Frozen::from);
        let snapshots = Store::new(hub.of::<ResourceSnapshot>(), all(), decode)
            .indexed_by(|frozen| owner(&frozen.metadata));
        Arc::new(Self {
            policies,
            revisions: manager.watch(revisions),
            snapshots: manager.watch(snapshots),
        })
    }
}

impl RolloutCaches {
    pub fn with_uid(&self, uid: &str) -> Option<Arc<Rollout>> {
        let ScopedStores { namespaced, cluster_wide } = &*self.policies;
        namespaced
            .about(&index_key(uid))
            .pop()
            .or_else(|| cluster_wide.about(&index_key(uid)).pop())
    }

    /// Whether the policy exists, and cannot be decoded.
    pub fn is_hidden(&self, uid: &str) -> bool {
        let ScopedStores { namespaced, cluster_wide } = &*self.policies;
        let mut skipped =
            [namespaced, cluster_wide].into_iter().flat_map(|store| store.undecodable());
        skipped.any(|policy| policy.metadata.uid() == uid)
    }
}
