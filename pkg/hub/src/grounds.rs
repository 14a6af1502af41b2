//! Making sure of what a decision rests on, before it takes anything away.
//!
//! Each kind has its own watch, and one can trail another. An old policy beside a new label may rule
//! out a cluster that no real state of the hub ever did.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, keys::annotation};
use flotilla_control::{Key, Result, Store};
use flotilla_planner::{Template, Trail, Turn, render};
use flotilla_policy::Policy;

use crate::Hub;

impl Hub {
    /// Whether the template, its policy and the clusters that `turn` drops are still as it saw them.
    pub(crate) async fn has_firm_grounds(
        &self,
        templates: &Store<Template>,
        template: &Template,
        policy: Option<&Policy>,
        turn: &Turn,
    ) -> Result<bool> {
        if turn.dropped.is_empty() {
            return Ok(true);
        }
        for (name, seen) in &turn.dropped {
            let current = self.view.clusters.fetch(&Key::new("", name)).await?;
            let essence = |it: &Arc<Cluster>| {
                (it.metadata.uid.clone(), it.metadata.generation, it.metadata.labels.clone())
            };
            if current.as_ref().map(essence) != seen.as_ref().map(essence) {
                return Ok(false);
            }
        }
        if let Some(seen) = policy {
            let key = Key::of(&seen.metadata);
            let current = self.policies.of(&key.namespace).fetch(&key).await?;
            let essence = |it: &Policy| (it.metadata.uid.clone(), it.metadata.generation);
            if current
                .is_none_or(|it| (essence(&it), it.options()) != (essence(seen), seen.options()))
            {
                return Ok(false);
            }
        }
        let current = templates.fetch(&Key::of(&template.metadata)).await?;
        Ok(current.is_some_and(|current| !current.differs_from(template)))
    }

    /// Whether a policy that shaped the template's copies cannot be decoded, and so passes for deleted.
    pub(crate) fn rests_on_the_undecodable(&self, template: &Template, trail: &Trail) -> bool {
        let (marks, namespace) = (&template.metadata, template.metadata.namespace());
        let claims = [(namespace, annotation::POLICY_NAME), ("", annotation::CLUSTER_POLICY_NAME)];
        claims.into_iter().any(|(scope, mark)| {
            let is_hidden = |name| self.policies.of(scope).is_hidden(&Key::new(scope, name));
            let overrides = self.overrides.of(scope);
            marks.annotation(mark).is_some_and(is_hidden)
                || overrides.undecodable().iter().any(|it| {
                    let title = format!("{} {}", it.resource.kind, it.metadata.name());
                    it.metadata.namespace() == scope
                        && overrides.is_hidden(&Key::of(&it.metadata))
                        && trail
                            .works
                            .iter()
                            .any(|work| render::overrides_of(work).contains(&title))
                })
        })
    }
}
