//! End-to-end tests: the built binary and kubectl, against real etcd and apiservers.
//!
//! Most tests share one [`harness::shared_federation`], each in a namespace of its own. Those that join,
//! cut off or count take turns on the [`harness::exclusive_federation`], and those about the way to a member on
//! the [`harness::connectivity_hub`]. Those that break the hub itself take turns on the [`harness::ha_hub`].
//! Logs stay in `target/tmp/e2e`.

#![allow(clippy::unwrap_used)]

mod access;
mod addons;
mod admission;
mod agent;
mod agent_access;
mod backup;
mod budget;
mod certificates;
mod charts;
mod cluster_proxy;
mod conflicts;
mod crashes;
mod data;
mod deletion;
mod demo;
mod dependencies;
mod differential;
mod doctor;
mod drift;
mod drift_reports;
mod explain;
mod failover;
mod faults;
mod finalizers;
mod fleet;
mod gateway;
mod jobs;
mod join;
mod kinds;
mod limits;
mod link;
mod matrix;
mod meaning;
mod migrate;
mod operators;
mod outage;
mod overrides;
mod paths;
mod placement;
mod plan;
mod policies;
mod programs;
mod real_proxies;
mod register;
mod replicas;
mod scheduling;
mod serve;
mod size;
mod status;
mod storms;
mod tools;
mod unjoin;
mod up;
mod upgrade;

use flotilla_harness as harness;
