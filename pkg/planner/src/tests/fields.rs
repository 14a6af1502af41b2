//! Each field of a policy changes some decision, and no value of it causes a panic.
//!
//! Every value in the samples is removed and replaced in turn. The schema says which fields there
//! are, so a new one fails here until a sample shows its effect.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_policy::Policy;
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::hub::{Hub, pod};
use crate::{Plan, Scope, Snapshot};

/// One is only a name, and the other has only one value.
const WITHOUT_EFFECT: [&str; 2] = [
    "/placement/clusterAffinities/overflowAffinities/affinityName",
    "/schedulePriority/priorityClassSource",
];

fn selector() -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "web"})
}

fn label_selectors() -> [Value; 2] {
    let expression = json!({"key": "tier", "operator": "In", "values": ["gold"]});
    [json!({"matchLabels": {"tier": "gold"}}), json!({"matchExpressions": [expression]})]
}

fn selections() -> Vec<Value> {
    let by_labels = |labels| json!({"apiVersion": "v1", "kind": "Pod", "labelSelector": labels});
    let selectors = label_selectors().map(by_labels).into_iter().chain([selector()]);
    selectors.map(|selector| json!({"resourceSelectors": [selector]})).collect()
}

/// Each selects `b` alone.
fn affinities() -> Vec<Value> {
    let region =
        json!({"matchExpressions": [{"key": "region", "operator": "In", "values": ["b"]}]});
    let others = [
        json!({"fieldSelector": region}),
        json!({"clusterNames": ["b"]}),
        json!({"exclude": ["a", "c"]}),
    ];
    let by_labels = label_selectors().map(|selector| json!({"labelSelector": selector}));
    by_labels.into_iter().chain(others).collect()
}

fn propagation_samples() -> Vec<Value> {
    let by_room = json!({"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    let mut placements = vec![
        json!({"clusterTolerations": [{"key": "repair", "operator": "Equal", "value": "now", "effect": "NoExecute", "tolerationSeconds": 60}]}),
        json!({"clusterTolerations": [{"key": "repair", "operator": "Exists"}]}),
        json!({"spreadConstraints": [{"spreadByField": "region", "minGroups": 1, "maxGroups": 1}]}),
        json!({"spreadConstraints": [{"spreadByLabel": "tier"}]}),
        json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}}),
        json!({"workloadAffinity": {"affinity": {"groupByLabelKey": "tier"}, "antiAffinity": {"groupByLabelKey": "tier"}}}),
    ];
    for affinity in affinities() {
        let mut group = affinity.clone();
        group["affinityName"] = "group".into();
        let weights = json!({"staticWeightList": [{"targetCluster": affinity, "weight": 2}]});
        let overflowing =
            json!({"affinityName": "first", "clusterNames": ["a"], "overflowAffinities": [group]});
        placements.extend([
            json!({"clusterAffinity": affinity}),
            json!({"clusterAffinities": [group]}),
            json!({"clusterAffinities": [overflowing], "replicaScheduling": by_room}),
            json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "weightPreference": weights}}),
        ]);
    }
    let state = json!({"rules": [{"aliasLabelName": "was", "jsonPath": "{.phase}"}]});
    let application = json!({"decisionConditions": {"tolerationSeconds": 1}, "purgeMode": "Gracefully", "gracePeriodSeconds": 5, "statePreservation": state});
    let a_then_b = ["a", "b"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    let others = [
        json!({"association": true, "conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true}),
        json!({"propagateDeps": true, "suspension": {"dispatching": true}}),
        json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["a"]}}}),
        json!({"priority": 1, "preemption": "Always"}),
        json!({"dependentOverrides": ["absent"]}),
        json!({"schedulerName": "other"}),
        json!({"activationPreference": "Lazy", "conflictResolution": "Overwrite"}),
        json!({"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": "high"}}),
        json!({"failover": {"application": application}, "placement": {"clusterAffinities": a_then_b, "clusterTolerations": [{"operator": "Exists"}]}}),
        json!({"failover": {"cluster": {"purgeMode": "Directly", "statePreservation": state}}}),
    ];
    let placements = placements.into_iter().map(|placement| json!({"placement": placement}));
    let selected = placements.chain(others).map(|mut spec| {
        spec["resourceSelectors"] = json!([selector()]);
        spec
    });
    selected.chain(selections()).collect()
}

