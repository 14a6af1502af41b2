//! The scheduler's invariants, over random fleets and placements.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{Cluster, Decision, MetaExt, TargetCluster, spread, tests::*};

fn fleet() -> impl Strategy<Value = Vec<Cluster>> {
    let member = (0..12i64, 0..3, 0..2, prop::bool::weighted(0.15));
    prop::collection::vec(member, 1..8).prop_map(|members| {
        let build = |(index, (cpus, region, provider, is_tainted)): (usize, (i64, i32, i32, bool))| {
            let taints = Vec::from_iter(is_tainted.then(|| json!({"key": "t", "effect": "NoSchedule"})));
            let spec = json!({"region": format!("r{region}"), "provider": format!("p{provider}"), "taints": taints});
            cluster(&format!("c{index}"), cpus, spec)
        };
        members.into_iter().enumerate().map(build).collect()
    })
}

fn placement() -> impl Strategy<Value = Value> {
    let weighted = prop::collection::vec(1..5, 8).prop_map(|weights| {
        let rule = |(index, weight)| json!({"targetCluster": {"clusterNames": [format!("c{index}")]}, "weight": weight});
        json!({"replicaScheduling": {"weightPreference": {"staticWeightList": Vec::from_iter(weights.iter().enumerate().map(rule))}}})
    });
    let strategy = prop_oneof![Just(json!({})), weighted, Just(dynamic()), Just(aggregated())];
    let bound = |field: &'static str, least| {
        let bounds = (1..3, least..4).prop_map(move |(min, max): (i32, i32)| json!({"spreadByField": field, "minGroups": min, "maxGroups": max.max(min)}));
        prop::option::weighted(0.4, bounds)
    };
    let spread = [bound("cluster", 2), bound("region", 1), bound("provider", 1)];
    (strategy, spread, 0..12).prop_map(|(strategy, spread, excluded)| {
        let placement = with(strategy, "spreadConstraints", spread.into_iter().flatten().collect());
        with(placement, "clusterAffinity", json!({"exclude": [format!("c{excluded}")]}))
    })
}

fn shares(targets: &[TargetCluster]) -> BTreeMap<&str, i32> {
    targets.iter().map(|target| (&*target.name, target.replicas.unwrap())).collect()
}

/// The case after its decision has been carried out.
fn settled(case: &Case, decision: &Decision) -> Case {
    let mut case = case.clone();
    case.spec.clusters.clone_from(&decision.clusters);
    case.reservations.record(&case.id, Some(&case.spec), |_| 0);
    case
}

/// A first placement or, if the first number is not 0, a change from that many replicas.
fn case(fleet: Vec<Cluster>, placement: Value, before: i32, total: i32) -> Case {
    let mut case = Case { fleet, ..Case::new(placement, before) };
    if before > 0 {
        case = settled(&case, &case.decide());
    }
    case.spec.replicas = Some(total);
    case
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 600, ..Default::default() })]

    #[test]
    fn totals_and_constraints_hold(fleet in fleet(), placement in placement(), before in 0..20, total in 1..30) {
        let case = case(fleet, placement, before, total);
        let (decision, placement) = (case.decide(), case.spec.placement.clone().unwrap());
        if decision.failure.is_some() {
            prop_assert_eq!(&decision.clusters, &case.spec.clusters);
            return Ok(());
        }
        let shares = shares(&decision.clusters);
        match placement.division() {
            Some(_) => prop_assert_eq!(shares.values().sum::<i32>(), total),
            None => prop_assert!(!shares.is_empty() && shares.values().all(|share| *share == total)),
        }
        let used: Vec<_> = case.fleet.iter().filter(|cluster| shares.contains_key(cluster.metadata.name())).collect();
        for cluster in &used {
            let (name, free) = (cluster.metadata.name(), &cluster.free_capacity().unwrap().pools[0].nodes[0].free);
            prop_assert!(cluster.spec.taints.is_empty());
            prop_assert_ne!(name, &placement.cluster_affinity.as_ref().unwrap().exclude[0]);
            prop_assert!(!decision.is_from_capacity || i128::from(shares[name]) * 1000 <= free["cpu"].millis());
        }
        // One replica cannot be in two places, and each constraint may need two of its own.
        let has_enough = total >= 4 && (before == 0 || before >= 4);
        for constraint in &placement.spread_constraints {
            let groups = BTreeSet::from_iter(used.iter().flat_map(|cluster| spread::groups(constraint, cluster)));
            prop_assert!(Some(groups.len() as u32) <= constraint.max_groups);
            prop_assert!(!has_enough || Some(groups.len() as u32) >= constraint.min_groups);
        }
    }

    #[test]
    fn scaling_up_shrinks_no_share_whatever_became_of_the_fleet(
        fleet in fleet(), later in fleet(), placement in placement(), before in 1..20, more in 1..10,
    ) {
        let mut case = case(fleet, placement, before, before + more);
        prop_assume!(case.spec.placement.as_ref().unwrap().division().is_some());
        let unchanged = case.fleet.split_off(later.len().min(case.fleet.len()));
        case.fleet = [later, unchanged].concat();
        let decision = case.decide();
        let after = shares(&decision.clusters);
        for (name, share) in shares(&case.spec.clusters) {
            prop_assert!(after.get(name) >= Some(&share), "{name} had {share}: {after:?}");
        }
    }

    #[test]
    fn the_order_of_clusters_and_a_second_run_change_nothing(
        fleet in fleet(), placement in placement(), before in 0..20, total in 0..30,
    ) {
        let mut case = case(fleet, placement, before, total);
        let decision = case.decide();
        case.fleet.reverse();
        prop_assert_eq!(&case.decide(), &decision);
        prop_assert_eq!(settled(&case, &decision).decide().clusters, decision.clusters);
    }

    #[test]
    fn spread_fails_only_if_no_set_of_clusters_meets_it(fleet in fleet(), placement in placement()) {
        let spread = json!({"spreadConstraints": placement["spreadConstraints"]});
        let case = case(fleet, spread, 0, 1);
        let usable: Vec<_> = case.fleet.iter().filter(|cluster| cluster.spec.taints.is_empty()).collect();
        let is_valid = |set: u32| {
            case.spec.placement.as_ref().unwrap().spread_constraints.iter().all(|constraint| {
                let members = usable.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1);
                let count = BTreeSet::from_iter(members.flat_map(|(_, cluster)| spread::groups(constraint, cluster))).len();
                (constraint.min_groups..=constraint.max_groups).contains(&Some(count as u32))
            })
        };
        prop_assert_eq!(case.decide().failure.is_none(), (1..1 << usable.len()).any(is_valid));
    }
}
