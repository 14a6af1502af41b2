//! Telling the workers that the hub came from a backup.

use flotilla_api::{
    Work,
    condition::{self, Condition, IN_SYNC, RESTORED},
};
use flotilla_control::{Client, Query, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::state::work_writer;

/// Marks each Work as unverified, so that the backup alone reverts or deletes nothing in a member.
/// Call it before any controller or agent has seen the Works.
pub async fn mark_restored(hub: &Client) -> Result<()> {
    let api = hub.of::<Work>();
    let listed: Vec<Value> = api.list(&Query::default()).await?;
    let mark = |work: Work| {
        let (api, mut status) = (&api, work.status.unwrap_or_default());
        let message = "the hub was restored from a backup, and the member may be ahead of it";
        let unverified = Condition::new(IN_SYNC, false, RESTORED, message);
        // Reset the transition time to the restore's, since only a later edit clears the condition.
        condition::set_failure(&mut status.conditions, IN_SYNC, None);
        let observed_generation = work.metadata.generation;
        condition::set(&mut status.conditions, Condition { observed_generation, ..unverified });
        async move { api.replace_status(&work.metadata, &status).await }
    };
    // No worker acts on a Work that it cannot decode.
    let works = listed.iter().filter_map(|work| Work::deserialize(work).ok());
    work_writer::all(works.map(mark).collect()).await.map(drop)
}
