//! The metrics of a FederatedHPA, in the shape that `autoscaling/v2` gives them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ObjectReference;
use crate::{quantity::Quantity, selector::LabelSelector};

/// The API group of Pods' and nodes' use of CPU and memory.
pub const RESOURCE_GROUP: &str = "metrics.k8s.io";
/// The API group of other metrics of Kubernetes objects.
pub const CUSTOM_GROUP: &str = "custom.metrics.k8s.io";
/// The API group of metrics from outside a cluster.
pub const EXTERNAL_GROUP: &str = "external.metrics.k8s.io";
/// Each of those groups with its versions, the preferred one first.
pub const APIS: [(&str, &[&str]); 3] = [
    (RESOURCE_GROUP, &["v1beta1"]),
    (CUSTOM_GROUP, &["v1beta2", "v1beta1"]),
    (EXTERNAL_GROUP, &["v1beta1"]),
];

/// A metric and its target. The default is 80% of the requested CPU.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricSpec {
    /// Which one of the other fields is set.
    #[serde(rename = "type")]
    pub type_: MetricType,
    /// For the type Resource.
    pub resource: Option<ResourceMetricSource>,
    /// For the type ContainerResource.
    pub container_resource: Option<ContainerMetricSource>,
    /// For the type Pods.
    pub pods: Option<NamedMetricSource>,
    /// For the type Object.
    pub object: Option<ObjectMetricSource>,
    /// For the type External.
    pub external: Option<NamedMetricSource>,
}

impl Default for MetricSpec {
    fn default() -> Self {
        let target = MetricTarget { average_utilization: Some(80), ..MetricTarget::default() };
        Self {
            type_: MetricType::Resource,
            resource: Some(ResourceMetricSource { name: "cpu".into(), target }),
            container_resource: None,
            pods: None,
            object: None,
            external: None,
        }
    }
}

/// A metric and its present value.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricStatus {
    /// Which one of the other fields is set.
    #[serde(rename = "type")]
    pub type_: MetricType,
    /// For the type Resource.
    pub resource: Option<ResourceMetricStatus>,
    /// For the type ContainerResource.
    pub container_resource: Option<ContainerMetricStatus>,
    /// For the type Pods.
    pub pods: Option<NamedMetricStatus>,
    /// For the type Object.
    pub object: Option<ObjectMetricStatus>,
    /// For the type External.
    pub external: Option<NamedMetricStatus>,
}

/// What a metric measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MetricType {
    /// Each Pod's CPU or memory.
    #[default]
    Resource,
    /// That of one container in each Pod.
    ContainerResource,
    /// A custom metric of each Pod.
    Pods,
    /// A custom metric of another object.
    Object,
    /// Something outside the clusters.
    External,
}

/// A resource that the Pods use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceMetricSource {
    /// The resource, such as `cpu`.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The value to keep it at.
    pub target: MetricTarget,
}

/// The value of a resource that the Pods use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceMetricStatus {
    /// The resource, such as `cpu`.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Its present value.
    pub current: MetricValue,
}

/// A resource that one container of the Pods uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerMetricSource {
    /// The resource, such as `cpu`.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The container's name.
    #[schemars(length(min = 1))]
    pub container: String,
    /// The value to keep it at.
    pub target: MetricTarget,
}

/// The value of a resource that one container of the Pods uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerMetricStatus {
    /// The resource, such as `cpu`.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The container's name.
    #[schemars(length(min = 1))]
    pub container: String,
    /// Its present value.
    pub current: MetricValue,
}

/// A custom metric of the Pods, or an external metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedMetricSource {
    /// The metric.
    pub metric: MetricIdentifier,
    /// The value to keep it at.
    pub target: MetricTarget,
}

/// The value of a custom metric of the Pods, or an external metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedMetricStatus {
    /// The metric.
    pub metric: MetricIdentifier,
    /// Its present value.
    pub current: MetricValue,
}

/// A custom metric of one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectMetricSource {
    /// The object.
    pub described_object: ObjectReference,
    /// The metric.
    pub metric: MetricIdentifier,
    /// The value to keep it at.
    pub target: MetricTarget,
}

/// The value of a custom metric of one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectMetricStatus {
    /// The object.
    pub described_object: ObjectReference,
    /// The metric.
    pub metric: MetricIdentifier,
    /// Its present value.
    pub current: MetricValue,
}

/// Names a custom or external metric.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MetricIdentifier {
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Which of its series count. By default all do.
    pub selector: Option<LabelSelector>,
}

/// The value to keep a metric at.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricTarget {
    /// Which one of the other fields counts.
    #[serde(rename = "type")]
    pub type_: TargetType,
    /// The whole value.
    pub value: Option<Quantity>,
    /// The value for each Pod.
    pub average_value: Option<Quantity>,
    /// The percentage of the Pods' requests.
    #[schemars(range(min = 1))]
    pub average_utilization: Option<i32>,
}

/// How a target is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetType {
    /// By `averageUtilization`.
    #[default]
    Utilization,
    /// By `value`.
    Value,
    /// By `averageValue`.
    AverageValue,
}

/// The present value of a metric.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricValue {
    /// The whole value.
    pub value: Option<Quantity>,
    /// The value for each Pod.
    pub average_value: Option<Quantity>,
    /// The percentage of the Pods' requests.
    pub average_utilization: Option<i32>,
}
