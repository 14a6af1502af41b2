//! The hub's side of Pull mode: who each cluster's agent is, what it may do, and whether it lives.
//!
//! The subject of the ClusterRoleBinding `system:karmada:NAME:agent` is the one record of who the
//! agent is. Only an approved registration writes it, and all else follows it.

mod access;
mod approval;
mod leases;
mod release;
mod requests;

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, names};
use flotilla_control::{Key, Requeue, Result, Store};

pub use leases::Leases;
pub use requests::store as request_store;

use crate::{Hub, rbac::Grant};

/// The user that the ClusterRoleBindings in `records` name as a cluster's agent.
pub fn agent_in(records: &Store<Grant>, cluster: &Cluster) -> Option<String> {
    let record = records.get(&Key::of(&access::record(cluster, None).metadata))?;
    let subject =
        record.subjects().first().filter(|_| access::is_for(&record.metadata, cluster))?;
    Some(subject.name.clone())
}

impl Hub {
    /// Returns when to look at the Lease again.
    pub(crate) async fn tend_agent(&self, cluster: &Cluster) -> Result<Requeue> {
        let agent = self.agent_of(cluster);
        if !cluster.is_leaving() {
            self.ensure_grants(access::rights(cluster, agent.as_deref())).await?;
        }
        if self.is_locked_out(cluster) {
            self.revisit_works(cluster.metadata.name());
        }
        self.watch_lease(cluster).await
    }

    /// Whether no agent can ever reach the Works: their namespace is going, and has no binding for one.
    pub(crate) fn is_locked_out(&self, cluster: &Cluster) -> bool {
        let namespace = names::execution_namespace(cluster.metadata.name());
        cluster.is_pull()
            && self.is_terminating(&namespace)
            && self.rbac.bindings.in_namespace(&namespace).is_empty()
    }

    /// Takes every right from the agent of a Cluster that is no longer in Pull mode.
    pub(crate) async fn dismiss_agent(&self, cluster: &Cluster) -> Result<()> {
        self.leases.forget(cluster.metadata.name());
        for grant in self.grants_of(cluster) {
            if access::is_for(&grant.metadata, cluster) && !grant.metadata.is_deleting() {
                self.rbac.store_of(&grant).delete(&grant.metadata).await?;
            }
        }
        Ok(())
    }

    pub(crate) fn agent_of(&self, cluster: &Cluster) -> Option<String> {
        agent_in(&self.rbac.cluster_bindings, cluster)
    }

    /// Makes `user` the cluster's only agent.
    async fn appoint(&self, cluster: &Cluster, user: &str) -> Result<()> {
        self.release_agent_objects(cluster.metadata.name()).await?;
        self.ensure_execution_namespace(cluster).await?;
        self.ensure_grants([access::record(cluster, Some(user))]).await?;
        self.tend_agent(cluster).await.map(drop)
    }

    /// Those that are stored under the names of this Cluster's.
    fn grants_of(&self, cluster: &Cluster) -> Vec<Arc<Grant>> {
        let all = access::rights(cluster, None).into_iter().chain([access::record(cluster, None)]);
        all.filter_map(|grant| self.stored(&grant)).collect()
    }

    fn stored(&self, grant: &Grant) -> Option<Arc<Grant>> {
        self.rbac.store_of(grant).get(&Key::of(&grant.metadata))
    }

    async fn ensure_grants(&self, wanted: impl IntoIterator<Item = Grant>) -> Result<()> {
        for grant in wanted {
            let namespace = grant.metadata.namespace();
            // Its return brings another turn.
            let is_homeless =
                names::cluster_of(namespace).is_some() && self.is_terminating(namespace);
            let is_settled = match self.stored(&grant) {
                Some(stored) => stored.is_same_as(&grant),
                None => is_homeless,
            };
            if !is_settled {
                let store = self.rbac.store_of(&grant);
                store.accept(store.api().apply(&grant).await?)?;
            }
        }
        Ok(())
    }
}
