//! What a member reports on one workload. It is a few sums however many Pods there are, so it costs
//! an edge link little, and Pods of one name in two clusters cannot be mixed up.

use std::{collections::BTreeMap, time::Duration};

use flotilla_api::{
    autoscaling::{ObjectReference, metric::MetricIdentifier},
    quantity::ResourceList,
    selector::LabelSelector,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What one autoscaler asks of one member.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    /// The workload's Pods. `None` if no metric needs them.
    pub selector: Option<LabelSelector>,
    pub sources: Vec<Source>,
}

/// One [`Sample`] for each source of a [`Query`], or why there is none.
pub type Samples = Vec<Result<Sample, String>>;

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    Resource {
        name: String,
        container: Option<String>,
    },
    Pods(MetricIdentifier),
    Object {
        object: ObjectReference,
        /// As the member serves the object's kind, such as `ingresses.networking.k8s.io`.
        resource: Option<String>,
        metric: MetricIdentifier,
    },
    External(MetricIdentifier),
}

impl Source {
    pub fn is_per_pod(&self) -> bool {
        matches!(self, Self::Resource { .. } | Self::Pods(_))
    }
}

/// Amounts are in thousandths.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sample {
    Pods(PodSums),
    /// Each series' value, by its labels. It is empty if the member has no such metric.
    Series {
        values: BTreeMap<String, f64>,
        ready_pods: u32,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodSums {
    /// Of the measured Pods.
    pub usage: f64,
    pub measured: PodGroup,
    /// Pods that are starting, so that their readings mean nothing yet.
    pub unready: PodGroup,
    /// Running Pods with no reading.
    pub missing: PodGroup,
    /// Whether some container does not request the resource.
    pub lacks_request: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodGroup {
    pub count: u32,
    pub request: f64,
}

impl PodGroup {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            request: self.request + other.request,
        }
    }
}

/// When a starting Pod's use of CPU begins to count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Readiness {
    pub cpu_initialization: Duration,
    pub initial_delay: Duration,
}

/// A Pod that has not ended and is not being deleted.
#[derive(Clone, Default)]
pub struct Pod {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub is_pending: bool,
    pub started_at: Option<Timestamp>,
    pub is_ready: bool,
    pub readiness_changed_at: Option<Timestamp>,
    /// The name and the requests of each container that keeps running.
    pub containers: Vec<(String, ResourceList)>,
    /// The requests of the Pod as a whole, if it has any.
    pub requests: ResourceList,
}

/// One Pod's value of a metric.
#[derive(Clone, Copy)]
pub struct Reading {
    pub millis: f64,
    /// When the time that it covers began.
    pub since: Option<Timestamp>,
}

impl Pod {
    fn request(&self, resource: &str, container: Option<&str>) -> Option<f64> {
        let whole = self.requests.get(resource).filter(|_| container.is_none());
        let counted =
            self.containers.iter().filter(|(name, _)| container.is_none_or(|own| own == name));
        let each = counted.map(|(_, requests)| Some(requests.get(resource)?.millis() as f64));
        whole.map(|amount| amount.millis() as f64).or_else(|| each.sum())
    }

    /// Starting up takes CPU, which must not call for further Pods.
    fn is_warming_up(&self, reading: Reading, rules: Readiness, now: Timestamp) -> bool {
        let Some((started, changed)) = self.started_at.zip(self.readiness_changed_at) else {
            return true;
        };
        let is_within = |period: Duration, time: Timestamp| {
            time.duration_since(started).as_secs_f64() < period.as_secs_f64()
        };
        match is_within(rules.cpu_initialization, now) {
            true => !self.is_ready || reading.since.is_some_and(|since| since < changed),
            // It has never been ready.
            false => !self.is_ready && is_within(rules.initial_delay, changed),
        }
    }
}

/// Adds up the readings of a workload's Pods.
pub fn sum(
    source: &Source,
    pods: &[&Pod],
    reading_of: impl Fn(&Pod) -> Option<Reading>,
    rules: Readiness,
    now: Timestamp,
) -> PodSums {
    let (resource, container) = match source {
        Source::Resource { name, container } => (name.as_str(), container.as_deref()),
        _ => ("", None),
    };
    let mut sums = PodSums::default();
    for pod in pods {
        let request = pod.request(resource, container);
        sums.lacks_request |= request.is_none();
        let group = match reading_of(pod) {
            _ if pod.is_pending => &mut sums.unready,
            None => &mut sums.missing,
            Some(reading) if resource == "cpu" && pod.is_warming_up(reading, rules, now) => {
                &mut sums.unready
            }
            Some(reading) => {
                sums.usage += reading.millis;
                &mut sums.measured
            }
        };
        *group = group.plus(PodGroup { count: 1, request: request.unwrap_or_default() });
    }
    sums
}

#[cfg(test)]
mod tests {
    use flotilla_api::quantity::Quantity;

    use super::*;
    use crate::Settings;

    #[test]
    fn a_starting_pods_cpu_is_set_aside_and_its_memory_is_not() {
        let at = |second| Timestamp::from_second(second).unwrap();
        // Each Pod started at 0. The resource, whether and since when it is ready, its reading's start, and the time.
        for (resource, is_ready, changed, since, now, expected) in [
            ("cpu", true, 10, Some(20), 60, "measured"),
            ("cpu", true, 10, Some(5), 60, "unready"),
            ("cpu", false, 10, Some(20), 60, "unready"),
            ("cpu", false, 10, Some(500), 600, "unready"),
            ("cpu", false, 100, Some(500), 600, "measured"),
            ("cpu", true, 590, Some(500), 600, "measured"),
            ("cpu", true, 10, None, 60, "missing"),
            ("memory", false, 10, Some(5), 60, "measured"),
        ] {
            let pod = Pod {
                started_at: Some(at(0)),
                is_ready,
                readiness_changed_at: Some(at(changed)),
                ..Pod::default()
            };
            let source = Source::Resource { name: resource.into(), container: None };
            let reading =
                |_: &Pod| since.map(|since| Reading { millis: 1.0, since: Some(at(since)) });
            let sums = sum(&source, &[&pod], reading, Settings::DEFAULT.readiness, at(now));
            let groups =
                [("measured", sums.measured), ("unready", sums.unready), ("missing", sums.missing)];
            let found = groups.into_iter().find(|(_, group)| group.count == 1).unwrap().0;
            assert_eq!(found, expected, "{resource} {is_ready} {changed} {since:?} {now}");
        }
    }

    #[test]
    fn a_request_is_the_pods_own_or_else_that_of_every_container() {
        let cpu = |millis| ResourceList::from([("cpu".into(), Quantity::from_millis(millis))]);
        let mut pod = Pod {
            containers: vec![("app".into(), cpu(100)), ("log".into(), cpu(20))],
            ..Pod::default()
        };
        assert_eq!(
            [pod.request("cpu", None), pod.request("cpu", Some("log"))],
            [Some(120.0), Some(20.0)]
        );
        pod.containers.push(("mesh".into(), ResourceList::new()));
        assert_eq!(
            [pod.request("cpu", None), pod.request("cpu", Some("app"))],
            [None, Some(100.0)]
        );
        pod.requests = cpu(500);
        assert_eq!(pod.request("cpu", None), Some(500.0));
    }
}
