//! `networking.karmada.io/v1alpha1`: a Service whose endpoints cross clusters.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{condition::Condition, rules};

/// Which clusters have the Pods of the Service of the same name, and which have its clients.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "networking.karmada.io", version = "v1alpha1", namespaced)]
#[kube(kind = "MultiClusterService", status = "MultiClusterServiceStatus")]
#[kube(doc = "Lets clients in some clusters reach the Pods of a Service in others.")]
#[kube(shortname = "mcs", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Service",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="ServiceApplied")].status"#
))]
#[kube(printcolumn(
    name = "Endpoints",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="EndpointSliceDispatched")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[schemars(extend("x-kubernetes-validations" = rules::multi_cluster_service_spec()))]
pub struct MultiClusterServiceSpec {
    /// CrossCluster or LoadBalancer. It cannot be changed.
    #[schemars(length(min = 1, max = 1))]
    pub types: Vec<ExposureType>,
    /// The Service's ports that other clusters may use. Without this, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub ports: Vec<ExposurePort>,
    /// The clusters whose endpoints are shared. Without this, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provider_clusters: Vec<ClusterSelector>,
    /// The clusters that get those endpoints. Without this, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumer_clusters: Vec<ClusterSelector>,
    /// Deprecated. It counts in place of an empty providerClusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(rules::CLUSTER_NAME)))]
    pub service_provision_clusters: Vec<String>,
    /// Deprecated. It counts in place of an empty consumerClusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(rules::CLUSTER_NAME)))]
    pub service_consumption_clusters: Vec<String>,
    /// Deprecated. It counts if no other field names the consumers.
    pub range: Option<ExposureRange>,
}

/// How a Service is exposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExposureType {
    /// To clients in the fleet, under its own name.
    CrossCluster,
    /// Through a load balancer, which a controller of your own must create.
    LoadBalancer,
}

/// One of the Service's ports.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExposurePort {
    /// Its name, if that must match too.
    #[schemars(length(max = 63), pattern(rules::NAMESPACE))]
    pub name: Option<String>,
    /// Its number in the Service.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

/// One cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSelector {
    /// Its name.
    #[schemars(pattern(rules::CLUSTER_NAME))]
    pub name: String,
}

/// Clusters, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExposureRange {
    /// Their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(rules::CLUSTER_NAME)))]
    pub cluster_names: Vec<String>,
}

/// What the members have applied.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiClusterServiceStatus {
    /// ServiceApplied and EndpointSliceDispatched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// For the controller that creates a load balancer to write.
    pub load_balancer: Option<LoadBalancerStatus>,
}

/// Where a load balancer takes traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancerStatus {
    /// Its addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<LoadBalancerIngress>,
}

/// One address of a load balancer.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancerIngress {
    /// Its DNS name.
    pub hostname: Option<String>,
    /// Its IP address.
    pub ip: Option<String>,
    /// VIP or Proxy, as in a Service.
    pub ip_mode: Option<String>,
    /// Its ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortStatus>,
}

/// One port of a load balancer.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortStatus {
    /// Its number.
    pub port: i32,
    /// TCP, UDP or SCTP.
    pub protocol: String,
    /// Why it does not work, if it does not.
    pub error: Option<String>,
}

impl MultiClusterServiceSpec {
    /// Whether the hub carries its endpoints between clusters.
    pub fn is_cross_cluster(&self) -> bool {
        self.types.contains(&ExposureType::CrossCluster)
    }

    /// The names of the providers. Empty for all clusters.
    pub fn providers(&self) -> Vec<&str> {
        first_given(&self.provider_clusters, [&self.service_provision_clusters[..]])
    }

    /// The names of the consumers. Empty for all clusters.
    pub fn consumers(&self) -> Vec<&str> {
        let range = self.range.as_ref().map_or(&[][..], |range| &range.cluster_names);
        first_given(&self.consumer_clusters, [&self.service_consumption_clusters, range])
    }
}

fn first_given<'a, const N: usize>(
    current: &'a [ClusterSelector],
    deprecated: [&'a [String]; N],
) -> Vec<&'a str> {
    match deprecated.into_iter().find(|names| current.is_empty() && !names.is_empty()) {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => current.iter().map(|cluster| cluster.name.as_str()).collect(),
    }
}
