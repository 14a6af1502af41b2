//! Assigning replicas that fit on no existing node to clusters that can add nodes. An autoscaler
//! acts only on Pods that exist, so it would never make room in advance.

use flotilla_api::placement::SpreadConstraint;

use crate::{attempt::Candidate, spread, webster};

/// As [`spread::select`]. Nodes that could be added count only if the present ones do not suffice.
pub fn select<'a>(
    constraints: &[SpreadConstraint],
    candidates: &[Candidate<'a>],
    wanted: i32,
    is_sticky: bool,
) -> Result<Vec<Candidate<'a>>, String> {
    let present = spread::select(constraints, candidates, wanted, is_sticky);
    if present.as_ref().is_ok_and(|chosen| shortfall(chosen, wanted) == 0)
        || candidates.iter().all(|candidate| candidate.growth == 0)
    {
        return present;
    }
    let more = |candidate: &Candidate| candidate.growth.min(wanted);
    let grown = candidates.iter().map(|candidate| Candidate {
        room: candidate.room.saturating_add(more(candidate)),
        ..*candidate
    });
    let mut chosen = spread::select(constraints, &Vec::from_iter(grown), wanted, is_sticky)?;
    chosen.iter_mut().for_each(|candidate| candidate.room -= more(candidate));
    Ok(chosen)
}

/// Adds the room that `chosen` lack for `total` to those that can grow: tier by tier, and within
/// a tier evenly, as far as their quotas allow.
pub fn cover(chosen: &mut [Candidate], total: i32) {
    let mut tiers = Vec::from_iter(chosen.iter().filter(|one| one.growth > 0).map(|one| one.tier));
    tiers.sort_unstable();
    tiers.dedup();
    for tier in tiers {
        let missing = shortfall(chosen, total);
        let limit = |one: &Candidate| if one.tier == tier { one.growth.min(missing) } else { 0 };
        let weights = Vec::from_iter(chosen.iter().map(|one| (one.name(), i64::from(limit(one)))));
        let possible = weights.iter().map(|(_, weight)| weight).sum::<i64>().min(missing.into());
        let shares = webster::divide(possible.try_into().unwrap_or(missing), &weights, "");
        chosen.iter_mut().zip(shares).for_each(|(one, more)| one.room += more);
    }
}

fn shortfall(chosen: &[Candidate], total: i32) -> i32 {
    let capacity: i64 = chosen.iter().map(Candidate::capacity).sum();
    (i64::from(total) - capacity).max(0).try_into().unwrap_or(total)
}
