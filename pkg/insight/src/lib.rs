//! Reports on a fleet, read through the hub with the caller's own rights. Internal to Flotilla.
//!
//! Each report is a function from a [`Reader`] to data that can be serialized. Secrets' values are
//! masked here. Nothing here prints, or writes to the hub. Members' text is returned as it is, so
//! whoever shows a report must escape it.

mod autoscalers;
pub mod checks;
mod conditions;
pub mod diagnosis;
pub mod doctor;
pub mod drift;
mod error;
pub mod events;
pub mod explain;
pub mod phrases;
pub mod plan;
pub mod pod_networks;
mod reader;
pub mod rollout;
pub mod selectors;
pub mod status;
pub mod tenant_reports;

pub use error::{Error, Result};
pub use reader::{Reader, check_namespace};
