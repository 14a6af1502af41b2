//! Checking a plan's inputs against the apiserver, before the plan removes anything.
//!
//! Each kind has its own watch, and one can lag another. A stale policy with a new label may rule
//! out a cluster that no real state of the hub ever did.

use flotilla_api::{Cluster, MetaExt, keys::annotation};
use flotilla_control::{Key, Result, Store};
use flotilla_planner::{Children, Plan, Template, render};
use flotilla_policy::Policy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::state::Caches;

/// Whether the template, its policy, its Tenant and the clusters that `plan` drops are still as it saw them.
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
    let version = |metadata: &ObjectMeta| (metadata.uid.clone(), metadata.generation);
    for (name, seen) in &plan.dropped {
        let current = caches.clusters.fetch(&Key::new("", name)).await?;
        let inputs = |cluster: &Cluster| {
            let lent = cluster.lent_namespaces().map(str::to_owned);
            (version(&cluster.metadata), cluster.metadata.labels.clone(), lent)
        };
        if current.as_deref().map(inputs) != seen.as_deref().map(inputs) {
            return Ok(false);
        }
    }
    if let Some(seen) = policy {
        let key = Key::of(&seen.metadata);
        let store = if seen.service.is_some() {
            &caches.services
        } else {
            caches.policies.of(&key.namespace)
        };
        let current = store.fetch(&key).await?;
        let inputs = (version(&seen.metadata), seen.options());
        if current.is_none_or(|policy| (version(&policy.metadata), policy.options()) != inputs) {
            return Ok(false);
        }
    }
    if let Some(seen) = &plan.tenant {
        let current = caches.tenants.fetch(&Key::of(&seen.metadata)).await?;
        if current.is_none_or(|tenant| version(&tenant.metadata) != version(&seen.metadata)) {
            return Ok(false);
        }
    }
    is_current(templates, template).await
}

pub async fn is_current(templates: &Store<Template>, template: &Template) -> Result<bool> {
    let current = templates.fetch(&Key::of(&template.metadata)).await?;
    Ok(current.is_some_and(|current| !current.differs_from(template)))
}

/// Whether a policy that shaped the template's copies cannot be decoded, and so looks deleted.
pub fn has_undecodable_policy(caches: &Caches, template: &Template, children: &Children) -> bool {
    let (marks, namespace) = (&template.metadata, template.metadata.namespace());
    let claims = [(namespace, annotation::POLICY_NAME), ("", annotation::CLUSTER_POLICY_NAME)];
    let service = marks.annotation(annotation::SERVICE_NAME).map(|name| Key::new(namespace, name));
    if service.is_some_and(|key| caches.services.is_hidden(&key)) {
        return true;
    }
    claims.into_iter().any(|(scope, mark)| {
        let is_hidden = |name| caches.policies.of(scope).is_hidden(&Key::new(scope, name));
        let overrides = caches.overrides.of(scope);
        marks.annotation(mark).is_some_and(is_hidden)
            || overrides.undecodable().iter().any(|skipped| {
                let title = format!("{} {}", skipped.resource.kind, skipped.metadata.name());
                skipped.metadata.namespace() == scope
                    && overrides.is_hidden(&Key::of(&skipped.metadata))
                    && children.works.iter().any(|work| render::overrides_of(work).contains(&title))
            })
    })
}