fn override_samples() -> Vec<Value> {
    let words = json!([{"containerName": "app", "operator": "add", "value": ["x"]}]);
    let map = json!([{"operator": "add", "value": {"k": "v"}}]);
    let edit = json!([{"subPath": "/k", "operator": "add", "value": 1}]);
    let overriders = json!({
        "plaintext": [{"path": "/spec/hostname", "operator": "add", "value": "x"}],
        "imageOverrider": [{"predicate": {"path": "/spec/containers/0/image"}, "component": "Tag", "operator": "replace", "value": "9"}],
        "commandOverrider": words, "argsOverrider": words, "labelsOverrider": map, "annotationsOverrider": map,
        "fieldOverrider": [{"fieldPath": "/spec/one", "json": edit}, {"fieldPath": "/spec/other", "yaml": edit}],
    });
    let rules = affinities()
        .into_iter()
        .map(|affinity| json!({"targetCluster": affinity, "overriders": {"labelsOverrider": map}}));
    let rules = rules.chain([json!({"overriders": overriders})]);
    let selected = selections().into_iter().map(|mut spec| {
        spec["overriders"] = json!({"labelsOverrider": map});
        spec
    });
    rules.flat_map(|rule| [json!({"overrideRules": [rule]}), rule]).chain(selected).collect()
}

/// A rival policy has put `web` in every cluster. Since then `c` was tainted, and `a` says Unhealthy.
fn world() -> Snapshot {
    let mut web = pod("app:1");
    (web["spec"]["one"], web["spec"]["other"]) = ("{}".into(), "a: b".into());
    web["metadata"] = json!({"labels": {"tier": "gold"}});
    let mut hub = Hub::with("Pod", "web", web);
    hub.put("Secret", "key", json!({}));
    hub.store.kinds.insert(("scheduling.k8s.io".into(), "PriorityClass".into()), Scope::Cluster);
    hub.add(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}));
    hub.govern("web", &[], json!({}));
    hub.settle();
    hub.taint("c");
    hub.cluster("c").spec.taints[0].value = Some("now".into());
    let members = [("a", "tin", "Unhealthy"), ("b", "gold", "Healthy"), ("c", "tin", "Healthy")];
    for (name, tier, health) in members {
        hub.cluster(name).metadata.set_label("tier", Some(tier));
        hub.cluster(name).spec.region = Some(name.into());
        hub.report(name, "web", json!({"health": health, "status": {"phase": "Running"}}), &[]);
    }
    hub.store
}

/// What a user could see of two plans a few seconds apart, without fields copied from the policy.
fn outcome(mut copy: Snapshot) -> String {
    let id = ObjectId::new("v1", "Pod", Some("shop"), "web");
    let plans = [0, 5].map(|second| {
        let Ok(plan) = copy.decide(&copy.templates[&id], Timestamp::from_second(second).unwrap()) else {
            return "it selects another kind".into();
        };
        let Plan { binding, decision, works, remark, errors, begun, again_at, dependencies, .. } = plan;
        let derived = binding.as_ref().map(|binding| (binding.spec.schedule_priority.clone(), binding.spec.workload_affinity_groups.clone()));
        binding.into_iter().for_each(|binding| copy.add_binding(binding));
        let sent = Vec::from_iter(works.writes.iter().map(|(_, work)| (&work.metadata.namespace, &work.spec)));
        format!("{derived:?} {decision:?} {sent:?} {remark:?} {errors:?} {begun:?} {again_at:?} {dependencies:?}")
    });
    plans.concat()
}

