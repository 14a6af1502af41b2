//! Checking a plan's inputs against the apiserver, before the plan takes anything away.
//!
//! Each kind has its own watch, and one can trail another. An old policy beside a new label may rule
//! out a cluster that no real state of the hub ever did.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, keys::annotation};
use flotilla_control::{Key, Result, Store};
use flotilla_planner::{Children, Plan, Template, render};
use flotilla_policy::Policy;

use crate::state::Caches;

/// Whether the template, its policy and the clusters that `plan` drops are still as it saw them.
pub async fn inputs_are_current(
    caches: &Caches,
    templates: &Store<Template>,
    template: &Template,
    policy: Option<&Policy>,
    plan: &Plan,
) -> Result<bool> {
    if plan.dropped.is_empty() {
        return Ok(true);
    }
    for (name, seen) in &plan.dropped {
        let current = caches.clusters.fetch(&Key::new("", name)).await?;
        let essence = |it: &Arc<Cluster>| {
            (it.metadata.uid.clone(), it.metadata.generation, it.metadata.labels.clone())
        };
        if current.as_ref().map(essence) != seen.as_ref().map(essence) {
            return Ok(false);
        }
    }
    if let Some(seen) = policy {
        let key = Key::of(&seen.metadata);
        let current = caches.policies.of(&key.namespace).fetch(&key).await?;
        let essence = |it: &Policy| (it.metadata.uid.clone(), it.metadata.generation);
        if current.is_none_or(|it| (essence(&it), it.options()) != (essence(seen), seen.options()))
        {
            return Ok(false);
        }
    }
    let current = templates.fetch(&Key::of(&template.metadata)).await?;
    Ok(current.is_some_and(|current| !current.differs_from(template)))
}

/// Whether a policy that shaped the template's copies cannot be decoded, and so passes for deleted.
pub fn has_undecodable_policy(caches: &Caches, template: &Template, children: &Children) -> bool {
    let (marks, namespace) = (&template.metadata, template.metadata.namespace());
    let claims = [(namespace, annotation::POLICY_NAME), ("", annotation::CLUSTER_POLICY_NAME)];
    claims.into_iter().any(|(scope, mark)| {
        let is_hidden = |name| caches.policies.of(scope).is_hidden(&Key::new(scope, name));
        let overrides = caches.overrides.of(scope);
        marks.annotation(mark).is_some_and(is_hidden)
            || overrides.undecodable().iter().any(|it| {
                let title = format!("{} {}", it.resource.kind, it.metadata.name());
                it.metadata.namespace() == scope
                    && overrides.is_hidden(&Key::of(&it.metadata))
                    && children.works.iter().any(|work| render::overrides_of(work).contains(&title))
            })
    })
}
