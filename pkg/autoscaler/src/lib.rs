//! How many replicas a workload needs for its load, or at this time. No I/O. Internal to Flotilla.
//!
//! ```text
//! in each member:  Pods + readings ──▶ Sample (a few sums)
//! in the hub:      Samples ──▶ a proposal per metric ──▶ windows ▸ rates ▸ bounds ▸ quota ──▶ status
//! ```
//!
//! All that a decision remembers is in the FederatedHPA's status, so any replica can make the next.

mod behavior;
pub mod cron;
mod decision;
mod history;
mod metric;
mod proposal;
pub mod sample;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use decision::{
    Failure, QuotaLimit, Workload, decide, is_worth_storing, note_failure, note_rescale,
};
pub use metric::Metric;
pub use proposal::ClusterSamples;

use crate::sample::Readiness;

/// What kube-controller-manager has flags for.
#[derive(Clone, Copy)]
pub struct Settings {
    pub period: Duration,
    /// How far the ratio of a metric to its target may be from 1 with no change.
    pub tolerance: f64,
    pub downscale_window: Duration,
    pub readiness: Readiness,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        period: Duration::from_secs(15),
        tolerance: 0.1,
        downscale_window: Duration::from_secs(300),
        readiness: Readiness {
            cpu_initialization: Duration::from_secs(300),
            initial_delay: Duration::from_secs(30),
        },
    };
}
