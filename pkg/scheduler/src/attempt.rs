//! Placing an object within one affinity group.

use std::cmp::Reverse;

use flotilla_api::{
    Cluster, MetaExt, binding::TargetCluster, names::fnv1a, placement::ClusterAffinityTerm,
};

use crate::{
    Decision, Failure, FailureCause, Refusal, Request, Reservations, ShareReason, Trigger,
    assign::{self, Strategy},
    filter, growth,
};

/// A cluster that passed the filters.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub cluster: &'a Cluster,
    pub tier: usize,
    /// Its present share, if it has the object.
    pub held: Option<i32>,
    /// How many more replicas it has room for. Measured only where that matters.
    pub room: i32,
    /// How many beyond those it could take by adding nodes.
    pub growth: i32,
    pub is_preferred: bool,
    /// Its static weight.
    pub weight: i64,
    /// Whether a spread constraint counts on it, so that it must get a replica.
    pub is_seed: bool,
}

impl<'a> Candidate<'a> {
    pub fn name(&self) -> &'a str {
        self.cluster.metadata.name()
    }

    pub fn share(&self) -> i32 {
        self.held.unwrap_or_default()
    }

    /// The most replicas that it could have.
    pub fn capacity(&self) -> i64 {
        i64::from(self.room) + i64::from(self.share())
    }
}

/// One try at placing an object within one affinity group.
pub struct Attempt<'a> {
    pub request: &'a Request<'a>,
    pub strategy: Strategy,
    /// Sorted by name.
    pub current: &'a [TargetCluster],
    pub term: Option<&'a ClusterAffinityTerm>,
    /// Whether clusters that no longer qualify keep their shares when a division grows.
    pub may_pin: bool,
    /// Whether it is a division that has lost no cluster.
    pub is_settled: bool,
    pub reservations: &'a Reservations,
}

