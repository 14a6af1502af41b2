//! Letting an agent's deleted roles, bindings and Lease go.
//!
//! A foreground deletion of the Cluster, or a deletion of its execution namespace, deletes them
//! while the agent still has objects to withdraw. A finalizer keeps them in force until it is done.

use flotilla_api::{Cluster, MetaExt, cluster::ClusterSpec, keys::finalizer, names};
use flotilla_control::{Key, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::access;
use crate::Hub;

impl Hub {
    pub(crate) async fn release_agent_objects(&self, name: &str) -> Result<()> {
        for grant in self.grants_of(&Cluster::new(name, ClusterSpec::default())) {
            if self.may_go(name, &grant.metadata).await? {
                self.rbac
                    .store_of(&grant)
                    .remove_finalizer(&grant.metadata, finalizer::AGENT)
                    .await?;
            }
        }
        if let Some(lease) = self.leases.store.get(&Key::new(names::CLUSTER_NAMESPACE, name))
            && self.may_go(name, &lease.metadata).await?
        {
            self.leases.store.remove_finalizer(&lease.metadata, finalizer::AGENT).await?;
        }
        Ok(())
    }

    async fn may_go(&self, name: &str, object: &ObjectMeta) -> Result<bool> {
        if !object.is_deleting() || !object.has_finalizer(finalizer::AGENT) {
            return Ok(false);
        }
        let namespace = names::execution_namespace(name);
        if self.view.works.in_namespace(&namespace).is_empty() {
            return Ok(true);
        }
        // The garbage collector may have heard of the Cluster's deletion before our watch has.
        let cluster = self.view.clusters.fetch(&Key::new("", name)).await?;
        let is_emptying = object.namespace() == namespace && self.is_terminating(&namespace);
        Ok(!cluster.is_some_and(|cluster| {
            cluster.is_pull()
                && access::is_for(object, &cluster)
                && (cluster.is_leaving() || is_emptying)
        }))
    }
}
