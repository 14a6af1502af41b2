//! `search.karmada.io/v1alpha1`: which of the members' objects the search API and the global proxy serve.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{cluster::SecretReference, condition::Condition, placement::ClusterAffinity, rules};

/// Followed by a resource's path: the objects that registries select, from the hub's cache.
pub const CACHE_PATH: &str = "/apis/search.karmada.io/v1alpha1/search/cache";
/// Where the gateway answers a [`TextQuery`] with [`Matches`].
pub const TEXT_PATH: &str = "/apis/search.karmada.io/v1alpha1/search/text";
/// Followed by any name and `/proxy`: the global proxy.
pub const PROXYING_PATH: &str = "/apis/search.karmada.io/v1alpha1/proxying/";

/// Some kinds in some clusters.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "search.karmada.io", version = "v1alpha1", kind = "ResourceRegistry")]
#[kube(plural = "resourceregistries", status = "ResourceRegistryStatus")]
#[kube(doc = "Selects the members' objects that the search API and the global proxy serve.")]
#[kube(category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct ResourceRegistrySpec {
    /// The clusters. An empty one matches all.
    pub target_cluster: ClusterAffinity,
    /// The kinds.
    pub resource_selectors: Vec<KindSelector>,
    /// Where else to keep a copy of those objects.
    pub backend_store: Option<BackendStore>,
}

/// One kind in one API version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindSelector {
    /// Its apiVersion.
    #[schemars(pattern("^([-a-z0-9.]+/)?[-a-z0-9]+$"))]
    pub api_version: String,
    /// Its kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The only namespace to serve. Without it, all.
    #[schemars(pattern("^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$"))]
    pub namespace: Option<String>,
}

/// A store outside the hub.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStore {
    /// An OpenSearch cluster.
    pub open_search: Option<OpenSearch>,
}

/// How to reach OpenSearch.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::open_search()))]
pub struct OpenSearch {
    /// Its URLs, which are tried in order.
    #[schemars(length(min = 1, max = 32), inner(length(max = 2048)))]
    pub addresses: Vec<String>,
    /// A Secret with the keys `username` and `password`, and optionally `caBundle`.
    pub secret_ref: Option<SecretReference>,
}

/// Whether what it selects can be served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRegistryStatus {
    /// Ready and, with a backendStore, Exported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The parameters of a search by text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextQuery {
    /// A part of a name, an image, or a label written as `key=value`, in either case.
    pub text: String,
    /// Resources joined by commas, each like `pods` or `deployments.apps`. Empty for the usual ones.
    pub resources: String,
    /// Empty for all.
    pub namespace: String,
    /// Names joined by commas. Empty for all.
    pub clusters: String,
    /// The most matches to return, or 0 for 500.
    pub limit: usize,
}

/// What a search by text found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matches {
    /// The first matches, by cluster, kind, namespace and name.
    pub items: Vec<Match>,
    /// How many there are in all.
    pub total: usize,
}

/// One object that has the text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    /// The member that has it.
    pub cluster: String,
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, or the empty string.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// `name`, `label` or `image`.
    pub field: String,
    /// That field's value.
    pub value: String,
}
