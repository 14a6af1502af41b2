//! What the hub should store for one template. No I/O. Internal to Flotilla.
//!
//! ```text
//! Claim::decide ──▶ plan: bind ▸ dependencies ▸ schedule and move ▸ render each cluster's Work
//! ```
//!
//! The planner reads the hub through a [`View`]. The hub's controllers pass their caches and write
//! the result. The CLI's `plan` and `explain` pass a [`Snapshot`], so they agree with the hub.

pub mod autoscaling;
mod bind;
mod binding;
mod children;
mod claim;
mod confinement;
pub mod dependencies;
mod dependents;
mod digest;
pub mod early_delivery;
pub mod endpoints;
mod follow;
pub mod handover;
mod jobs;
pub mod json_path;
pub mod links;
pub mod lost_binding;
mod manual_jobs;
mod moves;
mod ordinals;
mod plan;
mod preemption;
pub mod quota;
pub mod render;
mod render_error;
mod restart;
pub mod rollouts;
mod schedule;
mod scheduling_state;
mod snapshot;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod usage;
mod view;
mod works;

pub use binding::Binding;
pub use children::{Children, report_of, started_replicas};
pub use claim::Claim;
pub use confinement::Withholding;
pub use jobs::{finished_shares, has_ended, has_finished};
pub use moves::{EvictionPermit, MovePhase, MoveStatus, tasks::to_clear};
pub use plan::{Plan, plan};
pub use preemption::victim_of;
pub use render_error::RenderError;
pub use restart::is_config;
pub use snapshot::Snapshot;
pub use template::Template;
pub use view::{NotLoaded, Scope, View};
pub use works::{WorkChanges, free_name};
