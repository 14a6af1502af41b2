//! What a worker has when it runs in an agent, away from the hub.

use std::sync::Arc;

use flotilla_api::{RawObject, Work};
use flotilla_control::{Key, Result};
use futures::future::BoxFuture;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Remote {
    /// Whether the hub is answering.
    pub contact: watch::Receiver<bool>,
    pub checkpoint: Arc<dyn WorkCheckpoint>,
}

/// Keeps Works through a restart. The worker calls it for one Work at a time.
pub trait WorkCheckpoint: Send + Sync {
    /// Whether some version of this Work is stored.
    fn has(&self, work: &Key) -> bool;
    /// The last `finished` that was saved for this Work.
    fn finished_copy(&self, work: &Key) -> Option<RawObject>;
    /// `finished` is the Work's Job or Pod, once that has run to its end. After `Ok`, no earlier
    /// version is stored, even if this one could not be.
    fn save<'a>(&'a self, work: &'a Work, finished: Option<RawObject>)
    -> BoxFuture<'a, Result<()>>;
    fn remove<'a>(&'a self, work: &'a Key) -> BoxFuture<'a, Result<()>>;
}
