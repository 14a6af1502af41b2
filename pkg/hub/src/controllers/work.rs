//! Gives every Work its finalizer and ID, whoever wrote it. Removes the finalizer from a deleted
//! Work once its worker has finished or never can.

mod events;

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, Work,
    condition::{self, WITHDRAWN},
    keys::{annotation, finalizer, label},
    names,
};
use flotilla_control::{Change, Client, Key, Partial, Queue, Reconciler, Requeue, Result, Store};
use flotilla_planner::render;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use crate::{
    Manager,
    state::{Rbac, Recorder, TemplateCaches},
};

struct WorkController {
    client: Client,
    works: Arc<Store<Work>>,
    clusters: Arc<Store<Cluster>>,
    templates: Arc<TemplateCaches>,
    rbac: Arc<Rbac>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let (works, clusters) = (manager.store::<Work>(), manager.store::<Cluster>());
    let (templates, rbac) = (manager.shared::<TemplateCaches>(), manager.shared::<Rbac>());
    let controller = WorkController {
        client: manager.client.clone(),
        works: works.clone(),
        clusters: clusters.clone(),
        templates: templates.clone(),
        rbac: rbac.clone(),
        events: manager.shared(),
    };
    manager
        .controller("works", controller)
        .watches(&works, WorkController::work_changed)
        .watches(&clusters, WorkController::cluster_changed)
        // A deleted RoleBinding or Namespace can lock an agent out.
        .watches(&rbac.bindings, |this, change, queue| {
            this.enqueue_deleted(&change.key.namespace, queue)
        })
        .watches(&templates.changes, |this, change, queue| {
            if change.new.as_ref().is_some_and(|new| new.kind == "Namespace") {
                this.enqueue_deleted(&change.key.name, queue);
            }
        });
}

impl Reconciler for WorkController {
    type Key = Key;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Some(work) = self.works.get(&key) else { return Ok(None) };
        if work.metadata.is_deleting() {
            return self.finalize(&work).await.map(|()| None);
        }
        let mut metadata = work.metadata.clone();
        metadata.add_finalizer(finalizer::WORK);
        if metadata.label(label::WORK_ID).is_none() {
            metadata.set_label(label::WORK_ID, Some(work.metadata.uid()));
        }
        if metadata != work.metadata {
            // An update would store a large manifest compressed, unlike what its author wrote.
            let added = json!({"labels": metadata.labels, "finalizers": metadata.finalizers});
            self.works.patch(&work.metadata, json!({"metadata": added})).await?;
        }
        Ok(None)
    }
}

impl WorkController {
    fn work_changed(&self, change: &Change<Work>, queue: &Queue<Key>) {
        if names::cluster_of(&change.key.namespace).is_none() {
            return;
        }
        let has_ended = |work: &Arc<Work>| work.is_released() || work.is_retained();
        if flotilla_sync::concerns_worker(change) || change.new.as_ref().is_some_and(has_ended) {
            queue.add(change.key.clone());
        }
        if let Some((old, new)) = change.update() {
            events::record(&self.events, old, new);
        }
    }

    fn cluster_changed(&self, change: &Change<Cluster>, queue: &Queue<Key>) {
        let state =
            |cluster: &Arc<Cluster>| (cluster.is_ready(), cluster.is_leaving(), cluster.is_pull());
        if change.old.as_ref().map(state) != change.new.as_ref().map(state) {
            self.enqueue_deleted(&names::execution_namespace(&change.key.name), queue);
        }
    }

    fn enqueue_deleted(&self, namespace: &str, queue: &Queue<Key>) {
        let works = self.works.in_namespace(namespace);
        for work in works.iter().filter(|work| work.metadata.is_deleting()) {
            queue.add(Key::of(&work.metadata));
        }
    }

    /// Whether the agent is locked out for good: the namespace is terminating, and has no RoleBinding.
    fn is_locked_out(&self, cluster: &Cluster) -> bool {
        let namespace = names::execution_namespace(cluster.metadata.name());
        cluster.is_pull()
            && self.templates.is_terminating(&namespace)
            && self.rbac.bindings.in_namespace(&namespace).is_empty()
    }

    async fn finalize(&self, work: &Work) -> Result<()> {
        let (works, name) = (&self.works, render::cluster_of(work));
        let release = || works.remove_finalizer(&work.metadata, finalizer::WORK);
        let Some(cluster) = self.clusters.get(&Key::new("", name)) else {
            // Without a Cluster there is no worker to wait for.
            let is_gone = !self.clusters.is_hidden(&Key::new("", name));
            return if is_gone { release().await } else { Ok(()) };
        };
        // The propagation controller releases and recreates a Work that was deleted by accident.
        let is_meant = work.template_uid().is_none() || work.is_withdrawn();
        if work.is_released() || (is_meant && self.is_locked_out(&cluster)) {
            return release().await;
        }
        if work.is_retained() {
            return self.purge_if_hand_written(work, &cluster).await;
        }
        let waiting = (is_meant && !cluster.is_ready() && !cluster.is_leaving()).then(|| {
            let exits =
                "to leave the objects there, remove this Work's finalizer or delete the Cluster";
            ("AwaitingCluster", format!("it waits for {name}, which is not Ready; {exits}"))
        });
        let mut status = work.status.clone().unwrap_or_default();
        condition::set_failure(&mut status.conditions, WITHDRAWN, waiting);
        if status != work.status.clone().unwrap_or_default() {
            works.replace_status(&work.metadata, &status).await?;
        }
        Ok(())
    }

    /// A hand-written Work is its objects' template, so deleting it deletes their data, unless the
    /// Work was only deleted along with its Cluster or its namespace.
    async fn purge_if_hand_written(&self, work: &Work, cluster: &Cluster) -> Result<()> {
        let namespace = work.metadata.namespace();
        if work.template_uid().is_some() || work.is_withdrawn() || cluster.is_leaving() {
            return Ok(());
        }
        // The caches may not show the Cluster's or the namespace's deletion yet.
        let holders = [
            self.client.of::<Namespace>().get::<Partial>("", namespace).await?,
            self.client.of::<Cluster>().get::<Partial>("", cluster.metadata.name()).await?,
        ];
        let is_live = |holder: Partial| !holder.metadata.is_deleting();
        if holders.into_iter().all(|holder| holder.is_some_and(is_live)) {
            let purge = json!({"metadata": {"annotations": {annotation::PURGE: "true"}}});
            self.works.patch(&work.metadata, purge).await?;
        }
        Ok(())
    }
}
