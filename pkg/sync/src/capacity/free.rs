//! What is free on each node, in a form that stays small for a large cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use flotilla_api::{
    capacity::{ContainerResources, FreeCapacity, FreeNodes, HOST_LABEL, NodePool},
    quantity::{Quantity, ResourceList},
};
use flotilla_interpreter::{
    json::{items, text},
    pod,
};
use flotilla_scheduler::capacity::{has_room, subtract};
use serde::Deserialize;
use serde_json::Value;

use super::{Node, Pod, or_default};

/// With more nodes than this, they lose their names and their amounts are rounded down.
const MAX_NAMED_NODES: usize = 100;
/// A label with more values than this would give nearly each node a pool of its own.
const MAX_LABEL_VALUES: usize = 32;

#[derive(PartialEq)]
pub struct Quota {
    /// Its keys in [`FreeCapacity::quotas`].
    scopes: Vec<String>,
    /// By the names that Pods request, and by `limits.NAME`.
    left: ResourceList,
}

impl Quota {
    pub fn decode(quota: Value) -> serde_json::Result<Self> {
        let (spec, used) = (&quota["spec"], or_default::<ResourceList>(&quota["status"]["used"])?);
        let mut left = ResourceList::new();
        for (name, hard) in or_default::<ResourceList>(&spec["hard"])? {
            let resource = match name.as_str() {
                "pods" | "count/pods" => "pods",
                "cpu" | "memory" | "ephemeral-storage" => &name,
                limit if limit.starts_with("limits.") => limit,
                "requests.storage" => continue,
                other => other.strip_prefix("requests.").unwrap_or_default(),
            };
            if !resource.is_empty() {
                lower(&mut left, resource, hard - used.get(&name).copied().unwrap_or_default());
            }
        }
        let namespace = String::deserialize(&quota["metadata"]["namespace"])?;
        let scopes =
            match (items(&spec["scopes"]), items(&spec["scopeSelector"]["matchExpressions"])) {
                ([], []) => vec![namespace],
                ([], [only])
                    if only["scopeName"] == "PriorityClass" && only["operator"] == "In" =>
                {
                    items(&only["values"])
                        .iter()
                        .map(|class| format!("{namespace}/{}", text(class)))
                        .collect()
                }
                // The hub cannot tell which Pods it applies to, and counting it would wrongly reject the others.
                _ => Vec::new(),
            };
        Ok(Self { scopes, left })
    }
}

#[derive(PartialEq)]
pub struct LimitRange {
    namespace: String,
    defaults: ContainerResources,
}

impl LimitRange {
    pub fn decode(range: Value) -> serde_json::Result<Self> {
        let mut defaults = ContainerResources::default();
        let items = range["spec"]["limits"].as_array().into_iter().flatten();
        for item in items.filter(|item| item["type"] == "Container") {
            defaults.requests.extend(or_default::<ResourceList>(&item["defaultRequest"])?);
            defaults.limits.extend(or_default::<ResourceList>(&item["default"])?);
        }
        Ok(Self { namespace: String::deserialize(&range["metadata"]["namespace"])?, defaults })
    }
}

/// Kubernetes does not say which of two defaults wins, so the larger one counts.
pub fn container_defaults(ranges: &[Arc<LimitRange>]) -> BTreeMap<String, ContainerResources> {
    let mut by_namespace = BTreeMap::<String, ContainerResources>::new();
    for range in ranges.iter().filter(|range| range.defaults != ContainerResources::default()) {
        let known = by_namespace.entry(range.namespace.clone()).or_default();
        pod::raise(&mut known.requests, &range.defaults.requests);
        pod::raise(&mut known.limits, &range.defaults.limits);
    }
    by_namespace
}

fn lower(list: &mut ResourceList, name: &str, amount: Quantity) {
    let amount = amount.max(Quantity::default());
    list.entry(name.into()).and_modify(|old| *old = amount.min(*old)).or_insert(amount);
}

pub fn capacity(nodes: &[Arc<Node>], pods: &[Pod], quotas: &[Arc<Quota>]) -> FreeCapacity {
    let open: Vec<_> = nodes.iter().filter(|node| node.is_ready && !node.is_cordoned).collect();
    let is_large = open.len() > MAX_NAMED_NODES;
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in open.iter().flat_map(|node| &node.labels) {
        values.entry(key).or_default().insert(value);
    }
    values.retain(|key, values| match *key {
        HOST_LABEL => is_large,
        _ => values.len() > MAX_LABEL_VALUES,
    });

    let mut pools = Vec::<NodePool>::new();
    for (node, mut free) in open.iter().zip(free_on(&open, pods)) {
        let mut labels = node.labels.clone();
        let host = labels.remove(HOST_LABEL).filter(|_| !is_large);
        labels.retain(|key, _| !values.contains_key(key.as_str()));
        if is_large {
            free.values_mut().for_each(|amount| *amount = rounded_down(*amount));
        }
        free.retain(|_, amount| *amount > Quantity::default());
        let known =
            pools.iter().position(|pool| pool.labels == labels && pool.taints == node.taints);
        let index = known.unwrap_or_else(|| {
            pools.push(NodePool { labels, taints: node.taints.clone(), nodes: Vec::new() });
            pools.len() - 1
        });
        let pool = &mut pools[index].nodes;
        match pool.iter_mut().find(|alike| alike.host == host && alike.free == free) {
            Some(alike) => alike.count += 1,
            None => pool.push(FreeNodes { host, count: 1, free }),
        }
    }

    let mut left = BTreeMap::<String, ResourceList>::new();
    for quota in quotas {
        for scope in &quota.scopes {
            for (name, amount) in &quota.left {
                lower(left.entry(scope.clone()).or_default(), name, *amount);
            }
        }
    }
    let omitted_labels = values.into_keys().map(Into::into).collect();
    FreeCapacity { pools, omitted_labels, quotas: left, ..FreeCapacity::default() }
}

