//! Which clusters get an object, and how many replicas each. No I/O. Internal to Flotilla.
//!
//! ```text
//! for each affinity group, until one works:
//!     clusters ──▶ filter ──▶ candidates ──▶ spread ──▶ chosen ──▶ assign ──▶ Decision
//!                                 ▲
//!               capacity: each node's free resources, less the Ledger's promises
//! ```
//!
//! Scheduling a decision's own result again changes nothing, which is why a restart moves nothing.

mod assign;
mod attempt;
pub mod capacity;
mod decision;
mod filter;
mod ledger;
mod nodes;
#[cfg(test)]
mod properties;
mod spread;
pub mod taints;
#[cfg(test)]
mod tests;
pub mod webster;

use flotilla_api::{
    Cluster, MetaExt, ObjectId,
    binding::{BindingSpec, TargetCluster},
    cluster::TaintEffect,
    placement::Placement,
};
use jiff::Timestamp;

pub use decision::{Cause, Decision, Eviction, Failure};
pub use filter::Refusal;
pub use ledger::Ledger;

use crate::{assign::Strategy, attempt::Attempt};

/// One object to place.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: &'a ObjectId,
    /// Its binding, in which `clusters` says where it is now.
    pub spec: &'a BindingSpec,
    pub placement: &'a Placement,
    /// The entry of `clusterAffinities` in use.
    pub group: Option<&'a str>,
    pub occasion: Occasion,
    /// Whether moving it would lose data, so that no taint evicts it.
    pub is_stateful: bool,
    pub now: Timestamp,
}

/// How much of the present placement is open to question.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    /// None: a division changes only as far as its total does.
    Routine,
    /// The rules changed. Shares that came from capacity stay on the clusters that still qualify.
    NewPlacement,
    /// All of it.
    Rebalance,
}

pub fn schedule(request: &Request, clusters: &[&Cluster], ledger: &Ledger) -> Decision {
    let staying = still_members(&request.spec.clusters, clusters);
    let (due, again_at) = evictions(request, &staying, clusters);
    let elsewhere = (!due.is_empty() && !request.is_stateful).then(|| {
        let mut rest = staying.clone();
        rest.retain(|target| !due.iter().any(|eviction| eviction.from == *target));
        place(request, &rest, clusters, ledger)
    });
    // With nowhere to go, a tainted cluster is better than none.
    let mut decision = match elsewhere.filter(|elsewhere| elsewhere.failure.is_none()) {
        Some(elsewhere) => Decision { evictions: due, ..elsewhere },
        None => Decision { stranded: due, ..place(request, &staying, clusters, ledger) },
    };
    let Decision { stranded, clusters: chosen, .. } = &mut decision;
    stranded.retain(|it| chosen.iter().any(|target| target.name == it.from.name));
    decision.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    Decision { again_at: again_at.filter(|_| !request.is_stateful), ..decision }
}

/// The targets whose cluster exists and is not leaving.
pub fn still_members(targets: &[TargetCluster], clusters: &[&Cluster]) -> Vec<TargetCluster> {
    let stays = |name: &str| clusters.iter().any(|c| c.metadata.name() == name && !c.is_leaving());
    targets.iter().filter(|target| stays(&target.name)).cloned().collect()
}

/// The evictions that NoExecute taints ask for now, and when the next falls due.
fn evictions(
    request: &Request,
    holders: &[TargetCluster],
    clusters: &[&Cluster],
) -> (Vec<Eviction>, Option<Timestamp>) {
    let (mut due, mut next) = (Vec::new(), Timestamp::MAX);
    for cluster in clusters {
        let tolerations = &request.placement.cluster_tolerations;
        let evicting = cluster.spec.taints.iter().filter(|it| it.effect == TaintEffect::NoExecute);
        let ends = evicting.map(|it| (taints::borne_until(it, tolerations, request.now), it));
        let Some((end, taint)) = ends.min_by_key(|(end, _)| *end) else { continue };
        match holders.iter().find(|target| target.name == cluster.metadata.name()) {
            Some(from) if end <= request.now => {
                due.push(Eviction { from: from.clone(), taint: taints::name(taint) });
            }
            Some(_) => next = next.min(end),
            None => {}
        }
    }
    (due, (next < Timestamp::MAX).then_some(next))
}

/// Tries the group in use, then those after it, and as a last resort those before it.
fn place(
    request: &Request,
    current: &[TargetCluster],
    clusters: &[&Cluster],
    ledger: &Ledger,
) -> Decision {
    let terms = &request.placement.cluster_affinities;
    let in_use = terms.iter().position(|it| Some(&*it.group.affinity_name) == request.group);
    let (earlier, later) = terms.split_at(in_use.unwrap_or_default());
    let strategy = Strategy::of(request);
    let is_routine = request.occasion == Occasion::Routine;
    // Scaling is no reason to move what runs to another group.
    let is_settled = is_routine
        && strategy.divides()
        && !current.is_empty()
        && current.len() == request.spec.clusters.len();
    let attempt = |term, may_pin| {
        Attempt { request, strategy, current, term, may_pin, is_settled, ledger }.run(clusters)
    };
    let mut order = later.iter().chain(earlier);
    let first = attempt(order.next(), is_routine);
    if first.failure.is_none() || is_settled {
        return first;
    }
    let mut may_pass = first.may_pass();
    for term in order {
        let decision = attempt(Some(term), false);
        if decision.failure.is_none() {
            return decision;
        }
        may_pass |= decision.may_pass();
    }
    // The user chose a destination that cannot take the object yet. That is no wish to have it run
    // nowhere.
    let clusters = if may_pass { current.to_vec() } else { Vec::new() };
    Decision { clusters, group: request.group.map(Into::into), ..first }
}
