//! Choosing clusters within bounds on how many clusters, regions, zones, providers or label values
//! they span.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use flotilla_api::{
    Cluster, MetaExt,
    placement::{SpreadConstraint, SpreadField},
};

use crate::attempt::Candidate;

/// Constraints that pull against each other can take any number of steps to satisfy.
const MAX_STEPS: usize = 10_000;
/// How many clusters are tried as the first pick, in the search for enough room.
const MAX_OPENINGS: usize = 32;

fn label(constraint: &SpreadConstraint) -> Option<&str> {
    constraint.spread_by_label.as_deref().filter(|key| !key.is_empty())
}

pub fn is_by_cluster(constraint: &SpreadConstraint) -> bool {
    label(constraint).is_none()
        && constraint.spread_by_field.unwrap_or_default() == SpreadField::Cluster
}

/// The groups that a cluster is in, perhaps with repeats. It is in each of its zones.
fn named_groups<'a>(
    constraint: &SpreadConstraint,
    cluster: &'a Cluster,
) -> impl Iterator<Item = &'a str> {
    let (spec, label) = (&cluster.spec, label(constraint));
    let (one, more) = match (label, constraint.spread_by_field.unwrap_or_default()) {
        (Some(key), _) => (cluster.metadata.label(key), &[][..]),
        (_, SpreadField::Cluster) => (Some(cluster.metadata.name()), &[][..]),
        (_, SpreadField::Region) => (spec.region.as_deref(), &[][..]),
        (_, SpreadField::Provider) => (spec.provider.as_deref(), &[][..]),
        (_, SpreadField::Zone) => (spec.zone.as_deref(), &spec.zones[..]),
    };
    // A label's empty value is a value, and an empty field is not set.
    let is_set = move |group: &&str| label.is_some() || !group.is_empty();
    one.into_iter().chain(more.iter().map(String::as_str)).filter(is_set)
}

pub fn has_group(constraint: &SpreadConstraint, cluster: &Cluster) -> bool {
    named_groups(constraint, cluster).next().is_some()
}

pub fn groups<'a>(constraint: &SpreadConstraint, cluster: &'a Cluster) -> Vec<&'a str> {
    let mut groups = Vec::from_iter(named_groups(constraint, cluster));
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// What a constraint groups by, in words.
pub fn noun(constraint: &SpreadConstraint) -> String {
    match label(constraint) {
        Some(key) => format!("label {key}"),
        None => format!("{:?}", constraint.spread_by_field.unwrap_or_default()).to_lowercase(),
    }
}

/// The candidates to use, sorted by name, or why there is no such set.
///
/// Those that are preferred come first, and then those that hold the object.
/// If `is_sticky`, none of them is given up for more room.
/// `wanted` is the capacity that the set should have.
pub fn select<'a>(
    constraints: &[SpreadConstraint],
    candidates: &[Candidate<'a>],
    wanted: i32,
    is_sticky: bool,
) -> Result<Vec<Candidate<'a>>, String> {
    if constraints.is_empty() {
        return Ok(candidates.to_vec());
    }
    let mut ranked = candidates.to_vec();
    ranked.sort_by_key(|candidate| {
        let size = (candidate.weight, candidate.capacity());
        (candidate.tier, !candidate.is_preferred, candidate.held.is_none(), Reverse(size))
    });
    let with_room: Vec<_> =
        ranked.iter().filter(|candidate| candidate.capacity() > 0).copied().collect();
    let search = Search::new(constraints, if wanted > 0 { &with_room } else { &ranked }, wanted);
    let Some(mut selection) = search.best(is_sticky) else { return Err(search.why_not()) };
    let seeds = search.seeds_among(&selection.members);
    selection.members.sort_by_key(|&index| search.ranked[index].name());
    let chosen =
        |&index: &usize| Candidate { is_seed: seeds.contains(&index), ..search.ranked[index] };
    Ok(selection.members.iter().map(chosen).collect())
}

struct SpreadBound<'a> {
    noun: String,
    min: usize,
    max: usize,
    is_by_cluster: bool,
    /// Whether a further group is opened only when needed.
    is_frugal: bool,
    /// The groups of each candidate.
    groups: Vec<Vec<&'a str>>,
}

