//! Which members' Pod networks overlap, so that a Service's endpoints in one mean nothing in the other.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{MetaExt, keys::annotation};
use flotilla_control::{Client, Query, Result};
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

#[derive(Deserialize)]
struct Node {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
struct NodeSpec {
    #[serde(default, rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

/// The other members whose nodes have a Pod range that overlaps one of `cluster`'s, each with that range.
pub async fn overlaps(hub: &Client, cluster: &str) -> Result<BTreeMap<String, IpNet>> {
    let nodes = hub.through_proxy("*").of::<k8s_openapi::api::core::v1::Node>();
    Ok(overlapping(&nodes.list(&Query::default()).await?, cluster))
}

fn overlapping(nodes: &[Node], cluster: &str) -> BTreeMap<String, IpNet> {
    let ranges = nodes.iter().flat_map(|node| {
        let owner = node.metadata.annotation(annotation::CACHED_FROM_CLUSTER).unwrap_or_default();
        node.spec
            .pod_cidrs
            .iter()
            .filter_map(move |range| Some((owner, range.parse::<IpNet>().ok()?)))
    });
    let (own, others): (BTreeSet<_>, BTreeSet<_>) =
        ranges.partition(|(owner, _)| *owner == cluster);
    let own = IpNet::aggregate(&own.into_iter().map(|(_, range)| range).collect());
    let is_shared =
        |range: &IpNet| own.iter().any(|own| own.contains(range) || range.contains(own));
    others
        .into_iter()
        .rev()
        .filter(|(_, range)| is_shared(range))
        .map(|(owner, range)| (owner.into(), range))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_range_overlaps_one_that_holds_it_or_that_it_holds() {
        let node = |(cluster, range): (&str, &str)| {
            let metadata = json!({"annotations": {annotation::CACHED_FROM_CLUSTER: cluster}});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"podCIDRs": [range]}}))
                .unwrap()
        };
        let nodes = [
            ("own", "10.1.0.0/24"),
            ("own", "fd00::/64"),
            ("wider", "10.0.0.0/8"),
            ("narrower", "10.1.0.128/25"),
            ("beside", "10.1.1.0/24"),
            ("six", "fd00::/64"),
            ("broken", "10.1"),
        ];
        assert_eq!(
            Vec::from_iter(overlapping(&nodes.map(node), "own").into_keys()),
            ["narrower", "six", "wider"]
        );
    }
}
