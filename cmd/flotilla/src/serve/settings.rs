//! The flags that `up`, `serve` and `demo` share.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use flotilla_gateway::Monitor;
use flotilla_hub::{Autoscaling, EvictionRate, Probing, Readiness, Settings};
use flotilla_link::parse_timeout;

use crate::flags::{self, positive_duration};

#[derive(clap::Args, Clone, Copy)]
pub struct SettingsArgs {
    #[command(flatten)]
    pub probing: ProbingArgs,
    /// How soon a dead connection to a member is replaced, unless the member has a timeout of its own
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_timeout)]
    pub link_timeout: Duration,
    /// How long an agent may be silent before its cluster's readiness is Unknown
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = parse_timeout)]
    cluster_monitor_grace_period: Duration,
    /// The most events of type Normal to record in a second, on average; 0 for none. Warnings are always recorded
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    success_events_per_second: u32,
    /// The most objects that begin to move in a second, for failover, failback and drain
    #[arg(long = "resource-eviction-rate", value_name = "RATE", default_value = "2", value_parser = interval_of_rate)]
    eviction_interval: Duration,
    /// Such moves pause while more than this share of the clusters is not Ready; 1 for never
    #[arg(long, value_name = "SHARE", default_value = "0.55", value_parser = share)]
    unhealthy_cluster_threshold: f64,
    /// The most connections that the gateway keeps open. It closes further ones at once
    #[arg(long, value_name = "COUNT", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,
    #[command(flatten)]
    autoscaling: AutoscalingArgs,
    #[command(flatten)]
    pub monitor: MonitorArgs,
}

#[derive(clap::Args, Clone, Copy)]
struct AutoscalingArgs {
    /// How often each FederatedHPA decides
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive_duration)]
    horizontal_pod_autoscaler_sync_period: Duration,
    /// How far a metric may be from its target with no change, unless the FederatedHPA says otherwise
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = share)]
    horizontal_pod_autoscaler_tolerance: f64,
    /// How long a higher proposal keeps the replicas up, unless the FederatedHPA says otherwise
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    horizontal_pod_autoscaler_downscale_stabilization: Duration,
    /// For how long after its start a Pod's CPU counts only while it is ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    horizontal_pod_autoscaler_cpu_initialization_period: Duration,
    /// A Pod that turned unready this soon after its start is taken never to have been ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    horizontal_pod_autoscaler_initial_readiness_delay: Duration,
}

impl From<AutoscalingArgs> for Autoscaling {
    fn from(args: AutoscalingArgs) -> Self {
        Self {
            period: args.horizontal_pod_autoscaler_sync_period,
            tolerance: args.horizontal_pod_autoscaler_tolerance,
            downscale_window: args.horizontal_pod_autoscaler_downscale_stabilization,
            readiness: Readiness {
                cpu_initialization: args.horizontal_pod_autoscaler_cpu_initialization_period,
                initial_delay: args.horizontal_pod_autoscaler_initial_readiness_delay,
            },
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct MonitorArgs {
    /// Serve /livez, /readyz and /metrics here, in plain HTTP and to anyone [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    metrics_bind_address: Option<SocketAddr>,
}

impl MonitorArgs {
    pub async fn start(&self) -> Result<Option<Monitor>> {
        let Some(address) = self.metrics_bind_address else { return Ok(None) };
        Ok(Some(Monitor::start(super::bind(address, "--metrics-bind-address").await?)))
    }
}

impl From<SettingsArgs> for Settings {
    fn from(args: SettingsArgs) -> Self {
        Self {
            probing: args.probing.into(),
            agent_grace: args.cluster_monitor_grace_period,
            success_events_per_second: args.success_events_per_second,
            autoscaling: args.autoscaling.into(),
            eviction_rate: EvictionRate {
                interval: args.eviction_interval,
                unready_share: args.unhealthy_cluster_threshold,
            },
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct ProbingArgs {
    /// How often each member is probed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    cluster_status_update_frequency: Duration,
    /// How long a Ready member must fail its probes before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    cluster_failure_threshold: Duration,
    /// How long it must then pass them before it is Ready again
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    cluster_success_threshold: Duration,
    /// How long a member must be unable to schedule a Pod before its replica may move to another
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    unschedulable_threshold: Duration,
}

impl From<ProbingArgs> for Probing {
    fn from(args: ProbingArgs) -> Self {
        Self {
            period: args.cluster_status_update_frequency,
            failure_threshold: args.cluster_failure_threshold,
            success_threshold: args.cluster_success_threshold,
            unschedulable_threshold: args.unschedulable_threshold,
        }
    }
}

fn interval_of_rate(text: &str) -> Result<Duration> {
    let rate = text.parse::<f64>().ok().filter(|rate| (0.001..=1000.0).contains(rate));
    Ok(Duration::from_secs_f64(1.0 / rate.context("it must be a number from 0.001 to 1000")?))
}

fn share(text: &str) -> Result<f64> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.context("it must be a number from 0 to 1")
}
