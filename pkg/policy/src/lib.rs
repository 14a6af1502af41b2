//! Which policy claims a template, which clusters a rule selects, and how overrides change a
//! manifest. No I/O. Internal to Flotilla.

pub mod affinity;
pub mod claim;
pub mod helm;
pub mod index;
pub mod labels;
pub mod overrides;
mod policy;
mod reach;
pub mod schedule;
mod select;
pub mod taints;
pub mod tenants;

pub use overrides::Override;
pub use policy::{Policy, last_edit, moved};
pub use reach::{is_stock_rbac, is_system_object, is_template_kind, is_within_reach};
pub use select::{Candidate, Rank, Specificity, choose, kinds_of, ranking, selects};
