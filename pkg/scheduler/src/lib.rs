//! Which clusters get an object, and how many replicas each. No I/O. Internal to Flotilla.
//!
//! ```text
//! for each affinity group, until one works:
//!     clusters ──▶ filter ──▶ candidates ──▶ spread ──▶ chosen ──▶ assign ──▶ Decision
//!                                 ▲
//!               capacity: each node's free resources, less Reservations
//! ```
//!
//! Scheduling a decision's own result again changes nothing, which is why a restart moves nothing.

mod assign;
mod attempt;
pub mod capacity;
mod decision;
mod filter;
mod growth;
mod minimums;
mod nodes;
#[cfg(test)]
mod properties;
mod reservations;
mod share_reason;
mod spread;
pub mod taints;
#[cfg(test)]
mod tests;
pub mod webster;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Tenant,
    binding::{BindingSpec, TargetCluster},
    placement::Placement,
};
use jiff::Timestamp;

pub use decision::{Decision, Failure, FailureCause};
pub use filter::{Refusal, authorize};
pub use reservations::{Reservations, SavedReservations};
pub use share_reason::ShareReason;

use crate::{assign::Strategy, attempt::Attempt};

/// One object to place.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: &'a ObjectId,
    /// Its binding, in which `clusters` says where it is now.
    pub spec: &'a BindingSpec,
    pub placement: &'a Placement,
    /// The Tenant to whose clusters it is confined.
    pub tenant: Option<&'a Tenant>,
    /// The entry of `clusterAffinities` in use.
    pub group: Option<&'a str>,
    pub trigger: Trigger,
    /// Current clusters that the object must leave.
    pub leaving: &'a [String],
    /// Clusters that a spread constraint picks before any other of their tier.
    pub preferred: &'a [String],
    /// Whether a placement that divides must give it to one cluster whole.
    pub is_indivisible: bool,
    /// What a division gives each cluster before it gives any more.
    pub min_replicas: i32,
    /// Clusters that count as having no more room, whatever they report.
    pub full: &'a [String],
    /// Whether a division that cannot grow to its total grows as far as it can.
    pub accepts_part: bool,
    pub now: Timestamp,
}

/// Why the scheduler runs, which decides how much of the current placement may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// The rules are unchanged. A division changes only as far as its total does.
    Routine,
    /// The rules changed. Shares that came from capacity stay on the clusters that still qualify.
    NewPlacement,
    /// A rebalance was requested. The whole placement may change.
    Rebalance,
}

pub fn schedule(request: &Request, clusters: &[&Cluster], reservations: &Reservations) -> Decision {
    let mut staying = still_members(&request.spec.clusters, clusters);
    staying.retain(|target| !request.leaving.contains(&target.name));
    staying.sort_by(|a, b| a.name.cmp(&b.name));
    let mut decision = place(request, &staying, clusters, reservations);
    decision.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(failure) = decision.failure.as_mut().filter(|own| own.cause == FailureCause::NoRoom)
        && request.placement.spread_constraints.iter().any(spread::is_by_cluster)
    {
        // Karmada's clients know this case by these words.
        failure.message += " (no enough resource)";
        failure.cause = FailureCause::NoRoomToSpread;
    }
    decision
}

/// Whether a placement's shares depend on the clusters' free capacity.
pub fn divides_by_capacity(placement: &Placement) -> bool {
    Strategy::for_replicas(placement).uses_room()
}

/// The targets whose cluster exists and is not leaving.
pub fn still_members(targets: &[TargetCluster], clusters: &[&Cluster]) -> Vec<TargetCluster> {
    let staying = clusters.iter().filter(|cluster| !targets.is_empty() && !cluster.is_leaving());
    let mut names = Vec::from_iter(staying.map(|cluster| cluster.metadata.name()));
    names.sort_unstable();
    let is_member = |target: &&TargetCluster| names.binary_search(&target.name.as_str()).is_ok();
    targets.iter().filter(is_member).cloned().collect()
}

/// Tries the group in use, and then the others from the first on.
fn place(
    request: &Request,
    current: &[TargetCluster],
    clusters: &[&Cluster],
    reservations: &Reservations,
) -> Decision {
    let terms = &request.placement.cluster_affinities;
    let in_use = terms.iter().position(|term| Some(&*term.group.affinity_name) == request.group);
    let (earlier, later) = terms.split_at(in_use.unwrap_or_default());
    let strategy = Strategy::of(request);
    let is_routine = request.trigger == Trigger::Routine;
    // Scaling is no reason to move what runs to another group.
    let is_settled = is_routine
        && strategy.divides()
        && !current.is_empty()
        && current.len() == request.spec.clusters.len();
    let attempt = |term, may_pin| {
        Attempt { request, strategy, current, term, may_pin, is_settled, reservations }
            .run(clusters)
    };
    let first = attempt(later.first(), is_routine);
    if first.failure.is_none() || is_settled {
        return first;
    }
    let mut is_transient = first.is_transient();
    for term in earlier.iter().chain(later.iter().skip(1)) {
        let decision = attempt(Some(term), false);
        if decision.failure.is_none() {
            return decision;
        }
        is_transient |= decision.is_transient();
    }
    // The user chose a destination that cannot take the object yet. Keep the current clusters,
    // so that the object still runs somewhere.
    let clusters = if is_transient { current.to_vec() } else { Vec::new() };
    Decision { clusters, group: request.group.map(Into::into), ..first }
}
