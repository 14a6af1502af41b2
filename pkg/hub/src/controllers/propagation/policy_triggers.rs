//! Which templates to requeue when a policy, a script or a kind's definition changes.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    MetaExt, ObjectId, ResourceInterpreterCustomization, group_of, policy::ResourceSelector,
};
use flotilla_control::Change;
use flotilla_interpreter::Definition;
use flotilla_planner::{Template, render};
use flotilla_policy::{Candidate, Override, Policy, claim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::triggers::Triggers;

/// Even a generation with an equal spec is planned, since the policy is not Ready until then.
fn version(policy: &ObjectMeta) -> (&str, Option<i64>, bool) {
    (policy.uid(), policy.generation, policy.is_deleting())
}

impl Triggers {
    pub(super) fn policy_changed(&self, change: &Change<Policy>) {
        let versions: Vec<_> = change.versions().collect();
        if let [old, new] = versions[..]
            && (version(&old.metadata), old.options(), old.id())
                == (version(&new.metadata), new.options(), new.id())
        {
            return;
        }
        versions.into_iter().for_each(|policy| self.enqueue_subjects(policy, change));
    }

    fn enqueue_subjects<T>(&self, policy: &Policy, cause: &Change<T>) {
        for template in self.caches.templates.in_scope_of(policy) {
            if policy.selects(template.candidate()).is_some()
                || claim::is_held_by(&template.metadata, policy)
            {
                self.enqueue(template.id(), cause);
            }
        }
    }

    pub(super) fn override_changed(&self, change: &Change<Override>) {
        let versions: Vec<_> = change.versions().collect();
        if let [old, new] = versions[..]
            && (version(&old.metadata), &old.metadata.annotations)
                == (version(&new.metadata), &new.metadata.annotations)
        {
            return;
        }
        self.enqueue_overridden(&versions, change);
        for policy in self.caches.policies.over(&change.key.namespace) {
            if policy.spec.dependent_overrides.contains(&change.key.name) {
                self.enqueue_subjects(&policy, change);
            }
        }
    }

    pub(super) fn secret_changed(&self, id: &ObjectId, change: &Change<Template>) {
        let overrides = self.caches.overrides.over(&change.key.namespace);
        let readers =
            Vec::from_iter(overrides.iter().filter(|policy| policy.secret().as_ref() == Some(id)));
        if !readers.is_empty() {
            self.enqueue_overridden(&readers, change);
        }
    }

    fn enqueue_overridden<T>(&self, policies: &[&Arc<Override>], cause: &Change<T>) {
        let with_errors = BTreeSet::from_iter(self.results.with_errors(|_| true));
        for id in self.caches.propagated().union(&with_errors) {
            let has_errors = with_errors.contains(id);
            if policies.iter().any(|policy| self.may_override(policy, id, has_errors)) {
                self.enqueue(id.clone(), cause);
            }
        }
    }

    fn may_override(&self, policy: &Override, id: &ObjectId, has_errors: bool) -> bool {
        let selectors = &policy.spec.resource_selectors;
        let names_it = |selector: &ResourceSelector| {
            selector.kind == id.kind
                && ["", &id.name].contains(&selector.name.as_deref().unwrap_or_default())
        };
        // Overrides match the labels of the outgoing manifest, which for a Job are fewer.
        let selects = |template: Arc<Template>| {
            let metadata = &ObjectMeta::deserialize(&template.manifest.to_value()["metadata"])
                .unwrap_or_default();
            policy.selects(Candidate { metadata, ..template.candidate() }).is_some()
        };
        // An earlier override or a script may have given it other labels than its template has.
        let is_reshaped = || {
            has_errors
                || !self.caches.customizations.all().is_empty()
                || !self.caches.webhooks.configurations.all().is_empty()
                || self.caches.works.any_about(id, |work| !render::overrides_of(work).is_empty())
        };
        (!policy.is_namespaced() || policy.metadata.namespace == id.namespace)
            && (selectors.is_empty() || selectors.iter().any(names_it))
            && (self.caches.templates.get(id).is_none_or(selects) || is_reshaped())
    }

    pub(super) fn priority_class_changed(&self, change: &Change<Template>) {
        for policy in self.caches.policies.all() {
            let priority = policy.spec.schedule_priority.as_ref();
            if priority.is_some_and(|priority| priority.priority_class_name == change.key.name) {
                self.enqueue_subjects(&policy, change);
            }
        }
    }

    pub(super) fn customization_changed(&self, change: &Change<ResourceInterpreterCustomization>) {
        for script in change.versions() {
            let target = &script.spec.target;
            self.interpreter_changed(group_of(&target.api_version), &target.kind);
        }
    }

    pub(super) fn webhooks_changed(&self) {
        let ids = self.caches.propagated().into_iter().chain(self.results.with_errors(|_| true));
        ids.for_each(|id| self.queue.add_background(id));
    }

    pub(super) fn definition_changed(&self, change: &Change<Definition>) {
        if let Some(definition) = change.new.as_ref().filter(|_| change.old != change.new) {
            self.interpreter_changed(&definition.group, &definition.kind);
        }
    }

    fn interpreter_changed(&self, group: &str, kind: &str) {
        let is_of_kind = |id: &ObjectId| id.group_kind() == (group, kind);
        let held = self.results.with_errors(|error| error.involved.iter().any(is_of_kind));
        held.into_iter().for_each(|id| self.queue.add_background(id));
        for id in self.caches.propagated().into_iter().filter(is_of_kind) {
            for parent in self.caches.bindings.needing(&id) {
                self.queue.add_background(parent.subject());
            }
            self.queue.add_background(id);
        }
    }
}
