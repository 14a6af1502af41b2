//! Counting what a namespace's workloads request, against its FederatedResourceQuotas.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use flotilla_api::{
    FederatedResourceQuota, MetaExt, ObjectId, Work,
    binding::{BindingSpec, ReplicaRequirements, TargetCluster},
    keys::annotation,
    quantity::{Quantity, ResourceList},
    quota::{ClusterQuotaStatus, PODS, QuotaStatus, counted_resource},
};
use flotilla_interpreter::Demand;
use serde::Deserialize;

use crate::{Binding, View, children::reflected, render::cluster_of};

/// A limit that a change would pass.
#[derive(Debug, PartialEq)]
pub(crate) struct Excess {
    pub quota: String,
    key: String,
    total: Quantity,
    limit: Quantity,
}

impl Excess {
    pub fn cause(&self) -> String {
        let Self { key, total, limit, .. } = self;
        format!(
            "the namespace would use {total} of {key}, and its limit is {limit}; request less, or ask an administrator to raise the quota"
        )
    }
}

/// What one copy requests.
pub(crate) fn of_copy(demand: &Demand) -> ResourceList {
    let mut usage = ResourceList::new();
    let mut add = |replicas: i32, each: &Option<ReplicaRequirements>| {
        let requests = each.iter().flat_map(|each| &each.resource_request);
        let requests = requests.map(|(name, amount)| (name.as_str(), *amount));
        for (name, amount) in requests.chain([(PODS, Quantity::units(1))]) {
            // No apiserver has checked what an override wrote, so it may be negative.
            let millis = amount.millis().max(0).saturating_mul(replicas.max(0).into());
            if millis > 0 {
                *usage.entry(name.into()).or_default() += Quantity::from_millis(millis);
            }
        }
    };
    add(demand.replicas.unwrap_or_default(), &demand.requirements);
    demand.components.iter().for_each(|part| add(part.replicas, &part.replica_requirements));
    usage
}

/// Raises each amount of `usage` to that of `other`.
pub(crate) fn raise_to(usage: &mut ResourceList, other: &ResourceList) {
    for (name, amount) in other {
        let own = usage.entry(name.clone()).or_default();
        *own = (*own).max(*amount);
    }
}

impl Binding {
    /// `None` until the binding has been planned under a quota.
    pub(crate) fn recorded_usage(&self) -> Option<ResourceList> {
        serde_json::from_str(self.metadata.annotation(annotation::QUOTA_USAGE)?).ok()
    }

    /// What counts against the quotas of its namespace.
    pub fn quota_usage(&self) -> ResourceList {
        if self.metadata.is_deleting() {
            return ResourceList::new();
        }
        let BindingSpec { replica_requirements, components, clusters, .. } = &self.spec;
        let of_target = |target: &TargetCluster| {
            let (requirements, components) = (replica_requirements.clone(), components.clone());
            of_copy(&Demand { replicas: target.replicas, requirements, components })
        };
        self.recorded_usage().unwrap_or_else(|| sum(clusters.iter().map(of_target)))
    }
}

/// What a namespace's templates use. Those in `pending` count with that usage, not their binding's.
pub fn used(bindings: &[Arc<Binding>], pending: &BTreeMap<ObjectId, ResourceList>) -> ResourceList {
    // A burst repeats this sum for each workload, so equal annotations are parsed once.
    let mut stored = HashMap::<_, (&Binding, i128)>::new();
    let mut usages = Vec::from_iter(pending.values().cloned());
    let names = HashSet::<_>::from_iter(pending.keys().map(|id| &id.name));
    for binding in bindings.iter().filter(|binding| !binding.metadata.is_deleting()) {
        if names.contains(&binding.spec.resource.name) && pending.contains_key(&binding.subject()) {
            continue;
        }
        match binding.metadata.annotation(annotation::QUOTA_USAGE) {
            Some(text) => stored.entry(text).or_insert((binding, 0)).1 += 1,
            None => usages.push(binding.quota_usage()),
        }
    }
    for (binding, count) in stored.into_values() {
        let times = |amount: Quantity| Quantity::from_millis(amount.millis().saturating_mul(count));
        usages.push(
            binding.quota_usage().into_iter().map(|(name, amount)| (name, times(amount))).collect(),
        );
    }
    sum(usages)
}

