//! Minimums, partial growth, and the room that other Pods would leave.

use super::*;

#[test]
fn each_cluster_gets_its_minimum_before_any_gets_more() {
    let weight =
        |name, weight| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight});
    let lopsided = || json!({"replicaScheduling": {"weightPreference": {"staticWeightList": [weight("a", 9), weight("b", 1)]}}});
    for (case, minimum, expected) in [
        (Case::new(lopsided(), 10), 3, "a=7 b=3"),
        (Case::new(lopsided(), 100), 3, "a=90 b=10"),
        (Case::new(lopsided(), 4), 3, "a=3 b=1"),
        (Case::new(lopsided(), 2), 3, "a=2"),
        (Case::new(lopsided(), 0), 3, "a=0 b=0"),
        (Case::new(lopsided(), 6).at(&[("a", 17), ("b", 3)]), 3, "a=3 b=3"),
        (Case::new(aggregated(), 7), 2, "a=5 b=2"),
        (Case::new(aggregated(), 5).at(&[("a", 8), ("b", 2)]), 2, "a=3 b=2"),
        (Case::new(aggregated(), 7).at(&[("a", 7)]), 2, "a=7"),
        (Case::new(aggregated(), 8).at(&[("a", 7)]), 2, "a=7 b=1"),
        (Case::new(aggregated(), 7).at(&[("a", 7)]).on(Trigger::NewPlacement), 2, "a=5 b=2"),
        (Case::new(dynamic(), 14), 7, "a=9 b=5"),
    ] {
        assert_eq!(
            Case { min_replicas: minimum, ..case.clone() }.shares(),
            expected,
            "{:?}",
            case.spec
        );
    }
}

#[test]
fn a_division_grows_in_part_only_if_it_may() {
    let grown = Case::new(dynamic(), 99).at(&[("a", 2)]);
    assert_eq!(grown.shares(), "a=2 Unschedulable");
    assert_eq!(Case { accepts_part: true, ..grown }.shares(), "a=12 b=5 Unschedulable");
    assert_eq!(Case { accepts_part: true, ..Case::new(dynamic(), 99) }.shares(), "Unschedulable");
}

#[test]
fn a_shortage_under_a_spread_constraint_has_karmadas_reason_and_words() {
    let spread = with(aggregated(), "spreadConstraints", json!([{"maxGroups": 1}]));
    for fleet in [[cluster("a", 0, json!({}))], [cluster("a", 2, json!({}))]] {
        let failure = Case::new(spread.clone(), 3).among(&fleet).decide().failure.unwrap();
        assert!(
            failure.lacks_room() && failure.message.contains("no enough resource"),
            "{failure:?}"
        );
        assert_eq!(failure.cause.reason(), "SchedulerError");
    }
}

#[test]
fn a_quota_for_a_priority_class_limits_only_that_class() {
    let (mut case, mut member) = (Case::new(dynamic(), 1), cluster("a", 10, json!({})));
    let capacity = member.status.as_mut().unwrap().free_capacity.as_mut().unwrap();
    capacity.quotas = from_value(json!({"shop": {"cpu": 6}, "shop/batch": {"cpu": 2}})).unwrap();
    assert_eq!(case.room(&member), 6);
    case.spec.replica_requirements.as_mut().unwrap().priority_class_name = Some("batch".into());
    assert_eq!(case.room(&member), 2);
}

#[test]
fn small_pods_make_room_for_a_large_one_only_once_a_node_has_enough() {
    let (small, mut large) = (Case::new(dynamic(), 1), Case::new(dynamic(), 1));
    large.spec.replica_requirements = from_value(json!({"resourceRequest": {"cpu": 2}})).unwrap();
    let room_without = |pods| {
        let mut member = cluster("a", 0, json!({}));
        member.status.as_mut().unwrap().free_capacity.as_mut().unwrap().pools[0].nodes[0].count = 3;
        capacity::release(&mut member, &small.id, &small.spec, pods);
        large.room(&member)
    };
    assert_eq!([0, 3, 4, 6, 12].map(room_without), [0, 0, 1, 3, 6]);
}
