//! Joining and unjoining clusters. Internal to Flotilla.
//!
//! Both leave the same objects as karmadactl's commands, so either tool undoes the other. Both
//! check all that they can before they write, and can be run again after any interruption.

mod account;
mod credentials;
mod entry;
mod error;
mod join;
mod namespace;
mod side;
mod unjoin;

pub use error::{Error, Result};
pub use join::{Join, join};
pub use unjoin::{Unjoin, unjoin};

/// Receives a line for each step that the user should hear of.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);
