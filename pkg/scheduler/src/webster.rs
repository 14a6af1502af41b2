//! Webster's (Sainte-Laguë) method of dividing a whole number by weights.
//!
//! Unlike largest remainders, it never takes a replica from a cluster when the total grows.

use std::{cmp::Ordering, collections::BinaryHeap};

use flotilla_api::names::fnv1a;

/// The share of each named weight, in the order given. `seed` decides which way ties fall.
pub fn divide(total: i32, weights: &[(&str, i64)], seed: &str) -> Vec<i32> {
    let mut tie_order: Vec<_> = (0..weights.len()).filter(|&index| weights[index].1 > 0).collect();
    tie_order.sort_by_key(|&index| weights[index].0);
    if !seed.is_empty() && fnv1a(seed) % 2 == 1 {
        tie_order.reverse();
    }
    // Every share is at least its exact part of `total - count`, so the loop below hands out at
    // most two units for each weight, however large the total.
    let sum: i128 = tie_order.iter().map(|&index| i128::from(weights[index].1)).sum();
    let certain = (i128::from(total) - tie_order.len() as i128).max(0);
    let mut parties: BinaryHeap<_> = (tie_order.iter().enumerate())
        .map(|(rank, &index)| {
            let weight = i128::from(weights[index].1);
            Party { weight, share: weight * certain / sum, rank, index }
        })
        .collect();
    for _ in parties.iter().map(|party| party.share).sum()..i128::from(total) {
        let Some(mut next) = parties.peek_mut() else { break };
        next.share += 1;
    }
    let mut shares = vec![0; weights.len()];
    for party in parties {
        shares[party.index] = i32::try_from(party.share).unwrap_or(total);
    }
    shares
}

/// As [`divide`], but no share is below its floor. The floors must add up to at most `total`.
pub fn divide_above(total: i32, weights: &[(&str, i64)], floors: &[i32], seed: &str) -> Vec<i32> {
    let (mut weights, mut fixed) = (weights.to_vec(), vec![0; floors.len()]);
    loop {
        let shares = divide(total - fixed.iter().sum::<i32>(), &weights, seed);
        let short: Vec<_> =
            (0..floors.len()).filter(|&i| shares[i] + fixed[i] < floors[i]).collect();
        if short.is_empty() {
            return shares.iter().zip(fixed).map(|(share, fixed)| share + fixed).collect();
        }
        for index in short {
            (weights[index].1, fixed[index]) = (0, floors[index]);
        }
    }
}

#[derive(PartialEq, Eq)]
struct Party {
    weight: i128,
    share: i128,
    rank: usize,
    index: usize,
}

/// The greatest party has the best claim to the next unit.
impl Ord for Party {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.weight * (2 * other.share + 1))
            .cmp(&(other.weight * (2 * self.share + 1)))
            .then(other.share.cmp(&self.share))
            .then(other.rank.cmp(&self.rank))
    }
}

impl PartialOrd for Party {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn named(weights: &[i64]) -> Vec<(&'static str, i64)> {
        ["a", "b", "c", "d", "e", "f"].into_iter().zip(weights.iter().copied()).collect()
    }

    #[test]
    fn known_divisions() {
        assert_eq!(divide(9, &named(&[1, 3]), ""), [2, 7]);
        assert_eq!(divide(5, &named(&[1, 1, 1]), "a"), [2, 2, 1]);
        assert_eq!(divide(5, &named(&[1, 1, 1]), "b"), [1, 2, 2]);
        assert_eq!(divide(3, &named(&[0, 0]), ""), [0, 0]);
        assert_eq!(divide(i32::MAX, &named(&[i64::MAX, 1]), ""), [i32::MAX, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_further_unit_goes_to_the_highest_quotient(
            total in 0..2000,
            weights in prop::collection::vec(1..50i64, 1..6),
        ) {
            let mut expected = divide(total, &named(&weights), "");
            prop_assert_eq!(expected.iter().sum::<i32>(), total);
            let quotient = |i: usize| weights[i] as f64 / f64::from(2 * expected[i] + 1);
            let next = (0..weights.len())
                .min_by(|&a, &b| quotient(b).total_cmp(&quotient(a)).then(expected[a].cmp(&expected[b])))
                .unwrap();
            expected[next] += 1;
            prop_assert_eq!(divide(total + 1, &named(&weights), ""), expected);
        }
    }
}
