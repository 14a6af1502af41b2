//! A Cluster's life: its execution namespace, its taints, its worker, and its leaving.

mod members;

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt,
    condition::{self, Condition, READY},
    keys::{finalizer, label},
    names,
};
use flotilla_control::{Key, Requeue, Result};
use flotilla_scheduler::taints;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde_json::json;

pub use members::Members;

use crate::{Hub, defaults, dispatch};

impl Hub {
    pub(crate) async fn tend_cluster(self: Arc<Self>, name: String) -> Result<Requeue> {
        let Some(mut cluster) = self.view.clusters.get(&Key::new("", &name)) else {
            self.members.stop(&name);
            for work in self.view.works.in_namespace(&names::execution_namespace(&name)) {
                self.queues.works.add(Key::of(&work.metadata));
            }
            return Ok(None);
        };
        if !cluster.is_leaving() {
            let mut complete = Cluster::clone(&cluster);
            complete.spec.taints = taints::effective(&cluster);
            defaults::cluster(&mut complete);
            if complete != *cluster {
                cluster = self.view.clusters.update(&complete).await?;
            }
            self.ensure_execution_namespace(&cluster).await?;
        }
        // A foreground deletion removes the Secret first; the worker then finishes on what it has.
        if let Err(problem) = self.ensure_worker(&cluster).await?
            && !(cluster.is_leaving() && self.members.is_running(&name))
        {
            self.members.stop(&name);
            self.report_unusable(&cluster, problem).await?;
        }
        if cluster.is_leaving() {
            self.remove(&cluster).await?;
        }
        Ok(None)
    }

    async fn ensure_execution_namespace(&self, cluster: &Cluster) -> Result<()> {
        let name = names::execution_namespace(cluster.metadata.name());
        if self.templates.namespace(&name).is_some() {
            return Ok(());
        }
        // The owner clears up after a Cluster whose finalizer was forced off.
        let metadata = json!({"name": name, "labels": {label::SYSTEM: "true"}, "ownerReferences": [cluster.owner_ref(&())]});
        match self.client.of::<Namespace>().create(&json!({"metadata": metadata})).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn report_unusable(&self, cluster: &Cluster, problem: String) -> Result<()> {
        let mut status = cluster.status.clone().unwrap_or_default();
        let unusable = Condition::new(READY, false, "StatusCollectionFailed", problem);
        condition::set(
            &mut status.conditions,
            Condition { observed_generation: cluster.metadata.generation, ..unusable },
        );
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.view.clusters.replace_status(&cluster.metadata, &status).await
    }

    /// One step of leaving. The departure of each Work, and of the namespace, brings the next.
    async fn remove(&self, cluster: &Cluster) -> Result<()> {
        let namespace = names::execution_namespace(cluster.metadata.name());
        let (store, works) = (&self.view.works, self.view.works.in_namespace(&namespace));
        let live = works.iter().filter(|work| !work.metadata.is_deleting());
        self.withdraw_all(live.cloned().collect(), "the cluster is leaving").await?;
        if !cluster.is_ready() && !works.is_empty() {
            let message =
                "the member is not Ready, so the objects that were placed in it are left behind";
            self.warn(
                self.view.clusters.api().resource(),
                &cluster.metadata,
                "ObjectsLeftBehind",
                message,
            )
            .await;
            let works = store.in_namespace(&namespace);
            dispatch::all(
                works
                    .iter()
                    .map(|work| store.remove_finalizer(&work.metadata, finalizer::WORK))
                    .collect(),
            )
            .await?;
        }
        match self.templates.namespace(&namespace) {
            _ if !works.is_empty() => Ok(()),
            Some(namespace) if namespace.metadata.is_deleting() => Ok(()),
            Some(namespace) => {
                self.client.of::<Namespace>().delete(&namespace.metadata).await.map(drop)
            }
            None => {
                self.view.clusters.remove_finalizer(&cluster.metadata, finalizer::CLUSTER).await
            }
        }
    }
}
