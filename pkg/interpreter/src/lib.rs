//! What each kind of object means to the federation. No I/O. Internal to Flotilla.
//!
//! For propagation an object is [`prune`]d, given its share of replicas and sent with its
//! dependencies. In the member it retains what others wrote. Its status is then reflected, checked
//! for health and aggregated. For each step an [`Interpreter`] asks a Lua script or a [`webhook`] if
//! there is one, and otherwise the built-in rules, the [`operators`]' rules and the kind's [`Definition`].

mod aggregate;
mod components;
pub mod data;
mod defaults;
mod definition;
mod dependencies;
mod extensions;
mod health;
pub mod inert;
mod interpreter;
pub mod jobs;
pub mod json;
pub mod links;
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
pub mod webhook;

pub use aggregate::{Report, staged, unconfirmed};
pub use definition::{Definition, Scale};
pub use interpreter::{Demand, Interpreter};
pub use json::merge_patch;
pub use prune::{drop_refused, prune, prune_for_promotion};
pub use service::Allocations;
