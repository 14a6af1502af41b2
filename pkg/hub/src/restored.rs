//! Telling the workers that the hub came from a backup.

use flotilla_api::{
    MetaExt, Work,
    condition::{self, Condition, IN_SYNC, RESTORED},
    keys::annotation::RESTORE_ID,
    names::SYSTEM_NAMESPACE,
};
use flotilla_control::{Api, Client, Error, Partial, Query, Result};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::state::work_writer;

const MESSAGE: &str = "the hub was restored from a backup, and the member may be ahead of it";

/// How a replica knows that its etcd was restored.
pub enum Restore {
    /// It starts alone, just after the restore.
    Now,
    /// Every replica has this ID at every start, and several may start together.
    Once(String),
}

impl Restore {
    /// Marks each Work as unverified, so that the backup alone reverts or deletes nothing in a member.
    /// Call it before any controller or agent has seen the Works. Returns false if it was already done.
    pub async fn mark_works(&self, hub: &Client) -> Result<bool> {
        let (api, namespaces) = (hub.of::<Work>(), hub.of::<Namespace>());
        let Self::Once(id) = self else {
            return mark(&api, list(&api).await?, MESSAGE).await.map(|()| true);
        };
        let is_done = || async {
            let system = namespaces.get::<Partial>("", SYSTEM_NAMESPACE).await?;
            Ok::<_, Error>(
                system.is_some_and(|system| system.metadata.annotation(RESTORE_ID) == Some(id)),
            )
        };
        let message = format!("{MESSAGE} (restore {id})");
        while !is_done().await? {
            let mut works = list(&api).await?;
            // If another replica finishes after this, whatever it then changes conflicts with the list.
            if is_done().await? {
                break;
            }
            works.retain(|work| work.condition(IN_SYNC).is_none_or(|old| old.message != message));
            match mark(&api, works, &message).await {
                Err(error) if error.code().is_some_and(|code| [404, 409].contains(&code)) => {
                    continue;
                }
                marked => marked?,
            }
            let system =
                ObjectMeta { name: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
            namespaces
                .patch(&system, json!({"metadata": {"annotations": {RESTORE_ID: id}}}))
                .await?;
            return Ok(true);
        }
        Ok(false)
    }
}

/// No worker acts on a Work that it cannot decode.
async fn list(api: &Api) -> Result<Vec<Work>> {
    let listed: Vec<Value> = api.list(&Query::default()).await?;
    Ok(listed.iter().filter_map(|work| Work::deserialize(work).ok()).collect())
}

async fn mark(api: &Api, works: Vec<Work>, message: &str) -> Result<()> {
    let write = |work: Work| {
        let mut status = work.status.unwrap_or_default();
        let unverified = Condition::new(IN_SYNC, false, RESTORED, message);
        // Reset the transition time to the restore's, since only a later edit clears the condition.
        condition::set_failure(&mut status.conditions, IN_SYNC, None);
        let observed_generation = work.metadata.generation;
        condition::set(&mut status.conditions, Condition { observed_generation, ..unverified });
        async move { api.replace_status(&work.metadata, &status).await }
    };
    work_writer::all(works.into_iter().map(write).collect()).await.map(drop)
}
