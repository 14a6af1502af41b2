//! Every Prometheus metric. The crate is internal to Flotilla, but users depend on these names.

use std::sync::LazyLock;

use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};

pub use prometheus::TEXT_FORMAT;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const LATENCY_BUCKETS: [f64; 13] =
    [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];
const RECONCILE_BUCKETS: [f64; 5] = [0.001, 0.01, 0.1, 1.0, 10.0];
const DRIFT_ACTIONS: [&str; 2] = ["repaired", "reported"];

/// Converts a count to a gauge's value.
pub fn count(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub propagation: Histogram,
    pub decisions: IntCounter,
    pub queue_depth: IntGaugeVec,
    pub reconcile_seconds: HistogramVec,
    pub reconcile_errors: IntCounterVec,
    pub cluster_ready: IntGaugeVec,
    link_up: IntGaugeVec,
    round_trip: GaugeVec,
    drift: IntCounterVec,
    pub evictions: IntCounterVec,
    pub evictions_waiting: IntGauge,
    pub evictions_paused: IntGauge,
    pub unscheduled: IntGauge,
    pub held: IntGauge,
    pub refused: IntGaugeVec,
    pub rollouts: IntCounterVec,
    pub rollout_status: IntGaugeVec,
    pub undecodable: IntGauge,
    pub certificate_expiry: IntGaugeVec,
    pub agent_certificate_expiry: IntGaugeVec,
    pub refusals: IntCounterVec,
}

fn add<T: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<T>) -> T {
    let metric = metric.expect("the name is valid");
    registry.register(Box::new(metric.clone())).expect("the names are distinct");
    metric
}

impl Metrics {
    fn new() -> Self {
        let all = Registry::new_custom(Some("flotilla".into()), None).expect("the prefix is valid");
        let gauge = |name, help| add(&all, IntGauge::new(name, help));
        let counter = |name, help| add(&all, IntCounter::new(name, help));
        let gauges = |name, by, help| add(&all, IntGaugeVec::new(Opts::new(name, help), &[by]));
        let counters = |name, by, help| add(&all, IntCounterVec::new(Opts::new(name, help), by));
        let latency = HistogramOpts::new(
            "propagation_seconds",
            "From the hub hearing of a change to its hearing that a member has applied it.",
        );
        let reconciles =
            HistogramOpts::new("reconcile_seconds", "The time that one reconcile took.")
                .buckets(RECONCILE_BUCKETS.into());
        let round_trip = Opts::new(
            "link_round_trip_seconds",
            "The time of the last small request to a member or its agent.",
        );
        let rollout_status = Opts::new(
            "rollout_status",
            "1 for the reason of each rollout policy's Ready condition.",
        );
        Self {
            leader: gauge("leader", "1 if this replica reconciles."),
            propagation: add(&all, Histogram::with_opts(latency.buckets(LATENCY_BUCKETS.into()))),
            decisions: counter("decisions_total", "Times that a template was examined."),
            queue_depth: gauges("queue_depth", "queue", "Keys that wait to be reconciled."),
            reconcile_seconds: add(&all, HistogramVec::new(reconciles, &["queue"])),
            reconcile_errors: counters(
                "reconcile_errors_total",
                &["queue"],
                "Reconciles that failed, and will be retried.",
            ),
            cluster_ready: gauges("cluster_ready", "cluster", "1 if the Cluster is Ready."),
            link_up: gauges(
                "link_up",
                "cluster",
                "1 if this replica has a working link or tunnel.",
            ),
            round_trip: add(&all, GaugeVec::new(round_trip, &["cluster"])),
            drift: counters(
                "drift_total",
                &["cluster", "action"],
                "Times that a copy was found changed.",
            ),
            evictions: counters(
                "evictions_total",
                &["reason"],
                "Moves away from a cluster that began.",
            ),
            evictions_waiting: gauge("evictions_waiting", "Objects whose move waits for its turn."),
            evictions_paused: gauge(
                "evictions_paused",
                "1 while too much of the fleet is not Ready.",
            ),
            unscheduled: gauge("unscheduled_objects", "Objects for which no cluster fits."),
            held: gauge("held_objects", "Objects of which some copy cannot be made."),
            refused: gauges("refused_objects", "cluster", "Objects that a member does not accept."),
            rollouts: counters("rollouts_total", &["result"], "Revisions whose rollout has ended."),
            rollout_status: add(&all, IntGaugeVec::new(rollout_status, &["rollout", "reason"])),
            undecodable: gauge(
                "undecodable_objects",
                "Objects that the hub cannot read, and skips.",
            ),
            certificate_expiry: gauges(
                "certificate_expiry_timestamp_seconds",
                "certificate",
                "When each of the hub's certificates expires.",
            ),
            agent_certificate_expiry: gauges(
                "agent_certificate_expiry_timestamp_seconds",
                "cluster",
                "When the newest certificate that an agent has shown expires.",
            ),
            refusals: counters(
                "gateway_refusals_total",
                &["limit"],
                "Requests and connections that were over a limit.",
            ),
            registry: all,
        }
    }

