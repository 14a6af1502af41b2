//! A Cluster's life: its execution namespace, its taints, its worker or agent, and its leaving.

mod impersonation;
mod leaving;
mod members;
mod tokens;

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt,
    condition::{self, Condition},
    keys::{annotation, label},
    names,
};
use flotilla_control::{Key, Requeue, Result};
use flotilla_scheduler::taints;
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::Time};
use kube::Resource;
use serde_json::json;

pub use members::Members;

use crate::{Hub, defaults};

impl Hub {
    pub(crate) async fn tend_cluster(self: Arc<Self>, name: String) -> Result<Requeue> {
        self.release_agent_objects(&name).await?;
        let Some(mut cluster) = self.view.clusters.get(&Key::new("", &name)) else {
            self.members.stop(&name);
            self.leases.forget(&name);
            self.revisit_works(&name);
            return Ok(None);
        };
        if !cluster.is_leaving() {
            cluster = self.complete(cluster).await?;
            self.ensure_execution_namespace(&cluster).await?;
        }
        let mut again = None;
        if cluster.is_pull() {
            self.members.stop(&name);
            again = self.tend_agent(&cluster).await?;
        } else {
            self.tend_worker(&cluster).await?;
            self.dismiss_agent(&cluster).await?;
        }
        let namespace = names::execution_namespace(&name);
        if cluster.is_leaving() {
            self.remove(&cluster).await?;
        } else if self.is_terminating(&namespace) {
            // A retained Work would hold the namespace, and with it every delivery to the cluster.
            self.leave_data(&cluster, &self.view.works.in_namespace(&namespace)).await?;
        } else {
            self.ensure_impersonation(&cluster).await?;
        }
        Ok(again)
    }

    /// Gives a Cluster its defaults, and the taints that its conditions call for.
    async fn complete(&self, cluster: Arc<Cluster>) -> Result<Arc<Cluster>> {
        let (mut complete, policies) = (Cluster::clone(&cluster), self.taint_policies.all());
        let policies = Vec::from_iter(policies.iter().map(Arc::as_ref));
        complete.spec.taints = flotilla_policy::taints::decide(&cluster, &policies);
        complete.spec.taints = taints::effective(&complete);
        defaults::cluster(&mut complete);
        if cluster.is_pull() {
            // The agent marks objects with it, and may read nothing else that has it.
            complete.metadata.set_annotation(annotation::HUB, Some(&self.view.id));
        }
        if complete == *cluster {
            return Ok(cluster);
        }
        let stored = self.view.clusters.update(&complete).await?;
        let [old, new] =
            [&cluster, &stored].map(|it| Vec::from_iter(it.spec.taints.iter().map(taints::name)));
        if old != new {
            self.events.note(&*stored, "TaintClusterSucceed", || {
                format!("its taints are now [{}]", new.join(", "))
            });
        }
        Ok(stored)
    }

    pub(crate) fn is_terminating(&self, namespace: &str) -> bool {
        self.templates.namespace(namespace).is_some_and(|it| it.metadata.is_deleting())
    }

    pub(crate) async fn ensure_execution_namespace(&self, cluster: &Cluster) -> Result<()> {
        let name = names::execution_namespace(cluster.metadata.name());
        if self.templates.namespace(&name).is_some() {
            return Ok(());
        }
        // The owner clears up after a Cluster whose finalizer was forced off.
        let metadata = json!({"name": name, "labels": {label::SYSTEM: "true"}, "ownerReferences": [cluster.owner_ref(&())]});
        match self.client.of::<Namespace>().create(&json!({"metadata": metadata})).await {
            Ok(_) => self
                .events
                .note(cluster, "CreateExecutionSpaceSucceed", || format!("created {name}")),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// `heard` is when a member that has fallen silent last answered.
    pub(crate) async fn set_condition(
        &self,
        cluster: &Cluster,
        new: Condition,
        heard: Option<Time>,
    ) -> Result<()> {
        let mut status = cluster.status.clone().unwrap_or_default();
        condition::set(
            &mut status.conditions,
            Condition { observed_generation: cluster.metadata.generation, ..new },
        );
        status.last_heard_time = status.last_heard_time.or(heard);
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.view.clusters.replace_status(&cluster.metadata, &status).await
    }

    /// Has the hub look at each of a cluster's Works again.
    pub(crate) fn revisit_works(&self, cluster: &str) {
        for work in self.view.works.in_namespace(&names::execution_namespace(cluster)) {
            self.queues.works.add(Key::of(&work.metadata));
        }
    }
}
