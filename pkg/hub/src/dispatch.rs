//! Creating, updating and withdrawing one template's Works.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, Work,
    keys::{annotation, finalizer},
    names,
};
use flotilla_control::{Key, Result};
use flotilla_policy::claim;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use crate::{Hub, bind::Binding, propagate::Trail, render, templates::Template};

const PARALLEL_WRITES: usize = 16;

/// The writes that one template's Works need.
#[derive(Default)]
pub struct Plan {
    /// Each Work to store, after the one that it replaces.
    writes: Vec<(Option<Arc<Work>>, Work)>,
    withdrawals: Vec<Arc<Work>>,
}

impl Plan {
    pub fn edits_a_manifest(&self) -> bool {
        self.writes.iter().any(|(old, new)| {
            old.as_ref().is_some_and(|old| old.spec.workload != new.spec.workload)
        })
    }
}

impl Hub {
    pub(crate) fn cluster_of(&self, work: &Work) -> Option<Arc<Cluster>> {
        self.view.clusters.get(&Key::new("", names::cluster_of(work.metadata.namespace())?))
    }

    fn is_staying(&self, cluster: &str) -> bool {
        self.view.clusters.get(&Key::new("", cluster)).is_some_and(|cluster| !cluster.is_leaving())
    }

    /// Without a binding, no policy claims the template, and whatever an earlier one placed stays as it is.
    pub(crate) fn plan_works(
        &self,
        template: &Template,
        binding: Option<&Binding>,
        trail: &Trail,
    ) -> Plan {
        let mut targets = BTreeMap::new();
        if render::goes_everywhere(template) {
            targets.extend(
                self.view
                    .clusters
                    .all()
                    .iter()
                    .map(|cluster| (cluster.metadata.name().to_owned(), None)),
            );
        }
        targets.extend(
            binding
                .iter()
                .flat_map(|b| &b.spec.clusters)
                .map(|target| (target.name.clone(), binding)),
        );
        targets.retain(|cluster, _| self.is_staying(cluster));

        let mut plan = Plan::default();
        for work in &trail.works {
            let cluster = names::cluster_of(work.metadata.namespace()).unwrap_or_default();
            let is_from_binding = render::is_from_binding(work);
            if binding.is_none() && is_from_binding {
                targets.remove(cluster);
            }
            if targets.contains_key(cluster) {
                continue;
            }
            if binding.is_some() && is_from_binding {
                plan.withdrawals.push(work.clone());
            } else {
                self.keep(work, &mut plan);
            }
        }
        for (cluster, binding) in targets {
            let old = trail.work_in(&cluster);
            let metadata = match old {
                None => render::fresh_metadata(&cluster, self.work_name(trail, &cluster)),
                Some(old) if !old.metadata.is_deleting() => old.metadata.clone(),
                // A deleted template's copy must leave before its namesake's arrives.
                Some(old)
                    if old.template_uid() != Some(template.metadata.uid())
                        && old.is_withdrawn() =>
                {
                    continue;
                }
                Some(old) => render::fresh_metadata(&cluster, old.metadata.name().into()),
            };
            let new = render::work(template, binding, &cluster, metadata);
            if old.is_none_or(|old| (&old.metadata, &old.spec) != (&new.metadata, &new.spec)) {
                plan.writes.push((old.cloned(), new));
            }
        }
        plan
    }

    pub(crate) fn plan_keeping(&self, trail: &Trail) -> Plan {
        let mut plan = Plan::default();
        trail.works.iter().for_each(|work| self.keep(work, &mut plan));
        plan
    }

    /// Leaves a Work as it is: one that somebody deleted comes back unchanged.
    fn keep(&self, work: &Arc<Work>, plan: &mut Plan) {
        if work.is_withdrawn() {
            plan.withdrawals.push(work.clone());
        } else if work.metadata.is_deleting()
            && self.cluster_of(work).is_some_and(|cluster| !cluster.is_leaving())
        {
            let ObjectMeta { name, namespace, labels, annotations, owner_references, .. } =
                work.metadata.clone();
            let mut metadata = ObjectMeta {
                name,
                namespace,
                labels,
                annotations,
                owner_references,
                ..ObjectMeta::default()
            };
            metadata.add_finalizer(finalizer::WORK);
            plan.writes.push((
                Some(work.clone()),
                Work { metadata, spec: work.spec.clone(), status: None },
            ));
        }
    }

