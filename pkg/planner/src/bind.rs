//! Filling in a binding from its template and its policy.

use flotilla_api::{
    MetaExt, ObjectId,
    binding::{
        BindingPriority, BindingSpec, BindingSuspension, TargetCluster, TemplateReference,
        WorkloadAffinityGroups,
    },
    keys::annotation,
    names,
    placement::WorkloadGroup,
};
use flotilla_interpreter::Demand;
use flotilla_policy::Policy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::{Binding, NotLoaded, RenderError, Template, View, claim, render::permanent_id};

/// A new binding. `placed` is where Works already put the object, so that losing a binding
/// does not itself move anything.
pub fn fresh(view: &dyn View, id: &ObjectId, placed: Vec<TargetCluster>) -> Binding {
    let usual = names::binding(id);
    let namespace = id.namespace.clone();
    let is_taken = view.has_binding(namespace.as_deref().unwrap_or_default(), &usual)
        && !view.children(id).bindings.iter().any(|own| own.metadata.name() == usual);
    let name = Some(if is_taken { names::fallback(id) } else { usual });
    Binding {
        metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() },
        spec: BindingSpec { clusters: placed, ..BindingSpec::default() },
        ..Binding::default()
    }
}

pub fn attach(binding: &mut Binding, template: &Template) {
    let (id_label, finalizer) = (binding.id_label(), binding.finalizer());
    let metadata = &mut binding.metadata;
    if metadata.label(id_label).is_none() {
        metadata.set_label(id_label, Some(&permanent_id(template.metadata.uid(), "")));
    }
    metadata.add_finalizer(finalizer);
    metadata.owner_references =
        Some(vec![OwnerReference { block_owner_deletion: Some(true), ..template.as_owner() }]);
    binding.spec.resource = TemplateReference {
        api_version: template.api_version.clone(),
        kind: template.kind.clone(),
        namespace: template.metadata.namespace.clone(),
        name: template.metadata.name().into(),
        uid: template.metadata.uid.clone(),
        // This version changes with the template's status too, so it must not cause a write by itself.
        resource_version: binding.spec.resource.resource_version.take(),
    };
}

/// The scheduling priority that a policy gives, or why it cannot take effect yet.
pub fn preconditions(
    view: &dyn View,
    policy: &Policy,
) -> Result<Result<Option<BindingPriority>, RenderError>, NotLoaded> {
    let awaits =
        |what| Ok(Err(RenderError::new("Waiting", policy, format!("{what} does not exist"))));
    let namespace = policy.metadata.namespace();
    for name in &policy.spec.dependent_overrides {
        let mut overrides = view.overrides_over(namespace).into_iter();
        if !overrides.any(|policy| {
            (policy.metadata.namespace(), policy.metadata.name()) == (namespace, name)
        }) {
            let scope = if policy.is_namespaced() { "" } else { "Cluster" };
            return awaits(format!("{scope}OverridePolicy {name}"));
        }
    }
    let Some(wanted) = &policy.spec.schedule_priority else { return Ok(Ok(None)) };
    let id =
        ObjectId::new("scheduling.k8s.io/v1", "PriorityClass", None, &wanted.priority_class_name);
    view.load(&id.group, &id.kind)?;
    let Some(class) = view.template(&id) else { return awaits(id.to_string()) };
    let value = class.manifest.to_value()["value"].as_i64();
    let priority = value.and_then(|value| value.try_into().ok()).unwrap_or_default();
    Ok(Ok(Some(BindingPriority { priority })))
}

/// Gives a binding its policy's rules, unless the policy is Lazy and the template unchanged.
pub fn govern(
    binding: &mut Binding,
    template: &Template,
    policy: &Policy,
    priority: Option<BindingPriority>,
) {
    let is_deferred = claim::is_deferred(template, policy, binding);
    let revision = policy.is_lazy().then(|| template.revision());
    binding.metadata.set_annotation(annotation::REVISION, revision.as_deref());
    if is_deferred {
        // Preservation takes effect at once, even under a Lazy policy.
        if policy.spec.preserve_resources_on_deletion == Some(true) {
            binding.spec.preserve_resources_on_deletion = Some(true);
        }
        return;
    }
    for (key, value) in annotation::POLICY_OPTIONS.into_iter().zip(policy.options()) {
        binding.metadata.set_annotation(key, value);
    }
    let (spec, rules) = (&mut binding.spec, &policy.spec);
    let suspension = BindingSuspension {
        dispatch: rules.suspension.clone().unwrap_or_default(),
        scheduling: spec.suspension.as_ref().and_then(|paused| paused.scheduling),
    };
    spec.suspension = (suspension != BindingSuspension::default()).then_some(suspension);
    spec.placement = Some(rules.placement.clone().unwrap_or_default());
    spec.propagate_deps = rules.propagate_deps || rules.association;
    spec.scheduler_name.clone_from(&rules.scheduler_name);
    spec.failover.clone_from(&rules.failover);
    spec.conflict_resolution = rules.conflict_resolution;
    spec.preserve_resources_on_deletion = rules.preserve_resources_on_deletion;
    spec.schedule_priority = priority;
}

/// Copies the template's replicas and resource needs into a binding.
pub fn describe(spec: &mut BindingSpec, template: &Template, demand: Demand) {
    spec.replicas = demand.replicas;
    spec.replica_requirements = demand.requirements;
    spec.replica_requirements
        .iter_mut()
        .for_each(|own| own.namespace.clone_from(&template.metadata.namespace));
    spec.components = demand.components;
    let group = |by: &Option<WorkloadGroup>| {
        let key = &by.as_ref()?.group_by_label_key;
        Some(format!("{key}={}", template.metadata.label(key)?))
    };
    let rules = spec.placement.as_ref().and_then(|placement| placement.workload_affinity.as_ref());
    let groups = rules.map(|rules| WorkloadAffinityGroups {
        affinity_group: group(&rules.affinity),
        anti_affinity_group: group(&rules.anti_affinity),
    });
    spec.workload_affinity_groups =
        groups.filter(|groups| *groups != WorkloadAffinityGroups::default());
}
