//! Adding clusters to a federation, and taking them out. Internal to Flotilla.
//!
//! In Push mode, [`join`] and [`unjoin`] use the same accounts and names as karmadactl's commands, so either
//! tool undoes the other. In Pull mode, a [`token`] lets a cluster [`register`] itself. Each checks
//! all that it can before it writes, and can be run again after any interruption.

mod account;
mod account_tokens;
mod apiserver;
mod authority;
mod endpoint;
mod error;
mod hub_objects;
mod installation;
mod join;
mod lending;
mod namespace;
mod register;
pub mod token;
mod unjoin;
mod unregister;
pub mod user;

pub use authority::parse_hash;
pub use error::{Error, Result};
pub use join::{Join, join};
pub use register::{Deploy, Register, register};
pub use unjoin::{Unjoin, unjoin};
pub use unregister::{remove_agent, unregister};

/// Receives a line for each step that the user should hear of.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);
