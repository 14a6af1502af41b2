//! Creating, updating and withdrawing one template's Works.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId, RawObject, Work,
    keys::{annotation, finalizer},
    size,
};
use flotilla_control::{Result, Shared};
use flotilla_planner::{Binding, Children, WorkChanges, lost_binding, render, to_clear};
use flotilla_policy::claim;
use futures::{StreamExt, stream};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use super::Caches;
use crate::{Config, Manager};

const PARALLEL_WRITES: usize = 16;

/// Why a Work's objects are to leave the member.
#[derive(Clone, Copy, PartialEq)]
pub enum Withdrawal {
    NotChosen,
    ClusterLeaving,
    TemplateDeleted,
    /// As `TemplateDeleted`, and the template waits for its copies to be gone.
    TemplateFinalizing,
}

impl Withdrawal {
    fn reason(self) -> &'static str {
        match self {
            Self::NotChosen => "the cluster is no longer chosen",
            Self::ClusterLeaving => "the cluster is leaving",
            Self::TemplateDeleted | Self::TemplateFinalizing => "the template was deleted",
        }
    }

    /// Whether objects that hold data are deleted too.
    fn purges(self) -> bool {
        matches!(self, Self::TemplateDeleted | Self::TemplateFinalizing)
    }
}

/// The only writer of the Works that the hub makes from templates.
pub struct WorkWriter {
    caches: Arc<Caches>,
}

impl Shared<Config> for WorkWriter {
    fn start(manager: &mut Manager) -> Arc<Self> {
        Arc::new(Self { caches: manager.shared() })
    }
}

impl WorkWriter {
    /// Nothing is withdrawn until every Work that should exist does.
    pub async fn dispatch(&self, changes: &WorkChanges) -> Result<()> {
        let writes = changes.writes.iter().map(|(old, new)| self.store_work(old.as_deref(), new));
        if all(writes.collect()).await?.into_iter().all(|is_stored| is_stored) {
            self.withdraw_all(changes.withdrawals.clone(), Withdrawal::NotChosen).await?;
        }
        Ok(())
    }

    /// Leaves on a Work what the successor of a deleted binding needs to know.
    pub async fn record_placement(&self, deleted: &Binding) -> Result<()> {
        let id = deleted.subject();
        let stored = Children::new(&id, Vec::new(), self.caches.works.about(&id));
        for work in lost_binding::to_record(&*self.caches, &stored, deleted) {
            match self.caches.works.update(&work).await {
                // A Work that is refused must not keep the binding from being recreated.
                Err(error)
                    if matches!(error.code(), Some(400 | 403 | 404 | 422))
                        || error.is_too_large() =>
                {
                    warn!(template = %id, %error, "cannot record the placement of a deleted binding");
                }
                written => drop(written?),
            }
        }
        Ok(())
    }

    pub fn has_namespace_for(&self, work: &Work) -> bool {
        let namespace = self.caches.templates.namespace(work.metadata.namespace());
        namespace.is_some_and(|namespace| !namespace.metadata.is_deleting())
    }

    /// False if the Work must wait for its execution namespace, whose creation enqueues the template.
    async fn store_work(&self, old: Option<&Work>, new: &Work) -> Result<bool> {
        match old {
            Some(old) if !old.metadata.is_deleting() => {
                return self.caches.works.update(new).await.map(|_| true);
            }
            // Bypass the worker, so that the member's object stays for the new Work.
            Some(old) => {
                self.caches.lost_works.remember(old);
                self.caches.works.remove_finalizer(&old.metadata, finalizer::WORK).await?;
            }
            None => {}
        }
        if !self.has_namespace_for(new) {
            return Ok(false);
        }
        self.caches.works.create(new).await?;
        self.caches.lost_works.forget(new);
        Ok(true)
    }

    pub async fn withdraw_all(&self, works: Vec<Arc<Work>>, why: Withdrawal) -> Result<()> {
        all(works.into_iter().map(|work| self.withdraw(work, why)).collect()).await.map(drop)
    }

