//! One entry of `spec.metrics`, as what to read and what to compare it with.

use std::fmt;

use flotilla_api::{
    autoscaling::metric::{
        ContainerMetricStatus, MetricSpec, MetricStatus, MetricTarget, MetricType, MetricValue,
        NamedMetricStatus, ObjectMetricStatus, ResourceMetricStatus, TargetType,
    },
    quantity::Quantity,
};

use crate::sample::Source;

#[derive(Clone)]
pub struct Metric {
    pub source: Source,
    pub(crate) target: Target,
}

/// Amounts are in thousandths, and positive.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Percent(f64),
    Average(f64),
    Value(f64),
}

impl Metric {
    /// `None` for what admission refuses.
    pub fn of(spec: &MetricSpec) -> Option<Self> {
        let (source, target) = match spec.type_ {
            MetricType::Resource => {
                let own = spec.resource.as_ref()?;
                (Source::Resource { name: own.name.clone(), container: None }, &own.target)
            }
            MetricType::ContainerResource => {
                let own = spec.container_resource.as_ref()?;
                (
                    Source::Resource {
                        name: own.name.clone(),
                        container: Some(own.container.clone()),
                    },
                    &own.target,
                )
            }
            MetricType::Pods => {
                spec.pods.as_ref().map(|own| (Source::Pods(own.metric.clone()), &own.target))?
            }
            MetricType::Object => {
                let own = spec.object.as_ref()?;
                let (object, metric) = (own.described_object.clone(), own.metric.clone());
                (Source::Object { object, resource: None, metric }, &own.target)
            }
            MetricType::External => spec
                .external
                .as_ref()
                .map(|own| (Source::External(own.metric.clone()), &own.target))?,
        };
        Some(Self { source, target: Target::of(target)? })
    }

    /// Whether a sample must count the workload's Pods.
    pub fn needs_pods(&self) -> bool {
        self.source.is_per_pod() || matches!(self.target, Target::Value(_))
    }

    /// The reason of a condition which says that the metric cannot be read.
    pub(crate) fn failure_reason(&self) -> &'static str {
        match self.source {
            Source::Resource { container: None, .. } => "FailedGetResourceMetric",
            Source::Resource { .. } => "FailedGetContainerResourceMetric",
            Source::Pods(_) => "FailedGetPodsMetric",
            Source::Object { .. } => "FailedGetObjectMetric",
            Source::External(_) => "FailedGetExternalMetric",
        }
    }

    pub(crate) fn status(&self, current: MetricValue) -> MetricStatus {
        let none = MetricStatus::default();
        match self.source.clone() {
            Source::Resource { name, container: None } => {
                MetricStatus { resource: Some(ResourceMetricStatus { name, current }), ..none }
            }
            Source::Resource { name, container: Some(container) } => {
                let container_resource = Some(ContainerMetricStatus { name, container, current });
                MetricStatus { type_: MetricType::ContainerResource, container_resource, ..none }
            }
            Source::Pods(metric) => MetricStatus {
                type_: MetricType::Pods,
                pods: Some(NamedMetricStatus { metric, current }),
                ..none
            },
            Source::Object { object: described_object, metric, .. } => {
                let object = Some(ObjectMetricStatus { described_object, metric, current });
                MetricStatus { type_: MetricType::Object, object, ..none }
            }
            Source::External(metric) => {
                let external = Some(NamedMetricStatus { metric, current });
                MetricStatus { type_: MetricType::External, external, ..none }
            }
        }
    }

    /// An amount of this metric, for people.
    pub(crate) fn show(&self, millis: f64) -> String {
        const MEBIBYTE: f64 = 1024.0 * 1024.0 * 1000.0;
        match &self.source {
            Source::Resource { name, .. } if name == "cpu" => format!("{millis:.0}m"),
            Source::Resource { .. } if millis >= MEBIBYTE => format!("{:.0}Mi", millis / MEBIBYTE),
            _ => (millis.round() / 1000.0).to_string(),
        }
    }
}

impl Target {
    fn of(target: &MetricTarget) -> Option<Self> {
        let positive =
            |amount: Option<Quantity>| Some(amount?.millis() as f64).filter(|millis| *millis > 0.0);
        match target.type_ {
            TargetType::Utilization => target
                .average_utilization
                .filter(|share| *share > 0)
                .map(f64::from)
                .map(Self::Percent),
            TargetType::AverageValue => positive(target.average_value).map(Self::Average),
            TargetType::Value => positive(target.value).map(Self::Value),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.source {
            Source::Resource { name, container: None } => f.write_str(name),
            Source::Resource { name, container: Some(container) } => {
                write!(f, "{name} of the container {container}")
            }
            Source::Pods(metric) => f.write_str(&metric.name),
            Source::Object { object, metric, .. } => {
                write!(f, "{} of {} {}", metric.name, object.kind, object.name)
            }
            Source::External(metric) => write!(f, "external {}", metric.name),
        }?;
        match self.target {
            Target::Percent(share) => write!(f, ", target {share}% of requests"),
            Target::Average(amount) => write!(f, ", target {} for each Pod", self.show(amount)),
            Target::Value(amount) => write!(f, ", target {}", self.show(amount)),
        }
    }
}
