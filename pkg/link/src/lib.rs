//! Reaching an apiserver: directly, through a proxy, or through an agent's tunnel. Internal to Flotilla.
//!
//! ```text
//! kubeconfig, or Access (a Secret) ──▶ Route ──▶ Link ──▶ pool ──▶ dial: DNS ▸ TCP ▸ proxy ▸ TLS
//! ```
//!
//! A route with a proxy never falls back to a direct connection, and no error holds a credential.

pub mod acceptor;
mod access;
mod backoff;
pub mod cluster_routes;
mod dial;
mod error;
pub mod kubeconfig;
mod link;
pub mod message;
mod metrics_path;
mod pool;
mod proxy;
mod read_ahead;
pub mod relay;
mod route;
mod token_file;
pub mod tunnel;
mod verifier;
pub mod walk;
mod wire;

pub use access::{Access, SecretData, pem_bundle, secret_data};
pub use backoff::Backoff;
pub use error::{LinkError, RouteError, describe};
pub use link::Link;
pub use message::one_line;
pub use metrics_path::MetricsPath;
pub use proxy::{Credentials, Proxy};
pub use read_ahead::read_ahead;
pub use route::{DEFAULT_TIMEOUT, Route, certificates, crypto_provider, parse_timeout};
pub use wire::{AbortableStream, Body, INSTANCE, MAX_HEADER_BYTES, MAX_HEADERS, boxed, full, tune};
