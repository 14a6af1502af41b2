//! What every controller is made of. Internal to Flotilla.
//!
//! ```text
//! Api (requests) ──▶ Store (a watched copy) ──changes──▶ Queue ──▶ reconcile ──writes──▶ Store
//! ```
//!
//! A [`Manager`] shares the stores among [`Reconciler`]s, and gives each a queue, retries and metrics.
//!
//! A [`Store`] takes in the replies to its own writes, so a result reaches the next controller
//! without waiting for the watch to echo it. That needs the resourceVersion of each list, which
//! kube's watcher does not expose; hence a watch loop of our own.

mod api;
mod cache;
mod client;
mod controller;
mod decode;
pub mod discovery;
mod election;
mod error;
mod index;
mod interner;
mod listeners;
mod manager;
pub mod meta;
pub mod nesting;
mod queue;
mod reflector;
mod reply;
mod resource;
mod store;
mod tally_store;
mod tasks;
#[cfg(test)]
mod tests;
pub mod token;
mod watch;

pub use api::{Api, FIELD_MANAGER, ONLY_IF_ABSENT, Partial, Query, WriteVerb};
pub use cache::{Change, Key};
pub use client::Client;
pub use controller::{ControllerBuilder, Reconciler};
pub use decode::{Decoder, typed};
pub use election::{Election, Fence, Term};
pub use error::{Error, Result};
pub use flotilla_link::Backoff;
pub use interner::Interner;
pub use listeners::{Listeners, Source, weak_listener};
pub use manager::{Manager, Shared};
pub use queue::{Queue, Requeue};
pub use reply::ByteLimit;
pub use resource::{Resource, segment as path_segment};
pub use store::{Store, Undecodable};
pub use tally_store::TallyStore;
pub use tasks::Tasks;
pub use watch::Watch;
