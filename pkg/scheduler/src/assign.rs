//! Sharing replicas among the chosen clusters.

use std::cmp::Reverse;

use flotilla_api::{
    binding::TargetCluster,
    placement::{DivisionPreference, Placement},
};
use flotilla_policy::affinity;

use crate::{
    Decision, Failure, Request, Trigger,
    attempt::Candidate,
    minimums,
    share_reason::{Part, ShareReason},
    webster,
};

/// How replicas are assigned to the chosen clusters.
#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    /// Duplicated, or a kind without replicas.
    Whole,
    Static,
    Dynamic,
    Aggregated,
}

impl Strategy {
    pub fn of(request: &Request) -> Self {
        request.spec.replicas.map_or(Self::Whole, |_| Self::for_replicas(request.placement))
    }

    pub fn for_replicas(placement: &Placement) -> Self {
        let Some(division) = placement.division() else { return Self::Whole };
        let weights = division.weight_preference.as_ref();
        match division.replica_division_preference {
            Some(DivisionPreference::Aggregated) => Self::Aggregated,
            _ if weights.is_some_and(|weights| weights.dynamic_weight.is_some()) => Self::Dynamic,
            _ => Self::Static,
        }
    }

    pub fn divides(self) -> bool {
        self != Self::Whole
    }

    pub fn uses_room(self) -> bool {
        matches!(self, Self::Dynamic | Self::Aggregated)
    }
}

/// Gives each candidate its largest matching static weight, and drops those without one. If no
/// rule matches any, they all weigh the same.
pub fn weigh(
    request: &Request,
    strategy: Strategy,
    candidates: &mut Vec<Candidate>,
    decision: &mut Decision,
) {
    let preference =
        request.placement.division().and_then(|division| division.weight_preference.as_ref());
    let Some(preference) = preference.filter(|_| strategy == Strategy::Static) else { return };
    let weight_of = |candidate: &Candidate| {
        let rules = preference.static_weight_list.iter();
        let own =
            rules.filter(|rule| affinity::check(&rule.target_cluster, candidate.cluster).is_ok());
        own.map(|rule| rule.weight).max()
    };
    if candidates.iter().any(|candidate| weight_of(candidate).is_some()) {
        candidates.retain_mut(|candidate| {
            candidate.weight = weight_of(candidate).unwrap_or_default();
            if candidate.weight <= 0 {
                let keeps_replicas =
                    candidate.held.is_some() && request.trigger == Trigger::Routine;
                decision.note(candidate.name(), ShareReason::Unweighted { keeps_replicas });
            }
            candidate.weight > 0
        });
    }
}

/// Explains a division that is complete, and so is left as it is.
pub fn describe_standing(request: &Request, candidates: &[Candidate], decision: &mut Decision) {
    let total = request.spec.replicas.unwrap_or_default();
    let is_static = Strategy::of(request) == Strategy::Static;
    let sum = sum_of_weights(candidates);
    let is_short = i64::from(total) < i64::from(request.min_replicas) * candidates.len() as i64;
    for candidate in candidates {
        let part = Part { total, weight: candidate.weight, sum };
        let is_due = (part.exact() - f64::from(candidate.share())).abs() < 1.0;
        let reason = match is_static && is_due {
            _ if candidate.share() > 0 && candidate.share() == request.min_replicas => {
                ShareReason::Minimum
            }
            _ if candidate.share() < request.min_replicas && is_short => {
                ShareReason::TooFewForMinimums
            }
            true => ShareReason::Weighted(part),
            false => ShareReason::Standing(is_static.then_some(part)),
        };
        decision.note(candidate.name(), reason);
    }
}

fn sum_of_weights(candidates: &[Candidate]) -> i128 {
    candidates.iter().map(|candidate| i128::from(candidate.weight)).sum()
}

