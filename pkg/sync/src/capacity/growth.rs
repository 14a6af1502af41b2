//! Whether a member adds nodes when Pods do not fit.

use flotilla_control::{Client, Query, Store};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::Node;

/// On each node that Karpenter made, as in EKS Auto Mode.
const KARPENTER_POOL: &str = "karpenter.sh/nodepool";

/// What the Cluster Autoscaler says of itself, also in GKE and AKS.
#[derive(PartialEq)]
pub struct AutoscalerStatus {
    pub can_grow: bool,
}

impl AutoscalerStatus {
    pub fn store(client: &Client) -> Store<Self> {
        let query = Query::named("kube-system", "cluster-autoscaler-status");
        Store::new(client.of::<ConfigMap>(), query, Self::decode)
    }

    /// The status is YAML since version 1.30, and free text before. In both, each node group
    /// gives its `cloudProviderTarget` and then its `maxSize`.
    fn decode(config_map: Value) -> serde_json::Result<Self> {
        let status = config_map["data"]["status"].as_str().unwrap_or_default();
        let has_headroom = |group: &str| {
            let (_, maximum) = group.split_once("maxSize")?;
            Some(leading_number(group)? < leading_number(maximum)?)
        };
        let mut groups = status.split("cloudProviderTarget").skip(1);
        Ok(Self { can_grow: groups.any(|group| has_headroom(group) == Some(true)) })
    }
}

fn leading_number(text: &str) -> Option<u32> {
    let text = text.trim_start_matches([':', '=', ' ']);
    text.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

pub(super) fn is_from_karpenter(node: &Node) -> bool {
    node.labels.contains_key(KARPENTER_POOL)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_can_grow_while_some_node_group_is_below_its_maximum() {
        let full = "    cloudProviderTarget: 10\n    minSize: 1\n    maxSize: 10\n";
        for (status, expected) in [
            (full.to_owned(), false),
            (format!("{full}    cloudProviderTarget: 9\n    minSize: 0\n    maxSize: 10\n"), true),
            ("Healthy (ready=1 cloudProviderTarget=1 (minSize=1, maxSize=3))".into(), true),
            ("Healthy (ready=3 cloudProviderTarget=3 (minSize=1, maxSize=3))".into(), false),
            ("autoscalerStatus: Initializing".into(), false),
        ] {
            let decoded = AutoscalerStatus::decode(json!({"data": {"status": status}})).unwrap();
            assert_eq!(decoded.can_grow, expected, "{status}");
        }
    }
}
