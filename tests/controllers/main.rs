//! Controllers, each run in the test's own process against one real apiserver with no members.
//!
//! A test plays the members by writing Clusters' and Works' statuses itself. Logs stay in
//! `target/tmp/controllers`.

#![allow(clippy::unwrap_used)]

mod access;
mod admission;
mod apiserver;
mod apply;
mod autoscaling;
mod cluster;
mod endpoints;
mod environment;
mod install;
mod policy;
mod propagation;
mod quota;
mod rebalancer;
mod remedy;
mod rollout;
mod tenant;
mod work;
