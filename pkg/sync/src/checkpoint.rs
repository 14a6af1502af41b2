//! When an agent's worker writes its checkpoint.
//!
//! The checkpoint changes before the member does. Otherwise an agent that crashed in between, and
//! restarted while cut off, would undo an edit or bring back a deleted object.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, RawObject, Work};
use flotilla_control::{Key, meta};

use crate::{HubView, Remote, copies::Copies, observed::Observed, problem::Problem};

const CHECKPOINT: &str = "the agent's checkpoint";

pub async fn before_sync(
    hub: &HubView,
    copies: &Copies,
    key: &Key,
    work: Option<&Work>,
) -> Result<(), Problem> {
    let Some(Remote { checkpoint, .. }) = &hub.remote else { return Ok(()) };
    let written = match work.filter(|work| !work.metadata.is_deleting()) {
        None => checkpoint.remove(key).await,
        Some(_) if !checkpoint.has(key) => Ok(()),
        Some(work) => {
            if copies.finished.get(work).is_none()
                && let Some(copy) = checkpoint.finished_copy(key).map(|copy| copy.to_value())
                && let (Some(id), Ok(copy)) = (ObjectId::of(&copy), Observed::decode(copy))
            {
                copies.finished.remember(key.clone(), &id, &Arc::new(copy));
            }
            // A webhook may refuse writes, and this very Work may be what mends it.
            match checkpoint.save(work, finished_copy(copies, work)).await {
                Ok(()) => Ok(()),
                Err(_) => checkpoint.remove(key).await,
            }
        }
    };
    written.map_err(Problem::of(CHECKPOINT))
}

/// Adds what the sync found. A newer spec waits for its own sync.
pub async fn after_sync(hub: &HubView, copies: &Copies, synced: &Work) -> Result<(), Problem> {
    let Some(Remote { checkpoint, .. }) = &hub.remote else { return Ok(()) };
    let current = hub.works.get(&Key::of(&synced.metadata));
    let reported = current.filter(|work| !meta::differs(&work.metadata, &synced.metadata));
    let work = reported.as_deref().unwrap_or(synced);
    checkpoint.save(work, finished_copy(copies, work)).await.map_err(Problem::of(CHECKPOINT))
}

fn finished_copy(copies: &Copies, work: &Work) -> Option<RawObject> {
    copies.finished.get(work).map(|copy| RawObject::from(&copy.whole()))
}
