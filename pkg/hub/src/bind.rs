//! What a template's binding should say.

use flotilla_api::{
    Cluster, MetaExt, ObjectId,
    binding::{BindingSpec, BindingStatus, BindingSuspension, TargetCluster, TemplateReference},
    keys::{annotation, finalizer, label},
    placement::Placement,
    policy::DEFAULT_SCHEDULER,
};
use flotilla_control::meta;
use flotilla_interpreter::replicas;
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Decision, Refusal, Request, schedule, still_members};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};

use crate::{render::permanent_id, templates::Template};

/// A ResourceBinding or, if it has no namespace, a ClusterResourceBinding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub metadata: ObjectMeta,
    pub spec: BindingSpec,
    #[serde(default, skip_serializing)]
    pub status: BindingStatus,
}

impl Binding {
    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    /// The template. Whatever the spec says, it is in the binding's own namespace.
    pub fn subject(&self) -> ObjectId {
        ObjectId { namespace: self.metadata.namespace.clone(), ..self.spec.resource.id() }
    }

    pub fn id_label(&self) -> &'static str {
        if self.is_namespaced() { label::BINDING_ID } else { label::CLUSTER_BINDING_ID }
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_namespaced() { finalizer::BINDING } else { finalizer::CLUSTER_BINDING }
    }

    pub fn is_for(&self, template: &Template) -> bool {
        self.spec.resource.uid == template.metadata.uid
    }

    /// Whether it has no template for an owner, as after `kubectl delete --cascade=orphan`.
    pub fn is_orphan(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        !owners.any(|owner| Some(&owner.uid) == self.spec.resource.uid.as_ref())
    }

    /// Whether the two versions differ outside the status.
    pub fn differs_from(&self, other: &Self) -> bool {
        meta::differs(&self.metadata, &other.metadata) || self.spec != other.spec
    }

    /// A binding to start from. `placed` is where Works already put the object, so that a binding
    /// that was lost comes back without moving anything.
    pub fn fresh(template: &Template, name: String, placed: Vec<TargetCluster>) -> Self {
        let metadata = ObjectMeta {
            name: Some(name),
            namespace: template.metadata.namespace.clone(),
            ..ObjectMeta::default()
        };
        Self {
            metadata,
            spec: BindingSpec { clusters: placed, ..BindingSpec::default() },
            status: BindingStatus::default(),
        }
    }

    /// The binding of a template that no policy claims: it keeps its clusters while they last.
    pub fn unclaimed(&self, clusters: &[&Cluster]) -> Self {
        let mut binding = self.clone();
        claim::set(&mut binding.metadata, None);
        binding.spec.clusters = still_members(&self.spec.clusters, clusters);
        binding
    }

    /// This binding brought up to date and scheduled, with the decision if it was ours to make.
    pub fn claimed(
        &self,
        template: &Template,
        policy: &Policy,
        clusters: &[&Cluster],
    ) -> (Self, Option<Decision>) {
        let mut binding = Self { spec: self.spec_for(template, policy), ..self.clone() };
        let (id_label, finalizer) = (self.id_label(), self.finalizer());
        let metadata = &mut binding.metadata;
        claim::set(metadata, Some(policy));
        if metadata.label(id_label).is_none() {
            metadata.set_label(id_label, Some(&permanent_id(template, "")));
        }
        metadata.add_finalizer(finalizer);
        metadata.owner_references =
            Some(vec![OwnerReference { block_owner_deletion: Some(true), ..template.as_owner() }]);

        let is_paused =
            binding.spec.suspension.as_ref().is_some_and(|paused| paused.scheduling == Some(true));
        if is_paused
            || binding
                .spec
                .scheduler_name
                .as_deref()
                .is_some_and(|name| !["", DEFAULT_SCHEDULER].contains(&name))
        {
            return (binding, None);
        }
        let decision = binding.schedule(clusters);
        (binding, Some(decision))
    }

    fn spec_for(&self, template: &Template, policy: &Policy) -> BindingSpec {
        let manifest = template.manifest.to_value();
        let suspension = BindingSuspension {
            dispatch: policy.spec.suspension.clone().unwrap_or_default(),
            scheduling: self.spec.suspension.as_ref().and_then(|paused| paused.scheduling),
        };
        BindingSpec {
            resource: TemplateReference {
                api_version: template.api_version.clone(),
                kind: template.kind.clone(),
                namespace: template.metadata.namespace.clone(),
                name: template.metadata.name().into(),
                uid: template.metadata.uid.clone(),
                // It changes with the template's status too, so it is never the reason for a write.
                resource_version: self.spec.resource.resource_version.clone(),
            },
            replicas: replicas::count(&manifest),
            replica_requirements: replicas::requirements(&manifest),
            placement: Some(policy.spec.placement.clone().unwrap_or_default()),
            scheduler_name: policy.spec.scheduler_name.clone(),
            conflict_resolution: policy.spec.conflict_resolution,
            preserve_resources_on_deletion: policy.spec.preserve_resources_on_deletion,
            suspension: (suspension != BindingSuspension::default()).then_some(suspension),
            ..self.spec.clone()
        }
    }

    fn schedule(&mut self, clusters: &[&Cluster]) -> Decision {
        let BindingSpec { resource, placement, .. } = &self.spec;
        let placement = placement.clone().unwrap_or_default();
        let applied = self.metadata.annotation(annotation::APPLIED_PLACEMENT);
        let applied = applied.and_then(|json| serde_json::from_str::<Placement>(json).ok());
        let request = Request {
            api_version: &resource.api_version,
            kind: &resource.kind,
            uid: resource.uid.as_deref().unwrap_or_default(),
            replicas: self.spec.replicas,
            placement: &placement,
            current: &self.spec.clusters,
            afresh: applied.as_ref().is_some_and(|applied| *applied != placement)
                || self.spec.reschedule_triggered_at > self.status.last_scheduled_time,
        };
        let mut decision = schedule(&request, clusters);
        // With no record of the last placement, the current clusters stand unless it rules one out.
        let is_kept = |name: &String| decision.clusters.iter().any(|target| target.name == *name);
        if applied.is_none()
            && decision
                .refusals
                .iter()
                .any(|(name, why)| matches!(why, Refusal::Affinity(_)) && is_kept(name))
        {
            decision = schedule(&Request { afresh: true, ..request }, clusters);
        }
        self.spec.clusters.clone_from(&decision.clusters);
        if decision.fits {
            self.metadata.set_annotation(
                annotation::APPLIED_PLACEMENT,
                serde_json::to_string(&placement).ok().as_deref(),
            );
        }
        decision
    }
}
