//! How long a pause in early deliveries must last before the writes that follow them begin.
//!
//! A burst loads the apiserver until it pauses, and writes that began in that pause would cause the
//! next pause. So a lull must be longer when templates arrive faster.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

pub const MIN_LULL: Duration = Duration::from_millis(50);
const MAX_LULL: Duration = Duration::from_millis(400);
const LULL_PER_ARRIVAL: Duration = Duration::from_millis(10);
const WINDOW: Duration = Duration::from_secs(2);

/// When templates arrived, in the window that ends with the last of them.
#[derive(Default)]
pub struct Arrivals(VecDeque<Instant>);

impl Arrivals {
    pub fn record(&mut self, now: Instant) {
        let expired = self.0.partition_point(|arrived| *arrived + WINDOW <= now);
        self.0.drain(..expired);
        self.0.push_back(now);
    }

    pub fn lull(&self) -> Duration {
        (LULL_PER_ARRIVAL * self.0.len() as u32).clamp(MIN_LULL, MAX_LULL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lull_is_long_in_a_burst_and_fits_between_the_templates_of_a_trickle() {
        // Each run is so many templates, so many milliseconds apart.
        let cases: [(&[(u32, u64)], u128); 7] = [
            (&[], 50),
            (&[(5, 1)], 50),
            (&[(6, 1)], 60),
            (&[(10_000, 1)], 400),
            (&[(500, 25), (1, 390)], 400),
            (&[(500, 25), (7, 300)], 70),
            (&[(500, 25), (1, 60_000)], 50),
        ];
        for (runs, expected) in cases {
            let (mut arrivals, mut now) = (Arrivals::default(), Instant::now());
            for (count, gap) in runs {
                for _ in 0..*count {
                    now += Duration::from_millis(*gap);
                    arrivals.record(now);
                }
            }
            assert_eq!(arrivals.lull().as_millis(), expected, "{runs:?}");
        }
    }
}
