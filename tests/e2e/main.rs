//! End-to-end tests: the built binary and kubectl, against real etcd and apiservers.
//!
//! Most tests share one [`harness::fleet`], each in a namespace of its own. Those that join,
//! cut off or count take turns on the [`harness::yard`]. Logs stay in `target/tmp/e2e`.

#![allow(clippy::unwrap_used)]

mod access;
mod admission;
mod budget;
mod conflicts;
mod deletion;
mod demo;
mod drift;
mod gateway;
mod harness;
mod join;
mod kinds;
mod outage;
mod placement;
mod policies;
mod programs;
mod serve;
mod status;
mod unjoin;
mod up;