    /// `round_trip` is in seconds, and `None` for a link that is down.
    pub fn set_link(&self, cluster: &str, round_trip: Option<f64>) {
        self.link_up.with_label_values(&[cluster]).set(round_trip.is_some().into());
        match round_trip {
            Some(seconds) => self.round_trip.with_label_values(&[cluster]).set(seconds),
            None => drop(self.round_trip.remove_label_values(&[cluster])),
        }
    }

    pub fn count_drift(&self, cluster: &str, is_repaired: bool, times: u32) {
        let action = DRIFT_ACTIONS[usize::from(!is_repaired)];
        self.drift.with_label_values(&[cluster, action]).inc_by(times.into());
    }

    /// Drops every series of a cluster that has left.
    pub fn forget(&self, cluster: &str) {
        self.set_link(cluster, None);
        for gauges in [&self.cluster_ready, &self.link_up, &self.agent_certificate_expiry] {
            let _ = gauges.remove_label_values(&[cluster]);
        }
        for action in DRIFT_ACTIONS {
            let _ = self.drift.remove_label_values(&[cluster, action]);
        }
    }

    /// All of them, in [`TEXT_FORMAT`].
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alerts_and_the_dashboard_use_only_metrics_that_exist() {
        let metrics = Metrics::new();
        // A metric with labels is rendered once it has a series.
        metrics.set_link("a", Some(1.0));
        metrics.count_drift("a", true, 1);
        for gauges in [
            &metrics.queue_depth,
            &metrics.refused,
            &metrics.cluster_ready,
            &metrics.certificate_expiry,
            &metrics.agent_certificate_expiry,
        ] {
            gauges.with_label_values(&["a"]).set(1);
        }
        metrics.rollout_status.with_label_values(&["a", "b"]).set(1);
        metrics.evictions.with_label_values(&["a"]).inc();
        metrics.refusals.with_label_values(&["a"]).inc();
        let words = |text: &str| {
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            Vec::from_iter(words.filter(|word| word.starts_with("flotilla_")).map(String::from))
        };
        let known = words(&metrics.render());
        for file in [
            include_str!("../../../deploy/monitoring/alerts.yaml"),
            include_str!("../../../deploy/monitoring/dashboard.json"),
        ] {
            let used = words(file);
            assert!(!used.is_empty());
            used.iter().for_each(|name| assert!(known.contains(name), "{name}"));
        }
    }

    #[test]
    fn no_alert_lets_one_hub_speak_for_another() {
        let rules = include_str!("../../../deploy/monitoring/alerts.yaml").lines();
        for expression in rules.filter_map(|line| line.trim().strip_prefix("expr: ")) {
            let is_of_all = expression == "absent(flotilla_leader)";
            assert!(is_of_all || expression.contains("by (job, namespace"), "{expression}");
        }
    }
}
