//! Storing a revision once edits have ended, and deleting those that have left the history.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, rollout::RevisionObject};
use flotilla_control::{Key, Requeue, Result};
use flotilla_planner::rollouts::Draft;
use flotilla_rollout::{Content, NewRevision, Rollout};
use parking_lot::Mutex;

use crate::{
    Manager,
    state::{RolloutCaches, rollouts::index_key, work_writer::all},
};

/// Edits that come closer together than this form one revision.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// A revision is made after this long even if the edits go on.
const MAX_DELAY: Duration = Duration::from_secs(30);
/// Their list must fit in one RolloutRevision.
const MAX_OBJECTS: usize = 2000;

pub struct Revisions {
    caches: Arc<RolloutCaches>,
    /// By the policy's UID.
    edits: Mutex<HashMap<String, Edits>>,
}

/// The edits since the latest revision.
struct Edits {
    objects: Vec<RevisionObject>,
    first: Instant,
    last: Instant,
}

pub struct Stored {
    pub content: Content,
    /// Why no revision can be made.
    pub refusal: Option<String>,
    pub again: Requeue,
}

impl Revisions {
    pub fn new(manager: &mut Manager) -> Self {
        Self { caches: manager.shared(), edits: Mutex::default() }
    }

    /// Stores the draft as the next revision, if it is `new` and edits have ended. The revision
    /// counts only once the policy's status names it.
    pub async fn store(
        &self,
        rollout: &Rollout,
        draft: &Draft,
        new: Option<NewRevision>,
    ) -> Result<Stored> {
        let waiting = |refusal, again| Ok(Stored { content: Content::Changing, refusal, again });
        let Some(new) = new else {
            self.edits.lock().remove(rollout.metadata.uid());
            // Somebody may have deleted one.
            self.store_snapshots(draft).await?;
            return Ok(Stored { content: Content::Unchanged, refusal: None, again: None });
        };
        if draft.objects.len() > MAX_OBJECTS {
            let count = draft.objects.len();
            let refusal =
                format!("it has {count} objects, and {MAX_OBJECTS} is the limit; split it");
            return waiting(Some(refusal), None);
        }
        // What the members hold must become the first revision before anybody edits it.
        let is_adopted = rollout.status.revision == 0 && new.is_delivered;
        let wait = self.time_to_wait(rollout, draft);
        if !is_adopted && !wait.is_zero() {
            return waiting(None, Some(wait));
        }
        match self.store_revision(rollout, draft).await {
            Ok(()) => Ok(Stored { content: Content::New(new), refusal: None, again: None }),
            Err(error) if error.is_too_large() || matches!(error.code(), Some(403 | 422)) => {
                waiting(
                    Some(format!("its next revision cannot be stored: {error}")),
                    Some(MAX_DELAY),
                )
            }
            Err(error) => Err(error),
        }
    }

    fn time_to_wait(&self, rollout: &Rollout, draft: &Draft) -> Duration {
        let (mut all, now) = (self.edits.lock(), Instant::now());
        let fresh = || Edits { objects: draft.objects.clone(), first: now, last: now };
        let edits = all.entry(rollout.metadata.uid().into()).or_insert_with(fresh);
        if edits.objects != draft.objects {
            (edits.objects, edits.last) = (draft.objects.clone(), now);
        }
        (edits.last + QUIET_PERIOD).min(edits.first + MAX_DELAY).saturating_duration_since(now)
    }

    async fn store_snapshots(&self, draft: &Draft) -> Result<()> {
        let store = &self.caches.snapshots;
        let missing =
            draft.snapshots.values().filter(|own| store.get(&Key::of(&own.metadata)).is_none());
        all(missing.map(|snapshot| store.create(snapshot)).collect()).await.map(drop)
    }

    async fn store_revision(&self, rollout: &Rollout, draft: &Draft) -> Result<()> {
        self.store_snapshots(draft).await?;
        let store = &self.caches.revisions;
        let mut new = draft.as_revision(rollout, rollout.status.revision.saturating_add(1));
        // An earlier try may have stored it, and then failed to write the status.
        let Some(old) = store.get(&Key::of(&new.metadata)) else {
            return store.create(&new).await.map(drop);
        };
        new.metadata.clone_from(&old.metadata);
        store.update(&new).await.map(drop)
    }

    /// Deletes what the policy's history no longer names or, without a policy, everything.
    pub async fn prune(&self, uid: &str, policy: Option<(&Rollout, &Draft)>) -> Result<()> {
        let (rollout, draft) = policy.unzip();
        let RolloutCaches { revisions, snapshots, .. } = &*self.caches;
        let history = rollout.into_iter().flat_map(|own| {
            own.status.history.iter().map(|record| own.revision_name(record.revision))
        });
        let history = HashSet::<_>::from_iter(history);
        let (kept, dropped): (Vec<_>, Vec<_>) = (revisions.about(&index_key(uid)).into_iter())
            .partition(|revision| history.contains(revision.metadata.name()));
        let entries = kept.iter().flat_map(|revision| &revision.spec.objects);
        // A revision that was refused has left some snapshots, which its next try would only write again.
        let entries = entries.chain(draft.into_iter().flat_map(|draft| &draft.objects));
        let used = entries.flat_map(|entry| entry.overrides.iter().chain([&entry.snapshot]));
        let used = HashSet::<_>::from_iter(used.map(|snapshot| snapshot.name.as_str()));
        let mut unused = snapshots.about(&index_key(uid));
        unused.retain(|snapshot| !used.contains(snapshot.metadata.name()));
        if rollout.is_none() {
            self.edits.lock().remove(uid);
        }
        all(dropped.iter().map(|own| revisions.delete(&own.metadata)).collect()).await?;
        all(unused.iter().map(|own| snapshots.delete(&own.metadata)).collect()).await.map(drop)
    }
}
