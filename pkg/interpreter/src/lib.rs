//! What each kind of object means to the federation. No I/O. Internal to Flotilla.
//!
//! On the way out an object is [`prune`]d and given its share of replicas, and follows what it
//! depends on. In the member it keeps what others wrote. On the way back its status is reflected,
//! judged and folded. For each of these an [`Interpreter`] asks a Lua script if there is one, and
//! otherwise the built-in rules, the [`operators`]' rules and the kind's [`Definition`].

mod aggregate;
mod components;
pub mod data;
mod defaults;
mod definition;
mod dependencies;
mod health;
pub mod inert;
mod interpreter;
pub mod jobs;
mod json;
pub mod lua;
mod operators;
pub mod order;
pub mod pod;
pub mod pod_security;
mod prune;
pub mod repeats;
pub mod replicas;
mod retain;
pub mod selection;
mod service;
mod status;

pub use aggregate::{Report, unconfirmed};
pub use definition::{Definition, Scale};
pub use interpreter::{Demand, Interpreter};
pub use json::merge_patch;
pub use prune::{drop_refused, prune, prune_for_promotion};
pub use service::Allocations;
