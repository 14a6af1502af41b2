//! What every controller is made of. Internal to Flotilla.
//!
//! ```text
//! Api (requests) ──▶ Store (a watched copy) ──changes──▶ Queue ──▶ reconcile ──writes──▶ Store
//! ```
//!
//! A [`Store`] takes in the replies to its own writes, so a result reaches the next controller
//! without waiting for the watch to echo it. That needs the resourceVersion of each list, which
//! kube's watcher does not expose; hence a watch loop of our own.

mod api;
mod cache;
mod client;
pub mod discovery;
mod election;
mod error;
mod index;
pub mod meta;
mod queue;
mod resource;
mod store;
mod watch;

pub use api::{Api, FIELD_MANAGER, ONLY_IF_ABSENT, Partial, Query};
pub use cache::{Change, Key};
pub use client::Client;
pub use election::{Election, Fence, Term};
pub use error::{Error, Result};
pub use flotilla_link::Backoff;
pub use queue::{Queue, Requeue};
pub use resource::Resource;
pub use store::{Decoder, Store, Undecodable, typed};
pub use watch::Watch;
