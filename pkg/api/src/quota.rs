//! `policy.karmada.io/v1alpha1`: how much one namespace may request across the fleet.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{quantity::ResourceList, rules};

/// The resource that counts replicas.
pub const PODS: &str = "pods";

/// The limits of one namespace, in all and in single clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "policy.karmada.io", version = "v1alpha1", kind = "FederatedResourceQuota")]
#[kube(doc = "Limits what the workloads of its namespace request, across all clusters.")]
#[kube(namespaced, plural = "federatedresourcequotas", category = "karmada-io")]
#[kube(printcolumn(name = "OVERALL", type_ = "string", json_path = ".status.overall"))]
#[kube(printcolumn(name = "OVERALL_USED", type_ = "string", json_path = ".status.overallUsed"))]
#[kube(status = "QuotaStatus", derive = "PartialEq", derive = "Default")]
pub struct QuotaSpec {
    /// The most that the namespace's workloads may request in all clusters together.
    pub overall: ResourceList,
    /// ResourceQuotas to put into members. A cluster that is not listed gets none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub static_assignments: Vec<StaticAssignment>,
}

/// One member's ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticAssignment {
    /// The cluster, which need not have joined yet.
    #[schemars(regex(pattern = rules::CLUSTER_NAME))]
    pub cluster_name: String,
    /// The ResourceQuota's limits.
    pub hard: ResourceList,
}

/// What the namespace uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The limits in force.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub overall: ResourceList,
    /// What the namespace's workloads request of them. A resource that nothing requests is absent.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub overall_used: ResourceList,
    /// The keys of `overall` that the hub cannot count. Only static assignments enforce them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// The members' ResourceQuotas, sorted by cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregated_status: Vec<ClusterQuotaStatus>,
}

/// The status of one member's ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQuotaStatus {
    /// The cluster.
    pub cluster_name: String,
    /// The limits that the member enforces.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub hard: ResourceList,
    /// What the member has counted.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub used: ResourceList,
}

/// The Pods' resource that a key of `overall` limits. `None` if the hub cannot count it.
pub fn counted_resource(key: &str) -> Option<&str> {
    let name = key.strip_prefix("requests.").unwrap_or(key);
    let is_extended = name.split_once('/').is_some_and(|(domain, _)| {
        domain != "count" && !domain.starts_with("limits.") && !domain.ends_with(".k8s.io")
    });
    let is_standard = ["cpu", "memory", "ephemeral-storage", PODS].contains(&name);
    (is_standard || is_extended || name.starts_with("hugepages-")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_and_pods_are_counted_and_nothing_else_is() {
        for (key, expected) in [
            ("cpu", Some("cpu")),
            ("requests.memory", Some("memory")),
            ("pods", Some("pods")),
            ("requests.nvidia.com/gpu", Some("nvidia.com/gpu")),
            ("hugepages-2Mi", Some("hugepages-2Mi")),
            ("limits.cpu", None),
            ("requests.storage", None),
            ("secrets", None),
            ("count/deployments.apps", None),
            ("gold.storageclass.storage.k8s.io/requests.storage", None),
        ] {
            assert_eq!(counted_resource(key), expected, "{key}");
        }
    }
}
