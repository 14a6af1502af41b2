//! A member's EndpointSlices, as far as they mean anything in another cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnNull, serde_as, skip_serializing_none};

/// The label by which an EndpointSlice names its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The label by which an EndpointSlice names its controller.
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
/// The value of [`MANAGED_BY`] on the slices of a MultiClusterService.
pub const DISPATCHED: &str = "endpointslice-dispatch-controller.karmada.io";
/// The value of [`MANAGED_BY`] on the slices of a ServiceExport.
pub const IMPORTED: &str = "endpointslice-controller.karmada.io";

/// How many slices of one Service a member may report.
pub const MAX_SLICES: usize = 200;

/// One EndpointSlice. It names no node or Pod, since another cluster could have one of that name.
#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CollectedSlice {
    /// Its name in the member.
    #[schemars(length(max = 253), pattern(crate::rules::OBJECT_NAME))]
    pub name: String,
    /// IPv4, IPv6 or FQDN.
    pub address_type: String,
    /// The ports that each endpoint has.
    #[serde_as(deserialize_as = "DefaultOnNull")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<EndpointPort>")]
    pub ports: Vec<EndpointPort>,
    /// The endpoints.
    #[serde_as(deserialize_as = "DefaultOnNull")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Endpoint>")]
    pub endpoints: Vec<Endpoint>,
}

/// One port of a slice's endpoints.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointPort {
    /// The name of the Service's port.
    pub name: Option<String>,
    /// Its number in the Pods.
    pub port: Option<i32>,
    /// TCP, UDP or SCTP.
    pub protocol: Option<String>,
    /// The protocol above that.
    pub app_protocol: Option<String>,
}

/// One backend.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// Its addresses.
    pub addresses: Vec<String>,
    /// Whether it takes traffic.
    #[serde(default)]
    pub conditions: EndpointConditions,
    /// Its name under a headless Service.
    pub hostname: Option<String>,
    /// Its zone.
    pub zone: Option<String>,
}

/// The state of one backend.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndpointConditions {
    /// Whether it takes new connections.
    pub ready: Option<bool>,
    /// Whether it still answers, even if it is terminating.
    pub serving: Option<bool>,
    /// Whether its Pod is being deleted.
    pub terminating: Option<bool>,
}
