//! What a worker does differently in an agent, across a link that may be down.

use std::{convert::Infallible, future::pending};

use flotilla_api::{
    MetaExt, Work,
    condition::{self, Condition, WITHDRAWN},
    keys::finalizer,
};
use flotilla_control::{Change, Error, Key, Result, meta};
use tokio::sync::watch;

use crate::Member;

/// Whether the hub is answering.
pub type Contact = watch::Receiver<bool>;

/// A worker must not hear of its own status write, or a failure whose message keeps changing would
/// be retried with no delay.
pub fn concerns_worker(change: &Change<Work>) -> bool {
    let versions = change.old.as_ref().zip(change.new.as_ref());
    versions.is_none_or(|(old, new)| {
        meta::differs(&old.metadata, &new.metadata) || old.is_unverified() != new.is_unverified()
    })
}

impl Member {
    /// Nothing is reported meanwhile, so that no repair waits behind a write that cannot succeed.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.hub.remote.as_ref().is_some_and(|contact| !*contact.borrow())
    }

    pub(crate) async fn catch_up_on_contact(&self) -> Infallible {
        if let Some(mut contact) = self.hub.remote.clone() {
            while contact.changed().await.is_ok() {
                if !self.is_cut_off() {
                    self.revisit_works();
                    self.generation.send_modify(|_| {});
                }
            }
        }
        pending().await
    }

    /// Whether the hub stands by this version of a Work, as it must before anything is taken out of
    /// the member. It also refreshes the Cluster, whose watch may trail that of the Works.
    pub(crate) async fn is_still_meant(&self, work: &Work) -> Result<bool> {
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

    /// Lets a deleted Work go. An agent may not, so it asks the hub to.
    pub(crate) async fn release(&self, work: &Work) -> Result<()> {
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
