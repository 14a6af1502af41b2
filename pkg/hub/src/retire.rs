//! Removing what was made for a template that is gone.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, Work};
use flotilla_control::{Key, Requeue, Result, Store};
use flotilla_planner::{Binding, Changes, Template, Trail};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde_json::json;

use crate::{Hub, caches::Caches, dispatch::Withdrawal, events::Subject, finalizers};

/// A finalizer that holds for this long says why.
const NOTICEABLE: Duration = Duration::from_secs(3);
/// How long a finalizer holds that only keeps things tidy.
const PATIENCE: Duration = Duration::from_secs(30);

fn is_kept(binding: &Binding) -> bool {
    binding.is_orphan() && !binding.metadata.is_deleting()
}

impl Hub {
    /// How soon to look again at a deleted object that waits for `what`, or `None` to give up.
    pub(crate) fn bear_with(&self, object: &dyn Subject, what: &str) -> Requeue {
        let ObjectMeta { deletion_timestamp, .. } = object.identity().2;
        let since = Timestamp::now().duration_since(deletion_timestamp.as_ref()?.0);
        let waited = self.began.elapsed().min(since.try_into().unwrap_or_default());
        if waited >= NOTICEABLE {
            let message = format!("its deletion waits up to {}s for {what}", PATIENCE.as_secs());
            self.events.warn(object, "DeletionWaiting", &message);
        }
        NOTICEABLE.checked_sub(waited).or(PATIENCE.checked_sub(waited))
    }

    /// Lets a deleted binding go although its template's fate is unknown. The Works stay, and follow
    /// the template once that is known.
    pub(crate) async fn release_unanswered(&self, trail: &Trail) -> Result<Requeue> {
        let mut again = None;
        for binding in trail.bindings.iter().filter(|it| it.metadata.is_deleting()) {
            let (store, finalizer) =
                (self.bindings.of(binding.metadata.namespace()), binding.finalizer());
            match self
                .bear_with(&**binding, &format!("the hub to learn whether {} exists", trail.id))
            {
                None => store.remove_finalizer(&binding.metadata, finalizer).await?,
                wait => again = wait,
            }
        }
        Ok(again)
    }

    /// Orphans the bindings of a template that was deleted with `--cascade=orphan`. The garbage
    /// collector does so too, but not in the 30 s that it may take to learn of their kind. Returns
    /// whether it changed one.
    pub(crate) async fn orphan_bindings(&self, trail: &Trail) -> Result<bool> {
        let Some(uid) = self.templates.orphaned.lock().get(&trail.id).cloned() else {
            return Ok(false);
        };
        let is_owned = |binding: &&Arc<Binding>| {
            binding.spec.resource.uid.as_ref() == Some(&uid) && !binding.is_orphan()
        };
        let owned = Vec::from_iter(trail.bindings.iter().filter(is_owned));
        for Binding { metadata, .. } in owned.iter().map(|binding| binding.as_ref()) {
            let patch = json!({"metadata": {"ownerReferences": null}});
            self.bindings.of(metadata.namespace()).patch(metadata, patch).await?;
        }
        if owned.is_empty() {
            self.templates.orphaned.lock().remove(&trail.id);
        }
        Ok(!owned.is_empty())
    }

    /// Deletes a template's copies, and takes its custom finalizers off once they are gone. The
    /// binding outlasts the Works, and brings this turn.
    pub(crate) async fn finalize(
        &self,
        templates: &Store<Template>,
        template: &Template,
        trail: &Trail,
    ) -> Result<()> {
        if !trail.works.is_empty() && !trail.bindings.iter().any(|binding| is_kept(binding)) {
            return self.withdraw_all(self.unheld(trail), Withdrawal::TemplateFinalizing).await;
        }
        let rest = finalizers::without_custom(&template.metadata);
        templates
            .api()
            .patch(&template.metadata, json!({"metadata": {"finalizers": rest}}))
            .await?;
        Ok(())
    }

    /// The Works that no suspended copy in their cluster relies on. The others stay until it resumes.
    fn unheld(&self, trail: &Trail) -> Vec<Arc<Work>> {
        let is_held = |work: &Work| self.is_needed_while_suspended(&trail.id, work);
        trail.works.iter().filter(|work| !is_held(work)).cloned().collect()
    }

    fn is_needed_while_suspended(&self, id: &ObjectId, work: &Work) -> bool {
        let keys = self.view.works.keys_needing(id, work.metadata.namespace());
        let mut users = keys.iter().filter_map(|key| self.view.works.get(key));
        users.any(|user| user.is_suspended() && !user.is_withdrawn())
    }

    /// Removes what was made for a template that is gone. `successor` is the object that has its
    /// name now, if any; what was made for that one stays. Returns whether a binding was removed.
    pub(crate) async fn retire(
        self: &Arc<Self>,
        trail: &Trail,
        successor: Option<&Template>,
    ) -> Result<bool> {
        let is_obsolete =
            |binding: &Binding| !successor.is_some_and(|template| binding.is_for(template));
        let (mut deleted, mut has_removed) = (Vec::new(), false);
        for binding in &trail.bindings {
            let store = self.bindings.of(binding.metadata.namespace());
            if is_obsolete(binding) && !is_kept(binding) && !binding.metadata.is_deleting() {
                // This fails if the binding was orphaned since we saw it, so it comes first.
                store.delete(&binding.metadata).await?;
                has_removed = true;
            }
            let current = store.get(&Key::of(&binding.metadata));
            deleted.extend(current.filter(|current| current.metadata.is_deleting()));
        }

        if successor.is_none() && trail.bindings.iter().any(|binding| is_kept(binding)) {
            self.dispatch(&Changes::keeping(&Caches(self), trail)).await?;
        } else {
            let was_bound = |uid: Option<&str>| {
                deleted.iter().any(|b| is_obsolete(b) && b.spec.resource.uid.as_deref() == uid)
            };
            let mut stored = trail.works.clone();
            stored.retain(|work| self.view.works.get(&Key::of(&work.metadata)).is_some());
            let stored = Trail::new(&trail.id, Vec::new(), stored);
            let mut obsolete = self.unheld(trail);
            obsolete.retain(|work| successor.is_none() || was_bound(work.template_uid()));
            self.withdraw_all(obsolete, Withdrawal::TemplateDeleted).await?;
            // The binding is the last record of a copy whose Work was lost. The next turn withdraws these.
            let last_records = deleted.iter().filter(|binding| {
                successor.is_none() && binding.metadata.has_finalizer(binding.finalizer())
            });
            let lost = last_records
                .flat_map(|binding| Changes::placeholders(&Caches(self), &stored, binding));
            let writes = Vec::from_iter(lost.map(|work| (None, work)));
            // The arrival of the execution namespace brings another turn.
            if !writes.iter().all(|(_, work)| self.has_namespace_for(work)) {
                return Ok(false);
            }
            self.dispatch(&Changes { writes, ..Changes::default() }).await?;
        }
        for binding in deleted {
            has_removed |= binding.metadata.has_finalizer(binding.finalizer());
            self.bindings
                .of(binding.metadata.namespace())
                .remove_finalizer(&binding.metadata, binding.finalizer())
                .await?;
        }
        Ok(has_removed)
    }
}
