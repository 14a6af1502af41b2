//! Objects and containers that a policy names, and that do not exist.

use std::sync::Arc;

use flotilla_api::{MetaExt, group_of, policy::ResourceSelector};
use flotilla_interpreter::{json, pod};
use flotilla_planner::Template;

use super::{Facts, Rules, did_you_mean, near_miss};

pub fn check(rules: &Rules, facts: &Facts) -> Vec<String> {
    let listed = |selector: &ResourceSelector| {
        facts.templates.get(&(group_of(&selector.api_version).into(), selector.kind.clone()))
    };
    let mut warnings = Vec::new();
    for selector in rules.selectors {
        warnings.extend(listed(selector).and_then(|all| absent(rules, selector, all)));
    }
    let selected = || facts.templates.values().flatten().filter(|template| rules.selects(template));
    let is_by_labels = |selector: &ResourceSelector| {
        selector.label_selector.is_some() && listed(selector).is_some()
    };
    if !rules.selectors.is_empty()
        && rules.selectors.iter().all(is_by_labels)
        && selected().next().is_none()
    {
        warnings.push(format!("it selects no object{}", place(rules.metadata.namespace())));
    }
    if rules.names_containers() {
        warnings.extend(containers(rules, selected()));
    }
    warnings
}

fn place(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") }
}

fn absent(rules: &Rules, selector: &ResourceSelector, all: &[Arc<Template>]) -> Option<String> {
    let (name, kind) = (selector.name.as_deref().filter(|name| !name.is_empty())?, &selector.kind);
    let namespace = selector.namespace.as_deref().unwrap_or(rules.metadata.namespace());
    let in_scope =
        all.iter().filter(|template| ["", template.metadata.namespace()].contains(&namespace));
    let names = in_scope.map(|template| template.metadata.name());
    if names.clone().any(|other| other == name) {
        return None;
    }
    // Whoever may read the policy's status need not be allowed to list Secrets.
    let is_secret = kind == "Secret";
    let hint = if near_miss::is_pattern(name) {
        "; a name is not a pattern, so use a labelSelector".into()
    } else if let Some(generated) =
        names.clone().find(|other| near_miss::is_generated_from(other, name))
    {
        let generated = if is_secret { "one" } else { generated };
        format!("; {generated} has a generated name, so select it by a label")
    } else if is_secret {
        String::new()
    } else {
        did_you_mean(name, names)
    };
    // These are deleted once they have run.
    let comes_and_goes = ["Job", "Pod"].contains(&kind.as_str());
    (!comes_and_goes || !hint.is_empty())
        .then(|| format!("no {kind} is named {name}{}{hint}", place(namespace)))
}

fn containers<'a>(rules: &Rules, selected: impl Iterator<Item = &'a Arc<Template>>) -> Vec<String> {
    let manifests = Vec::from_iter(selected.map(|template| template.manifest.to_value()));
    let lists = manifests
        .iter()
        .filter_map(|manifest| manifest.pointer(&pod::containers_pointer(manifest)?));
    let known =
        Vec::from_iter(lists.flat_map(json::items).map(|container| json::text(&container["name"])));
    let is_added = |name: &str| {
        let mut values =
            rules.overriders.iter().flat_map(|rule| &rule.plaintext).flat_map(|edit| &edit.value);
        values.any(|value| value.to_string().contains(&format!("\"{name}\"")))
    };
    let unknown = rules
        .container_names()
        .filter(|name| !known.is_empty() && !known.contains(name) && !is_added(name));
    let warning = |name| {
        let hint = did_you_mean(name, known.iter().copied());
        format!(
            "no object that it selects has a container named {name}, so that rule does nothing{hint}"
        )
    };
    unknown.map(warning).collect()
}
