//! The benchmarks, which `hack/bench.sh` runs. Internal to Flotilla.
//!
//! | Benchmark | Hub | Members |
//! |---|---|---|
//! | [`propagation`] | any that speaks the API | real |
//! | [`scale`], [`bystanders`] | a [`Rig`] | simulated |
//! | [`agent`] | a [`Rig`] | real |
//! | [`gateway`] | a [`Rig`] | none |

pub mod agent;
pub mod bystanders;
mod figures;
pub mod gateway;
mod manifests;
mod process;
mod progress;
pub mod propagation;
pub mod requests;
mod rig;
pub mod scale;
mod sightings;
mod simulated;
mod wan;

pub use figures::Figures;
pub use requests::Requests;
pub use rig::{Rig, connect};
