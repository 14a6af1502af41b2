//! What one cluster's Work should say.

use flotilla_api::{
    MetaExt, RawObject, Work,
    keys::{annotation, finalizer, label},
    names,
    placement::ReplicaSchedulingType,
    policy::ConflictResolution,
    work::{WorkSpec, Workload},
};
use flotilla_interpreter::replicas;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::{bind::Binding, templates::Template};

/// A permanent ID for a template's binding (`cluster` empty) or Work. It is derived rather than
/// random, so that one that is lost and made again changes nothing in the member.
pub fn permanent_id(template: &Template, cluster: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{}/{cluster}", template.metadata.uid()).as_bytes())
        .to_string()
}

/// Whether a Namespace goes to every cluster without a policy.
pub fn goes_everywhere(template: &Template) -> bool {
    let skip = template.metadata.label(label::SKIP_AUTO_PROPAGATION);
    template.id().is_namespace()
        && !flotilla_policy::is_plumbing(template.candidate(), &[])
        && !skip.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether a Work was rendered from a binding, rather than for a Namespace that goes everywhere.
pub fn is_from_binding(work: &Work) -> bool {
    [annotation::BINDING_NAME, annotation::CLUSTER_BINDING_NAME]
        .iter()
        .any(|key| work.metadata.annotation(key).is_some())
}

/// The metadata that a new Work starts from.
pub fn fresh_metadata(cluster: &str, name: String) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(names::execution_namespace(cluster)),
        name: Some(name),
        ..ObjectMeta::default()
    }
}

/// Renders the Work for `cluster` over the metadata that it has so far.
pub fn work(
    template: &Template,
    binding: Option<&Binding>,
    cluster: &str,
    mut metadata: ObjectMeta,
) -> Work {
    let work_id =
        metadata.label(label::WORK_ID).map_or_else(|| permanent_id(template, cluster), Into::into);
    mark(&mut metadata, template, binding, &work_id);
    metadata.set_annotation(annotation::WITHDRAW, None);
    metadata.add_finalizer(finalizer::WORK);
    if template.id().is_namespace() {
        metadata.owner_references = Some(vec![template.as_owner()]);
    }

    let mut manifest = template.manifest.to_value();
    if let Some(binding) = binding.filter(|binding| is_divided(binding)) {
        replicas::assign(&mut manifest, cluster, &binding.spec.clusters, template.metadata.uid());
    }
    let mut copy = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
    mark(&mut copy, template, binding, &work_id);
    copy.set_label(label::MANAGED, Some("true"));
    copy.set_annotation(annotation::WORK_NAMESPACE, Some(metadata.namespace()));
    copy.set_annotation(annotation::WORK_NAME, Some(metadata.name()));
    let generation = template.metadata.generation.filter(|generation| *generation > 0);
    copy.set_annotation(
        annotation::TEMPLATE_GENERATION,
        generation.map(|number| number.to_string()).as_deref(),
    );
    list_own_keys(&mut copy);
    manifest["metadata"] = json!(copy);

    let suspension = binding.and_then(|binding| binding.spec.suspension.as_ref());
    let spec = WorkSpec {
        workload: Workload { manifests: vec![RawObject::from(&manifest)] },
        suspend_dispatching: suspension
            .is_some_and(|paused| paused.dispatch.covers(cluster))
            .then_some(true),
        preserve_resources_on_deletion: binding
            .and_then(|binding| binding.spec.preserve_resources_on_deletion),
    };
    Work { metadata, spec, status: None }
}

fn is_divided(binding: &Binding) -> bool {
    let scheduling =
        binding.spec.placement.as_ref().and_then(|placement| placement.replica_scheduling.as_ref());
    scheduling.is_some_and(|scheduling| {
        scheduling.replica_scheduling_type == ReplicaSchedulingType::Divided
    })
}

/// Sets the marks that a Work and its manifest share, over any that the template came with.
fn mark(object: &mut ObjectMeta, template: &Template, binding: Option<&Binding>, work_id: &str) {
    let local = binding.filter(|binding| binding.is_namespaced()).map(|binding| &binding.metadata);
    let global =
        binding.filter(|binding| !binding.is_namespaced()).map(|binding| &binding.metadata);
    object.set_label(label::WORK_ID, Some(work_id));
    object.set_label(label::BINDING_ID, local.and_then(|binding| binding.label(label::BINDING_ID)));
    object.set_annotation(annotation::BINDING_NAMESPACE, local.map(MetaExt::namespace));
    object.set_annotation(annotation::BINDING_NAME, local.map(MetaExt::name));
    object.set_label(
        label::CLUSTER_BINDING_ID,
        global.and_then(|binding| binding.label(label::CLUSTER_BINDING_ID)),
    );
    object.set_annotation(annotation::CLUSTER_BINDING_NAME, global.map(MetaExt::name));
    object.set_annotation(annotation::TEMPLATE_UID, Some(template.metadata.uid()));

    let resolution = (template.metadata.annotation(annotation::CONFLICT_RESOLUTION))
        .and_then(ConflictResolution::from_annotation)
        .or(binding.map(|binding| binding.spec.conflict_resolution));
    object.set_annotation(
        annotation::CONFLICT_RESOLUTION,
        Some(resolution.unwrap_or_default().as_annotation()),
    );
}

fn list_own_keys(object: &mut ObjectMeta) {
    let joined = |map: &Option<std::collections::BTreeMap<String, String>>| {
        map.iter().flatten().map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",")
    };
    object.set_annotation(annotation::MANAGED_LABELS, Some(&joined(&object.labels)));
    // The list of annotations names itself.
    object.set_annotation(annotation::MANAGED_ANNOTATIONS, Some(""));
    object.set_annotation(annotation::MANAGED_ANNOTATIONS, Some(&joined(&object.annotations)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_cannot_bring_marks_of_its_own_but_may_choose_overwrite() {
        let annotations = json!({
            annotation::WORK_NAME: "victim",
            annotation::BINDING_NAME: "victim",
            annotation::CONFLICT_RESOLUTION: "overwrite",
        });
        let metadata = json!({"name": "shop", "uid": "u1", "annotations": annotations});
        let template = Template::decode(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
        )
        .unwrap();
        let work = work(&template, None, "edge", fresh_metadata("edge", "own".into()));
        let annotations = &work.spec.workload.manifests[0].to_value()["metadata"]["annotations"];
        assert_eq!(annotations[annotation::WORK_NAME], "own");
        assert_eq!(annotations.get(annotation::BINDING_NAME), None);
        assert_eq!(
            annotations[annotation::MANAGED_LABELS],
            "karmada.io/managed,work.karmada.io/permanent-id"
        );
        assert_eq!(work.metadata.annotation(annotation::CONFLICT_RESOLUTION), Some("overwrite"));
    }
}
