//! What a cluster would have free without some of a workload's Pods.

use flotilla_api::{
    Cluster, ObjectId, binding::BindingSpec, capacity::FreeNodes, names::fnv1a, quantity::Quantity,
};

use super::{Need, subtract};
use crate::nodes;

/// The hub does not know where Pods run, so it takes them to be spread evenly over the nodes that accept them.
pub fn release(cluster: &mut Cluster, id: &ObjectId, spec: &BindingSpec, pods: i32) {
    // A table of the real capacity is cached under the version.
    cluster.metadata.resource_version = None;
    let Some(capacity) = cluster.status.as_mut().and_then(|status| status.free_capacity.as_mut())
    else {
        return;
    };
    let (need, pods) = (Need::new(&spec.replica_requirements, 1), i64::from(pods));
    for key in need.quota_keys(id.namespace.as_deref().unwrap_or_default()) {
        capacity
            .quotas
            .get_mut(&*key)
            .into_iter()
            .for_each(|left| subtract(left, &need.request, -pods));
    }
    let accepting = Vec::from_iter(capacity.pools.iter().enumerate().flat_map(|(index, pool)| {
        let accepts = |entry: &usize| {
            nodes::accept(
                pool,
                pool.nodes[*entry].host.as_deref(),
                &capacity.omitted_labels,
                &need.claim,
            )
        };
        Vec::from_iter((0..pool.nodes.len()).filter(accepts).map(|entry| (index, entry)))
    }));
    let count: i64 = accepting
        .iter()
        .map(|&(pool, entry)| i64::from(capacity.pools[pool].nodes[entry].count))
        .sum();
    let Some(each) = pods.checked_div(count) else { return };
    let add = |nodes: &mut FreeNodes, pods: i64| {
        for (name, amount) in &need.request {
            *nodes.free.entry(name.clone()).or_default() +=
                Quantity::from_millis(amount.millis().saturating_mul(pods.into()));
        }
    };
    // Each workload starts at another node, so that many small ones do not seem to share one.
    let (start, mut rest) = (fnv1a(&id.to_string()) as usize % accepting.len(), pods % count);
    for &(pool, entry) in accepting[start..].iter().chain(&accepting[..start]) {
        let entries = &mut capacity.pools[pool].nodes;
        add(&mut entries[entry], each);
        let with_one_more = rest.min(entries[entry].count.into()) as u32;
        if with_one_more > 0 {
            let mut fuller = FreeNodes { count: with_one_more, ..entries[entry].clone() };
            add(&mut fuller, 1);
            entries[entry].count -= with_one_more;
            entries.push(fuller);
            rest -= i64::from(with_one_more);
        }
    }
}
