//! `networking.karmada.io/v1alpha1`: routes from outside the fleet, for an ingress controller that watches the hub.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{rules, service::LoadBalancerStatus};

/// The same as an Ingress's spec.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "networking.karmada.io", version = "v1alpha1", namespaced)]
#[kube(kind = "MultiClusterIngress", status = "MultiClusterIngressStatus")]
#[kube(doc = "An Ingress whose backends are in several clusters. The hub validates and stores it.")]
#[kube(shortname = "mci", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[schemars(extend("x-kubernetes-validations" = rules::ingress_spec()))]
pub struct MultiClusterIngressSpec {
    /// Where requests go that no rule matches.
    pub default_backend: Option<IngressBackend>,
    /// The class of the controller that is to serve it.
    #[schemars(length(max = 253), pattern(rules::OBJECT_NAME))]
    pub ingress_class_name: Option<String>,
    /// The routes, by host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub rules: Vec<IngressRule>,
    /// The certificates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tls: Vec<IngressTls>,
}

/// The routes of one host.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::ingress_rule()))]
pub struct IngressRule {
    /// A DNS name, which may start with `*.`. Without it, every host.
    #[schemars(length(max = 253), pattern(rules::HOST))]
    pub host: Option<String>,
    /// Its paths.
    pub http: Option<IngressPaths>,
}

/// The paths of one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IngressPaths {
    /// Each path with its backend.
    #[schemars(length(min = 1, max = 200))]
    pub paths: Vec<IngressPath>,
}

/// One route.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::ingress_path()))]
pub struct IngressPath {
    /// What a request's path is compared with.
    #[schemars(length(max = 2048), pattern("^(/.*)?$"))]
    pub path: Option<String>,
    /// How it is compared.
    pub path_type: PathType,
    /// Where those requests go.
    pub backend: IngressBackend,
}

/// How a request's path is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PathType {
    /// As a whole.
    Exact,
    /// By its first segments.
    #[default]
    Prefix,
    /// As the controller likes.
    ImplementationSpecific,
}

/// A Service or another object.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::one_of("service", "resource")))]
pub struct IngressBackend {
    /// A Service in the same namespace.
    pub service: Option<ServiceBackend>,
    /// Another object in the same namespace.
    pub resource: Option<ResourceBackend>,
}

/// One port of a Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceBackend {
    /// The Service's name.
    #[schemars(pattern(rules::SERVICE_NAME))]
    pub name: String,
    /// The port.
    pub port: BackendPort,
}

/// A port, by name or by number.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::one_of("name", "number")))]
pub struct BackendPort {
    /// Its name.
    #[schemars(length(max = 15), pattern(rules::NAMESPACE))]
    pub name: Option<String>,
    /// Its number.
    #[schemars(range(min = 1, max = 65535))]
    pub number: Option<i32>,
}

/// An object of any kind.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceBackend {
    /// Its API group, absent for the core group.
    pub api_group: Option<String>,
    /// Its kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// One certificate.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressTls {
    /// The hosts that it is for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(rules::HOST)))]
    pub hosts: Vec<String>,
    /// The Secret that holds it.
    #[schemars(length(max = 253), pattern(rules::OBJECT_NAME))]
    pub secret_name: Option<String>,
}

/// For the ingress controller to write.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiClusterIngressStatus {
    /// Where it takes traffic.
    pub load_balancer: Option<LoadBalancerStatus>,
    /// The clusters of each backend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_locations: Vec<ServiceLocation>,
    /// The clusters that are to get no traffic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traffic_block_clusters: Vec<String>,
}

/// The clusters of one backend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceLocation {
    /// The Service's name.
    pub name: String,
    /// The clusters that have it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
}
