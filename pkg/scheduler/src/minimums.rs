//! The replicas that clusters get before the rest are divided.

use std::cmp::Reverse;

use crate::attempt::Candidate;

/// Raises each empty seed to one replica, and then one cluster after another to `minimum`, as far as
/// `total` reaches. `limit` gives the most that the cluster at an index can have.
pub fn raise(
    mut shares: Vec<i32>,
    chosen: &[Candidate],
    total: i32,
    minimum: i32,
    limit: impl Fn(usize) -> i64,
) -> Vec<i32> {
    let mut spare = total - shares.iter().sum::<i32>();
    let mut raise_to = |index: usize, floor: i32| {
        let more = (floor - shares[index]).min(spare).max(0);
        (shares[index], spare) = (shares[index] + more, spare - more);
    };
    (0..chosen.len()).filter(|&index| chosen[index].is_seed).for_each(|index| raise_to(index, 1));
    // An overflow group is used only when it is needed.
    let mut order =
        Vec::from_iter((0..chosen.len()).filter(|&index| minimum > 0 && chosen[index].tier == 0));
    order.sort_by_key(|&index| {
        Reverse((chosen[index].share(), chosen[index].weight, chosen[index].room))
    });
    for index in order {
        raise_to(index, i32::try_from(limit(index)).map_or(minimum, |limit| limit.min(minimum)));
    }
    shares
}

/// How many more replicas the clusters need, for each to have its minimum.
pub fn lacking(chosen: &[Candidate], minimum: i32) -> i64 {
    let lacks = |candidate: &Candidate| {
        let own = if candidate.tier == 0 { candidate.capacity().min(minimum.into()) } else { 0 };
        (own.max(candidate.is_seed.into()) - i64::from(candidate.share())).max(0)
    };
    chosen.iter().map(lacks).sum()
}