    fn work_name(&self, trail: &Trail, cluster: &str) -> String {
        let usual = Key::new(&names::execution_namespace(cluster), &names::work(&trail.id));
        if self.view.works.get(&usual).is_some() { names::fallback(&trail.id) } else { usual.name }
    }

    /// Nothing is withdrawn until every Work that should exist does.
    pub(crate) async fn dispatch(&self, plan: Plan) -> Result<()> {
        let writes = plan.writes.into_iter().map(|(old, new)| self.store_work(old, new));
        if all(writes.collect()).await?.into_iter().all(|is_stored| is_stored) {
            self.withdraw_all(plan.withdrawals, "the cluster is no longer chosen").await?;
        }
        Ok(())
    }

    /// False if the Work must wait for its execution namespace, whose arrival brings a new turn.
    async fn store_work(&self, old: Option<Arc<Work>>, new: Work) -> Result<bool> {
        match old {
            Some(old) if !old.metadata.is_deleting() => {
                return self.view.works.update(&new).await.map(|_| true);
            }
            // Let go without the worker's turn, so the member's object stays for the new Work.
            Some(old) => {
                self.lost_works.remember(&old);
                self.view.works.remove_finalizer(&old.metadata, finalizer::WORK).await?;
            }
            None => {}
        }
        if self
            .templates
            .namespace(new.metadata.namespace())
            .is_none_or(|namespace| namespace.metadata.is_deleting())
        {
            return Ok(false);
        }
        self.view.works.create(&new).await?;
        self.lost_works.forget(&new);
        Ok(true)
    }

    pub(crate) async fn withdraw_all(&self, works: Vec<Arc<Work>>, reason: &str) -> Result<()> {
        all(works.into_iter().map(|work| self.withdraw(work, reason)).collect()).await.map(drop)
    }

    /// The annotation tells the worker that this deletion is meant.
    async fn withdraw(&self, mut work: Arc<Work>, reason: &str) -> Result<()> {
        self.lost_works.forget(&work);
        if !work.is_withdrawn() {
            let mut patch = json!({"metadata": {"annotations": {annotation::WITHDRAW: reason}}});
            if self.is_meant_to_stay(&work) {
                patch["spec"] = json!({"preserveResourcesOnDeletion": true});
            }
            work = match self.view.works.patch(&work.metadata, patch).await {
                Err(error) if error.is_absent(work.metadata.name()) => return Ok(()),
                patched => patched?,
            };
        }
        if work.metadata.is_deleting() {
            Ok(())
        } else {
            self.view.works.delete(&work.metadata).await
        }
    }

    /// Whether the user has asked for preservation, perhaps so lately that the Work does not say so.
    fn is_meant_to_stay(&self, work: &Work) -> bool {
        let manifest =
            work.spec.workload.manifests.first().map(RawObject::to_value).unwrap_or_default();
        let Some(id) = ObjectId::of(&manifest).filter(|_| render::is_from_binding(work)) else {
            return false;
        };
        let copy = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
        let (bindings, policies) = (self.bindings_about(&id), self.policies_over(copy.namespace()));
        let claimants = policies.iter().filter(|policy| claim::is_held_by(&copy, policy));
        (bindings.iter().map(|binding| binding.spec.preserve_resources_on_deletion))
            .chain(claimants.map(|policy| policy.spec.preserve_resources_on_deletion))
            .any(|preserve| preserve == Some(true))
    }
}

/// Runs every write even if some fail, so that one cluster's trouble is not another's.
pub(crate) async fn all<T>(writes: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(writes)
        .buffer_unordered(PARALLEL_WRITES)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect()
}
