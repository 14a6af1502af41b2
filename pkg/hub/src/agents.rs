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
use flotilla_control::{Key, Requeue, Result};
use flotilla_link::roster::Reach;

pub use leases::Leases;
pub use requests::store as request_store;

use crate::{Hub, rbac::Grant};

impl Hub {
    /// Returns when to look at the Lease again.
    pub(crate) async fn tend_agent(&self, cluster: &Cluster) -> Result<Requeue> {
        let agent = self.agent_of(cluster);
        self.members.roster.set(cluster.metadata.name(), Reach::Pull { agent: agent.clone() });
        if !cluster.is_leaving() {
            self.ensure_grants(access::rights(cluster, agent.as_deref())).await?;
        }
        if self.is_locked_out(cluster) {
            let works =
                self.view.works.in_namespace(&names::execution_namespace(cluster.metadata.name()));
            works.iter().for_each(|work| self.queues.works.add(Key::of(&work.metadata)));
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
        let record = self.stored(&access::record(cluster, None))?;
        let subject =
            record.subjects().first().filter(|_| access::is_for(&record.metadata, cluster))?;
        Some(subject.name.clone())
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