/// What the other templates of a namespace use. `admitted` is usage that is yet to be stored, and
/// is never less than what is.
pub(crate) fn used_by_others(
    own: &ObjectId,
    bindings: &[Arc<Binding>],
    mut admitted: BTreeMap<ObjectId, ResourceList>,
) -> ResourceList {
    admitted.insert(own.clone(), ResourceList::new());
    used(bindings, &admitted)
}

pub(crate) fn sum(usages: impl IntoIterator<Item = ResourceList>) -> ResourceList {
    let mut total = ResourceList::new();
    usages
        .into_iter()
        .flatten()
        .for_each(|(name, amount)| *total.entry(name).or_default() += amount);
    total
}

/// The first limit that a workload passes by going from `old` to `new`. A resource that it does not
/// raise is never in the way, so a namespace that is over its limit can still shrink.
pub(crate) fn excess(
    quotas: &[Arc<FederatedResourceQuota>],
    others: &ResourceList,
    old: &ResourceList,
    new: &ResourceList,
) -> Option<Excess> {
    let check = |quota: &FederatedResourceQuota, key: &String, limit: Quantity| {
        let resource = counted_resource(key)?;
        let [mut total, old, new] =
            [others, old, new].map(|usage| usage.get(resource).copied().unwrap_or_default());
        total += new;
        let quota = || format!("FederatedResourceQuota {}", quota.metadata.name());
        (new > old && total > limit).then(|| Excess {
            quota: quota(),
            key: key.clone(),
            total,
            limit,
        })
    };
    quotas.iter().find_map(|quota| {
        quota.spec.overall.iter().find_map(|(key, limit)| check(quota, key, *limit))
    })
}

/// Whether the quotas have room for a binding to become `new`, leaving its overrides aside.
pub(crate) fn would_admit(view: &dyn View, old: &Binding, mut new: Binding) -> bool {
    let (namespace, quotas) = (old.metadata.namespace(), view.quotas_in(old.metadata.namespace()));
    new.metadata.set_annotation(annotation::QUOTA_USAGE, None);
    let others = || used_by_others(&old.subject(), &view.bindings_in(namespace), BTreeMap::new());
    quotas.is_empty()
        || excess(&quotas, &others(), &old.quota_usage(), &new.quota_usage()).is_none()
}

/// `used` is what the quota's namespace uses, and `works` carry its static assignments.
pub fn status(
    quota: &FederatedResourceQuota,
    used: &ResourceList,
    works: &[Arc<Work>],
) -> QuotaStatus {
    let overall = &quota.spec.overall;
    let usage_of = |key: &String| Some((key.clone(), *used.get(counted_resource(key)?)?));
    let report = |work: &Arc<Work>| {
        work.applied_condition()
            .filter(|applied| applied.holds() && !work.metadata.is_deleting())?;
        let status = reflected(work)?.to_value();
        let [hard, used] = ["hard", "used"]
            .map(|field| ResourceList::deserialize(&status[field]).unwrap_or_default());
        Some(ClusterQuotaStatus { cluster_name: cluster_of(work).into(), hard, used })
    };
    let mut aggregated_status = Vec::from_iter(works.iter().filter_map(report));
    aggregated_status.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    QuotaStatus {
        overall: overall.clone(),
        overall_used: overall.keys().filter_map(usage_of).collect(),
        unenforced: overall.keys().filter(|key| counted_resource(key).is_none()).cloned().collect(),
        aggregated_status,
    }
}
