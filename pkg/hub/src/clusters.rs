//! A Cluster's life: its execution namespace, its taints, its worker or agent, and its leaving.

mod impersonation;
mod members;

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt,
    condition::{self, Condition, READY},
    keys::{annotation, finalizer, label},
    names,
};
use flotilla_control::{Key, Requeue, Result};
use flotilla_link::roster::Reach;
use flotilla_scheduler::taints;
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde_json::json;

pub use members::Members;

use crate::{Hub, defaults, dispatch};

impl Hub {
    pub(crate) async fn tend_cluster(self: Arc<Self>, name: String) -> Result<Requeue> {
        self.release_agent_objects(&name).await?;
        let Some(mut cluster) = self.view.clusters.get(&Key::new("", &name)) else {
            self.members.stop(&name);
            self.members.roster.remove(&name);
            self.leases.forget(&name);
            for work in self.view.works.in_namespace(&names::execution_namespace(&name)) {
                self.queues.works.add(Key::of(&work.metadata));
            }
            return Ok(None);
        };
        if !cluster.is_leaving() {
            let mut complete = Cluster::clone(&cluster);
            complete.spec.taints = taints::effective(&cluster);
            defaults::cluster(&mut complete);
            if cluster.is_pull() {
                // The agent marks objects with it, and may read nothing else that has it.
                complete.metadata.set_annotation(annotation::HUB, Some(&self.view.id));
            }
            if complete != *cluster {
                cluster = self.view.clusters.update(&complete).await?;
            }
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
        if cluster.is_leaving() {
            self.remove(&cluster).await?;
        } else if !self.is_terminating(&names::execution_namespace(&name)) {
            self.ensure_impersonation(&cluster).await?;
        }
        Ok(again)
    }

    /// Enters every cluster before its first turn, so that the gateway calls none of them absent.
    pub(crate) fn begin_roster(&self) {
        for cluster in self.view.clusters.all() {
            let reach = match cluster.is_pull() {
                true => Reach::Pull { agent: self.agent_of(&cluster) },
                false => Reach::Unusable("the hub has yet to read its Secret".into()),
            };
            self.members.roster.set(cluster.metadata.name(), reach);
        }
        self.members.roster.complete();
    }

    async fn tend_worker(self: &Arc<Self>, cluster: &Cluster) -> Result<()> {
        let name = cluster.metadata.name();
        match self.ensure_worker(cluster).await? {
            // A foreground deletion removes the Secret first; the worker then finishes on what it has.
            Err(problem) if !(cluster.is_leaving() && self.members.is_running(name)) => {
                self.members.stop(name);
                self.members.roster.set(name, Reach::Unusable(problem.clone()));
                self.set_ready(
                    cluster,
                    Condition::new(READY, false, "StatusCollectionFailed", problem),
                )
                .await
            }
            _ => Ok(()),
        }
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

    pub(crate) async fn set_ready(&self, cluster: &Cluster, ready: Condition) -> Result<()> {
        let mut status = cluster.status.clone().unwrap_or_default();
        condition::set(
            &mut status.conditions,
            Condition { observed_generation: cluster.metadata.generation, ..ready },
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
            self.events.warn(cluster, "ObjectsLeftBehind", message);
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
                self.client.of::<Namespace>().delete(&namespace.metadata).await?;
                let removed = || format!("removed {}", namespace.metadata.name());
                self.events.note(cluster, "RemoveExecutionSpaceSucceed", removed);
                Ok(())
            }
            None => {
                self.view.clusters.remove_finalizer(&cluster.metadata, finalizer::CLUSTER).await
            }
        }
    }
}
