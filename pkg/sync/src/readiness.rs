//! Turning probe results into a Ready condition that does not flap.

use std::time::{Duration, Instant};

/// How often a member is probed, and how long a new result must last before Ready follows it.
#[derive(Clone, Copy, Debug)]
pub struct Probing {
    pub period: Duration,
    pub failure_threshold: Duration,
    pub success_threshold: Duration,
    /// How long a Pod must be unschedulable before its Work says so.
    pub unschedulable_threshold: Duration,
}

pub struct ReadinessDebouncer {
    /// Set from the first success on. Until then each result counts at once, so that a member
    /// that is joining does not wait out a threshold.
    is_ready: Option<bool>,
    disagreeing_since: Option<Instant>,
}

impl ReadinessDebouncer {
    /// `was_ready` is what an earlier leader left in the Cluster's status.
    pub fn new(was_ready: bool) -> Self {
        Self { is_ready: was_ready.then_some(true), disagreeing_since: None }
    }

    /// Whether the condition should now say what this probe found.
    pub fn accepts(&mut self, passed: bool, now: Instant, probing: Probing) -> bool {
        if self.is_ready.is_some_and(|is_ready| is_ready != passed) {
            let threshold =
                if passed { probing.success_threshold } else { probing.failure_threshold };
            if now.duration_since(*self.disagreeing_since.get_or_insert(now)) < threshold {
                return false;
            }
        }
        self.disagreeing_since = None;
        if passed || self.is_ready.is_some() {
            self.is_ready = Some(passed);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_result_must_last_unless_the_member_was_never_ready() {
        let seconds = Duration::from_secs;
        let probing = Probing {
            period: seconds(10),
            failure_threshold: seconds(30),
            success_threshold: seconds(20),
            unschedulable_threshold: seconds(300),
        };
        let (start, mut debouncer) = (Instant::now(), ReadinessDebouncer::new(false));
        assert!(!ReadinessDebouncer::new(true).accepts(false, start, probing));
        let history = [
            (0, false, true),
            (1, true, true),
            (10, false, false),
            (20, true, true),
            (45, false, false),
            (75, false, true),
            (80, true, false),
            (100, true, true),
        ];
        for (at, passed, accepted) in history {
            let now = start + seconds(at);
            assert_eq!(debouncer.accepts(passed, now, probing), accepted, "at {at}s");
        }
    }
}
