//! Running stock Kubernetes on this machine. Internal to Flotilla.
//!
//! [`programs`] finds or installs etcd, kube-apiserver and kube-controller-manager. A [`Plane`]
//! supervises one of each in a [`DataDir`]: as the hub under `flotilla up`, and as each member of
//! the [`sandbox`] that the demo and the tests share.

pub mod backup;
mod data_dir;
mod encryption;
mod error;
pub mod keyring;
pub mod kubeconfig;
pub mod pki;
mod plane;
pub mod ports;
pub mod process;
pub mod programs;
pub mod sandbox;
mod signals;

pub use data_dir::DataDir;
pub use error::{Error, Result};
pub use plane::{Plane, Role, etcd_version, flags};
pub use signals::StopSignals;
