//! Deciding that a template is gone, and clearing up after it.
//!
//! Only the apiserver's word counts as a deletion. A store that is not synced, a kind that
//! discovery does not list, or a binding that vanished leaves everything where it is.

use std::{sync::Arc, time::Duration};

use flotilla_api::MetaExt;
use flotilla_control::{Key, Requeue, Result, Store};
use flotilla_planner::{Binding, Changes, Template, Trail, render};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};

use crate::{Hub, caches::Caches, events::Subject};

/// Held by an object that is being deleted with `--cascade=orphan`.
const ORPHAN_FINALIZER: &str = "orphan";

/// A finalizer that holds for this long says why.
const NOTICEABLE: Duration = Duration::from_secs(3);
/// How long a finalizer holds that only keeps things tidy.
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Fate {
    Alive(Arc<Store<Template>>, Arc<Template>),
    Deleted,
    /// Nothing is to be done until more is known.
    Unknown,
}

/// Whether the garbage collector may know something of the template that our store does not yet.
fn casts_doubt(trail: &Trail, template: &Template) -> bool {
    let is_disturbed = |binding: &Arc<Binding>| {
        binding.metadata.is_deleting() || binding.is_orphan() || !binding.is_for(template)
    };
    trail.bindings.iter().any(is_disturbed)
        || (trail.bindings.is_empty()
            && trail.works.iter().any(|work| render::is_from_binding(work)))
}

impl Hub {
    pub(crate) async fn fate(self: &Arc<Self>, trail: &Trail) -> Result<Fate> {
        let id = &trail.id;
        let has_trail = !trail.bindings.is_empty() || !trail.works.is_empty();
        let is_binding_deleted =
            trail.bindings.iter().any(|binding| binding.metadata.is_deleting());
        let was_seen_deleted = self.templates.seen_deleted.lock().contains(id);
        if !has_trail && self.templates.get(id).is_none() {
            self.templates.seen_deleted.lock().remove(id);
            self.set_verdict(id, None);
            self.vacate(id);
        }
        let store = match flotilla_policy::is_within_reach(id) {
            true if has_trail => self.watch_templates(&id.group, &id.kind),
            true => self.templates.watched(&id.group, &id.kind),
            // Somebody else made this binding, and may as well delete it.
            false => return Ok(if is_binding_deleted { Fate::Deleted } else { Fate::Unknown }),
        };
        let Some(store) =
            store.filter(|store| store.api().resource().is_namespaced == id.namespace.is_some())
        else {
            let is_kind_gone =
                self.discovery.current().is_some_and(|catalog| catalog.lacks(&id.group, &id.kind));
            return Ok(if was_seen_deleted || (is_kind_gone && is_binding_deleted) {
                Fate::Deleted
            } else {
                Fate::Unknown
            });
        };
        if !store.is_synced() {
            return Ok(Fate::Unknown);
        }

        let mut template = store.get(&id.into());
        if template
            .as_ref()
            .map_or(has_trail, |cached| was_seen_deleted || casts_doubt(trail, cached))
        {
            template = match store.fetch(&id.into()).await {
                Err(error) if error.code() == Some(404) && was_seen_deleted => None,
                fetched => fetched?,
            };
        }
        let Some(template) = template else {
            if store.get(&id.into()).is_some() {
                // The store lags. Until it catches up, its copy must not bring the workload back.
                self.templates.seen_deleted.lock().insert(id.clone());
            }
            return Ok(Fate::Deleted);
        };
        self.templates.seen_deleted.lock().remove(id);
        Ok(match template.metadata.is_deleting() {
            false => Fate::Alive(store, template),
            // A foreground deletion waits for the binding.
            true if is_binding_deleted && !template.metadata.has_finalizer(ORPHAN_FINALIZER) => {
                Fate::Deleted
            }
            true => Fate::Unknown,
        })
    }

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

    /// Removes what was made for a template that is gone. `successor` is the object that has its
    /// name now, if any; what was made for that one stays. Returns whether a binding was removed.
    pub(crate) async fn retire(
        self: &Arc<Self>,
        trail: &Trail,
        successor: Option<&Template>,
    ) -> Result<bool> {
        let is_obsolete =
            |binding: &Binding| !successor.is_some_and(|template| binding.is_for(template));
        let is_kept = |binding: &Binding| binding.is_orphan() && !binding.metadata.is_deleting();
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
            let was_bound = |uid| {
                deleted.iter().any(|b| is_obsolete(b) && b.spec.resource.uid.as_deref() == uid)
            };
            let obsolete = trail
                .works
                .iter()
                .filter(|work| successor.is_none() || was_bound(work.template_uid()));
            self.withdraw_all(obsolete.cloned().collect(), "the template was deleted").await?;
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
