//! The changes that both the commands and the console make, with the user's own rights. Internal to Flotilla.
//!
//! ```text
//! text ──documents──▶ objects ──admit──▶ what the hub would store ──▶ a plan, or apply
//! ```

pub mod admit;
pub mod apply;
pub mod documents;
pub mod rollout;
pub mod taints;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot be done, and why.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Request(#[from] flotilla_control::Error),
    #[error("{subject}")]
    About { subject: String, source: flotilla_control::Error },
}

/// Fails with [`Error::Invalid`] unless the condition holds.
fn require(condition: bool, why: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(why())) }
}
