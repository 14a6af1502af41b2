//! What the hub should store for one template. No I/O. Internal to Flotilla.
//!
//! ```text
//! Claim::decide ──▶ turn: bind ▸ dependencies ▸ schedule and move ▸ render each cluster's Work
//! ```
//!
//! All of it reads the hub through a [`View`]. The hub's controllers pass their caches and write
//! the result. `plan` and `explain` pass a [`Snapshot`], so they cannot disagree with the hub.

mod bind;
mod binding;
mod claim;
pub mod dependencies;
mod dependents;
mod fault;
pub mod handover;
mod jobs;
mod memory;
mod moves;
pub mod render;
mod schedule;
mod snapshot;
mod template;
#[cfg(test)]
mod tests;
mod trail;
mod turn;
mod usage;
mod view;
mod works;

pub use binding::Binding;
pub use claim::Claim;
pub use fault::Fault;
pub use jobs::{finished_shares, has_finished};
pub use moves::{Moving, Pace, Stage, tasks::to_clear};
pub use snapshot::Snapshot;
pub use template::Template;
pub use trail::{Trail, report_of, started_replicas};
pub use turn::{Turn, turn};
pub use view::{NotLoaded, Scope, View};
pub use works::Changes;
