//! Moving a federation over from Karmada. Internal to Flotilla.
//!
//! ```text
//! Source (read only) ──▶ Inventory: copy or leave out ──▶ Preflight in the hub ──▶ Transfer
//! ```
//!
//! A template, its policy and its binding cannot be written in one step, and the hub would act on
//! any part of them. So each copy bears `flotilla.io/migrating`, which holds the hub back until all
//! are there. A run that follows an interrupted one writes what is missing.

mod activity;
mod completion;
mod error;
mod inventory;
mod object;
mod preflight;
mod source;
mod transfer;

pub use completion::migrated_at;
pub use error::{Error, Result};
pub use inventory::{Inventory, Omission};
pub use preflight::Preflight;
pub use source::Source;
pub use transfer::Transfer;

/// How many requests to one apiserver are under way at once.
const PARALLEL_REQUESTS: usize = 16;
