//! The taints that a cordon, a drain and ClusterTaintPolicies give a cluster.

use flotilla_api::{
    Cluster, ClusterTaintPolicy, MetaExt,
    cluster::{Taint, TaintEffect},
    condition,
    keys::taint::UNSCHEDULABLE,
    taint_policy::{MatchCondition, MatchOperator, PolicyTaint},
};

use crate::affinity;

pub fn cordoned(taints: Vec<Taint>) -> Vec<Taint> {
    with_cordon(taints, TaintEffect::NoSchedule)
}

/// A drain is a cordon that also evicts.
pub fn drained(taints: Vec<Taint>) -> Vec<Taint> {
    with_cordon(cordoned(taints), TaintEffect::NoExecute)
}

/// This also ends a drain.
pub fn uncordoned(mut taints: Vec<Taint>) -> Vec<Taint> {
    taints.retain(|taint| taint.key != UNSCHEDULABLE);
    taints
}

fn with_cordon(mut taints: Vec<Taint>, effect: TaintEffect) -> Vec<Taint> {
    if !taints.iter().any(|taint| taint.key == UNSCHEDULABLE && taint.effect == effect) {
        taints.push(Taint { key: UNSCHEDULABLE.into(), effect, ..Taint::default() });
    }
    taints
}

/// The cluster's taints once each policy, the oldest first, has added and then removed its own.
pub fn decide(cluster: &Cluster, policies: &[&ClusterTaintPolicy]) -> Vec<Taint> {
    let mut policies = policies.to_vec();
    policies.retain(|policy| {
        policy.spec.target_clusters.iter().all(|wanted| affinity::check(wanted, cluster).is_ok())
    });
    policies.sort_by_key(|policy| (&policy.metadata.creation_timestamp, policy.metadata.name()));
    let is =
        |taint: &Taint, own: &PolicyTaint| (&taint.key, taint.effect) == (&own.key, own.effect);
    let mut taints = cluster.spec.taints.clone();
    for spec in policies.iter().map(|policy| &policy.spec) {
        for own in spec.taints.iter().filter(|_| all_hold(&spec.add_on_conditions, cluster)) {
            if !taints.iter().any(|taint| is(taint, own)) {
                // A taint that an earlier policy has just removed keeps its timestamp.
                let stored = cluster.spec.taints.iter().find(|taint| is(taint, own));
                let PolicyTaint { key, value, effect } = own.clone();
                let new = Taint { key, value, effect, time_added: None };
                taints.push(stored.cloned().unwrap_or(new));
            }
        }
        if all_hold(&spec.remove_on_conditions, cluster) {
            taints.retain(|taint| !spec.taints.iter().any(|own| is(taint, own)));
        }
    }
    let position = |new: &Taint| cluster.spec.taints.iter().position(|old| old == new);
    taints.sort_by_key(|new| position(new).unwrap_or(usize::MAX));
    taints
}

fn all_hold(tests: &[MatchCondition], cluster: &Cluster) -> bool {
    let conditions = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
    !tests.is_empty()
        && tests.iter().all(|test| {
            condition::find(conditions, &test.condition_type).is_some_and(|found| {
                test.status_values.contains(&found.status) == (test.operator == MatchOperator::In)
            })
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const TIME: &str = "2026-01-01T00:00:00Z";

    fn cluster(is_tainted: bool) -> Cluster {
        let taint = json!({"key": "down", "effect": "NoExecute", "timeAdded": TIME});
        let ready = json!({"type": "Ready", "status": "False", "reason": "", "message": "", "lastTransitionTime": TIME});
        let spec =
            json!({"syncMode": "Push", "taints": Vec::from_iter(is_tainted.then_some(taint))});
        let status = json!({"conditions": [ready]});
        from_value(json!({"metadata": {"name": "a"}, "spec": spec, "status": status})).unwrap()
    }

    fn policy(name: &str, mut spec: Value) -> ClusterTaintPolicy {
        spec["taints"] = json!([{"key": "down", "effect": "NoExecute"}]);
        from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
    }

    fn test(type_: &str, operator: &str, status: &str) -> Value {
        json!({"conditionType": type_, "operator": operator, "statusValues": [status]})
    }

    #[test]
    fn a_taint_comes_and_goes_only_while_every_test_holds() {
        let (holds, fails) = (test("Ready", "NotIn", "True"), test("Ready", "In", "True"));
        let others = json!({"exclude": ["a"]});
        let cases = [
            (json!({"addOnConditions": [holds]}), [true, true]),
            (json!({"addOnConditions": [holds, fails]}), [false, true]),
            (json!({"addOnConditions": [test("Absent", "NotIn", "True")]}), [false, true]),
            (json!({"addOnConditions": [holds], "targetClusters": others}), [false, true]),
            (json!({"removeOnConditions": [holds]}), [false, false]),
            (json!({"addOnConditions": [holds], "removeOnConditions": [holds]}), [false, false]),
            (json!({}), [false, true]),
        ];
        for (spec, expected) in cases {
            let policy = policy("only", spec.clone());
            let tainted = [false, true].map(|was| !decide(&cluster(was), &[&policy]).is_empty());
            assert_eq!(tainted, expected, "{spec}");
        }
    }

    #[test]
    fn policies_that_disagree_do_not_renew_a_taint() {
        let holds = [test("Ready", "In", "False")];
        let first = policy("a", json!({"removeOnConditions": holds}));
        let second = policy("b", json!({"addOnConditions": holds}));
        assert_eq!(decide(&cluster(true), &[&second, &first]), cluster(true).spec.taints);
    }
}
