//! The one field by which a selector misses an object that it was probably meant for.

use flotilla_api::{MetaExt, group_of, policy::ResourceSelector};
use flotilla_planner::Template;
use flotilla_policy::labels;

use super::{Rules, distance};

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Whether `name` is `base` with the hash that kustomize's generators append.
pub fn is_generated_from(name: &str, base: &str) -> bool {
    let hash = name.strip_prefix(base).and_then(|rest| rest.strip_prefix('-'));
    hash.is_some_and(|hash| {
        hash.len() == 10 && hash.chars().all(|c| "2456789bcdfghkmt".contains(c))
    })
}

/// Why a policy does not select a template, if it comes close.
pub fn why_not(rules: &Rules, template: &Template) -> Option<String> {
    let mut selectors = rules.selectors.iter().filter(|_| !rules.selects(template));
    selectors.find_map(|selector| differences(rules, selector, template))
}

fn differences(rules: &Rules, selector: &ResourceSelector, template: &Template) -> Option<String> {
    let (object, mut found) = (&template.metadata, Vec::new());
    if selector.kind != template.kind {
        distance(&selector.kind, &template.kind)?;
        found.push(format!("its selector's kind is {}, not {}", selector.kind, template.kind));
    }
    if group_of(&selector.api_version) != group_of(&template.api_version) {
        let (wanted, own) = (&selector.api_version, &template.api_version);
        found.push(format!("its selector's apiVersion is {wanted}, not {own}"));
    }
    let name = selector.name.as_deref().filter(|name| !name.is_empty());
    let namespace = selector.namespace.as_deref().unwrap_or(rules.metadata.namespace());
    if !["", object.namespace()].contains(&namespace) {
        // Each namespace may have a policy for all of its own objects.
        name.filter(|name| *name == object.name()).map(drop).or_else(|| {
            selector
                .label_selector
                .as_ref()
                .filter(|wanted| labels::matches(wanted, object))
                .map(drop)
        })?;
        found.push(format!(
            "it selects in the namespace {namespace}, not in {}",
            object.namespace()
        ));
    }
    match name {
        Some(name) if name == object.name() => {}
        Some(name) if is_pattern(name) => {
            found.push(format!("its selector's name is {name}, and a name is not a pattern"));
        }
        Some(name) => {
            let is_close =
                distance(name, object.name()).is_some() || is_generated_from(object.name(), name);
            found.push(
                is_close
                    .then(|| format!("its selector's name is {name}, not {}", object.name()))?,
            );
        }
        None if selector.label_selector.iter().any(|wanted| !labels::matches(wanted, object)) => {
            found.push("its labelSelector does not match the object's labels".into());
        }
        None => {}
    }
    (!found.is_empty()).then(|| found.join(", and "))
}
