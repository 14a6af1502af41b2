//! Going back to a preferred cluster that has recovered.

use flotilla_api::{MetaExt, keys::annotation};
use jiff::Timestamp;

use super::{
    MovePlanner, Outcome, ProposedMove,
    due::bring_forward,
    tasks::{self, BY_FAILBACK},
};
use crate::{
    Binding,
    schedule::MoveRequest,
    scheduling_state::{SchedulingState, after, stamp},
};

/// Freed capacity enqueues only unschedulable templates, so a displaced one must poll.
const RETRY_SECONDS: u64 = 60;
/// Each failed failback doubles the wait for the next, at most this many times.
const MAX_DOUBLINGS: u32 = 6;

impl MovePlanner<'_> {
    /// Begins the move back to a preferred cluster, once that has been possible for long enough.
    pub(super) fn fail_back(&self, binding: &mut Binding, outcome: &mut Outcome) {
        let wait = binding.metadata.annotation(annotation::FAILBACK_AFTER);
        let wait = wait.and_then(|text| humantime::parse_duration(text).ok());
        let mut state = SchedulingState::of(binding);
        state.displaced_from.retain(|name| self.cluster(name).is_some());
        let is_away = !state.displaced_from.is_empty() || rank(binding, &state.group) > 0;
        let is_moving = tasks::is_under_way(&binding.spec);
        state.failed_returns = state.failed_returns.filter(|_| is_away || is_moving);
        let factor = 1 << state.failed_returns.unwrap_or(0).min(MAX_DOUBLINGS);
        let wait =
            wait.filter(|_| is_away && !is_moving).map(|seconds| seconds.saturating_mul(factor));
        let home = wait.and_then(|_| self.way_home(binding, &state));
        let since = home.as_ref().map(|(_, recovered)| {
            let first_seen = state.may_return_since.take().unwrap_or_else(|| stamp(self.now));
            first_seen.max(stamp(*recovered.min(&self.now)))
        });
        state.may_return_since.clone_from(&since);
        state.store(binding);

        let Some(wait) = wait else { return };
        let Some(((mut trial, _), since)) = home.zip(since) else {
            return bring_forward(&mut outcome.again_at, after(&stamp(self.now), RETRY_SECONDS));
        };
        let end = after(&since, wait.as_secs());
        if end > self.now {
            return bring_forward(&mut outcome.again_at, end);
        }
        let why = "a cluster that it prefers has recovered";
        self.keep_dropped(binding, &mut trial, BY_FAILBACK, why);
        match self.begin(binding, trial, "it is to return to a cluster that it prefers") {
            Ok(decision) => outcome.decision = decision,
            Err(held) => outcome.held = Some(held),
        }
    }

    /// A more preferred placement, and when the last of its new clusters became Ready.
    fn way_home(
        &self,
        binding: &Binding,
        state: &SchedulingState,
    ) -> Option<(ProposedMove, Timestamp)> {
        let trial = self.trial(binding, MoveRequest::Return(&state.displaced_from));
        let names = trial.decision.clusters.iter().map(|target| &target.name);
        let gained = Vec::from_iter(names.filter(|name| !binding.is_placed_in(name)));
        let [old, new] = [&state.group, &trial.decision.group].map(|group| rank(binding, group));
        let is_nearer = new < old
            || (new == old && gained.iter().any(|name| state.displaced_from.contains(name)));
        let mut recovered = Timestamp::UNIX_EPOCH;
        for name in gained {
            let ready = self.cluster(name)?.ready_condition().filter(|ready| ready.holds())?;
            let is_untainted = self.eviction_from(name, binding).is_none();
            recovered = recovered.max(is_untainted.then_some(ready.last_transition_time.0)?);
        }
        (is_nearer && trial.decision.failure.is_none()).then_some((trial, recovered))
    }
}

/// A group's place among the binding's `clusterAffinities`.
fn rank(binding: &Binding, group: &Option<String>) -> usize {
    let mut terms =
        binding.spec.placement.iter().flat_map(|placement| &placement.cluster_affinities);
    terms.position(|term| Some(&term.group.affinity_name) == group.as_ref()).unwrap_or_default()
}
