//! Simulating rollouts on a snapshot.

use std::sync::Arc;

use flotilla_api::{MetaExt, RolloutRevision};
use flotilla_rollout::{Content, Inputs, NewRevision, Rollout, step};
use jiff::Timestamp;

use super::Snapshot;
use crate::{
    NotLoaded,
    rollouts::{Draft, Frozen, reports, unplaced},
};

impl Snapshot {
    pub fn add_revision(&mut self, revision: impl Into<Arc<RolloutRevision>>) {
        let revision = revision.into();
        self.revisions.insert(revision.metadata.name().into(), revision);
    }

    pub fn add_frozen(&mut self, frozen: impl Into<Arc<Frozen>>) {
        let frozen = frozen.into();
        self.frozen.insert(frozen.metadata.name().into(), frozen);
    }

    /// Takes one step of a rollout, as the hub would once edits have ended. `adjust` may change
    /// what is said of a new revision. Returns whether the status changed.
    pub fn step_rollout(
        &mut self,
        index: usize,
        now: Timestamp,
        adjust: impl FnOnce(&mut NewRevision),
    ) -> Result<bool, NotLoaded> {
        let rollout = &self.rollouts[index].clone();
        let (draft, mut content) = (Draft::of(self, rollout)?, Content::Unchanged);
        let further = draft.objects.iter().map(|entry| &entry.object);
        let reports = &reports(self, rollout, further, &|_| Vec::new());
        let obstacle = unplaced(self, rollout, &draft.objects);
        if !draft.is_latest(self, rollout) {
            let mut new = draft.describe(self, rollout)?;
            adjust(&mut new);
            content = Content::New(new);
            self.add_revision(draft.as_revision(rollout, rollout.status.revision + 1));
            draft
                .snapshots
                .into_values()
                .for_each(|snapshot| self.add_frozen(Frozen::from(snapshot)));
        }
        let (clusters, leading_since) = (&self.clusters, Timestamp::UNIX_EPOCH);
        let inputs = Inputs { rollout, content, clusters, reports, obstacle, leading_since, now };
        let status = step(&inputs).status;
        let has_changed = status != rollout.status;
        self.rollouts[index] = Arc::new(Rollout { status, ..Rollout::clone(rollout) });
        Ok(has_changed)
    }
}
