use std::time::Duration;

/// Delays that double with each failure.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub limit: Duration,
}

impl Backoff {
    /// The delay after `earlier_failures + 1` failures, cut by up to a quarter at random so that
    /// many waiters do not return together.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.limit);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}