/// A Pod that has no node yet counts against the first that has room for it.
fn free_on(nodes: &[&Arc<Node>], pods: &[Pod]) -> Vec<ResourceList> {
    let mut free: Vec<_> = nodes.iter().map(|node| node.allocatable.clone()).collect();
    let index: HashMap<_, _> = nodes.iter().map(|node| &node.name).zip(0..).collect();
    for pod in pods {
        if let Some(&index) = pod.node.as_deref().and_then(|node| index.get(node)) {
            subtract(&mut free[index], &pod.requests, 1);
        }
    }
    // Any fixed order would do. Without one, the status would change at each restart.
    let mut pending = Vec::from_iter(pods.iter().filter(|pod| pod.node.is_none()));
    pending.sort_by_key(|pod| &pod.requests);
    for pod in pending {
        if let Some(room) = free.iter_mut().find(|room| has_room(room, &pod.requests)) {
            subtract(room, &pod.requests, 1);
        }
    }
    free
}

/// Keeps the three highest bits of the whole units or, below eight, quarters of a unit.
fn rounded_down(amount: Quantity) -> Quantity {
    let millis = amount.millis().max(0);
    let step = match (millis / 1000).checked_ilog2() {
        Some(bits) if bits >= 3 => 1000 << (bits - 2),
        _ => 250,
    };
    Quantity::from_millis(millis - millis % step)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list(amounts: Value) -> ResourceList {
        serde_json::from_value(amounts).unwrap()
    }

    fn node(name: &str, cpu: &str) -> Node {
        let labels = [(HOST_LABEL, name), ("rack", name), ("os", "linux")];
        Node {
            name: name.into(),
            is_ready: true,
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            allocatable: list(json!({"cpu": cpu})),
            ..Node::default()
        }
    }

    #[test]
    fn pods_take_from_their_node_and_pending_ones_from_the_first_with_room() {
        let nodes = [
            node("a", "2"),
            node("b", "4"),
            Node { is_cordoned: true, ..node("c", "8") },
            Node { is_ready: false, ..node("d", "8") },
        ];
        let pod = |node: Option<&str>, cpu: &str| {
            Pod::new(node.map(Into::into), list(json!({"cpu": cpu})))
        };
        let pods = [pod(None, "1500m"), pod(Some("a"), "1"), pod(None, "7")];
        let free = capacity(&nodes.map(Arc::new), &pods, &[]);
        let nodes: Vec<_> = free.pools.iter().flat_map(|pool| &pool.nodes).collect();
        let left = |host, cpu| json!({"host": host, "count": 1, "free": {"cpu": cpu}});
        assert_eq!(json!(nodes), json!([left("a", "1"), left("b", "2500m")]));
    }

    #[test]
    fn a_large_cluster_merges_nodes_and_never_overstates_them() {
        let nodes =
            (0..1000).map(|n| Arc::new(node(&format!("n{n}"), &format!("{}m", 16_000 + n))));
        let free = capacity(&nodes.collect::<Vec<_>>(), &[], &[]);
        let pool =
            json!({"labels": {"os": "linux"}, "nodes": [{"count": 1000, "free": {"cpu": "16"}}]});
        assert_eq!(json!(free), json!({"pools": [pool], "omittedLabels": [HOST_LABEL, "rack"]}));
    }

    #[test]
    fn the_tightest_quota_counts_in_each_scope_that_is_known() {
        let hard = json!({"requests.cpu": "4", "limits.cpu": "1", "pods": "9"});
        let class = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["batch"]});
        let quotas = [
            (json!({"hard": hard}), json!({"requests.cpu": "1"})),
            (json!({"hard": {"cpu": "5", "count/pods": "2"}}), json!({"count/pods": "3"})),
            (json!({"hard": {"cpu": "1"}, "scopes": ["Terminating"]}), json!({})),
            (
                json!({"hard": {"cpu": "2"}, "scopeSelector": {"matchExpressions": [class]}}),
                json!({}),
            ),
        ];
        let quotas = quotas.map(|(spec, used)| {
            let quota =
                json!({"metadata": {"namespace": "shop"}, "spec": spec, "status": {"used": used}});
            Arc::new(Quota::decode(quota).unwrap())
        });
        let expected = json!({"shop": {"cpu": "3", "limits.cpu": "1", "pods": "0"}, "shop/batch": {"cpu": "2"}});
        assert_eq!(json!(capacity(&[], &[], &quotas).quotas), expected);
    }

    #[test]
    fn limit_ranges_give_containers_their_defaults() {
        let ranges = [
            json!([{"type": "Container", "defaultRequest": {"cpu": "1"}, "default": {"cpu": "2"}}]),
            json!([{"type": "Container", "default": {"cpu": "3"}}, {"type": "Pod", "max": {"cpu": "9"}}]),
        ];
        let ranges = ranges.map(|limits| {
            let range = json!({"metadata": {"namespace": "shop"}, "spec": {"limits": limits}});
            Arc::new(LimitRange::decode(range).unwrap())
        });
        let expected = json!({"shop": {"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}});
        assert_eq!(json!(container_defaults(&ranges)), expected);
    }
}
