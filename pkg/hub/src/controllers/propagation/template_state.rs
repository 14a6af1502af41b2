//! Whether a template exists, was deleted, or is in an unknown state.
//!
//! A deletion counts only when the apiserver confirms it. An unsynced store, a kind that discovery
//! does not list, or a missing binding deletes nothing.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::{Change, Result, Store};
use flotilla_planner::{Binding, Children, Template, render};
use parking_lot::Mutex;
use serde_json::Value;

use super::finalizers;
use crate::state::TemplateCaches;

pub enum TemplateState {
    Alive(Arc<Store<Template>>, Arc<Template>),
    /// It is being deleted, and held only by finalizers whose controllers run in the members.
    Finalizing(Arc<Store<Template>>, Arc<Template>),
    Deleted,
    /// Nothing is to be done until more is known.
    Unknown,
}

/// Whether the garbage collector may have seen a change of the template that our store lacks.
fn may_be_stale(template: &Template, children: &Children) -> bool {
    let is_disturbed = |binding: &Arc<Binding>| {
        binding.metadata.is_deleting() || binding.is_orphan() || !binding.is_for(template)
    };
    children.bindings.iter().any(is_disturbed)
        || (children.bindings.is_empty()
            && children.works.iter().any(|work| render::is_from_binding(work)))
}

/// Remembers what the watches showed of templates' deletions.
pub struct TemplateTracker {
    templates: Arc<TemplateCaches>,
    /// Templates whose deletion was watched, and whose binding or Works remain. Once a CRD is
    /// deleted, the apiserver can no longer confirm that its objects are gone.
    seen_deleted: Mutex<HashSet<ObjectId>>,
    /// The UIDs of templates that were deleted with `--cascade=orphan`, until their bindings are
    /// orphaned. The `orphan` finalizer may be gone by their next reconcile.
    orphaned: Mutex<HashMap<ObjectId, String>>,
}

impl TemplateTracker {
    pub fn new(templates: Arc<TemplateCaches>) -> Self {
        Self { templates, seen_deleted: Mutex::default(), orphaned: Mutex::default() }
    }

    pub fn template_changed(&self, change: &Change<Template>) {
        match (&change.old, &change.new) {
            (Some(old), None) => drop(self.seen_deleted.lock().insert(old.id())),
            (_, Some(new))
                if new.metadata.is_deleting() && new.metadata.has_finalizer(finalizers::ORPHAN) =>
            {
                self.orphaned.lock().insert(new.id(), new.metadata.uid().into());
            }
            _ => {}
        }
    }

    /// The UID of a template that was deleted with `--cascade=orphan`.
    pub fn orphaned_uid(&self, id: &ObjectId) -> Option<String> {
        self.orphaned.lock().get(id).cloned()
    }

    pub fn finish_orphaning(&self, id: &ObjectId) {
        self.orphaned.lock().remove(id);
    }

    pub fn forget(&self, id: &ObjectId) {
        self.seen_deleted.lock().remove(id);
    }

    pub async fn state_of(&self, children: &Children) -> Result<TemplateState> {
        let id = &children.id;
        let has_children = !children.bindings.is_empty() || !children.works.is_empty();
        let is_binding_deleted =
            children.bindings.iter().any(|binding| binding.metadata.is_deleting());
        let was_seen_deleted = self.seen_deleted.lock().contains(id);
        let deleted_if =
            |is_known| if is_known { TemplateState::Deleted } else { TemplateState::Unknown };
        if !flotilla_policy::is_within_reach(id) {
            // The hub did not create this binding, so its author may delete it.
            return Ok(deleted_if(is_binding_deleted));
        }
        let store = match has_children {
            true => self.templates.watch(&id.group, &id.kind),
            false => self.templates.watched(&id.group, &id.kind),
        };
        let store =
            store.filter(|store| store.api().resource().is_namespaced == id.namespace.is_some());
        let Some(store) = store else {
            let catalog = self.templates.discovery.current();
            let is_kind_gone = catalog.is_some_and(|catalog| catalog.lacks(&id.group, &id.kind));
            return Ok(deleted_if(was_seen_deleted || (is_kind_gone && is_binding_deleted)));
        };
        if !store.is_synced() {
            return Ok(TemplateState::Unknown);
        }

        let mut template = store.get(&id.into());
        let is_doubtful = |cached: &Template| was_seen_deleted || may_be_stale(cached, children);
        if template.as_deref().map_or(has_children, is_doubtful) {
            template = match store.fetch(&id.into()).await {
                Err(error) if error.code() == Some(404) && was_seen_deleted => None,
                fetched => fetched?,
            };
        }
        let Some(template) = template else {
            if store.get(&id.into()).is_some() {
                // The store lags. Until it catches up, its copy must not bring the workload back.
                self.seen_deleted.lock().insert(id.clone());
            }
            return Ok(TemplateState::Deleted);
        };
        self.seen_deleted.lock().remove(id);
        Ok(match template.metadata.is_deleting() {
            false => TemplateState::Alive(store, template),
            true if template.metadata.has_finalizer(finalizers::ORPHAN) => TemplateState::Unknown,
            true if (has_children || id.is_namespace())
                && awaits_members(&store, &template).await? =>
            {
                TemplateState::Finalizing(store, template)
            }
            // A foreground deletion waits for the binding.
            true => deleted_if(is_binding_deleted),
        })
    }
}

/// Whether a template has custom finalizers, and all of them came with its manifest.
async fn awaits_members(store: &Store<Template>, template: &Template) -> Result<bool> {
    let custom = Vec::from_iter(finalizers::custom(&template.metadata));
    if custom.is_empty() {
        return Ok(false);
    }
    // The store drops `managedFields`.
    let metadata = &template.metadata;
    let object: Option<Value> = store.api().get(metadata.namespace(), metadata.name()).await?;
    Ok(object.is_some_and(|object| {
        object["metadata"]["uid"] == metadata.uid()
            && custom.iter().all(|name| finalizers::is_from_manifest(name, &object))
    }))
}
