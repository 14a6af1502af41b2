//! What a member's nodes offer and its Pods take.

mod free;
mod growth;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use flotilla_api::{
    capacity::FreeCapacity,
    cluster::{
        AllocatableModeling, NodeSummary, ResourceModel, ResourceSummary, Taint, TaintEffect,
    },
    quantity::{Quantity, ResourceList},
};
use flotilla_control::{Change, Client, Interner, Query, Store, TallyStore};
use flotilla_interpreter::pod;
use k8s_openapi::api::core::v1;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Notify;

use self::{
    free::{LimitRange, Quota},
    growth::AutoscalerStatus,
};
use crate::unschedulable::UnschedulablePod;

/// The field selector for Pods that have not ended.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Default, PartialEq)]
struct Node {
    name: String,
    is_ready: bool,
    is_cordoned: bool,
    labels: BTreeMap<String, String>,
    /// Only the NoSchedule and NoExecute taints.
    taints: Vec<Taint>,
    allocatable: ResourceList,
}

/// The fields are interned, since many Pods share a node and a size.
#[derive(Clone, PartialEq)]
struct Pod {
    node: Option<Arc<String>>,
    /// Including its one `pods` slot.
    requests: Arc<ResourceList>,
    unschedulable: Option<Arc<UnschedulablePod>>,
}

impl Pod {
    fn new(node: Option<String>, requests: ResourceList) -> Self {
        static NODES: LazyLock<Interner<String>> = LazyLock::new(Interner::default);
        static SIZES: LazyLock<Interner<ResourceList>> = LazyLock::new(Interner::default);
        Self {
            node: node.map(|name| NODES.share(name)),
            requests: SIZES.share(requests),
            unschedulable: None,
        }
    }
}

pub struct Capacity {
    nodes: Store<Node>,
    pods: TallyStore<Pod>,
    quotas: Store<Quota>,
    limit_ranges: Store<LimitRange>,
    autoscaler: Store<AutoscalerStatus>,
    limits_changed: Arc<Notify>,
    /// How often anything but a Pod has changed.
    changes: Arc<AtomicU64>,
}

impl Capacity {
    pub fn new(client: &Client) -> Self {
        let unfinished = Query { fields: UNFINISHED.into(), ..Query::default() };
        let capacity = Self {
            nodes: Store::new(client.of::<v1::Node>(), Query::default(), decode_node),
            pods: TallyStore::new(client.of::<v1::Pod>(), unfinished, decode_pod),
            quotas: Store::new(client.of::<v1::ResourceQuota>(), Query::default(), Quota::decode),
            limit_ranges: Store::new(
                client.of::<v1::LimitRange>(),
                Query::default(),
                LimitRange::decode,
            ),
            autoscaler: AutoscalerStatus::store(client),
            limits_changed: Arc::default(),
            changes: Arc::default(),
        };
        capacity.nodes.on_change(capacity.listener());
        capacity.quotas.on_change(capacity.listener());
        capacity.limit_ranges.on_change(capacity.listener());
        capacity.autoscaler.on_change(capacity.listener());
        capacity
    }

    fn listener<T: PartialEq>(&self) -> impl Fn(&Change<T>) + use<T> {
        let (limits_changed, changes) = (self.limits_changed.clone(), self.changes.clone());
        move |change| {
            if change.old != change.new {
                changes.fetch_add(1, Ordering::SeqCst);
                if !change.is_replay {
                    limits_changed.notify_one()
                }
            }
        }
    }

    /// Rises whenever [`summary`](Self::summary) or [`free`](Self::free) may have changed.
    pub fn revision(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
            + self.pods.revision()
            + u64::from(self.nodes.is_synced())
    }

    /// Waits until anything but a Pod changes. Pods come and go too often to report each time.
    pub async fn limits_changed(&self) {
        self.limits_changed.notified().await;
    }

    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.nodes.run() => never,
            never = self.pods.run() => never,
            never = self.quotas.run() => never,
            never = self.limit_ranges.run() => never,
            never = self.autoscaler.run() => never,
        }
    }

    /// Waits until each kind has been listed, or could not be.
    pub async fn listed(&self) {
        let _ = (
            self.nodes.try_synced().await,
            self.pods.try_synced().await,
            self.quotas.try_synced().await,
            self.limit_ranges.try_synced().await,
            self.autoscaler.try_synced().await,
        );
    }

    pub fn summary(&self, models: &[ResourceModel]) -> Option<(NodeSummary, ResourceSummary)> {
        (self.nodes.is_synced() && self.pods.is_synced())
            .then(|| summarize(&self.nodes.all(), &self.pods.all(), models))
    }

    pub fn unschedulable_pods(&self) -> Vec<Arc<UnschedulablePod>> {
        self.pods.filter_map(|pod| pod.unschedulable.clone())
    }

    pub fn free(&self) -> FreeCapacity {
        let nodes = self.nodes.all();
        FreeCapacity {
            container_defaults: free::container_defaults(&self.limit_ranges.all()),
            can_grow: self.autoscaler.all().iter().any(|status| status.can_grow)
                || nodes.iter().any(|node| growth::is_from_karpenter(node)),
            ..free::capacity(&nodes, &self.pods.all(), &self.quotas.all())
        }
    }
}

