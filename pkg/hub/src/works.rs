//! Looking after Works whoever wrote them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{self, WITHDRAWN},
    keys::{annotation, finalizer, label},
};
use flotilla_control::{Key, Partial, Requeue, Result};
use flotilla_planner::render;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use crate::Hub;

/// Deleted Works that the hub has let go of and not yet made again. For a template that no policy
/// claims, such a Work is the only record of the version that the member holds. If the hub dies
/// meanwhile, the binding still says where the copy is.
#[derive(Default)]
pub struct LostWorks(Mutex<HashMap<ObjectId, BTreeMap<Key, Arc<Work>>>>);

impl LostWorks {
    pub fn remember(&self, work: &Work) {
        let mut released = work.clone();
        released.metadata.finalizers = None;
        if let Some(id) = work.subjects().pop() {
            self.0
                .lock()
                .entry(id)
                .or_default()
                .insert(Key::of(&work.metadata), Arc::new(released));
        }
    }

    pub fn forget(&self, work: &Work) {
        let key = Key::of(&work.metadata);
        self.0.lock().retain(|_, works| works.remove(&key).is_none() || !works.is_empty());
    }

    pub fn needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        let lost = self.0.lock();
        lost.values()
            .flat_map(BTreeMap::values)
            .filter(|work| work.needs().contains(id))
            .cloned()
            .collect()
    }

    pub fn about(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        self.0.lock().get(id).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

impl Hub {
    pub(crate) async fn tend_work(self: Arc<Self>, key: Key) -> Result<Requeue> {
        let Some(work) = self.view.works.get(&key) else { return Ok(None) };
        if work.metadata.is_deleting() {
            return self.tend_deleted(&work).await.map(|()| None);
        }
        let mut metadata = work.metadata.clone();
        metadata.add_finalizer(finalizer::WORK);
        if metadata.label(label::WORK_ID).is_none() {
            metadata.set_label(label::WORK_ID, Some(work.metadata.uid()));
        }
        if metadata != work.metadata {
            self.view
                .works
                .update(&Work { metadata, spec: work.spec.clone(), status: None })
                .await?;
        }
        Ok(None)
    }

    async fn tend_deleted(&self, work: &Work) -> Result<()> {
        let (works, name) = (&self.view.works, render::cluster_of(work));
        let release = || works.remove_finalizer(&work.metadata, finalizer::WORK);
        let Some(cluster) = self.cluster_of(work) else {
            // Without a Cluster there is no worker to wait for.
            let is_gone = !self.view.clusters.is_hidden(&Key::new("", name));
            return if is_gone { release().await } else { Ok(()) };
        };
        // A Work that was lost by accident is let go, and made again, on its template's turn.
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

    /// A hand-written Work is its objects' template, so its data goes with it, unless the Work
    /// itself only went with its Cluster or its namespace.
    async fn purge_if_hand_written(&self, work: &Work, cluster: &Cluster) -> Result<()> {
        let namespace = work.metadata.namespace();
        if work.template_uid().is_some() || work.is_withdrawn() || cluster.is_leaving() {
            return Ok(());
        }
        // The caches may not show yet what took the Work along.
        let holders = [
            self.client.of::<Namespace>().get::<Partial>("", namespace).await?,
            self.client.of::<Cluster>().get::<Partial>("", cluster.metadata.name()).await?,
        ];
        if holders
            .iter()
            .all(|holder| holder.as_ref().is_some_and(|found| !found.metadata.is_deleting()))
        {
            let purge = json!({"metadata": {"annotations": {annotation::PURGE: "true"}}});
            self.view.works.patch(&work.metadata, purge).await?;
        }
        Ok(())
    }
}
