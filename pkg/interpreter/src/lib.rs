//! What each kind of object means to the federation. No I/O. Internal to Flotilla.
//!
//! On the way out an object is [`prune`]d and given its share of [`replicas`]; a Work's objects go
//! in dependency [`order`]. On the way back its [`status`] is reflected, judged and folded.

mod json;
pub mod order;
pub mod pod;
mod prune;
pub mod replicas;
pub mod status;

pub use prune::prune;
