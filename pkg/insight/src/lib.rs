//! Reports on a fleet, read through the hub with the caller's own rights. Internal to Flotilla.
//!
//! Each report is a function from a [`Reader`] to data that can be serialized. Secrets' values are
//! masked here. Nothing here prints, or writes to the hub. Members' text is returned as it is, so
//! whoever shows a report must escape it.
//!
//! A reader lists what it needs or, for a report that is made again and again, reads it from watches
//! through [`subscriptions`].

mod autoscalers;
pub mod cache;
pub mod checks;
mod conditions;
pub mod diagnosis;
pub mod doctor;
pub mod drain;
pub mod drift;
mod error;
pub mod events;
pub mod explain;
pub mod logs;
pub mod overrides;
pub mod phrases;
pub mod plan;
pub mod pod_networks;
pub mod pods;
mod reader;
pub mod rollout;
pub mod selectors;
pub mod status;
pub mod subscriptions;
pub mod tenant_reports;
pub mod tenants;
pub mod workloads;

pub use error::{Error, Result};
pub use reader::{Reader, check_namespace};
