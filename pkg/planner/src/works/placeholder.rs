//! Works that stand for a copy whose own Work was lost, as when the hub dies while remaking one.

use flotilla_api::{
    MetaExt, RawObject, Work,
    keys::{annotation, finalizer, label, observe_only},
    work::{WorkSpec, Workload},
};
use serde_json::json;

use super::{Staying, WorkChanges, free_name};
use crate::{Binding, Children, View, moves::tasks, render};

impl WorkChanges {
    /// A placeholder for each cluster that the binding says has a copy, and that has no Work. It only
    /// names the copy, so the hub can read its status and delete it, but not update it.
    pub fn placeholders(view: &dyn View, children: &Children, binding: &Binding) -> Vec<Work> {
        let mut missing = binding.occupied();
        missing.retain(|target| {
            children.work_in(&target.name).is_none()
                && (binding.is_placed_in(&target.name) || tasks::keeps(&binding.spec, &target.name))
        });
        if missing.is_empty() || binding.spec.resource.uid.is_none() {
            return Vec::new();
        }
        let clusters = view.clusters();
        missing.retain(|target| Staying(&clusters).has(&target.name));
        missing.iter().map(|target| placeholder(view, children, binding, &target.name)).collect()
    }
}

pub fn placeholder(view: &dyn View, children: &Children, binding: &Binding, cluster: &str) -> Work {
    let (id, template) = (&children.id, &binding.spec.resource);
    let mut metadata = render::fresh_metadata(cluster, free_name(view, id, cluster));
    let name_key = match binding.is_namespaced() {
        true => annotation::BINDING_NAME,
        false => annotation::CLUSTER_BINDING_NAME,
    };
    metadata.set_annotation(name_key, Some(binding.metadata.name()));
    metadata.set_label(binding.id_label(), binding.metadata.label(binding.id_label()));
    let work_id = template.uid.as_ref().map(|uid| render::permanent_id(uid, cluster));
    metadata.set_label(label::WORK_ID, work_id.as_deref());
    metadata.set_annotation(annotation::TEMPLATE_UID, template.uid.as_deref());
    metadata.set_annotation(annotation::OBSERVE_ONLY, Some(observe_only::LOST));
    metadata.add_finalizer(finalizer::WORK);
    let mut manifest =
        json!({"apiVersion": template.api_version, "kind": id.kind, "metadata": {"name": id.name}});
    if let Some(namespace) = &id.namespace {
        manifest["metadata"]["namespace"] = json!(namespace);
    }
    let spec = WorkSpec {
        workload: Workload { manifests: vec![RawObject::from(&manifest)] },
        suspend_dispatching: Some(true),
        preserve_resources_on_deletion: binding.spec.preserve_resources_on_deletion,
    };
    Work { metadata, spec, status: None }
}
