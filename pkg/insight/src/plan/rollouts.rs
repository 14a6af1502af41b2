//! What a change comes to once its rollouts are complete, and the order in which it gets there.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::rollout::Stage;
use flotilla_planner::{NotLoaded, Snapshot, rollouts::Draft};
use flotilla_rollout::Rollout;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, diff::Outcome};

#[derive(Serialize, Deserialize)]
pub struct RolloutOrder {
    /// Its kind and name.
    pub policy: String,
    pub revision: u32,
    pub paused: bool,
    pub stages: Vec<StageOrder>,
}

#[derive(Serialize, Deserialize)]
pub struct StageOrder {
    /// The stage as the policy has it.
    pub stage: Stage,
    /// Those of its clusters that change.
    pub clusters: Vec<String>,
}

/// Settles `edited`, as if each rollout whose content differs from that in `before` passed every
/// stage. Also returns those of them that would not be complete at once.
pub fn finish(
    before: &Snapshot,
    edited: &Snapshot,
    now: Timestamp,
) -> Result<(Outcome, Vec<Arc<Rollout>>), NotLoaded> {
    let (outcome, mut staged) = (Outcome::of(edited, now)?, Vec::new());
    if edited.rollouts.is_empty() {
        return Ok((outcome, staged));
    }
    let mut state = outcome.state;
    for (index, rollout) in edited.rollouts.iter().enumerate() {
        let mut earlier =
            before.rollouts.iter().filter(|old| old.metadata.uid == rollout.metadata.uid);
        let earlier = earlier.next().map(|old| Draft::of(before, old)).transpose()?;
        if earlier.map(|draft| draft.objects) == Some(Draft::of(&state, rollout)?.objects) {
            continue;
        }
        let mut has_stages = false;
        state.step_rollout(index, now, |new| {
            has_stages = !new.is_complete_at_once(&rollout.status);
            new.is_within_stable = true;
        })?;
        staged.extend(has_stages.then(|| state.rollouts[index].clone()));
    }
    Ok((Outcome::of(&state, now)?, staged))
}

impl RolloutOrder {
    pub fn new(rollout: &Rollout, changes: &[Change]) -> Self {
        let changed = BTreeSet::from_iter(changes.iter().map(|change| &change.cluster));
        let order = |stage: &Stage| {
            let own = rollout.status.clusters.iter().filter(|own| own.stage == stage.name);
            let names = own.map(|own| &own.name).filter(|name| changed.contains(name));
            StageOrder { stage: stage.clone(), clusters: names.cloned().collect() }
        };
        Self {
            policy: rollout.to_string(),
            revision: rollout.status.revision,
            paused: rollout.spec.paused,
            stages: rollout.stages().map(order).collect(),
        }
    }
}
