use flotilla_api::{
    Cluster, MetaExt,
    binding::TargetCluster,
    placement::{ReplicaScheduling, ReplicaSchedulingType},
};
use flotilla_policy::affinity;

use crate::{Request, webster};

/// Whether the replicas are divided and all placed. Such a workload stays where it is when
/// clusters come, recover or change.
pub fn is_complete_division(request: &Request) -> bool {
    let placed: Option<i64> = request.current.iter().map(|t| t.replicas.map(i64::from)).sum();
    !request.current.is_empty()
        && division(request).is_some_and(|(_, total)| placed == Some(total.into()))
}

pub fn assign(request: &Request, candidates: &[&Cluster]) -> Vec<TargetCluster> {
    let target = |name: &str, replicas| TargetCluster { name: name.into(), replicas };
    let Some((scheduling, total)) = division(request) else {
        return candidates.iter().map(|c| target(c.metadata.name(), request.replicas)).collect();
    };
    let weights = weights(scheduling, candidates);
    if total <= 0 {
        // Scaling to zero must not delete the object, nor spread it to further clusters.
        let holders: Vec<_> = candidates.iter().filter(|c| request.is_on(c)).collect();
        return if holders.is_empty() || request.afresh {
            weights.iter().map(|(name, _)| target(name, Some(0))).collect()
        } else {
            holders.iter().map(|c| target(c.metadata.name(), Some(0))).collect()
        };
    }
    let shares = weights.iter().zip(webster::divide(total, &weights, request.uid));
    shares
        .filter(|(_, share)| *share > 0)
        .map(|((name, _), share)| target(name, Some(share)))
        .collect()
}

fn division<'a>(request: &Request<'a>) -> Option<(&'a ReplicaScheduling, i32)> {
    let scheduling = request.placement.replica_scheduling.as_ref()?;
    (scheduling.replica_scheduling_type == ReplicaSchedulingType::Divided)
        .then_some((scheduling, request.replicas?))
}

/// Each candidate's largest matching weight; if no rule matches any, they all weigh the same.
fn weights<'a>(scheduling: &ReplicaScheduling, candidates: &[&'a Cluster]) -> Vec<(&'a str, i64)> {
    let weight_of = |cluster: &Cluster| {
        let rules = scheduling.weight_preference.iter().flat_map(|p| &p.static_weight_list);
        let matching = rules.filter(|rule| affinity::check(&rule.target_cluster, cluster).is_ok());
        matching.map(|rule| rule.weight).max()
    };
    let weighted: Vec<_> =
        candidates.iter().filter_map(|c| Some((c.metadata.name(), weight_of(c)?))).collect();
    if weighted.is_empty() {
        candidates.iter().map(|c| (c.metadata.name(), 1)).collect()
    } else {
        weighted
    }
}
