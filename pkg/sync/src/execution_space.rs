//! One cluster's Works in the hub, and the queue of those to reconcile. In an agent the hub is
//! across a link that may be down.

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{self, Condition, WITHDRAWN},
    keys::finalizer,
    names,
};
use flotilla_control::{Change, Error, Key, Queue, Result, Store, meta};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use tokio::sync::Notify;

use crate::HubView;

/// Whether a change should enqueue the Work. The worker's own status write must not, or a failure
/// whose message keeps changing would be retried with no delay.
pub fn concerns_worker(change: &Change<Work>) -> bool {
    let versions = change.update();
    versions.is_none_or(|(old, new)| {
        meta::differs(&old.metadata, &new.metadata) || old.is_unverified() != new.is_unverified()
    })
}

/// Whether a Work is only [assumed](flotilla_control::Store::assume), and so cannot be written to.
pub fn is_assumed(work: &Work) -> bool {
    work.metadata.uid.is_none()
}

pub struct ExecutionSpace {
    pub hub: HubView,
    cluster: Key,
    /// `karmada-es-NAME`.
    pub namespace: String,
    pub queue: Queue<Key>,
    /// Starts the reconciler, when it has new work or gets a permit from `HubView::starts`.
    pub may_begin: Notify,
}

impl ExecutionSpace {
    pub fn new(hub: HubView, cluster: &str) -> Self {
        let (queue, may_begin) = Default::default();
        let (cluster, namespace) = (Key::new("", cluster), names::execution_namespace(cluster));
        Self { hub, cluster, namespace, queue, may_begin }
    }

    pub fn enqueue(&self, work: Key) {
        self.queue.add(work);
        self.may_begin.notify_one();
    }

    /// Works that have yet to be applied go first.
    pub fn enqueue_all(&self) {
        for work in self.hub.works.in_namespace(&self.namespace) {
            match work.applied_condition().is_none() && !work.is_suspended() {
                true => self.enqueue(Key::of(&work.metadata)),
                false => self.queue.add_background(Key::of(&work.metadata)),
            }
        }
    }

    /// The keys of the Works that name an object.
    pub fn keys_about(&self, id: &ObjectId) -> Vec<Key> {
        self.hub.works.keys_about(id, &self.namespace)
    }

    pub fn works_about(&self, id: &ObjectId) -> impl Iterator<Item = Arc<Work>> {
        self.keys_about(id).into_iter().filter_map(|key| self.hub.works.get(&key))
    }

    /// The Works whose objects refer to an object.
    pub fn works_needing(&self, id: &ObjectId) -> impl Iterator<Item = Arc<Work>> {
        let keys = self.hub.works.keys_needing(id, &self.namespace);
        keys.into_iter().filter_map(|key| self.hub.works.get(&key))
    }

    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.hub.clusters.get(&self.cluster)
    }

    pub fn is_leaving(&self) -> bool {
        self.cluster().is_some_and(|cluster| cluster.is_leaving())
    }

    /// While cut off, an agent writes no status, so that no repair waits behind a write that must fail.
    pub fn is_cut_off(&self) -> bool {
        self.hub.remote.as_ref().is_some_and(|remote| !*remote.contact.borrow())
    }

    /// Whether the hub confirms this version of a Work, as it must before anything is deleted from
    /// the member. It also refreshes the Cluster, whose watch may lag that of the Works.
    pub async fn is_confirmed(&self, work: &Work) -> Result<bool> {
        if self.hub.remote.is_none() || self.is_cut_off() {
            return Ok(!self.is_cut_off());
        }
        let current = self.hub.works.fetch(&Key::of(&work.metadata)).await?;
        let is_same = current.is_some_and(|now| !meta::differs(&now.metadata, &work.metadata));
        match self.hub.clusters.fetch(&self.cluster).await? {
            Some(_) => Ok(is_same),
            None => Err(Error::Unreachable("the hub no longer has this Cluster".into())),
        }
    }

    /// Replaces the status of a Work or of the Cluster. An agent may only patch it.
    pub async fn write_status<T>(
        &self,
        store: &Store<T>,
        seen: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<()> {
        match self.hub.remote {
            Some(_) => store.replace_status(seen, status).await,
            None => store.update_status(seen, status).await,
        }
    }

    /// Removes a deleted Work's finalizer. An agent may not, so it sets a condition for the hub.
    pub async fn release(&self, work: &Work) -> Result<()> {
        if self.hub.remote.is_none() {
            return self.hub.works.remove_finalizer(&work.metadata, finalizer::WORK).await;
        }
        let mut status = work.status.clone().unwrap_or_default();
        let message =
            format!("the agent has finished with the objects of {}", work.metadata.name());
        condition::set(&mut status.conditions, Condition::new(WITHDRAWN, true, WITHDRAWN, message));
        self.hub.works.replace_status(&work.metadata, &status).await
    }
}
