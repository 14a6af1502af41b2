//! How many replicas fit in a cluster, node by node.

use std::{borrow::Cow, collections::BTreeMap};

use flotilla_api::{
    Cluster,
    binding::{BindingSpec, NodeClaim, ReplicaRequirements},
    capacity::NodePool,
    quantity::{Quantity, ResourceList},
};

use crate::nodes;

const PODS: &str = "pods";

/// Some Pods of one shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// Of one Pod, with its slot.
    request: ResourceList,
    claim: NodeClaim,
    pods: i64,
}

impl Need {
    /// What one replica needs or, for a workload with components, all of it.
    pub fn of(spec: &BindingSpec) -> Vec<Self> {
        if spec.components.is_empty() {
            return vec![Self::new(&spec.replica_requirements, 1)];
        }
        let parts = spec.components.iter().filter(|part| part.replicas > 0);
        parts.map(|part| Self::new(&part.replica_requirements, part.replicas)).collect()
    }

    fn new(requirements: &Option<ReplicaRequirements>, pods: i32) -> Self {
        let ReplicaRequirements { node_claim, resource_request: mut request, .. } =
            requirements.clone().unwrap_or_default();
        request.retain(|_, amount| amount.millis() > 0);
        request.insert(PODS.into(), Quantity::units(1));
        Self { request, claim: node_claim.unwrap_or_default(), pods: pods.into() }
    }
}

/// How many Pods with this request fit in `free`. A resource that it does not list counts as
/// `unlisted`.
fn times(free: &ResourceList, request: &ResourceList, unlisted: i64) -> i64 {
    let each = request.iter().filter(|(_, amount)| amount.millis() > 0).map(|(name, amount)| {
        let count = free.get(name).map(|free| free.millis().max(0) / amount.millis());
        count.map_or(unlisted, |count| count.min(i32::MAX.into()) as i64)
    });
    each.min().unwrap_or(i32::MAX.into())
}

/// Whether a node with `free` has room for a Pod.
pub fn has_room(free: &ResourceList, request: &ResourceList) -> bool {
    times(free, request, 0) > 0
}

/// Takes what `pods` Pods request from `free`.
pub fn subtract(free: &mut ResourceList, request: &ResourceList, pods: i64) {
    for (name, amount) in request {
        if let Some(free) = free.get_mut(name) {
            *free = *free - Quantity::from_millis(amount.millis().saturating_mul(pods.into()));
        }
    }
}

/// Nodes that are alike.
#[derive(Clone)]
struct Lot<'a> {
    /// Unknown for a member that reports only sums.
    pool: Option<&'a NodePool>,
    host: Option<&'a str>,
    count: i64,
    free: Cow<'a, ResourceList>,
}

/// What is left in one cluster.
#[derive(Clone)]
pub(crate) struct Free<'a> {
    lots: Vec<Lot<'a>>,
    omitted_labels: &'a [String],
    quotas: Cow<'a, BTreeMap<String, ResourceList>>,
}

impl<'a> Free<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let Some(capacity) = cluster.free_capacity() else {
            let whole = cluster.resource_summary().map(|summary| {
                let mut free = summary.allocatable.clone();
                subtract(&mut free, &summary.allocated, 1);
                subtract(&mut free, &summary.allocating, 1);
                Lot { pool: None, host: None, count: 1, free: Cow::Owned(free) }
            });
            return Self {
                lots: Vec::from_iter(whole),
                omitted_labels: &[],
                quotas: Cow::default(),
            };
        };
        let lots = capacity.pools.iter().flat_map(|pool| {
            pool.nodes.iter().map(move |nodes| Lot {
                pool: Some(pool),
                host: nodes.host.as_deref(),
                count: nodes.count.into(),
                free: Cow::Borrowed(&nodes.free),
            })
        });
        Self {
            lots: lots.collect(),
            omitted_labels: &capacity.omitted_labels,
            quotas: Cow::Borrowed(&capacity.quotas),
        }
    }

    /// How many times over `needs` fit.
    pub fn room(&self, namespace: &str, needs: &[Need]) -> i32 {
        let alone = needs.iter().map(|need| self.pods_that_fit(namespace, need) / need.pods);
        let (mut low, mut high) = (0, alone.min().unwrap_or(1).min(i32::MAX.into()));
        if needs.len() < 2 {
            low = high;
        }
        // Components compete for the same nodes.
        while low < high {
            let middle = (low + high + 1) / 2;
            match self.clone().take(namespace, needs, middle) {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        low as i32
    }

    /// Puts `needs` on the first nodes that have room, `sets` times over. Returns whether all fitted.
    pub fn take(&mut self, namespace: &str, needs: &[Need], sets: i64) -> bool {
        let mut all_fitted = true;
        for need in needs {
            let pods = need.pods.saturating_mul(sets);
            let fitting = self.pods_that_fit(namespace, need);
            all_fitted &= fitting >= pods;
            // Pods beyond a namespace's quota are never made, so they take nothing from the others.
            let pods = pods.min(fitting);
            if self.quotas.contains_key(namespace) {
                let quota = self.quotas.to_mut().entry(namespace.into()).or_default();
                subtract(quota, &need.request, pods);
            }
            self.put_on_nodes(need, pods);
        }
        all_fitted
    }

    fn put_on_nodes(&mut self, need: &Need, mut pods: i64) {
        for index in 0..self.lots.len() {
            let each = self.per_node(&self.lots[index], need);
            // First the nodes that are filled, then the one that takes the remainder.
            while each > 0 && pods > 0 && self.lots[index].count > 0 {
                let (lot, per_node) = (&mut self.lots[index], each.min(pods));
                let mut used = Lot { count: lot.count.min(pods / per_node), ..lot.clone() };
                subtract(used.free.to_mut(), &need.request, per_node);
                lot.count -= used.count;
                pods -= used.count * per_node;
                self.lots.push(used);
            }
        }
        self.lots.retain(|lot| lot.count > 0);
    }

    fn per_node(&self, lot: &Lot, need: &Need) -> i64 {
        let accepts = |pool| nodes::accept(pool, lot.host, self.omitted_labels, &need.claim);
        if lot.pool.is_none_or(accepts) { times(&lot.free, &need.request, 0) } else { 0 }
    }

    fn pods_that_fit(&self, namespace: &str, need: &Need) -> i64 {
        let on_nodes = self.lots.iter().map(|lot| lot.count * self.per_node(lot, need));
        let quota = self.quotas.get(namespace).map(|free| times(free, &need.request, i64::MAX));
        on_nodes.fold(0, i64::saturating_add).min(quota.unwrap_or(i64::MAX))
    }
}