/// Shares out `total`. If `is_growing`, no share shrinks.
pub fn assign(
    request: &Request,
    strategy: Strategy,
    chosen: &[Candidate],
    total: i32,
    is_growing: bool,
    decision: &mut Decision,
) -> Result<Vec<TargetCluster>, Failure> {
    let target =
        |candidate: &Candidate, replicas| TargetCluster { name: candidate.name().into(), replicas };
    let mut note = |candidate: &Candidate, reason| decision.note(candidate.name(), reason);
    if strategy == Strategy::Whole {
        chosen.iter().for_each(|candidate| note(candidate, ShareReason::Whole));
        let copies = chosen.iter().map(|candidate| target(candidate, request.spec.replicas));
        return Ok(copies.collect());
    }
    if request.spec.replicas.unwrap_or_default() <= 0 {
        // Scaling to zero must not delete the object, nor spread it to further clusters.
        let stays = request.trigger == Trigger::Routine
            && chosen.iter().any(|candidate| candidate.held.is_some());
        let first_tier = chosen.iter().map(|candidate| candidate.tier).min();
        let is_kept = |candidate: &&Candidate| {
            candidate.held.is_some() || (!stays && Some(candidate.tier) == first_tier)
        };
        chosen.iter().for_each(|candidate| note(candidate, ShareReason::NoReplicas));
        let kept = chosen.iter().filter(is_kept);
        return Ok(kept.map(|candidate| target(candidate, Some(0))).collect());
    }
    // Ties must not all favour one cluster. A UID would serve too, but `plan` cannot know it.
    let seed = &request.id.to_string();
    let shares = if strategy == Strategy::Static {
        let sum = sum_of_weights(chosen);
        chosen.iter().for_each(|candidate| {
            note(candidate, ShareReason::Weighted(Part { total, weight: candidate.weight, sum }))
        });
        let kept =
            chosen.iter().map(|candidate| if is_growing { candidate.share() } else { 0 }).collect();
        let weights: Vec<_> =
            chosen.iter().map(|candidate| (candidate.name(), candidate.weight)).collect();
        let floors = minimums::raise(kept, chosen, total, request.min_replicas, |_| i64::MAX);
        webster::divide_above(total, &weights, &floors, seed)
    } else {
        let shares = by_room(request, strategy, chosen, total, is_growing, seed);
        for (index, candidate @ &Candidate { room, tier, .. }) in chosen.iter().enumerate() {
            let is_spare = room > 0 && shares.as_ref().is_ok_and(|shares| shares[index] == 0);
            note(candidate, ShareReason::ByRoom { had: candidate.share(), room, tier, is_spare });
        }
        decision.is_from_capacity = true;
        shares?
    };
    for (candidate, _) in chosen
        .iter()
        .zip(&shares)
        .filter(|(_, share)| **share > 0 && **share == request.min_replicas)
    {
        decision.note(candidate.name(), ShareReason::Minimum);
    }
    let placed = chosen.iter().zip(shares).filter(|(_, share)| *share > 0);
    Ok(placed.map(|(candidate, share)| target(candidate, Some(share))).collect())
}

fn by_room(
    request: &Request,
    strategy: Strategy,
    chosen: &[Candidate],
    total: i32,
    is_growing: bool,
    seed: &str,
) -> Result<Vec<i32>, Failure> {
    let capacity: i64 = chosen.iter().map(Candidate::capacity).sum();
    if capacity < total.into() {
        return Err(Failure::short_of_room(capacity, total));
    }
    let held: i64 = chosen.iter().map(|candidate| i64::from(candidate.share())).sum();
    // Scaling down moves no replica for the sake of a minimum.
    let lacking = minimums::lacking(
        chosen,
        if request.trigger == Trigger::Routine { 0 } else { request.min_replicas },
    );
    let is_afresh = request.trigger == Trigger::Rebalance
        || (!is_growing && lacking > (i64::from(total) - held).max(0));
    // Each cluster's guaranteed share, and its upper limit.
    let (kept, limits): (Vec<_>, Vec<_>) = (chosen.iter())
        .map(|candidate| match held > total.into() {
            _ if is_afresh => (0, candidate.capacity()),
            true => (0, candidate.share().into()),
            false => (candidate.share(), candidate.capacity()),
        })
        .unzip();
    let mut shares =
        minimums::raise(kept, chosen, total, request.min_replicas, |index| limits[index]);
    let mut order: Vec<_> = (0..chosen.len()).collect();
    order.sort_by_key(|&i| {
        (chosen[i].tier, shares[i] == 0, Reverse(limits[i] - i64::from(shares[i])))
    });
    for tier in order.chunk_by(|&a, &b| chosen[a].tier == chosen[b].tier) {
        let wanted = total - shares.iter().sum::<i32>();
        let (mut weights, mut spare) = (Vec::new(), 0);
        for &index in tier {
            if strategy == Strategy::Aggregated && spare >= wanted.into() {
                break;
            }
            let room = limits[index] - i64::from(shares[index]);
            weights.push((chosen[index].name(), room));
            spare += room;
        }
        // Webster's method gives no party more than its weight while another has less than its own.
        let amount = i32::try_from(spare).map_or(wanted, |spare| wanted.min(spare));
        for (&index, more) in tier.iter().zip(webster::divide(amount, &weights, seed)) {
            shares[index] += more;
        }
    }
    Ok(shares)
}
