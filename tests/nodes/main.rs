//! Tests on clusters with real kubelets. `hack/real-nodes.sh` prepares and runs them, as root.
//!
//! ```text
//! the tests, `flotilla up`, Squid ──┬── host     the charts' hubs
//!   (192.0.2.1, routing all)        ├── member   a Push member, and others like it
//!                                   └── site     a firewall lets it reach only Squid
//! ```
//!
//! Logs stay in `target/tmp/nodes`.

#![allow(clippy::unwrap_used)]

mod agent;
mod application;
mod autoscaling;
mod cluster;
mod edge;
mod fixtures;
mod guide;
mod hub_chart;
mod init;
mod monitoring;
mod rollout;
mod services;
mod skew;
mod smoke;
mod teams;
mod upgrade;
mod wan;
mod workload;

use flotilla_harness as harness;
