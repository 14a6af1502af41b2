//! The hub's stores, as the planner reads them.

use std::sync::Arc;

use flotilla_api::{Cluster, ObjectId, Work, group_of, names};
use flotilla_control::Key;
use flotilla_interpreter::{Definition, Interpreter};
use flotilla_planner::{Binding, NotLoaded, Scope, Template, Trail, View};
use flotilla_policy::{Override, Policy};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};

use crate::Hub;

pub struct Caches<'a>(pub &'a Arc<Hub>);

impl Hub {
    pub(crate) fn bindings_about(&self, id: &ObjectId) -> Vec<Arc<Binding>> {
        self.bindings.of(id.namespace.as_deref().unwrap_or_default()).about(id)
    }

    pub(crate) fn trail(&self, id: &ObjectId) -> Trail {
        let mut works = self.view.works.about(id);
        let lost = self.lost_works.about(id).into_iter();
        works.extend(lost.filter(|lost| self.view.works.get(&Key::of(&lost.metadata)).is_none()));
        Trail::new(id, self.bindings_about(id), works)
    }

    /// Runs a decision that may call scripts, without holding up the tasks that share its thread.
    pub(crate) fn with_scripts<T>(&self, decide: impl FnOnce() -> T) -> T {
        let can_hand_over = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        if can_hand_over && !self.view.customizations.all().is_empty() {
            block_in_place(decide)
        } else {
            decide()
        }
    }
}

impl View for Caches<'_> {
    fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.0.view.clusters.all()
    }

    fn policies_over(&self, namespace: &str) -> Vec<Arc<Policy>> {
        self.0.policies.over(namespace)
    }

    fn overrides_over(&self, namespace: &str) -> Vec<Arc<Override>> {
        self.0.overrides.over(namespace)
    }

    fn interpreter(&self, api_version: &str, kind: &str) -> Interpreter {
        let definition =
            self.0.definitions.about(&Definition::key(group_of(api_version), kind)).pop();
        Interpreter::new(api_version, kind, self.0.view.customizations.all(), definition)
    }

    fn load(&self, group: &str, kind: &str) -> Result<Scope, NotLoaded> {
        let is_settled = || {
            let catalog = self.0.discovery.current();
            catalog.is_some_and(|it| it.lacks(group, kind) || it.preferred(group, kind).is_some())
        };
        match self.0.watch_templates(group, kind) {
            Some(store) if store.is_synced() => Ok(match store.api().resource().is_namespaced {
                true => Scope::Namespaced,
                false => Scope::Cluster,
            }),
            None if is_settled() => Ok(Scope::Unserved),
            _ => Err(NotLoaded { group: group.into(), kind: kind.into() }),
        }
    }

    fn template(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.0.templates.get(id)
    }

    fn templates_like(&self, id: &ObjectId) -> Vec<Arc<Template>> {
        self.0.templates.like(id)
    }

    fn trail(&self, id: &ObjectId) -> Trail {
        self.0.trail(id)
    }

    fn bindings_needing(&self, id: &ObjectId) -> Vec<Arc<Binding>> {
        self.0.bindings.needing(id)
    }

    fn works_needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        [self.0.view.works.needing(id), self.0.lost_works.needing(id)].concat()
    }

    fn works_in(&self, cluster: &str, namespace: &str) -> Vec<Arc<Work>> {
        let works = &self.0.view.works;
        let mut subjects = works.subjects_in(&names::execution_namespace(cluster));
        subjects.retain(|(_, id)| id.namespace.as_deref() == Some(namespace));
        subjects.iter().filter_map(|(key, _)| works.get(key)).collect()
    }

    fn has_binding(&self, namespace: &str, name: &str) -> bool {
        self.0.bindings.get(&Key::new(namespace, name)).is_some()
    }

    fn has_work(&self, namespace: &str, name: &str) -> bool {
        self.0.view.works.get(&Key::new(namespace, name)).is_some()
    }
}
