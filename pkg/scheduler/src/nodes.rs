//! Whether a Pod may run on a node, by Kubernetes' rules for selectors, affinity and taints.

use flotilla_api::{
    binding::NodeClaim,
    capacity::{HOST_LABEL, NodePool},
    selector::{NodeRequirement, NodeSelectorTerm},
};

use crate::taints;

/// A test on a label that the member left out counts as passed.
pub fn accept(pool: &NodePool, host: Option<&str>, omitted: &[String], claim: &NodeClaim) -> bool {
    let is_unknown = |key: &str| omitted.iter().any(|label| label == key);
    let label = |key: &str| match key {
        HOST_LABEL => host,
        _ => pool.labels.get(key).map(String::as_str),
    };
    let meets = |test: &NodeRequirement| is_unknown(&test.key) || passes(test, label(&test.key));
    let is_tolerated =
        |taint| claim.tolerations.iter().any(|toleration| taints::tolerates(toleration, taint));
    let has_label = |(key, value): (&String, &String)| is_unknown(key) || label(key) == Some(value);
    // The one field that can be tested is the node's name, which is its host name as a rule.
    let is_named = |test: &NodeRequirement| is_unknown(HOST_LABEL) || passes(test, host);
    let matches = |NodeSelectorTerm { match_expressions, match_fields }: &NodeSelectorTerm| {
        !(match_expressions.is_empty() && match_fields.is_empty())
            && match_expressions.iter().all(meets)
            && match_fields.iter().all(is_named)
    };
    let mut required = claim.hard_node_affinity.iter();
    pool.taints.iter().all(is_tolerated)
        && claim.node_selector.iter().all(has_label)
        && required.all(|nodes| nodes.node_selector_terms.iter().any(matches))
}

fn passes(test: &NodeRequirement, value: Option<&str>) -> bool {
    let is_listed = test.values.iter().any(|listed| Some(listed.as_str()) == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, test.values.first()?.parse::<i64>().ok()?));
    match test.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
