//! Removing the binding and the Works of a template that is gone.

use std::sync::Arc;

use flotilla_api::{MetaExt, ObjectId, Work};
use flotilla_control::{Key, Queue, Requeue, Result, Store};
use flotilla_planner::{Binding, Children, Template, WorkChanges, early_delivery, rollouts};
use serde_json::json;

use super::{finalizers, template_state::TemplateTracker};
use crate::{
    Manager,
    state::{Caches, FinalizerTimeout, WorkWriter, work_writer::Withdrawal},
};

fn is_kept(binding: &Binding) -> bool {
    binding.is_orphan() && !binding.metadata.is_deleting()
}

pub struct Deletion {
    caches: Arc<Caches>,
    writer: Arc<WorkWriter>,
    timeout: Arc<FinalizerTimeout>,
    queue: Queue<ObjectId>,
}

impl Deletion {
    pub fn new(manager: &mut Manager, queue: Queue<ObjectId>) -> Self {
        Self {
            caches: manager.shared(),
            writer: manager.shared(),
            timeout: manager.shared(),
            queue,
        }
    }

    /// After a timeout, removes the finalizer of a deleted binding whose template's state is
    /// unknown. The Works stay, and follow the template once its state is known.
    pub async fn release_on_timeout(&self, children: &Children) -> Result<Requeue> {
        let mut again = None;
        for binding in children.bindings.iter().filter(|binding| binding.metadata.is_deleting()) {
            let awaited = format!("the hub to learn whether {} exists", children.id);
            match self.timeout.next_check(&**binding, &awaited) {
                None => self.remove_finalizer(binding).await?,
                wait => again = wait,
            }
        }
        Ok(again)
    }

    async fn remove_finalizer(&self, binding: &Binding) -> Result<()> {
        let store = self.caches.bindings.of(binding.metadata.namespace());
        store.remove_finalizer(&binding.metadata, binding.finalizer()).await
    }

    /// Orphans the bindings of a template that was deleted with `--cascade=orphan`. The garbage
    /// collector does so too, but not in the 30 s that it may take to learn of their kind. Returns
    /// whether it changed one.
    pub async fn orphan_bindings(
        &self,
        tracker: &TemplateTracker,
        children: &Children,
    ) -> Result<bool> {
        let Some(uid) = tracker.orphaned_uid(&children.id) else { return Ok(false) };
        let is_owned = |binding: &&Arc<Binding>| {
            binding.spec.resource.uid.as_ref() == Some(&uid) && !binding.is_orphan()
        };
        let owned = Vec::from_iter(children.bindings.iter().filter(is_owned));
        for Binding { metadata, .. } in owned.iter().map(|binding| binding.as_ref()) {
            let patch = json!({"metadata": {"ownerReferences": null}});
            self.caches.bindings.of(metadata.namespace()).patch(metadata, patch).await?;
        }
        if owned.is_empty() {
            tracker.finish_orphaning(&children.id);
        }
        Ok(!owned.is_empty())
    }

    /// Deletes a template's copies, and removes its custom finalizers once they are gone. The
    /// binding outlasts the Works, so it triggers the last reconcile.
    pub async fn finalize(
        &self,
        templates: &Store<Template>,
        template: &Template,
        children: &Children,
    ) -> Result<()> {
        if !children.works.is_empty() && !children.bindings.iter().any(|binding| is_kept(binding)) {
            let works = self.withdrawable(children);
            return self.writer.withdraw_all(works, Withdrawal::TemplateFinalizing).await;
        }
        let rest = finalizers::without_custom(&template.metadata);
        let patch = json!({"metadata": {"finalizers": rest}});
        templates.api().patch(&template.metadata, patch).await.map(drop)
    }

    /// The Works that no suspended copy in their cluster relies on, and that no rollout keeps.
    fn withdrawable(&self, children: &Children) -> Vec<Arc<Work>> {
        let is_held = |work: &Work| {
            let keys = self.caches.works.keys_needing(&children.id, work.metadata.namespace());
            let mut users = keys.iter().filter_map(|key| self.caches.works.get(key));
            users.any(|user| user.is_suspended() && !user.is_withdrawn())
                || rollouts::deleted::is_kept(&*self.caches, &children.id, work)
        };
        children.works.iter().filter(|work| !is_held(work)).cloned().collect()
    }

    /// Deletes the binding and Works of a deleted template. `successor` is the object that has its
    /// name now, if any; its own children stay. Returns whether a binding was removed.
    pub async fn delete_children(
        &self,
        children: &Children,
        successor: Option<&Template>,
    ) -> Result<bool> {
        let is_obsolete =
            |binding: &Binding| !successor.is_some_and(|template| binding.is_for(template));
        let (mut deleted, mut has_removed) = (Vec::new(), false);
        for binding in &children.bindings {
            let store = self.caches.bindings.of(binding.metadata.namespace());
            if is_obsolete(binding) && !is_kept(binding) && !binding.metadata.is_deleting() {
                // This fails if the binding was orphaned since we saw it, so it comes first.
                store.delete(&binding.metadata).await?;
                has_removed = true;
            }
            let current = store.get(&Key::of(&binding.metadata));
            deleted.extend(current.filter(|current| current.metadata.is_deleting()));
        }

        if successor.is_none() && children.bindings.iter().any(|binding| is_kept(binding)) {
            self.writer.dispatch(&WorkChanges::keeping(&*self.caches, children)).await?;
        } else {
            let was_bound = |uid: Option<&str>| {
                deleted.iter().any(|b| is_obsolete(b) && b.spec.resource.uid.as_deref() == uid)
            };
            let mut stored = children.works.clone();
            stored.retain(|work| self.caches.works.get(&Key::of(&work.metadata)).is_some());
            let stored = Children::new(&children.id, Vec::new(), stored);
            let mut obsolete = self.withdrawable(children);
            obsolete.retain(|work| successor.is_none() || was_bound(work.template_uid()));
            self.writer.withdraw_all(obsolete, Withdrawal::TemplateDeleted).await?;
            // The binding is the last record of a copy whose Work was lost. The next reconcile withdraws these.
            let last_records = deleted.iter().filter(|binding| {
                (successor.is_none() || early_delivery::went_early(binding))
                    && binding.metadata.has_finalizer(binding.finalizer())
            });
            let lost = last_records
                .flat_map(|binding| WorkChanges::placeholders(&*self.caches, &stored, binding));
            let writes = Vec::from_iter(lost.map(|work| (None, work)));
            // The execution namespace's creation enqueues the template again.
            if !writes.iter().all(|(_, work)| self.writer.has_namespace_for(work)) {
                return Ok(false);
            }
            self.writer.dispatch(&WorkChanges { writes, ..WorkChanges::default() }).await?;
        }
        if successor.is_none() {
            let restore = || rollouts::deleted::restore(&*self.caches, children);
            if let Some(decided) = self.caches.interpret(&self.queue, &children.id, restore) {
                self.writer.dispatch(&decided.outcome).await?;
            }
        }
        for binding in deleted {
            let is_held = binding.metadata.has_finalizer(binding.finalizer());
            if is_held && !is_obsolete(&binding) {
                self.writer.record_placement(&binding).await?;
            }
            has_removed |= is_held;
            self.remove_finalizer(&binding).await?;
        }
        Ok(has_removed)
    }
}
