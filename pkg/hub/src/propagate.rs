//! One turn of one template: claim it, bind it, and bring its Works up to date.

use std::{sync::Arc, time::Duration};

use flotilla_api::{MetaExt, ObjectId, Work, binding::TargetCluster, names};
use flotilla_control::{Key, Requeue, Result, Store};
use flotilla_interpreter::replicas;
use flotilla_policy::{Policy, claim};
use serde_json::{Map, Value, json};

use crate::{Hub, aggregate::Verdict, bind::Binding, render, retire::Fate, templates::Template};

/// A template's own failures are told to its owner once they have lasted this many tries.
const TRIES_BEFORE_EVENT: u32 = 3;

/// Lets the store hear of a binding's removal before its successor is made.
const AFTER_RETIRING: Duration = Duration::from_millis(20);

/// All that the hub has made for one template.
pub struct Trail {
    pub id: ObjectId,
    pub bindings: Vec<Arc<Binding>>,
    /// Sorted by cluster. Hand-written Works are not the hub's to touch.
    pub works: Vec<Arc<Work>>,
}

impl Trail {
    /// The binding in force.
    pub fn binding(&self) -> Option<&Binding> {
        self.bindings.iter().map(Arc::as_ref).find(|binding| !binding.metadata.is_deleting())
    }

    pub fn work_in(&self, cluster: &str) -> Option<&Arc<Work>> {
        let namespace = names::execution_namespace(cluster);
        let index =
            self.works.partition_point(|work| work.metadata.namespace() < namespace.as_str());
        self.works.get(index).filter(|work| work.metadata.namespace() == namespace)
    }

    /// Where the Works put the object, and with how many replicas.
    fn placed(&self) -> Vec<TargetCluster> {
        let wanted = self.works.iter().filter(|work| !work.is_withdrawn());
        let target = |work: &Arc<Work>| {
            let replicas = replicas::count(&work.spec.workload.manifests.first()?.to_value());
            Some(TargetCluster {
                name: names::cluster_of(work.metadata.namespace())?.into(),
                replicas,
            })
        };
        wanted.filter(|work| render::is_from_binding(work)).filter_map(target).collect()
    }
}

impl Hub {
    pub(crate) fn bindings_about(&self, id: &ObjectId) -> Vec<Arc<Binding>> {
        self.bindings.of(id.namespace.as_deref().unwrap_or_default()).about(id)
    }

    pub(crate) fn trail(&self, id: &ObjectId) -> Trail {
        let mut works = self.view.works.about(id);
        works.extend(
            self.lost_works
                .about(id)
                .into_iter()
                .filter(|lost| self.view.works.get(&Key::of(&lost.metadata)).is_none()),
        );
        works.sort_by(|a, b| a.metadata.namespace.cmp(&b.metadata.namespace));
        works.retain(|work| {
            work.template_uid().is_some() && names::cluster_of(work.metadata.namespace()).is_some()
        });
        Trail { id: id.clone(), bindings: self.bindings_about(id), works }
    }

    pub(crate) async fn propagate(self: Arc<Self>, id: ObjectId) -> Result<Requeue> {
        let trail = self.trail(&id);
        match self.fate(&trail).await? {
            Fate::Unknown => {}
            Fate::Deleted => drop(self.retire(&trail, None).await?),
            Fate::Alive(templates, template) => {
                if self.retire(&trail, Some(&template)).await? {
                    return Ok(Some(AFTER_RETIRING));
                }
                let delivered = self.deliver(&templates, template.clone(), &trail).await;
                if let Err(error) = &delivered
                    && error.code().is_some_and(|code| code != 409)
                    && self.queues.propagate.failures(&id) == TRIES_BEFORE_EVENT
                {
                    self.warn(
                        templates.api().resource(),
                        &template.metadata,
                        "SyncWorkFailed",
                        &error.to_string(),
                    )
                    .await;
                }
                self.request_report(&id);
                delivered?;
            }
        }
        Ok(None)
    }

    async fn deliver(
        &self,
        templates: &Store<Template>,
        template: Arc<Template>,
        trail: &Trail,
    ) -> Result<()> {
        let clusters = self.view.clusters.all();
        let clusters: Vec<_> = clusters.iter().map(Arc::as_ref).collect();
        let mut policies = self.policies_over(template.metadata.namespace());
        if flotilla_policy::is_plumbing(template.candidate(), &clusters) {
            policies.clear();
        }
        let policy =
            flotilla_policy::choose(template.candidate(), policies.iter().map(Arc::as_ref));
        // Annotating a Deployment raises its generation, so all else is made from the reply.
        let template = set_claim(templates, template, policy).await?;
        let Some(policy) = policy else {
            self.verdicts.lock().remove(&trail.id);
            if let Some(binding) = trail.binding() {
                self.store_binding(binding, binding.unclaimed(&clusters)).await?;
            }
            return self.dispatch(self.plan_works(&template, None, trail)).await;
        };

        let old = trail.binding().cloned().unwrap_or_else(|| {
            Binding::fresh(&template, self.binding_name(&trail.id), trail.placed())
        });
        let (mut binding, decision) = old.claimed(&template, policy, &clusters);
        let plan = self.plan_works(&template, Some(&binding), trail);
        if binding.differs_from(&old) || plan.edits_a_manifest() {
            binding.spec.resource.resource_version.clone_from(&template.metadata.resource_version);
        }
        let stored = self.store_binding(&old, binding).await?;
        match decision {
            Some(decision) => {
                self.verdicts.lock().insert(trail.id.clone(), Verdict::new(&stored, &decision))
            }
            None => self.verdicts.lock().remove(&trail.id),
        };
        self.dispatch(plan).await
    }

    fn binding_name(&self, id: &ObjectId) -> String {
        let usual = Key { name: names::binding(id), ..id.into() };
        if self.bindings.get(&usual).is_some_and(|other| other.subject() != *id) {
            names::fallback(id)
        } else {
            usual.name
        }
    }

    async fn store_binding(&self, old: &Binding, new: Binding) -> Result<Arc<Binding>> {
        let store = self.bindings.of(new.metadata.namespace());
        if old.metadata.uid.is_none() {
            store.create(&new).await
        } else if new.differs_from(old) {
            store.update(&new).await
        } else {
            Ok(Arc::new(new))
        }
    }
}

async fn set_claim(
    templates: &Store<Template>,
    template: Arc<Template>,
    policy: Option<&Policy>,
) -> Result<Arc<Template>> {
    let mut claimed = template.metadata.clone();
    claim::set(&mut claimed, policy);
    if claimed == template.metadata {
        return Ok(template);
    }
    let labels = map_patch(&template.metadata.labels, &claimed.labels);
    let annotations = map_patch(&template.metadata.annotations, &claimed.annotations);
    templates
        .patch(
            &template.metadata,
            json!({"metadata": {"labels": labels, "annotations": annotations}}),
        )
        .await
}

type Strings = Option<std::collections::BTreeMap<String, String>>;

/// The merge patch from one map to another.
fn map_patch(old: &Strings, new: &Strings) -> Map<String, Value> {
    let value = |map: &Strings, key: &str| map.as_ref().and_then(|map| map.get(key).cloned());
    let keys = old.iter().chain(new).flat_map(|map| map.keys());
    keys.filter(|key| value(old, key) != value(new, key))
        .map(|key| (key.clone(), value(new, key).into()))
        .collect()
}
