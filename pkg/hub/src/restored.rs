//! Telling the workers that the hub came from a backup.

use flotilla_api::{
    Work,
    condition::{self, Condition, IN_SYNC, RESTORED},
};
use flotilla_control::{Client, Query, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::state::work_writer;

/// Marks each Work as unverified, so that nothing in a member is put back or deleted on its word
/// alone. No controller or agent may have seen the Works yet.
pub async fn mark_restored(hub: &Client) -> Result<()> {
    let api = hub.of::<Work>();
    let listed: Vec<Value> = api.list(&Query::default()).await?;
    let mark = |work: Work| {
        let (api, mut status) = (&api, work.status.unwrap_or_default());
        let message = "the hub was restored from a backup, and the member may be ahead of it";
        let unverified = Condition::new(IN_SYNC, false, RESTORED, message);
        // Its time must be that of the restore, since only a later edit ends it.
        condition::set_failure(&mut status.conditions, IN_SYNC, None);
        let observed_generation = work.metadata.generation;
        condition::set(&mut status.conditions, Condition { observed_generation, ..unverified });
        async move { api.replace_status(&work.metadata, &status).await }
    };
    // No worker acts on a Work that it cannot decode.
    let works = listed.iter().filter_map(|work| Work::deserialize(work).ok());
    work_writer::all(works.map(mark).collect()).await.map(drop)
}
