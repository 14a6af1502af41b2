//! Each field of a policy changes some decision, and no value of it causes a panic.
//!
//! Every value in the samples is removed and replaced in turn. The schema says which fields there
//! are, so a new one fails here until a sample shows its effect.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_policy::Policy;
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::{Hub, id, pod};
use crate::{Plan, Scope, Snapshot, Template, View};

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
    label_selectors()
        .map(|selector| json!({"labelSelector": selector}))
        .into_iter()
        .chain(others)
        .collect()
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
    let (words, map) = (
        json!([{"containerName": "app", "operator": "add", "value": ["x"]}]),
        json!([{"operator": "add", "value": {"k": "v"}}]),
    );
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
    let mut hub = Hub::new();
    let mut web = pod("app:1");
    (web["spec"]["one"], web["spec"]["other"]) = ("{}".into(), "a: b".into());
    hub.put("Pod", "web", web);
    hub.put("Secret", "key", json!({}));
    let template = hub.copy.templates.get_mut(&id("Pod", "web")).unwrap();
    let mut metadata = template.metadata.clone();
    metadata.set_label("tier", Some("gold"));
    *template = Arc::new(template.marked(metadata));
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    hub.copy.kinds.insert(("scheduling.k8s.io".into(), "PriorityClass".into()), Scope::Cluster);
    hub.copy
        .templates
        .insert(ObjectId::of(&class).unwrap(), Arc::new(Template::decode(class).unwrap()));
    hub.govern("web", &[], json!({}));
    hub.settle();
    for (cluster, tier) in
        hub.copy.clusters.iter_mut().map(Arc::make_mut).zip(["tin", "gold", "tin"])
    {
        cluster.metadata.set_label("tier", Some(tier));
        cluster.spec.region = cluster.metadata.name.clone();
    }
    let taint = json!({"key": "repair", "value": "now", "effect": "NoExecute", "timeAdded": "1970-01-01T00:00:00Z"});
    Arc::make_mut(&mut hub.copy.clusters[2]).spec.taints = vec![from_value(taint).unwrap()];
    for (work, health) in hub.copy.children(&id("Pod", "web")).works.into_iter().zip([
        "Unhealthy",
        "Healthy",
        "Healthy",
    ]) {
        let mut work = json!(*work);
        work["status"]["manifestStatuses"][0]["health"] = health.into();
        work["status"]["manifestStatuses"][0]["status"] = json!({"phase": "Running"});
        hub.copy.add_work(from_value(work).unwrap());
    }
    hub.copy
}

/// What a user could see of two plans a few seconds apart, without fields copied from the policy.
fn outcome(mut copy: Snapshot) -> String {
    let plans = [0, 5].map(|second| {
        let Ok(plan) = copy.decide(&copy.templates[&id("Pod", "web")], Timestamp::from_second(second).unwrap()) else {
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
            let with = |index, item| {
                Value::from_iter(
                    items[..index].iter().cloned().chain([item]).chain(items[index + 1..].to_vec()),
                )
            };
            let each = items.iter().enumerate().flat_map(|(index, item)| {
                variants(item, path, new).into_iter().map(move |variant| (index, variant))
            });
            each.map(|(index, item)| with(index, item)).collect()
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
    let (crd, mut fields) =
        (flotilla_api::crds().into_iter().find(|crd| crd.spec.names.kind == kind), Vec::new());
    leaves(
        &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        "",
        &mut fields,
    );
    let odd = json!([null, "", "other", "other/v1", "/é".repeat(500), 0, -1, 3, i32::MAX, i64::MAX, false, [], ["other"], {}, {"k": "other"}]);
    let usual = Vec::from_iter(samples.iter().map(|sample| decide(sample).unwrap()));
    fields.retain(|(path, allowed)| {
        let steps = Vec::from_iter(path.split('/').skip(1));
        // The selector that most samples share needs no second look.
        let holders = samples
            .iter()
            .zip(&usual)
            .rev()
            .filter(|(sample, _)| !variants(sample, &steps, &odd).is_empty())
            .take(6);
        let values = || [&odd, allowed].into_iter().filter_map(Value::as_array).flatten();
        let tries = holders.flat_map(|(sample, usual)| {
            values()
                .flat_map(|new| variants(sample, &steps, new))
                .map(move |variant| (variant, usual))
        });
        tries
            .filter(|(variant, usual)| decide(variant).is_some_and(|outcome| outcome != **usual))
            .count()
            == 0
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
    assert_eq!(
        without_effect("PropagationPolicy", &propagation_samples(), decide),
        WITHOUT_EFFECT.map(String::from).into()
    );
}

#[test]
fn every_field_of_an_override_policy_has_an_effect() {
    let world = world();
    let decide = |spec: &Value| {
        let policy =
            from_value(json!({"metadata": {"namespace": "shop", "name": "tested"}, "spec": spec}))
                .ok()?;
        let mut copy = world.clone();
        copy.overrides.push(Arc::new(policy));
        Some(outcome(copy))
    };
    assert_eq!(without_effect("OverridePolicy", &override_samples(), decide), BTreeSet::new());
}