impl Attempt<'_> {
    pub fn run(&self, clusters: &[&Cluster]) -> Decision {
        let mut decision = Decision {
            clusters: self.current.to_vec(),
            group: self.term.map(|term| term.group.affinity_name.clone()),
            ..Decision::default()
        };
        let total = i64::from(self.request.spec.replicas.unwrap_or_default());
        let placed: Option<i64> =
            self.current.iter().map(|target| target.replicas.map(i64::from)).sum();
        let is_complete = self.is_settled && placed == Some(total);
        let mut candidates = self.filter(clusters, is_complete, &mut decision);
        if is_complete {
            assign::weigh(self.request, self.strategy, &mut candidates, &mut decision);
            assign::describe_standing(self.request, &candidates, &mut decision);
            return decision;
        }
        let is_growing =
            self.may_pin && self.strategy.divides() && placed.is_some_and(|placed| placed <= total);
        decision.failure = self.decide(candidates, is_growing, &mut decision).err();
        decision
    }

    fn filter<'c>(
        &self,
        clusters: &[&'c Cluster],
        is_complete: bool,
        decision: &mut Decision,
    ) -> Vec<Candidate<'c>> {
        let Self { request, reservations, strategy, .. } = *self;
        let needs = reservations.needs(request.id, request.spec);
        let is_whole = !request.spec.components.is_empty();
        let chooses_by_room =
            strategy.uses_room() || !request.placement.spread_constraints.is_empty();
        let weighs_room = is_whole || (chooses_by_room && !is_complete);
        let check = |cluster: &'c Cluster| {
            let tier = filter::tier(request, self.term, strategy.uses_room(), cluster)?;
            let name = cluster.metadata.name();
            let held = self.current.binary_search_by(|target| target.name.as_str().cmp(name));
            let held = held.ok().map(|index| &self.current[index]);
            let is_full = request.full.iter().any(|full| full == name);
            let (room, growth) = match filter::admit(request, cluster, reservations) {
                Ok(()) if weighs_room && !is_full => reservations.room(cluster, request.id, &needs),
                Err(refusal) if held.is_none() => return Err(refusal),
                _ => (0, 0),
            };
            if is_whole && room == 0 && growth == 0 && held.is_none() {
                return Err(Refusal::NoRoom);
            }
            Ok(Candidate {
                cluster,
                tier,
                held: held.map(|target| target.replicas.unwrap_or_default()),
                room,
                growth,
                is_preferred: request.preferred.iter().any(|preferred| preferred == name),
                weight: 1,
                is_seed: false,
            })
        };
        let mut candidates = Vec::new();
        for &cluster in clusters {
            match check(cluster) {
                Ok(candidate) => candidates.push(candidate),
                Err(refusal) => decision.refusals.push((cluster.metadata.name().into(), refusal)),
            }
        }
        candidates.sort_by_key(Candidate::name);
        decision.refusals.sort();
        candidates
    }

    fn decide(
        &self,
        mut candidates: Vec<Candidate>,
        is_growing: bool,
        decision: &mut Decision,
    ) -> Result<(), Failure> {
        let Self { request, strategy, .. } = *self;
        if candidates.is_empty() {
            return Err(Failure::nothing_fits(&decision.refusals));
        }
        if request.is_indivisible && request.placement.division().is_some() {
            return self.decide_whole(candidates, decision);
        }
        assign::weigh(request, strategy, &mut candidates, decision);
        // Both the candidates and the chosen are sorted by name.
        let pinned = |among: &[Candidate]| {
            let is_out = |target: &&TargetCluster| {
                among.binary_search_by_key(&&*target.name, Candidate::name).is_err()
            };
            Vec::from_iter(self.current.iter().filter(|_| is_growing).filter(is_out).cloned())
        };
        let rest = |pinned: &[TargetCluster]| {
            let total = request.spec.replicas.unwrap_or_default();
            total - pinned.iter().filter_map(|target| target.replicas).sum::<i32>()
        };
        let wanted = if strategy.uses_room() { rest(&pinned(&candidates)) } else { 0 };
        let constraints = &request.placement.spread_constraints;
        let mut chosen =
            growth::select(constraints, &candidates, wanted, is_growing).map_err(|message| {
                let is_for_room =
                    wanted > 0 && growth::select(constraints, &candidates, 0, is_growing).is_ok();
                Failure {
                    cause: if is_for_room { FailureCause::NoRoom } else { FailureCause::Spread },
                    message,
                }
            })?;
        let left_out = candidates.iter().filter(|_| chosen.len() < candidates.len());
        left_out.for_each(|candidate| decision.note(candidate.name(), ShareReason::NotNeeded));
        let mut clusters = pinned(&chosen);
        if strategy.uses_room() {
            growth::cover(&mut chosen, rest(&clusters));
        }
        let (total, capacity) =
            (rest(&clusters), chosen.iter().map(Candidate::capacity).sum::<i64>());
        let may_fall_short = request.accepts_part
            && is_growing
            && strategy.uses_room()
            && chosen.iter().any(|one| one.room > 0);
        let part = i32::try_from(capacity).ok().filter(|part| may_fall_short && *part < total);
        let shares = assign::assign(
            request,
            strategy,
            &chosen,
            part.unwrap_or(total),
            is_growing,
            decision,
        )?;
        clusters.retain(|target| target.replicas != Some(0));
        clusters.extend(shares);
        decision.clusters = clusters;
        part.map_or(Ok(()), |_| Err(Failure::short_of_room(capacity, total)))
    }

    /// Chooses one cluster: the one that has the object, or else the best ranked.
    fn decide_whole(
        &self,
        mut candidates: Vec<Candidate>,
        decision: &mut Decision,
    ) -> Result<(), Failure> {
        let Self { request, strategy, .. } = *self;
        let for_replicas = Strategy::for_replicas(request.placement);
        assign::weigh(request, for_replicas, &mut candidates, decision);
        let total = request.spec.replicas.unwrap_or_default();
        candidates.sort_by_cached_key(|candidate| {
            let is_held = candidate.held.is_some();
            let stays = is_held && request.trigger != Trigger::Rebalance;
            let fits = !strategy.uses_room() || candidate.capacity() >= total.into();
            let size = if strategy.uses_room() { candidate.capacity() } else { candidate.weight };
            // Ties must not all favour one cluster.
            let tie_break = fnv1a(&format!("{}/{}", candidate.name(), request.id));
            let tier = Reverse(candidate.tier);
            Reverse((candidate.is_preferred, stays, fits, tier, size, is_held, tie_break))
        });
        let first = candidates.len().min(1);
        let (chosen, others) = candidates.split_at_mut(first);
        growth::cover(chosen, total);
        others.iter().for_each(|other| decision.note(other.name(), ShareReason::NotNeeded));
        decision.clusters = assign::assign(request, strategy, chosen, total, false, decision)?;
        Ok(())
    }
}
