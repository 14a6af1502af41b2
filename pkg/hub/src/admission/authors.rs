//! Whoever writes a policy must be allowed to update the kinds that it selects, since it can
//! rewrite or withdraw their copies.

use std::collections::BTreeMap;

use flotilla_control::discovery::Catalog;
use flotilla_insight::selectors;
use serde_json::{Value, json};

use crate::install;

const MANIFEST: &str = include_str!("../../manifests/authors.yaml");
/// One admission policy's budget covers 28 calls to the authorizer.
const MAX_KINDS: usize = 24;

/// The manifest, with the parts that CEL cannot work out: plurals, and a loop over the kinds.
pub fn admission_policy(catalog: &Catalog) -> Result<Value, install::InstallError> {
    let mut policy = install::documents(MANIFEST)?.pop().unwrap_or_default();
    let variable = |name: &str, expression: String| json!({"name": name, "expression": expression});
    let mut variables = vec![variable("plurals", json!(irregular_plurals(catalog)).to_string())];
    variables.extend(policy["spec"]["variables"].as_array().into_iter().flatten().cloned());
    let mut validations = Vec::new();
    // One expression's budget covers only two calls, so each takes the first kind that is left.
    for index in 0..MAX_KINDS {
        let (left, first) = (format!("variables.left{index}"), format!("variables.left{index}[0]"));
        validations.push(json!({
            "expression": format!(
                "size({left}) == 0 || authorizer.group({first}[0]).resource({first}[1])\
                 .namespace({first}[2]).check(variables.verb).allowed()"
            ),
            "messageExpression": format!(
                "size({left}) == 0 ? '' : 'spec.resourceSelectors: only a user who may ' + variables.verb \
                 + ' ' + {first}[1] + ' may ' + variables.act + ' a policy that selects them'"
            ),
            "reason": "Forbidden",
        }));
        let rest = format!("{left}.filter(other, other != {first})");
        variables.push(variable(&format!("left{}", index + 1), rest));
    }
    validations.push(json!({
        "expression": format!("size(variables.left{MAX_KINDS}) == 0"),
        "message": format!(
            "spec.resourceSelectors: your rights can be checked for {MAX_KINDS} kinds at most; split the policy"
        ),
        "reason": "Forbidden",
    }));
    policy["spec"]["variables"] = variables.into();
    policy["spec"]["validations"] = validations.into();
    Ok(policy)
}

/// By `group/Kind`, the resources whose name is not their kind with an `s`.
fn irregular_plurals(catalog: &Catalog) -> BTreeMap<String, &str> {
    let resources = catalog.served.iter().filter(|served| selectors::can_propagate(served));
    (resources.map(|served| &served.resource))
        .filter(|resource| resource.plural != format!("{}s", resource.kind.to_ascii_lowercase()))
        .map(|resource| (format!("{}/{}", resource.group(), resource.kind), &*resource.plural))
        .collect()
}
