//! Reaching an apiserver, directly or through a proxy. Internal to Flotilla.
//!
//! ```text
//! kubeconfig, or Cluster + Secret ──▶ Route ──▶ Transport ──▶ dial: TCP ▸ proxy ▸ TLS
//! ```
//!
//! A route with a proxy never falls back to a direct connection, and no error holds a credential.

mod dial;
mod error;
pub mod kubeconfig;
mod member;
mod proxy;
mod route;
mod transport;

pub use error::{DialError, RouteError, describe};
pub use member::MemberAccess;
pub use proxy::{Credentials, Proxy};
pub use route::{Route, crypto_provider};
pub use transport::{ResponseBody, Transport};
