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

/// Parses a size on the command line.
fn positive(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|size| *size > 0).ok_or("give a whole number above zero")
}
