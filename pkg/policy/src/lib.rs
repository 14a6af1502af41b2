//! Which policy claims a template, and which clusters a rule selects. No I/O. Internal to Flotilla.

pub mod affinity;
pub mod claim;
pub mod labels;
mod policy;
mod select;

pub use policy::Policy;
pub use select::{Candidate, Specificity, choose, is_plumbing, is_template_kind, is_within_reach};
