//! Index keys, so that a large hub need not try every policy on a template, or every cluster on a placement.
//!
//! An object has a key for its kind, for its name and for each label. A selector has keys too, and
//! shares one with every object that it selects. It may also share one with an object that it does not.

use flotilla_api::{
    Cluster, MetaExt, ObjectId, group_of,
    placement::{ClusterAffinity, Placement},
    selector::{LabelOperator, LabelSelector},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Candidate, Policy, affinity};

pub fn policy_keys(policy: &Policy) -> Vec<ObjectId> {
    let mut keys = Vec::new();
    for selector in &policy.spec.resource_selectors {
        let name = selector.name.clone().filter(|name| !name.is_empty());
        let terms = name.map(|name| vec![name]);
        let terms = terms.or_else(|| required_labels(selector.label_selector.as_ref()?));
        let (group, namespace) = (group_of(&selector.api_version), policy.metadata.namespace());
        for term in terms.unwrap_or_else(|| vec![String::new()]) {
            keys.push(key(group, &selector.kind, namespace, term));
        }
    }
    keys
}

/// The keys of the policies in `namespace`, or of the cluster-wide ones if that is empty.
pub fn template_keys(template: Candidate, namespace: &str) -> Vec<ObjectId> {
    let terms = terms_of(template.metadata).chain([String::new()]);
    terms.map(|term| key(group_of(template.api_version), template.kind, namespace, term)).collect()
}

pub fn cluster_keys(cluster: &Cluster) -> Vec<ObjectId> {
    terms_of(&cluster.metadata).map(cluster_key).collect()
}

/// `None` if some group requires neither a name nor a label's value.
pub fn placement_keys(placement: &Placement) -> Option<Vec<ObjectId>> {
    let required = |group: &ClusterAffinity| match &group.cluster_names[..] {
        [] => required_labels(group.label_selector.as_ref()?),
        names => Some(names.to_vec()),
    };
    let terms: Option<Vec<_>> = affinity::groups(placement)?.map(required).collect();
    Some(terms?.into_iter().flatten().map(cluster_key).collect())
}

/// Labels of which a match must have one.
fn required_labels(selector: &LabelSelector) -> Option<Vec<String>> {
    if let Some((key, value)) = selector.match_labels.iter().next() {
        return Some(vec![label(key, value)]);
    }
    let mut requirements = selector.match_expressions.iter();
    let listing = requirements.find(|requirement| requirement.operator == LabelOperator::In)?;
    Some(listing.values.iter().map(|value| label(&listing.key, value)).collect())
}

fn terms_of(object: &ObjectMeta) -> impl Iterator<Item = String> {
    let labels = object.labels.iter().flatten().map(|(key, value)| label(key, value));
    labels.chain([object.name().into()])
}

fn label(key: &str, value: &str) -> String {
    format!("{key}={value}")
}

fn cluster_key(term: String) -> ObjectId {
    key("", "", "", term)
}

fn key(group: &str, kind: &str, namespace: &str, term: String) -> ObjectId {
    let namespace = (!namespace.is_empty()).then(|| namespace.into());
    ObjectId { group: group.into(), kind: kind.into(), namespace, name: term }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Each with whether it is narrow, so that the index rules out all that it does not select.
    fn label_selectors() -> Vec<(Value, bool)> {
        let on_env = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "env", "operator": operator, "values": values}]});
        vec![
            (json!(null), false),
            (json!({}), false),
            (json!({"matchLabels": {"env": "prod"}}), true),
            (json!({"matchLabels": {"env": ""}}), true),
            (json!({"matchLabels": {"env": "prod", "tier": "gold"}}), false),
            (on_env("In", &["prod", "test"]), true),
            (on_env("NotIn", &["prod"]), false),
            (on_env("Exists", &[]), false),
            (on_env("DoesNotExist", &[]), false),
        ]
    }

    fn objects() -> Vec<ObjectMeta> {
        let labels = [
            json!({}),
            json!({"env": ""}),
            json!({"env": "test"}),
            json!({"env": "prod"}),
            json!({"env": "prod", "tier": "gold"}),
        ];
        let object = |name, labels| json!({"namespace": "shop", "name": name, "labels": labels});
        let named =
            |name| labels.iter().map(move |labels| from_value(object(name, labels)).unwrap());
        ["a", "b"].into_iter().flat_map(named).collect()
    }

    fn share(some: &[ObjectId], others: &[ObjectId]) -> bool {
        some.iter().any(|key| others.contains(key))
    }

    #[test]
    fn a_policy_shares_a_key_with_each_template_that_it_selects() {
        for (labels, is_narrow) in label_selectors() {
            for (namespace, name) in [("", ""), ("shop", ""), ("shop", "a"), ("bank", "a")] {
                let selector = json!({"apiVersion": "apps/v1beta1", "kind": "Deployment", "name": name, "labelSelector": labels});
                let policy = json!({"metadata": {"namespace": namespace}, "spec": {"resourceSelectors": [selector]}});
                let policy: Policy = from_value(policy).unwrap();
                for metadata in &objects() {
                    let template =
                        Candidate { api_version: "apps/v1", kind: "Deployment", metadata };
                    let keys = ["", "shop"].map(|scope| template_keys(template, scope)).concat();
                    let is_found = share(&policy_keys(&policy), &keys);
                    let is_exact = is_found == policy.selects(template).is_some();
                    assert!(
                        is_exact || (is_found && !is_narrow && name.is_empty()),
                        "{selector} in {namespace:?} on {metadata:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_placement_shares_a_key_with_each_cluster_of_its_groups() {
        let by_name = json!({"affinityName": "named", "clusterNames": ["a"]});
        for (labels, is_narrow) in label_selectors() {
            let group = json!({"affinityName": "labelled", "labelSelector": labels});
            let mut overflowing = by_name.clone();
            overflowing["overflowAffinities"] = json!([group]);
            for text in [
                json!({"clusterAffinity": {"labelSelector": labels}}),
                json!({"clusterAffinities": [by_name, group]}),
                json!({"clusterAffinities": [overflowing]}),
            ] {
                let placement: Placement = from_value(text.clone()).unwrap();
                for metadata in objects() {
                    let cluster = json!({"metadata": metadata, "spec": {"syncMode": "Push"}});
                    let cluster: Cluster = from_value(cluster).unwrap();
                    let keys = placement_keys(&placement);
                    let is_found = keys.is_none_or(|keys| share(&keys, &cluster_keys(&cluster)));
                    let is_exact = is_found == affinity::is_in_any_group(&placement, &cluster);
                    assert!(is_exact || (is_found && !is_narrow), "{text} on {metadata:?}");
                }
            }
        }
        assert_eq!(placement_keys(&Placement::default()), None);
    }
}
