//! One step of a rollout.

mod clusters;
mod revisions;
mod stages;
mod summary;

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster,
    rollout::{RevisionResult, RolloutStatus},
};
use jiff::{SignedDuration, Timestamp};

pub use self::summary::Reason;
use crate::{Report, Rollout};

/// A new leader waits this long for fresh reports before it ends a soak or a deadline.
const START_UP_GRACE: SignedDuration = SignedDuration::from_secs(30);

pub struct Inputs<'a> {
    pub rollout: &'a Rollout,
    pub content: Content,
    /// Every cluster of the fleet.
    pub clusters: &'a [Arc<Cluster>],
    /// By name, the clusters in which something of the release is placed.
    pub reports: &'a BTreeMap<String, Report>,
    /// Why no stage can run, if the caller knows that the policy is Invalid or an object Unschedulable.
    pub obstacle: Option<(Reason, String)>,
    /// When this leader began to watch.
    pub leading_since: Timestamp,
    pub now: Timestamp,
}

/// How the templates compare with the latest revision.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Unchanged,
    /// They differ, and more edits may be coming.
    Changing,
    /// The caller has stored them as the next revision.
    New(NewRevision),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewRevision {
    pub objects: u32,
    pub change_cause: Option<String>,
    /// Whether every copy in the members already matches it.
    pub is_delivered: bool,
    /// Whether it changes a running object that the stable revision lacks, which no rollback could restore.
    pub is_irreversible: bool,
    /// Whether all that it has is in the stable revision too.
    pub is_within_stable: bool,
}

impl NewRevision {
    /// Whether it needs no stages, since it brings the members nothing that is unproven.
    pub fn is_complete_at_once(&self, status: &RolloutStatus) -> bool {
        // Copies of a revision that is still on trial are delivered too, and prove nothing.
        let is_idle =
            status.history.last().is_none_or(|own| own.result == RevisionResult::Complete);
        self.is_within_stable || (is_idle && self.is_delivered)
    }
}

pub struct Step {
    pub status: RolloutStatus,
    /// To record once the status is stored.
    pub events: Vec<Event>,
    /// The clusters that failed in this step.
    pub failed: Vec<String>,
    /// When time alone will change the next step.
    pub again_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// The status that follows the policy's present one.
pub fn step(inputs: &Inputs) -> Step {
    let status = inputs.rollout.status.clone();
    let mut stepper = Stepper { inputs, status, events: Vec::new(), again_at: None };
    stepper.follow_stages();
    stepper.follow_fleet();
    let failed = stepper.observe();
    if let Content::New(new) = &inputs.content {
        stepper.begin(new);
    }
    stepper.follow_requests();
    stepper.judge();
    let waiting = stepper.advance();
    stepper.align_others();
    stepper.summarize(waiting);
    let Stepper { status, events, again_at, .. } = stepper;
    Step { status, events, failed, again_at }
}

struct Stepper<'a> {
    inputs: &'a Inputs<'a>,
    status: RolloutStatus,
    events: Vec<Event>,
    again_at: Option<Timestamp>,
}

impl Stepper<'_> {
    /// What became of the latest revision.
    fn result(&self) -> Option<RevisionResult> {
        self.status.history.last().map(|latest| latest.result)
    }

    /// Whether the latest revision is neither complete nor taken back.
    fn is_under_way(&self) -> bool {
        matches!(self.result(), Some(RevisionResult::Progressing | RevisionResult::Failed))
    }

    /// Whether `span` has passed since `start`. If not, the next step comes when it has.
    fn has_passed(&mut self, start: Timestamp, span: SignedDuration) -> bool {
        let after = |start: Timestamp, span| start.checked_add(span).unwrap_or(Timestamp::MAX);
        let end =
            after(start, span).max(after(self.inputs.leading_since, span.min(START_UP_GRACE)));
        if end > self.inputs.now {
            self.wake_at(end);
        }
        end <= self.inputs.now
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.again_at = Some(self.again_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn note(&mut self, reason: &'static str, message: String) {
        self.events.push(Event { is_warning: false, reason, message });
    }

    fn warn(&mut self, reason: &'static str, message: String) {
        self.events.push(Event { is_warning: true, reason, message });
    }
}
