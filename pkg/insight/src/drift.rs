//! What others changed in the members' copies, as the Works record it.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, Work, condition::IN_SYNC, drift::Drift, names};
use flotilla_planner::{Snapshot, View, render::cluster_of, rollouts};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Reader, Result, tenant_reports::ask};

/// One difference between a member's object and its manifest.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub cluster: String,
    pub object: ObjectId,
    /// Repaired, or Past for a difference that went by itself. Otherwise the reason of InSync.
    pub state: String,
    /// The revision that a rollout policy gives the cluster, which is what a repair restores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// Why it has that revision.
    #[serde(rename = "revisionReason", skip_serializing_if = "Option::is_none")]
    pub revision_reason: Option<String>,
    #[serde(flatten)]
    pub drift: Drift,
    /// Whether the copy still differs.
    #[serde(skip)]
    pub lasts: bool,
}

/// Which drift to list.
#[derive(Serialize, Deserialize)]
pub struct Filter {
    pub cluster: Option<String>,
    /// Leaves out what was put right longer ago than this.
    pub since: Option<Duration>,
}

/// The drift in one namespace or in all, oldest first.
pub async fn drift(
    reader: &mut Reader<'_>,
    filter: &Filter,
    namespace: Option<&str>,
) -> Result<Vec<Entry>> {
    match (read(reader, filter, namespace).await, namespace) {
        (Err(refusal @ Error::WorksForbidden), Some(namespace)) => {
            ask(reader.client, namespace, "drift", filter).await?.ok_or(refusal)
        }
        (entries, _) => entries,
    }
}

/// The drift of one object's copies, oldest first.
pub async fn of_object(reader: &mut Reader<'_>, id: &ObjectId) -> Result<Vec<Entry>> {
    let mut entries = history(&reader.works_of(id).await?, None, Timestamp::now());
    if !reader.forbidden.is_empty() {
        let (filter, namespace) = (Filter { cluster: None, since: None }, id.namespace.as_deref());
        let asked = ask(reader.client, namespace.ok_or(Error::WorksForbidden)?, "drift", &filter);
        entries = asked.await?.ok_or(Error::WorksForbidden)?;
    }
    entries.retain(|entry| entry.object == *id);
    Ok(entries)
}

pub(crate) async fn read(
    reader: &mut Reader<'_>,
    filter: &Filter,
    namespace: Option<&str>,
) -> Result<Vec<Entry>> {
    let works = drifted_works(reader, filter.cluster.as_deref(), namespace).await?;
    let mut entries = history(&works, filter.since, Timestamp::now());
    add_revisions(reader, &mut entries).await.map(|()| entries)
}

/// The Works that have a record of drift, for one cluster or all and one namespace or all.
pub async fn drifted_works(
    reader: &mut Reader<'_>,
    cluster: Option<&str>,
    namespace: Option<&str>,
) -> Result<Vec<Arc<Work>>> {
    let mut works =
        reader.all_works(&cluster.map(names::execution_namespace).unwrap_or_default()).await?;
    if !reader.forbidden.is_empty() {
        return Err(Error::WorksForbidden);
    }
    let is_wanted =
        |drift: &Drift| namespace.is_none() || drift.identifier.namespace.as_deref() == namespace;
    works.retain(|work| !work.metadata.is_deleting() && work.drift().iter().any(is_wanted));
    Ok(works)
}

fn history(works: &[Arc<Work>], since: Option<Duration>, now: Timestamp) -> Vec<Entry> {
    let is_recent = |entry: &Entry| {
        let age = entry.drift.time.as_ref().map(|time| now.duration_since(time.0).unsigned_abs());
        entry.lasts || since.is_none_or(|since| age <= Some(since))
    };
    let mut entries = Vec::from_iter(works.iter().flat_map(|work| entries(work)).filter(is_recent));
    entries.sort_by(|a, b| a.drift.time.cmp(&b.drift.time));
    entries
}

/// Fills in the revisions of the entries whose objects are staged.
async fn add_revisions(reader: &mut Reader<'_>, entries: &mut [Entry]) -> Result<()> {
    let mut hub = Snapshot::default();
    if !entries.is_empty() {
        reader.revisions("", &mut hub).await?;
    }
    for entry in entries {
        let own = hub.rollouts.iter().find_map(|rollout| {
            let number = rollout.progress_of(&entry.cluster)?.revision;
            rollouts::entry(&*hub.revision(rollout, number)?, &entry.object)?;
            Some((number, rollout.explain(&entry.cluster)?))
        });
        (entry.revision, entry.revision_reason) = own.unzip();
    }
    Ok(())
}

pub fn entries(work: &Work) -> impl Iterator<Item = Entry> {
    let records = work.drift();
    records.iter().enumerate().map(move |(index, drift)| {
        let object = drift.identifier.id();
        let is_latest = records[index + 1..].iter().all(|later| later.identifier.id() != object);
        let dispute = work
            .condition(IN_SYNC)
            .filter(|condition| is_latest && drift.repaired == (condition.reason == "Contested"));
        let ended = if drift.repaired { "Repaired" } else { "Past" };
        Entry {
            cluster: cluster_of(work).into(),
            object,
            state: dispute.map_or(ended, |condition| &condition.reason).into(),
            revision: None,
            revision_reason: None,
            drift: drift.clone(),
            lasts: dispute.is_some(),
        }
    })
}
