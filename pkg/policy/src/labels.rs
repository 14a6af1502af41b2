use std::collections::BTreeMap;

use flotilla_api::selector::{LabelOperator, LabelRequirement, LabelSelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub fn matches(selector: &LabelSelector, object: &ObjectMeta) -> bool {
    match_map(selector, object.labels.as_ref())
}

pub fn match_map(selector: &LabelSelector, labels: Option<&BTreeMap<String, String>>) -> bool {
    let label = |key: &str| labels?.get(key).map(String::as_str);
    selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| {
            let value = label(&requirement.key);
            let listed = requirement.values.iter().any(|listed| Some(listed.as_str()) == value);
            match requirement.operator {
                LabelOperator::In => listed,
                LabelOperator::NotIn => !listed,
                LabelOperator::Exists => value.is_some(),
                LabelOperator::DoesNotExist => value.is_none(),
            }
        })
}

/// The selector as a list request takes it.
pub fn to_query(selector: &LabelSelector) -> String {
    let exact = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
    let others =
        selector.match_expressions.iter().map(|LabelRequirement { key, operator, values }| {
            match operator {
                LabelOperator::In => format!("{key} in ({})", values.join(",")),
                LabelOperator::NotIn => format!("{key} notin ({})", values.join(",")),
                LabelOperator::Exists => key.clone(),
                LabelOperator::DoesNotExist => format!("!{key}"),
            }
        });
    Vec::from_iter(exact.chain(others)).join(",")
}
