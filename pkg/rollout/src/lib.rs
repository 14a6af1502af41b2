//! Which revision each cluster of a staged rollout gets next. No I/O. Internal to Flotilla.
//!
//! ```text
//! step(policy and its status, the templates' content, the clusters' reports, the time) ──▶ next status
//! ```
//!
//! The status is all the state that there is, and one write stores each step. The planner reads each
//! cluster's revision from it, and makes the next reports from the Works.

mod policy;
mod report;
mod step;
#[cfg(test)]
mod tests;
mod window;

pub use policy::Rollout;
pub use report::{CheckResult, Health, Report};
pub use step::{Content, Event, Inputs, NewRevision, Reason, Step, step};
