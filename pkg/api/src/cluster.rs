//! `cluster.karmada.io/v1alpha1`: the members of the federation.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    capacity::FreeCapacity,
    condition::{self, Condition},
    quantity::{Quantity, ResourceList},
    rules,
};

/// How to reach a member, and where it is.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "cluster.karmada.io", version = "v1alpha1", kind = "Cluster")]
#[kube(status = "ClusterStatus")]
#[kube(doc = "A member of the federation.", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.syncMode"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Zones", type_ = "string", json_path = ".spec.zones", priority = 1))]
#[kube(printcolumn(name = "Region", type_ = "string", json_path = ".spec.region", priority = 1))]
#[kube(printcolumn(
    name = "Provider",
    type_ = "string",
    json_path = ".spec.provider",
    priority = 1
))]
#[kube(printcolumn(
    name = "API-Endpoint",
    type_ = "string",
    json_path = ".spec.apiEndpoint",
    priority = 1
))]
#[kube(printcolumn(
    name = "Proxy-URL",
    type_ = "string",
    json_path = ".spec.proxyURL",
    priority = 1
))]
#[kube(printcolumn(
    name = "Cordon",
    type_ = "string",
    json_path = r#".spec.taints[?(@.key=="cluster.karmada.io/unschedulable")].effect"#
))]
#[schemars(extend("x-kubernetes-validations" = rules::cluster_spec()))]
pub struct ClusterSpec {
    /// What tells this member from all others: the UID of its kube-system Namespace.
    pub id: Option<String>,
    /// Which side opens the connection.
    pub sync_mode: SyncMode,
    /// The URL of the member's apiserver.
    pub api_endpoint: Option<String>,
    /// The Secret with the member's `token` and `caBundle`, and optionally `tlsServerName`,
    /// `linkTimeout`, `proxyUsername`, `proxyPassword`, `proxyCABundle` and `proxyHeader.NAME`.
    pub secret_ref: Option<SecretReference>,
    /// The Secret with the `token` of an account in the member that may impersonate users.
    pub impersonator_secret_ref: Option<SecretReference>,
    /// Accepts any certificate from the member, which lets an impostor take its token.
    #[serde(rename = "insecureSkipTLSVerification")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_tls_verification: bool,
    /// The http, https or socks5 proxy that carries all traffic to the member.
    #[serde(rename = "proxyURL")]
    pub proxy_url: Option<String>,
    /// Headers for the proxy's CONNECT request. Commas separate several values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub proxy_header: BTreeMap<String, String>,
    /// Who runs the cluster's machines.
    #[schemars(pattern(rules::LABEL_VALUE))]
    pub provider: Option<String>,
    /// The cluster's region.
    #[schemars(pattern(rules::LABEL_VALUE))]
    pub region: Option<String>,
    /// The older form of `zones`, into which it is moved.
    #[schemars(pattern(rules::LABEL_VALUE))]
    pub zone: Option<String>,
    /// The zones that the cluster spans.
    #[schemars(inner(pattern(rules::LABEL_VALUE)))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// Marks that keep new placements away unless their policy tolerates them.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The grades by which the status counts nodes, according to their free resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_models: Vec<ResourceModel>,
}

/// Which side opens the connection between hub and member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SyncMode {
    /// The hub calls the member's apiserver.
    #[default]
    Push,
    /// An agent in the member calls the hub.
    Pull,
}

/// Names a Secret in the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretReference {
    /// The Secret's namespace.
    #[schemars(pattern(rules::NAMESPACE))]
    pub namespace: String,
    /// The Secret's name.
    #[schemars(pattern(rules::OBJECT_NAME), length(max = 253))]
    pub name: String,
}

/// A mark that repels placements.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The name of the mark, shaped like a label key.
    #[schemars(pattern(rules::LABEL_KEY), length(max = 317))]
    pub key: String,
    /// A detail that tolerations can match, shaped like a label value.
    #[schemars(pattern(rules::LABEL_VALUE))]
    pub value: Option<String>,
    /// What happens to placements that do not tolerate it.
    pub effect: TaintEffect,
    /// When a NoExecute taint was set.
    pub time_added: Option<Time>,
}

/// What a taint does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// Nothing new is placed on the cluster.
    #[default]
    NoSchedule,
    /// As NoSchedule, and what the cluster has moves away if it can.
    NoExecute,
}

impl TaintEffect {
    /// The effect as the API spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// One grade of node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModel {
    /// The grade's number. Higher grades have more free resources.
    pub grade: u32,
    /// The free amount of each resource that puts a node in this grade.
    #[schemars(length(min = 1))]
    pub ranges: Vec<ResourceModelRange>,
}

