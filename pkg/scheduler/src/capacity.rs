//! How many replicas fit in a cluster, node by node.

mod admission;
mod release;
mod table;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster,
    binding::{BindingSpec, NodeClaim, ReplicaRequirements},
    capacity::{ContainerResources, FreeCapacity},
    quantity::{Quantity, ResourceList},
};

pub use release::release;
pub(crate) use table::Table;

use self::table::Rows;
use crate::nodes;

const PODS: &str = "pods";

/// The resource needs of some identical Pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// One Pod's requests, including its Pod slot.
    request: ResourceList,
    /// Empty if they are not known.
    containers: Arc<[ContainerResources]>,
    claim: NodeClaim,
    priority_class: Option<String>,
    pods: i64,
}

impl Need {
    /// What one replica needs or, for a workload with components, all of it.
    pub fn of(spec: &BindingSpec, containers: Arc<[ContainerResources]>) -> Vec<Self> {
        if spec.components.is_empty() {
            return vec![Self { containers, ..Self::new(&spec.replica_requirements, 1) }];
        }
        let parts = spec.components.iter().filter(|part| part.replicas > 0);
        let needs = parts.map(|part| Self::new(&part.replica_requirements, part.replicas));
        match spec.resource.kind == "FlinkDeployment" {
            true => needs.map(Self::in_flinks_units).collect(),
            false => needs.collect(),
        }
    }

    /// Flink's `2048m` is mebibytes, and reaches the binding as thousandths of a byte.
    fn in_flinks_units(mut self) -> Self {
        const MEBIBYTE: i128 = 1 << 20;
        if let Some(memory) = self.request.get_mut("memory")
            && memory.millis() < MEBIBYTE * 1000
        {
            *memory = Quantity::from_millis(memory.millis() * MEBIBYTE * 1000);
        }
        self
    }

    fn new(requirements: &Option<ReplicaRequirements>, pods: i32) -> Self {
        let ReplicaRequirements {
            node_claim,
            resource_request: mut request,
            priority_class_name: priority_class,
            ..
        } = requirements.clone().unwrap_or_default();
        request.retain(|_, amount| amount.millis() > 0);
        request.insert(PODS.into(), Quantity::units(1));
        let claim = node_claim.unwrap_or_default();
        Self { request, containers: Arc::default(), claim, priority_class, pods: pods.into() }
    }

    /// The keys of [`FreeCapacity::quotas`] that limit it.
    fn quota_keys<'a>(&self, namespace: &'a str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let scoped =
            self.priority_class.as_ref().map(|class| format!("{namespace}/{class}").into());
        [namespace.into()].into_iter().chain(scoped)
    }
}

/// How many Pods with this request fit in `free`. A resource that it does not list counts as
/// `unlisted`.
fn times(free: &ResourceList, request: &ResourceList, unlisted: i64) -> i64 {
    let each = request.iter().filter(|(_, amount)| amount.millis() > 0).map(|(name, amount)| {
        free.get(name).map_or(unlisted, |free| quotient(free.millis(), amount.millis()))
    });
    each.min().unwrap_or(i32::MAX.into())
}

/// How often a positive `amount` fits in `free`, up to `i32::MAX`.
fn quotient(free: i128, amount: i128) -> i64 {
    // Dividing in 64 bits is one instruction.
    let count = match (u64::try_from(free), u64::try_from(amount)) {
        (Ok(free), Ok(amount)) => (free / amount).into(),
        _ => free.max(0) / amount,
    };
    count.min(i32::MAX.into()) as i64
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

/// The free capacity that is left in one cluster.
#[derive(Clone)]
pub(crate) struct RemainingCapacity<'a> {
    /// `None` for a member that reports only sums.
    reported: Option<&'a FreeCapacity>,
    resources: &'a [String],
    rows: Cow<'a, Rows>,
    quotas: Cow<'a, BTreeMap<String, ResourceList>>,
}

/// A [`Need`], with each resource as its column in one cluster's [`Table`].
struct IndexedNeed<'a> {
    claim: &'a NodeClaim,
    request: Vec<(usize, i128)>,
}

impl<'a> RemainingCapacity<'a> {
    pub fn new(cluster: &'a Cluster, table: &'a Table) -> Self {
        let reported = cluster.free_capacity();
        let quotas = reported.map(|capacity| Cow::Borrowed(&capacity.quotas)).unwrap_or_default();
        Self { reported, resources: &table.resources, rows: Cow::Borrowed(&table.rows), quotas }
    }

