//! Counting the requests that an apiserver has answered, by its own metrics.

use std::{ops::Sub, time::Duration};

use anyhow::{Context, Result};
use flotilla_control::Client;
use tokio::time::sleep;

use crate::progress::until;

/// What an apiserver asks of itself at intervals, and the leases that every leader renews.
const HOUSEKEEPING: [&str; 8] = [
    "leases",
    "endpoints",
    "endpointslices",
    "services",
    "servicecidrs",
    "ipaddresses",
    "limitranges",
    "resourcequotas",
];
/// Their POSTs are questions, and store nothing.
const REVIEWS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

/// Requests about objects, apart from watches and housekeeping.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requests {
    /// Without those of events.
    pub writes: u64,
    pub events: u64,
    pub reads: u64,
    /// The reads of one Namespace, with which a hub may probe a member. Not among `reads`.
    pub probes: u64,
}

impl Requests {
    pub async fn answered_by(apiserver: &Client) -> Result<Self> {
        let metrics = apiserver.get_text("/metrics").await;
        Ok(Self::parse(&metrics.context("cannot read an apiserver's metrics")?))
    }

    /// The counts, once nothing has been written for the length of `quiet`.
    pub async fn at_rest(apiserver: &Client, quiet: Duration) -> Result<Self> {
        let written = async || Self::answered_by(apiserver).await.map(Self::all_writes).ok();
        until("all writes to the hub to end, also those of others", Duration::ZERO, async || {
            let before = written().await;
            sleep(quiet).await;
            before.is_some() && before == written().await
        })
        .await?;
        Self::answered_by(apiserver).await
    }

    pub fn all_writes(self) -> u64 {
        self.writes + self.events
    }

    fn parse(metrics: &str) -> Self {
        let mut counts = Self::default();
        for (labels, count) in samples(metrics, "apiserver_request_total") {
            let [verb, group, resource, dry_run] =
                ["verb", "group", "resource", "dry_run"].map(|name| label(labels, name));
            if resource.is_empty() || HOUSEKEEPING.contains(&resource) {
                continue;
            }
            let tally = match verb {
                "WATCH" | "CONNECT" => continue,
                "GET" if resource == "namespaces" => &mut counts.probes,
                "GET" | "LIST" => &mut counts.reads,
                _ if !dry_run.is_empty() || REVIEWS.contains(&group) => &mut counts.reads,
                _ if resource == "events" => &mut counts.events,
                _ => &mut counts.writes,
            };
            *tally += count as u64;
        }
        counts
    }
}

impl Sub for Requests {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            writes: self.writes.saturating_sub(earlier.writes),
            events: self.events.saturating_sub(earlier.events),
            reads: self.reads.saturating_sub(earlier.reads),
            probes: self.probes.saturating_sub(earlier.probes),
        }
    }
}

/// The labels and value of each series of one metric, from Prometheus's text format.
pub fn samples<'a>(metrics: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    metrics.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        let labels = if labels.is_empty() { labels } else { labels.strip_prefix('{')? };
        Some((labels.trim_end_matches('}'), value.parse().ok()?))
    })
}

pub fn label<'a>(labels: &'a str, name: &str) -> &'a str {
    let value = labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_counts_as_what_it_costs() {
        let series = [
            ("APPLY", "deployments", "", "1.2e+06"),
            ("PATCH", "works", "", "3"),
            ("POST", "events", "", "5"),
            ("LIST", "works", "", "7"),
            ("POST", "works", "All", "1"),
            ("GET", "namespaces", "", "9"),
            ("WATCH", "works", "", "100"),
            ("PUT", "leases", "", "100"),
            ("GET", "", "", "100"),
        ];
        let lines = series.map(|(verb, resource, dry_run, count)| {
            let labels = format!(
                r#"dry_run="{dry_run}",resource="{resource}",subresource="status",verb="{verb}""#
            );
            format!("apiserver_request_total{{{labels}}} {count}")
        });
        let expected = Requests { writes: 1_200_003, events: 5, reads: 8, probes: 9 };
        assert_eq!(Requests::parse(&lines.join("\n")), expected);
    }
}