    /// The annotation tells the worker that this deletion is intended.
    async fn withdraw(&self, mut work: Arc<Work>, why: Withdrawal) -> Result<()> {
        self.caches.lost_works.forget(&work);
        if !work.is_withdrawn() || (why.purges() && !work.is_purged()) {
            let mut annotations = json!({annotation::WITHDRAW: why.reason()});
            if why.purges() {
                annotations[annotation::PURGE] = "true".into();
            }
            if why == Withdrawal::TemplateFinalizing || self.is_in_the_way(&work) {
                annotations[annotation::AWAIT_REMOVAL] = "true".into();
            }
            let mut patch = json!({"metadata": {"annotations": annotations}});
            if self.is_meant_to_stay(&work) {
                self.preserve_needs(&work, render::is_dependency).await?;
                patch["spec"] = json!({"preserveResourcesOnDeletion": true});
            }
            if work.stored_bytes() > size::MAX_WORK_BYTES {
                // An earlier release's Work may be too large to annotate: strip it, and never apply it.
                patch["spec"]["workload"] = json!(work.spec.workload.names_only());
                patch["spec"]["suspendDispatching"] = true.into();
            }
            work = match self.caches.works.patch(&work.metadata, patch).await {
                Err(error) if error.is_absent(work.metadata.name()) => return Ok(()),
                patched => patched?,
            };
        }
        if work.metadata.is_deleting() {
            return Ok(());
        }
        self.caches.works.delete(&work.metadata).await
    }

    pub async fn preserve(&self, work: &Work) -> Result<()> {
        let patch = json!({"spec": {"preserveResourcesOnDeletion": true}});
        self.caches.works.patch(&work.metadata, patch).await.map(drop)
    }

    /// Preserves a preserved object's dependencies, whose Works may not have that setting yet.
    pub async fn preserve_needs(&self, work: &Work, counts: fn(&Work) -> bool) -> Result<()> {
        let (works, mut unvisited) = (&self.caches.works, work.needs());
        while let Some(id) = unvisited.pop() {
            for key in works.keys_about(&id, work.metadata.namespace()) {
                let needed = works.get(&key).filter(|needed| !is_preserved(needed));
                if let Some(needed) = needed.filter(|needed| counts(needed)) {
                    self.preserve(&needed).await?;
                    unvisited.extend(needed.needs());
                }
            }
        }
        Ok(())
    }

    /// Whether a Directly move must not go on while this Work's object is still terminating.
    fn is_in_the_way(&self, work: &Work) -> bool {
        let mut bindings =
            work.subjects().into_iter().flat_map(|id| self.caches.bindings.about(&id));
        bindings.any(|binding| {
            to_clear(&binding.spec, Timestamp::now()).any(|name| name == render::cluster_of(work))
        })
    }

    /// Whether the user has asked for preservation, perhaps too recently for the Work to show it.
    fn is_meant_to_stay(&self, work: &Work) -> bool {
        let manifest =
            work.spec.workload.manifests.first().map(RawObject::to_value).unwrap_or_default();
        let Some(id) = ObjectId::of(&manifest).filter(|_| render::is_from_binding(work)) else {
            return false;
        };
        let copy = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
        let (bindings, policies) =
            (self.caches.bindings.about(&id), self.caches.policies.over(copy.namespace()));
        let claimants = policies.iter().filter(|policy| claim::is_held_by(&copy, policy));
        (bindings.iter().map(|binding| binding.spec.preserve_resources_on_deletion))
            .chain(claimants.map(|policy| policy.spec.preserve_resources_on_deletion))
            .any(|preserve| preserve == Some(true))
    }
}

pub fn is_preserved(work: &Work) -> bool {
    work.spec.preserve_resources_on_deletion == Some(true)
}

/// Runs every write even if some fail, so that one cluster's error does not block another.
pub async fn all<T>(writes: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
    outcomes.into_iter().collect()
}