/// An interval of one resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModelRange {
    /// The resource, such as cpu or memory.
    pub name: String,
    /// The lower bound, included.
    pub min: Quantity,
    /// The upper bound, excluded.
    pub max: Quantity,
}

/// What the member last reported.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The version of the member's apiserver.
    pub kubernetes_version: Option<String>,
    /// The APIs that the member serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub api_enablements: Vec<ApiEnablement>,
    /// Ready and CompleteAPIEnablements; Removed while it is being deleted; and any that others add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Set while the member is not Ready: when it last answered.
    pub last_heard_time: Option<Time>,
    /// Counts of the member's nodes.
    pub node_summary: Option<NodeSummary>,
    /// The member's capacity and its use.
    pub resource_summary: Option<ResourceSummary>,
    /// What is free for more Pods, node by node.
    pub free_capacity: Option<FreeCapacity>,
    /// Actions that another controller asks for on this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedy_actions: Vec<String>,
}

/// The resources served in one API version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiEnablement {
    /// The group and version, as in an apiVersion.
    pub group_version: String,
    /// The resources, without subresources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ApiResource>,
}

/// One served resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiResource {
    /// The plural name used in URLs.
    pub name: String,
    /// The kind of its objects.
    pub kind: String,
}

/// Counts of nodes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    /// All nodes.
    pub total_num: Option<i32>,
    /// Nodes that are Ready.
    pub ready_num: Option<i32>,
}

/// Capacity and its use, summed over a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSummary {
    /// What all nodes offer to Pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: ResourceList,
    /// What Pods without a node request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocating: ResourceList,
    /// What unfinished Pods on nodes request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocated: ResourceList,
    /// How many nodes fall in each of `spec.resourceModels`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allocatable_modelings: Vec<AllocatableModeling>,
}

/// The number of nodes in one grade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllocatableModeling {
    /// The grade.
    pub grade: u32,
    /// The number of nodes.
    pub count: u32,
}

impl Cluster {
    /// The namespaces that its owner lends, joined by commas. `None` if the hub may use all of it.
    pub fn lent_namespaces(&self) -> Option<&str> {
        crate::MetaExt::annotation(&self.metadata, crate::keys::annotation::NAMESPACES)
    }

    /// Whether the hub may place an object there, as far as its owner is concerned.
    pub fn accepts(&self, object: &crate::ObjectId) -> bool {
        let is_own = |name: &str| object.namespace.as_deref() == Some(name.trim());
        self.lent_namespaces().is_none_or(|names| names.split(',').any(is_own))
    }

    /// The Secrets that hold the credentials for the member, the main one first.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretReference> {
        self.spec.secret_ref.iter().chain(&self.spec.impersonator_secret_ref)
    }

    /// The Ready condition, once the member has been probed.
    pub fn ready_condition(&self) -> Option<&Condition> {
        condition::find(&self.status.as_ref()?.conditions, condition::READY)
    }

    /// Whether the Ready condition is True.
    pub fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(Condition::holds)
    }

    /// For a member that is not Ready, when it was last heard from, as nearly as is known.
    pub fn silent_since(&self) -> Option<&Time> {
        let ready = self.ready_condition().filter(|ready| !ready.holds())?;
        self.status.as_ref()?.last_heard_time.as_ref().or(Some(&ready.last_transition_time))
    }

    /// Whether an agent in the member does the syncing.
    pub fn is_pull(&self) -> bool {
        self.spec.sync_mode == SyncMode::Pull
    }

    /// Whether the Cluster is being deleted.
    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// What the member last had free, node by node.
    pub fn free_capacity(&self) -> Option<&FreeCapacity> {
        self.status.as_ref()?.free_capacity.as_ref()
    }

    /// The member's capacity and its use, summed.
    pub fn resource_summary(&self) -> Option<&ResourceSummary> {
        self.status.as_ref()?.resource_summary.as_ref()
    }

    /// The APIs that the member was last seen to serve.
    pub fn api_enablements(&self) -> &[ApiEnablement] {
        self.status.as_ref().map_or(&[], |status| &status.api_enablements)
    }

    /// Whether those include a kind, in this version.
    pub fn serves(&self, api_version: &str, kind: &str) -> bool {
        let apis = self.api_enablements().iter().filter(|api| api.group_version == api_version);
        apis.flat_map(|api| &api.resources).any(|resource| resource.kind == kind)
    }
}