    /// How many sets of `needs` fit.
    pub fn room(&self, namespace: &str, needs: &[Need]) -> i32 {
        let alone = needs.iter().map(|need| {
            self.pods_that_fit(namespace, &self.defaulted(namespace, need)) / need.pods
        });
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

    /// How many sets of `needs` would fit if the cluster added nodes, which is not guaranteed.
    pub fn room_to_grow(&self, namespace: &str, needs: &[Need]) -> i32 {
        if !self.reported.is_some_and(|capacity| capacity.can_grow) {
            return 0;
        }
        let admitted =
            |need: &Need| self.admitted(namespace, &self.defaulted(namespace, need)) / need.pods;
        needs.iter().map(admitted).min().unwrap_or(1).min(i32::MAX.into()) as i32
    }

    fn defaulted<'n>(&self, namespace: &str, need: &'n Need) -> Cow<'n, Need> {
        let defaults = self.reported.map(|capacity| &capacity.container_defaults);
        need.with_defaults(defaults.and_then(|defaults| defaults.get(namespace)))
    }

    fn admitted(&self, namespace: &str, need: &Need) -> i64 {
        let quotas = need.quota_keys(namespace).filter_map(|key| self.quotas.get(&*key));
        quotas.map(|left| need.admitted_by(left)).min().unwrap_or(i64::MAX)
    }

    /// Puts `needs` on the first nodes that have room, `sets` times over. Returns whether all fitted.
    pub fn take(&mut self, namespace: &str, needs: &[Need], sets: i64) -> bool {
        let mut all_fitted = true;
        for need in needs {
            let need = &*self.defaulted(namespace, need);
            let pods = need.pods.saturating_mul(sets);
            let fitting = self.pods_that_fit(namespace, need);
            all_fitted &= fitting >= pods;
            // Pods beyond a namespace's quota are never made, so they take nothing from the others.
            let pods = pods.min(self.admitted(namespace, need));
            for key in need.quota_keys(namespace) {
                if self.quotas.contains_key(&*key) {
                    subtract(
                        self.quotas.to_mut().entry(key.into()).or_default(),
                        &need.charge(),
                        pods,
                    );
                }
            }
            self.put_on_nodes(need, pods);
        }
        all_fitted
    }

    fn put_on_nodes(&mut self, need: &Need, mut pods: i64) {
        let (Some(sought), width) = (self.look_up(need), self.resources.len()) else { return };
        for row in 0..self.rows.groups.len() {
            if pods <= 0 {
                break;
            }
            let each = self.per_node(row, &sought);
            // First the nodes that are filled, then the one that takes the remainder.
            while each > 0 && pods > 0 && self.rows.groups[row].count > 0 {
                let per_node = each.min(pods);
                let count = self.rows.groups[row].count.min(pods / per_node);
                let free = self.rows.to_mut().split_off(row, count, width);
                for &(column, amount) in &sought.request {
                    free[column] -= amount * i128::from(per_node);
                }
                pods -= count * per_node;
            }
        }
        if let Cow::Owned(rows) = &mut self.rows {
            rows.drop_empty(width);
        }
    }

    /// `None` if no node has one of the resources.
    fn look_up<'n>(&self, need: &'n Need) -> Option<IndexedNeed<'n>> {
        let request = need.request.iter().map(|(name, amount)| {
            Some((self.resources.iter().position(|column| column == name)?, amount.millis()))
        });
        Some(IndexedNeed { claim: &need.claim, request: request.collect::<Option<_>>()? })
    }

    fn per_node(&self, row: usize, sought: &IndexedNeed) -> i64 {
        let (group, free) = (&self.rows.groups[row], &self.rows.free[row * self.resources.len()..]);
        let accepts = |capacity: &FreeCapacity| {
            let pool = &capacity.pools[group.pool];
            let host = pool.nodes[group.entry].host.as_deref();
            nodes::accept(pool, host, &capacity.omitted_labels, sought.claim)
        };
        let each = sought.request.iter().map(|&(column, amount)| quotient(free[column], amount));
        if self.reported.is_none_or(accepts) { each.min().unwrap_or_default() } else { 0 }
    }

    fn pods_that_fit(&self, namespace: &str, need: &Need) -> i64 {
        let Some(sought) = self.look_up(need) else { return 0 };
        let groups = self.rows.groups.iter().enumerate();
        let on_nodes = groups.map(|(row, group)| group.count * self.per_node(row, &sought));
        on_nodes.fold(0, i64::saturating_add).min(self.admitted(namespace, need))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn flinks_m_is_a_mebibyte() {
        for (kind, memory, expected) in [
            ("FlinkDeployment", "2048m", "2Gi"),
            ("FlinkDeployment", "1Gi", "1Gi"),
            ("Job", "1m", "1m"),
        ] {
            let requirements = json!({"resourceRequest": {"memory": memory}});
            let parts = json!([{"name": "a", "replicas": 1, "replicaRequirements": requirements}]);
            let mut spec =
                BindingSpec { components: from_value(parts).unwrap(), ..Default::default() };
            spec.resource.kind = kind.into();
            assert_eq!(Need::of(&spec, Arc::default())[0].request["memory"].to_string(), expected);
        }
    }
}