struct Search<'a, 'c> {
    /// The best first.
    ranked: &'a [Candidate<'c>],
    bounds: Vec<SpreadBound<'c>>,
    wanted: i64,
}

#[derive(Clone, Default)]
struct Selection<'c> {
    members: Vec<usize>,
    /// The groups in use, by the index of their bound.
    open: BTreeMap<usize, BTreeSet<&'c str>>,
    capacity: i64,
}

impl<'a, 'c> Search<'a, 'c> {
    fn new(constraints: &[SpreadConstraint], ranked: &'a [Candidate<'c>], wanted: i32) -> Self {
        let min =
            |constraint: &SpreadConstraint| constraint.min_groups.unwrap_or(1).max(1) as usize;
        // Two regions take two clusters, whatever the bound on clusters says.
        let spans =
            |constraint: &&SpreadConstraint| constraint.spread_by_field != Some(SpreadField::Zone);
        let fewest_clusters = constraints.iter().filter(spans).map(min).max().unwrap_or(1);
        let bound = |constraint: &SpreadConstraint| {
            let max = constraint.max_groups.filter(|max| *max > 0).map(|max| max as usize);
            let floor = if is_by_cluster(constraint) { fewest_clusters } else { 0 };
            let spanned = ranked.iter().map(|candidate| groups(constraint, candidate.cluster));
            SpreadBound {
                noun: noun(constraint),
                min: min(constraint),
                max: max.map_or(usize::MAX, |max| max.max(floor)),
                is_by_cluster: is_by_cluster(constraint),
                is_frugal: max.is_some() && !is_by_cluster(constraint),
                groups: spanned.collect(),
            }
        };
        Self { ranked, bounds: constraints.iter().map(bound).collect(), wanted: wanted.into() }
    }

    /// The first selection that has enough room, or else the one that has most.
    fn best(&self, is_sticky: bool) -> Option<Selection<'c>> {
        let all: Vec<_> = (0..self.ranked.len()).collect();
        let has_claim = |&i: &usize| self.ranked[i].is_preferred || self.ranked[i].held.is_some();
        let holders = Vec::from_iter(all.iter().copied().filter(has_claim));
        let mut by_room = all.clone();
        by_room.sort_by_key(|&index| Reverse(self.ranked[index].capacity()));
        let mut starts = vec![(&holders[..], &all)];
        if !is_sticky || holders.is_empty() {
            starts.push((&[], &all));
            starts.extend(by_room.chunks(1).take(MAX_OPENINGS).map(|first| (first, &by_room)));
        }
        let (mut best, mut steps) = (None::<Selection>, MAX_STEPS);
        for (start, order) in starts {
            let mut selection = Selection::default();
            start.iter().for_each(|&index| self.add(&mut selection, index));
            let Some(mut found) = self.reach_minimums(selection, order, &mut steps) else {
                continue;
            };
            self.fill(&mut found, order);
            if found.capacity >= self.wanted {
                return Some(found);
            }
            best = best.filter(|best| best.capacity >= found.capacity).or(Some(found));
        }
        best
    }

    /// How many groups of one bound a selection has, and how many more a candidate would bring.
    fn counts(&self, selection: &Selection, bound: usize, candidate: usize) -> (usize, usize) {
        let open = selection.open.get(&bound);
        let groups = self.bounds[bound].groups[candidate].iter();
        let new = groups.filter(|group| open.is_none_or(|open| !open.contains(*group)));
        (open.map_or(0, BTreeSet::len), new.count())
    }

    fn fits(&self, selection: &Selection, index: usize) -> bool {
        !selection.members.contains(&index)
            && self.bounds.iter().enumerate().all(|(which, bound)| {
                let (open, new) = self.counts(selection, which, index);
                open + new <= bound.max
            })
    }

    fn is_full(&self, selection: &Selection) -> bool {
        self.bounds.iter().any(|bound| bound.is_by_cluster && selection.members.len() >= bound.max)
    }

    /// Whether a candidate would open a group beyond the minimum of a frugal bound.
    fn is_extravagant(&self, selection: &Selection, index: usize) -> bool {
        self.bounds.iter().enumerate().any(|(which, bound)| {
            let (open, new) = self.counts(selection, which, index);
            bound.is_frugal && new > 0 && open >= bound.min
        })
    }

    fn add(&self, selection: &mut Selection<'c>, index: usize) {
        if self.fits(selection, index) {
            selection.members.push(index);
            selection.capacity += self.ranked[index].capacity();
            for (which, bound) in self.bounds.iter().enumerate() {
                selection.open.entry(which).or_default().extend(&bound.groups[index]);
            }
        }
    }

    /// Adds candidates from `order` until every minimum holds, backing out of dead ends.
    fn reach_minimums(
        &self,
        selection: Selection<'c>,
        order: &[usize],
        steps: &mut usize,
    ) -> Option<Selection<'c>> {
        let open = |which| selection.open.get(&which).map_or(0, BTreeSet::len);
        let unmet = (0..self.bounds.len()).filter(|&which| open(which) < self.bounds[which].min);
        // The bound on clusters goes last, since whatever serves another serves it too.
        let Some(unmet) = unmet.min_by_key(|&which| self.bounds[which].is_by_cluster) else {
            return Some(selection);
        };
        // Lazily, since the first option mostly leads to a result.
        let usable = order.iter().copied().filter(|&index| {
            self.counts(&selection, unmet, index).1 > 0 && self.fits(&selection, index)
        });
        let is_extravagant = |index: &usize| self.is_extravagant(&selection, *index);
        let frugal = usable.clone().filter(|index| !is_extravagant(index));
        let options = frugal.chain(usable.clone().filter(is_extravagant));
        let bound = &self.bounds[unmet];
        let offered = usable.clone().flat_map(|index| &bound.groups[index]);
        let open = selection.open.get(&unmet).into_iter().flatten();
        let mut seen = BTreeSet::new();
        open.chain(offered).filter(|group| seen.insert(*group)).nth(bound.min - 1)?;
        let mut untried = order.to_vec();
        for index in options {
            *steps = steps.checked_sub(1)?;
            // Every selection with this candidate is tried here, so later ones go without it.
            untried.retain(|other| *other != index);
            let mut grown = selection.clone();
            self.add(&mut grown, index);
            if let Some(found) = self.reach_minimums(grown, &untried, steps) {
                return Some(found);
            }
        }
        None
    }

    /// Adds every further candidate that the maximums allow.
    fn fill(&self, selection: &mut Selection<'c>, order: &[usize]) {
        loop {
            for &index in order {
                if self.is_full(selection) {
                    return;
                }
                if !self.is_extravagant(selection, index) {
                    self.add(selection, index);
                }
            }
            let next = order.iter().find(|&&index| self.fits(selection, index));
            match next.filter(|_| selection.capacity < self.wanted) {
                Some(&index) => self.add(selection, index),
                None => return,
            }
        }
    }

    /// The few members that meet the minimums by themselves.
    fn seeds_among(&self, members: &[usize]) -> Vec<usize> {
        let mut order = members.to_vec();
        order.sort_by_key(|&index| (self.ranked[index].share() == 0, index));
        let found = self.reach_minimums(Selection::default(), &order, &mut { MAX_STEPS });
        let seeds = found.map_or(order, |found| found.members);
        // Any one replica meets minimums of one.
        if self.bounds.iter().all(|bound| bound.min == 1) { Vec::new() } else { seeds }
    }

    fn why_not(&self) -> String {
        let with_room = if self.wanted > 0 { " and have room" } else { "" };
        for SpreadBound { noun, min, groups, .. } in &self.bounds {
            let count = BTreeSet::from_iter(groups.iter().flatten()).len();
            if count < *min {
                return format!(
                    "spreading by {noun} needs {min} groups, but the clusters that qualify{with_room} make {count}"
                );
            }
        }
        format!("no set of the clusters that qualify{with_room} meets all the spread constraints")
    }
}
