//! Acting at once on a lone change, and no more often than an interval on a run of them.

use std::time::{Duration, Instant};

pub struct Throttle {
    interval: Duration,
    not_before: Instant,
}

impl Throttle {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, not_before: now }
    }

    /// How long to wait before acting on a change.
    pub fn delay(&mut self, now: Instant) -> Duration {
        let delay = self.not_before.saturating_duration_since(now);
        self.not_before = now + delay + self.interval;
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_closely_follows_another_waits() {
        let start = Instant::now();
        let mut throttle = Throttle::new(Duration::from_millis(500), start);
        let delays = [0, 100, 600, 1500, 9000]
            .map(|at| throttle.delay(start + Duration::from_millis(at)).as_millis());
        assert_eq!(delays, [0, 400, 400, 0, 0]);
    }
}
