//! Lists in each Cluster's status the actions of the Remedies that match it.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, Remedy, condition,
    remedy::{ConditionMatch, ConditionOperator, RemedySpec},
};
use flotilla_control::{Key, Reconciler, Requeue, Result, Store};
use serde_json::json;

use crate::Manager;

struct RemedyController {
    clusters: Arc<Store<Cluster>>,
    remedies: Arc<Store<Remedy>>,
}

pub fn register(manager: &mut Manager) {
    let (clusters, remedies) = (manager.store::<Cluster>(), manager.store::<Remedy>());
    let controller = RemedyController { clusters: clusters.clone(), remedies: remedies.clone() };
    manager.controller("remedies", controller).reconciles(&clusters).watches(
        &remedies,
        |this, _, queue| {
            this.clusters.all().iter().for_each(|cluster| queue.add(Key::of(&cluster.metadata)));
        },
    );
}

impl Reconciler for RemedyController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Some(cluster) = self.clusters.get(&key) else { return Ok(None) };
        let remedies = self.remedies.all();
        let matching = remedies.iter().filter(|remedy| matches(&remedy.spec, &cluster));
        let wanted = BTreeSet::from_iter(matching.flat_map(|remedy| remedy.spec.actions.clone()));
        if !cluster.status.iter().flat_map(|status| &status.remedy_actions).eq(&wanted) {
            let listed = (!wanted.is_empty()).then_some(wanted);
            self.clusters.patch_status(&cluster.metadata, json!({"remedyActions": listed})).await?;
        }
        Ok(None)
    }
}

fn matches(remedy: &RemedySpec, cluster: &Cluster) -> bool {
    let holds = |test: &ConditionMatch| {
        let conditions = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
        condition::find(conditions, &test.condition_type).is_some_and(|found| {
            (json!(found.status) == test.condition_status)
                == (test.operator == ConditionOperator::Equal)
        })
    };
    let is_named = |name: &String| name == cluster.metadata.name();
    let affinity = remedy.cluster_affinity.as_ref();
    affinity.is_none_or(|affinity| affinity.cluster_names.iter().any(is_named))
        && remedy.decision_matches.as_ref().is_none_or(|decisions| {
            decisions.iter().flat_map(|decision| &decision.cluster_condition_match).any(holds)
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    #[test]
    fn a_remedy_matches_by_name_and_by_any_one_condition() {
        let dns = json!({"type": "Dns", "status": "False", "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let cluster = json!({"metadata": {"name": "edge"}, "spec": {"syncMode": "Pull"}, "status": {"conditions": [dns]}});
        let cluster: Cluster = from_value(cluster).unwrap();
        let when = |tests: &[[&str; 3]]| {
            let test = |[type_, operator, status]: &[&str; 3]| json!({"clusterConditionMatch": {"conditionType": type_, "operator": operator, "conditionStatus": status}});
            json!({"decisionMatches": Value::from_iter(tests.iter().map(test))})
        };
        for (spec, expected) in [
            (json!({}), true),
            (json!({"clusterAffinity": {"clusterNames": ["edge"]}}), true),
            (json!({"clusterAffinity": {"clusterNames": ["other"]}}), false),
            (when(&[]), false),
            (when(&[["Dns", "Equal", "False"]]), true),
            (when(&[["Dns", "NotEqual", "False"]]), false),
            (when(&[["Dns", "Equal", "True"], ["Dns", "NotEqual", "True"]]), true),
            (when(&[["Absent", "NotEqual", "True"]]), false),
        ] {
            assert_eq!(matches(&from_value(spec.clone()).unwrap(), &cluster), expected, "{spec}");
        }
    }
}