/// Each field that has no fields of its own, without list indexes, and the values that it allows.
fn leaves(schema: &Value, path: &str, found: &mut Vec<(String, Value)>) {
    let schema = if schema["items"]["properties"].is_object() { &schema["items"] } else { schema };
    match schema["properties"].as_object() {
        Some(fields) => {
            fields.iter().for_each(|(name, field)| leaves(field, &format!("{path}/{name}"), found))
        }
        None => found.push((path.into(), schema["enum"].clone())),
    }
}

/// The sample with one of the values at `path` replaced, or removed if `new` is null.
fn variants(sample: &Value, path: &[&str], new: &Value) -> Vec<Value> {
    match (sample, path) {
        (_, []) => vec![new.clone()],
        (Value::Array(items), _) => {
            let mut found = Vec::new();
            for (index, item) in items.iter().enumerate() {
                for variant in variants(item, path, new) {
                    found.push([&items[..index], &[variant], &items[index + 1..]].concat().into());
                }
            }
            found
        }
        (Value::Object(fields), [name, rest @ ..]) if fields.contains_key(*name) => {
            let with = |value| {
                let mut fields = fields.clone();
                fields[*name] = value;
                fields.retain(|_, value| !value.is_null());
                fields.into()
            };
            variants(&fields[*name], rest, new).into_iter().map(with).collect()
        }
        _ => Vec::new(),
    }
}

/// `decide` gives `None` for a spec that does not decode.
fn without_effect(
    kind: &str,
    samples: &[Value],
    decide: impl Fn(&Value) -> Option<String>,
) -> BTreeSet<String> {
    let crd = json!(flotilla_api::crds().into_iter().find(|crd| crd.spec.names.kind == kind));
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut fields = Vec::new();
    leaves(&schema["properties"]["spec"], "", &mut fields);
    let odd = json!([null, "", "other", "other/v1", "/é".repeat(500), 0, -1, 3, i32::MAX, i64::MAX, false, [], ["other"], {}, {"k": "other"}]);
    let usual = Vec::from_iter(samples.iter().map(|sample| decide(sample).unwrap()));
    fields.retain(|(path, allowed)| {
        let steps = Vec::from_iter(path.split('/').skip(1));
        let holders = samples.iter().zip(&usual).rev();
        let holders = holders.filter(|(sample, _)| !variants(sample, &steps, &odd).is_empty());
        let mut has_effect = false;
        // The selector that most samples share needs no second look.
        for (sample, usual) in holders.take(6) {
            let values = [&odd, allowed].into_iter().filter_map(Value::as_array).flatten();
            // Every variant is tried, since none may cause a panic.
            for variant in values.flat_map(|new| variants(sample, &steps, new)) {
                has_effect |= decide(&variant).is_some_and(|outcome| outcome != *usual);
            }
        }
        !has_effect
    });
    fields.into_iter().map(|(path, _)| path).collect()
}

#[test]
fn every_field_of_a_propagation_policy_has_an_effect() {
    let world = world();
    let decide = |spec: &Value| {
        let metadata = json!({"namespace": "shop", "name": "tested", "uid": "tested", "resourceVersion": "99"});
        let policy = Arc::new(Policy::decode(json!({"metadata": metadata, "spec": spec})).ok()?);
        let [mut alone, mut rivalled] = [world.clone(), world.clone()];
        alone.policies = vec![policy.clone()];
        rivalled.policies.push(policy);
        Some(outcome(alone) + &outcome(rivalled))
    };
    let found = without_effect("PropagationPolicy", &propagation_samples(), decide);
    assert_eq!(found, WITHOUT_EFFECT.map(String::from).into());
}

#[test]
fn every_field_of_an_override_policy_has_an_effect() {
    let world = world();
    let decide = |spec: &Value| {
        let policy = json!({"metadata": {"namespace": "shop", "name": "tested"}, "spec": spec});
        let mut copy = world.clone();
        copy.overrides.push(Arc::new(from_value(policy).ok()?));
        Some(outcome(copy))
    };
    assert_eq!(without_effect("OverridePolicy", &override_samples(), decide), BTreeSet::new());
}
