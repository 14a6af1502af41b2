//! The benchmarks, which `hack/bench.sh` runs. Internal to Flotilla.
//!
//! | Benchmark | Hub | Members |
//! |---|---|---|
//! | [`propagation`] | any that speaks the API | real |
//! | [`scale`], [`reconnect`], [`large`], [`console`], [`rollout`], [`autoscaling`], [`bystanders`] | a [`TestEnv`] | simulated |
//! | [`agent`] | a [`TestEnv`] | real |
//! | [`gateway`] | a [`TestEnv`] | none |

pub mod agent;
pub mod autoscaling;
pub mod bystanders;
pub mod console;
pub mod endpoints;
mod figures;
mod first_seen;
pub mod gateway;
pub mod large;
mod manifests;
mod process;
mod progress;
pub mod propagation;
pub mod reconnect;
pub mod requests;
pub mod rollout;
pub mod scale;
pub mod search;
mod simulated;
pub mod tenants;
mod test_env;
mod wan;

pub use figures::Figures;
pub use requests::Requests;
pub use test_env::{TestEnv, connect};

/// Parses a size on the command line.
fn positive(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|size| *size > 0).ok_or("give a whole number above zero")
}
