//! End-to-end tests: the built binary and kubectl, against real etcd and apiservers.
//!
//! Each fixture serves one kind of test:
//!
//! - [`harness::shared_federation`]: most tests, concurrently, each in its own namespace.
//! - [`harness::exclusive_federation`]: tests that join or disconnect members or count requests,
//!   one at a time.
//! - [`harness::connectivity_hub`]: tests of the connection to a member.
//! - [`harness::ha_hub`]: tests that break the hub itself, one at a time.
//!
//! Logs stay in `target/tmp/e2e`.

#![allow(clippy::unwrap_used)]

mod access;
mod addons;
mod admission;
mod agent;
mod agent_access;
mod applications;
mod autoscaling;
mod backup;
mod budget;
mod certificates;
mod charts;
mod cluster_proxy;
mod conflicts;
mod console;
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
mod lending;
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
mod rollouts;
mod scheduling;
mod search;
mod serve;
mod services;
mod size;
mod status;
mod storms;
mod tenants;
mod tools;
mod unjoin;
mod up;
mod upgrade;
mod webhooks;

use flotilla_harness as harness;
