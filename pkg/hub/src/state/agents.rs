//! The hub's side of Pull mode: who each cluster's agent is, what it may do, and whether it is alive.
//!
//! The subject of the ClusterRoleBinding `system:karmada:NAME:agent` is the only record of who the
//! agent is. Only an approved registration writes it, and the other bindings are derived from it.

mod access;
mod leases;

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, Work, cluster::ClusterSpec, keys::finalizer, names};
use flotilla_control::{Key, Requeue, Result, Shared, Store};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use self::leases::Leases;
use super::{Rbac, TemplateCaches, rbac::Grant};
use crate::{Config, Manager};

/// The user that the ClusterRoleBindings in `records` name as a cluster's agent.
pub fn agent_in(records: &Store<Grant>, cluster: &Cluster) -> Option<String> {
    let record = records.get(&Key::of(&access::record(cluster, None).metadata))?;
    let subject =
        record.subjects().first().filter(|_| access::is_owned_by(&record.metadata, cluster))?;
    Some(subject.name.clone())
}

/// The roles, bindings and Lease of each cluster's agent.
pub struct Agents {
    clusters: Arc<Store<Cluster>>,
    works: Arc<Store<Work>>,
    templates: Arc<TemplateCaches>,
    rbac: Arc<Rbac>,
    pub leases: Leases,
}

impl Shared<Config> for Agents {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Arc::new(Self {
            clusters: manager.store(),
            works: manager.store(),
            templates: manager.shared(),
            rbac: manager.shared(),
            leases: Leases::new(manager),
        })
    }
}

impl Agents {
    /// Gives a Pull cluster's agent its rights, and checks its Lease. Returns when to check again.
    pub async fn reconcile(&self, cluster: &Cluster) -> Result<Requeue> {
        if !cluster.is_leaving() {
            self.ensure_grants(access::rights(cluster, self.agent_of(cluster).as_deref())).await?;
        }
        self.leases.check(cluster).await
    }

    /// Takes every right from the agent of a Cluster that is no longer in Pull mode.
    pub async fn revoke(&self, cluster: &Cluster) -> Result<()> {
        self.leases.forget(cluster.metadata.name());
        for grant in self.grants_of(cluster) {
            if access::is_owned_by(&grant.metadata, cluster) && !grant.metadata.is_deleting() {
                self.rbac.store_of(&grant).delete(&grant.metadata).await?;
            }
        }
        Ok(())
    }

    pub fn agent_of(&self, cluster: &Cluster) -> Option<String> {
        agent_in(&self.rbac.cluster_bindings, cluster)
    }

    /// Makes `user` the cluster's only agent. The execution namespace must exist.
    pub async fn appoint(&self, cluster: &Cluster, user: &str) -> Result<()> {
        self.release_deleted(cluster.metadata.name()).await?;
        self.ensure_grants([access::record(cluster, Some(user))]).await?;
        self.reconcile(cluster).await.map(drop)
    }

    /// The stored roles and bindings that have the names which this Cluster's agent uses.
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
            // The namespace's recreation enqueues the cluster again.
            let is_homeless =
                names::cluster_of(namespace).is_some() && self.templates.is_terminating(namespace);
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

    /// Removes the finalizer from an agent's deleted roles, bindings and Lease.
    ///
    /// A foreground deletion of the Cluster, or a deletion of its execution namespace, deletes them while
    /// the agent still has objects to withdraw. The finalizer keeps them in force until it is done.
    pub async fn release_deleted(&self, name: &str) -> Result<()> {
        for grant in self.grants_of(&Cluster::new(name, ClusterSpec::default())) {
            if self.may_release(name, &grant.metadata).await? {
                let store = self.rbac.store_of(&grant);
                store.remove_finalizer(&grant.metadata, finalizer::AGENT).await?;
            }
        }
        if let Some(lease) = self.leases.store.get(&Key::new(names::CLUSTER_NAMESPACE, name))
            && self.may_release(name, &lease.metadata).await?
        {
            self.leases.store.remove_finalizer(&lease.metadata, finalizer::AGENT).await?;
        }
        Ok(())
    }

    async fn may_release(&self, name: &str, object: &ObjectMeta) -> Result<bool> {
        if !object.is_deleting() || !object.has_finalizer(finalizer::AGENT) {
            return Ok(false);
        }
        let namespace = names::execution_namespace(name);
        if self.works.in_namespace(&namespace).is_empty() {
            return Ok(true);
        }
        // The garbage collector may have heard of the Cluster's deletion before our watch has.
        let cluster = self.clusters.fetch(&Key::new("", name)).await?;
        let is_emptying =
            object.namespace() == namespace && self.templates.is_terminating(&namespace);
        Ok(!cluster.is_some_and(|cluster| {
            cluster.is_pull()
                && access::is_owned_by(object, &cluster)
                && (cluster.is_leaving() || is_emptying)
        }))
    }
}