/// Decodes a field that may be absent.
pub fn or_default<T: DeserializeOwned + Default>(field: &Value) -> serde_json::Result<T> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

fn decode_node(node: Value) -> serde_json::Result<Node> {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let mut taints: Vec<Taint> = or_default(&node["spec"]["taints"])?;
    taints.retain(|taint| matches!(taint.effect, TaintEffect::NoSchedule | TaintEffect::NoExecute));
    taints.iter_mut().for_each(|taint| taint.time_added = None);
    Ok(Node {
        is_cordoned: node["spec"]["unschedulable"] == true,
        labels: or_default(&node["metadata"]["labels"])?,
        taints,
        name: String::deserialize(&node["metadata"]["name"])?,
        is_ready: conditions
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
        allocatable: or_default(&node["status"]["allocatable"])?,
    })
}

fn decode_pod(pod: Value) -> serde_json::Result<Pod> {
    let mut requests = pod::requests(&pod["spec"]);
    requests.retain(|_, amount| *amount != Quantity::default());
    requests.insert("pods".into(), Quantity::units(1));
    let unschedulable = UnschedulablePod::of(&pod).map(Arc::new);
    Ok(Pod { unschedulable, ..Pod::new(Option::deserialize(&pod["spec"]["nodeName"])?, requests) })
}

fn summarize(
    nodes: &[Arc<Node>],
    pods: &[Pod],
    models: &[ResourceModel],
) -> (NodeSummary, ResourceSummary) {
    let mut summary = ResourceSummary::default();
    let mut taken = HashMap::<&str, ResourceList>::new();
    for pod in pods {
        match &pod.node {
            Some(node) => {
                pod::add(&mut summary.allocated, &pod.requests);
                pod::add(taken.entry(node).or_default(), &pod.requests);
            }
            None => pod::add(&mut summary.allocating, &pod.requests),
        }
    }
    summary.allocatable_modelings =
        models.iter().map(|model| AllocatableModeling { grade: model.grade, count: 0 }).collect();
    for node in nodes {
        pod::add(&mut summary.allocatable, &node.allocatable);
        let taken = taken.remove(node.name.as_str()).unwrap_or_default();
        let amount = |list: &ResourceList, name: &str| list.get(name).copied().unwrap_or_default();
        let free = |name: &str| amount(&node.allocatable, name) - amount(&taken, name);
        // Models are sorted by grade, and a node's scarcest resource decides its grade.
        let grade = models
            .iter()
            .rposition(|model| model.ranges.iter().all(|range| free(&range.name) >= range.min));
        if let Some(index) = grade.filter(|_| free("pods") > Quantity::default()) {
            summary.allocatable_modelings[index].count += 1;
        }
    }
    let count = |number: usize| i32::try_from(number).ok().filter(|number| *number > 0);
    let ready = nodes.iter().filter(|node| node.is_ready).count();
    (NodeSummary { total_num: count(nodes.len()), ready_num: count(ready) }, summary)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn pods_are_charged_to_their_nodes() {
        let node = |name: &str, ready: &str, pods: &str| {
            let status = json!({"allocatable": {"cpu": "4", "pods": pods}, "conditions": [{"type": "Ready", "status": ready}]});
            Arc::new(decode_node(json!({"metadata": {"name": name}, "status": status})).unwrap())
        };
        let pod = |node: Option<&str>| {
            let spec = json!({"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "3"}}}]});
            decode_pod(json!({"spec": spec})).unwrap()
        };
        let model = |grade, min, max| json!({"grade": grade, "ranges": [{"name": "cpu", "min": min, "max": max}]});
        let models: Vec<_> = from_value(json!([model(0, 0, 2), model(1, 2, 99)])).unwrap();
        let nodes =
            [node("full", "True", "1"), node("busy", "True", "9"), node("idle", "False", "9")];
        let (counts, summary) =
            summarize(&nodes, &[pod(Some("full")), pod(Some("busy")), pod(None)], &models);
        assert_eq!((counts.total_num, counts.ready_num), (Some(3), Some(2)));
        let expected = json!({
            "allocatable": {"cpu": "12", "pods": "19"},
            "allocated": {"cpu": "6", "pods": "2"},
            "allocating": {"cpu": "3", "pods": "1"},
            "allocatableModelings": [{"grade": 0, "count": 1}, {"grade": 1, "count": 1}],
        });
        assert_eq!(to_value(summary).unwrap(), expected);
    }
}
