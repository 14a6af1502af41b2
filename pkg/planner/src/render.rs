//! Rendering one cluster's Work.

mod limits;

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, Work,
    keys::{annotation, finalizer, label},
    names,
    policy::ConflictResolution,
    work::{WorkSpec, Workload},
};
use flotilla_interpreter::{Interpreter, json, pod, pod_security::Level};
use flotilla_policy::{
    Override,
    overrides::{self, Applied, Secrets},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    Binding, NotLoaded, RenderError, Template, View, moves::tasks, ordinals, restart,
    scheduling_state::SchedulingState,
};

/// Past this size, a Work's record of overrides gives only their policies' names.
const MAX_RECORD_BYTES: usize = 32 << 10;

/// A permanent ID for a template's binding (`cluster` empty) or Work. It is derived rather than
/// random, so that recreating a lost binding or Work changes nothing in the member.
pub(crate) fn permanent_id(template_uid: &str, cluster: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{template_uid}/{cluster}").as_bytes()).to_string()
}

/// Whether a Namespace goes to every cluster without a policy.
pub fn goes_everywhere(template: &Template) -> bool {
    template.id().is_namespace()
        && !names::is_kubernetes(template.metadata.name())
        && !flotilla_policy::is_system_object(template.candidate(), &[])
        && !has_switch(template, label::SKIP_AUTO_PROPAGATION)
}

/// Whether a Namespace goes only to the clusters in which it holds something.
pub fn goes_on_demand(namespace: &Template) -> bool {
    has_switch(namespace, label::ON_DEMAND)
}

fn has_switch(template: &Template, label: &str) -> bool {
    template.metadata.label(label).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether a Work was rendered from a binding, rather than for a Namespace that goes everywhere.
pub fn is_from_binding(work: &Work) -> bool {
    let has = |key| work.metadata.annotation(key).is_some();
    has(annotation::BINDING_NAME) || has(annotation::CLUSTER_BINDING_NAME)
}

/// Whether a Work exists only because another object needs it in that member.
pub fn is_dependency(work: &Work) -> bool {
    work.metadata.annotation(annotation::DEPENDENCY).is_some()
}

pub fn cluster_of(work: &Work) -> &str {
    names::cluster_of(work.metadata.namespace()).unwrap_or_default()
}

/// The metadata that a new Work starts from.
pub fn fresh_metadata(cluster: &str, name: String) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(names::execution_namespace(cluster)),
        name: Some(name),
        ..ObjectMeta::default()
    }
}

/// The names, labels and annotations of an object that is to be created again.
pub(crate) fn recreated(metadata: &ObjectMeta) -> ObjectMeta {
    let ObjectMeta { namespace, name, labels, annotations, .. } = metadata.clone();
    ObjectMeta { namespace, name, labels, annotations, ..ObjectMeta::default() }
}

/// The Secrets that `overrides` take values from. One that may not leave the hub counts as missing.
pub(crate) fn secrets(view: &dyn View, overrides: &[Arc<Override>]) -> Result<Secrets, NotLoaded> {
    let mut secrets = Secrets::new();
    for id in overrides.iter().filter_map(|policy| policy.secret()) {
        view.load(&id.group, &id.kind)?;
        if let Some(secret) = view.template(&id).filter(|secret| secret.may_leave(view)) {
            secrets.insert(id, secret.manifest.to_value()["data"].take());
        }
    }
    Ok(secrets)
}

/// Notes on a Work the Pod Security level that the member's Namespace must enforce first.
pub(crate) fn require_pod_security(view: &dyn View, namespace: &str, work: &mut ObjectMeta) {
    if let Some(namespace) = view.template(&ObjectId::of_namespace(namespace)) {
        let level = Level::parse(namespace.metadata.label(label::POD_SECURITY_ENFORCE));
        let is_owed = level > Level::Privileged && goes_everywhere(&namespace);
        work.set_annotation(annotation::POD_SECURITY, is_owed.then_some(level.as_str()));
    }
}

/// Renders one template's Works.
#[derive(Clone, Copy)]
pub(crate) struct Renderer<'a> {
    pub template: &'a Template,
    pub interpreter: &'a Interpreter,
    pub overrides: &'a [Arc<Override>],
    pub secrets: &'a Secrets,
    /// The CronJob that the template, a Job, was created from.
    pub cron_job: Option<&'a Template>,
    /// The generation of the template that the copy claims to be of.
    pub generation: Option<i64>,
}

impl Renderer<'_> {
    /// The Work for `cluster`, built on its existing metadata. `after` are its prerequisites.
    pub fn work(
        &self,
        binding: Option<&Binding>,
        cluster: &Cluster,
        after: &[&ObjectId],
        config: &restart::Rendered,
        mut metadata: ObjectMeta,
    ) -> Result<Work, RenderError> {
        let (template, name) = (self.template, cluster.metadata.name());
        let (mut manifest, applied) = self.manifest(binding, cluster)?;
        config.stamp(&mut manifest);
        limits::check_depth(template, &manifest)?;
        let work_id = metadata
            .label(label::WORK_ID)
            .map_or_else(|| permanent_id(template.metadata.uid(), name), Into::into);
        mark(&mut metadata, template, binding, &work_id);
        record_overrides(&mut metadata, &applied);
        let after = (!after.is_empty()).then(|| json!(after).to_string());
        metadata.set_annotation(annotation::AFTER, after.as_deref());
        let is_dependency = !goes_everywhere(template)
            && binding.is_some_and(|binding| !binding.is_placed_in(name));
        metadata.set_annotation(annotation::DEPENDENCY, is_dependency.then_some("true"));
        let scale = self.interpreter.scale(&manifest).map(|scale| json!(scale).to_string());
        metadata.set_annotation(annotation::SCALE, scale.as_deref());
        let awaits_status = self.interpreter.awaits_status(&manifest);
        metadata.set_annotation(annotation::AWAITS_STATUS, awaits_status.then_some("true"));
        for key in [annotation::DRIFT, annotation::DRIFT_IGNORE] {
            metadata
                .set_annotation(key, binding.and_then(|binding| binding.metadata.annotation(key)));
        }
        metadata.set_annotation(annotation::WITHDRAW, None);
        metadata.set_annotation(annotation::AWAIT_REMOVAL, None);
        metadata.add_finalizer(finalizer::WORK);
        if template.id().is_namespace() {
            metadata.owner_references = Some(vec![template.as_owner()]);
        }

        let mut copy = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
        let spec = binding.map(|binding| &binding.spec);
        for (key, value) in spec.iter().flat_map(|spec| tasks::carried_to(spec, name)) {
            copy.set_label(&key, Some(&value));
        }
        mark(&mut copy, template, binding, &work_id);
        copy.set_label(label::MANAGED, Some("true"));
        let is_idle = binding.is_some_and(|binding| binding.is_idle_in(name));
        copy.set_annotation(annotation::IDLE, is_idle.then_some("true"));
        copy.set_annotation(annotation::DORMANT, None);
        copy.set_label(label::SERVICE_IMPORT, None);
        copy.set_annotation(annotation::WORK_NAMESPACE, Some(metadata.namespace()));
        copy.set_annotation(annotation::WORK_NAME, Some(metadata.name()));
        let generation = self.generation.filter(|generation| *generation > 0);
        let generation = generation.map(|number| number.to_string());
        copy.set_annotation(annotation::TEMPLATE_GENERATION, generation.as_deref());
        list_own_keys(&mut copy);
        manifest["metadata"] = json!(copy);
        limits::check_annotations(template, &copy)?;

        let suspension = spec.and_then(|spec| spec.suspension.as_ref());
        let is_suspended = suspension.is_some_and(|rules| rules.dispatch.covers(name));
        let preserves = spec.and_then(|spec| spec.preserve_resources_on_deletion);
        let spec = WorkSpec {
            workload: Workload { manifests: vec![RawObject::from(&manifest)] },
            suspend_dispatching: is_suspended.then_some(true),
            preserve_resources_on_deletion: preserves,
        };
        let work = Work { metadata, spec, status: None };
        limits::check_size(template, &work).map(|()| work)
    }

    pub fn manifest(
        &self,
        binding: Option<&Binding>,
        cluster: &Cluster,
    ) -> Result<(Value, Vec<Applied>), RenderError> {
        let Self { template, interpreter, secrets, .. } = *self;
        let name = cluster.metadata.name();
        let mut manifest = template.manifest.to_value();
        if let Some(binding) = binding.filter(|binding| binding.has_division()) {
            let first_uid =
                (template.kind == "Job").then(|| SchedulingState::of(binding).first_uid).flatten();
            let uid = first_uid.as_deref().unwrap_or(template.metadata.uid());
            interpreter.assign(&mut manifest, name, &binding.spec.clusters, uid)?;
        }
        let policies: Vec<_> = self.overrides.iter().map(Arc::as_ref).collect();
        let apply = |manifest: &mut Value, policies: &[&Override]| {
            let containers = pod::containers_pointer(manifest);
            overrides::apply(manifest, containers.as_deref(), cluster, policies, secrets)
        };
        let mut applied = Vec::new();
        if let Some(cron_job) = self.cron_job {
            // The CronJob's overrides have paths into a CronJob, so they get one with the Job's spec.
            let mut wrapper = cron_job.manifest.to_value();
            json::set(&mut wrapper, &["spec", "jobTemplate", "spec"], manifest["spec"].take());
            let mut inherited = policies.clone();
            inherited.retain(|policy| policy.selects(template.candidate()).is_none());
            applied = apply(&mut wrapper, &inherited)?;
            manifest["spec"] = wrapper["spec"]["jobTemplate"]["spec"].clone();
        }
        applied.extend(apply(&mut manifest, &policies)?);
        if !applied.is_empty() || interpreter.has_extensions() {
            flotilla_interpreter::prune(&mut manifest);
        }
        binding.map_or(Ok(()), |binding| ordinals::render(&mut manifest, binding, name))?;
        if let Some(allocations) = &template.allocations {
            allocations.render(&mut manifest);
        }
        Ok((manifest, applied))
    }
}

fn record_overrides(work: &mut ObjectMeta, applied: &[Applied]) {
    for (key, is_namespaced) in
        [(annotation::APPLIED_OVERRIDES, true), (annotation::APPLIED_CLUSTER_OVERRIDES, false)]
    {
        let rules: Vec<_> =
            applied.iter().filter(|rule| rule.is_namespaced == is_namespaced).collect();
        let mut record = json!(rules).to_string();
        if record.len() > MAX_RECORD_BYTES {
            let names = rules.iter().map(|rule| json!({"policyName": rule.policy_name}));
            record = Value::from_iter(names).to_string();
        }
        work.set_annotation(key, (!rules.is_empty()).then_some(&record));
    }
}

/// The policies whose overrides shaped a Work, as kind and name, in the order of their rules.
pub fn overrides_of(work: &Work) -> Vec<String> {
    let records =
        [(annotation::APPLIED_CLUSTER_OVERRIDES, "Cluster"), (annotation::APPLIED_OVERRIDES, "")];
    let mut names = Vec::new();
    for (key, scope) in records {
        let rules = work.metadata.annotation(key).and_then(|json| serde_json::from_str(json).ok());
        let rules: Vec<Value> = rules.unwrap_or_default();
        let policies = rules.iter().filter_map(|rule| rule["policyName"].as_str());
        names.extend(policies.map(|name| format!("{scope}OverridePolicy {name}")));
    }
    names.dedup();
    names
}

/// Sets our labels and annotations on a Work or its manifest, replacing the template's values.
fn mark(object: &mut ObjectMeta, template: &Template, binding: Option<&Binding>, work_id: &str) {
    let metadata = binding.map(|binding| &binding.metadata);
    let local = metadata.filter(|binding| !binding.namespace().is_empty());
    let global = metadata.filter(|binding| binding.namespace().is_empty());
    object.set_label(label::WORK_ID, Some(work_id));
    for (key, binding) in [(label::BINDING_ID, local), (label::CLUSTER_BINDING_ID, global)] {
        object.set_label(key, binding.and_then(|binding| binding.label(key)));
    }
    object.set_annotation(annotation::BINDING_NAMESPACE, local.map(MetaExt::namespace));
    object.set_annotation(annotation::BINDING_NAME, local.map(MetaExt::name));
    object.set_annotation(annotation::CLUSTER_BINDING_NAME, global.map(MetaExt::name));
    object.set_annotation(annotation::TEMPLATE_UID, Some(template.metadata.uid()));

    let resolution = conflict_resolution(template, binding);
    object.set_annotation(annotation::CONFLICT_RESOLUTION, Some(resolution.as_annotation()));
}

pub(crate) fn conflict_resolution(
    template: &Template,
    binding: Option<&Binding>,
) -> ConflictResolution {
    (template.metadata.annotation(annotation::CONFLICT_RESOLUTION))
        .and_then(ConflictResolution::from_annotation)
        .or(binding.map(|binding| binding.spec.conflict_resolution))
        .unwrap_or_default()
}

/// Whether a label or an annotation says where an object came from.
pub(crate) fn is_managed_key(key: &str) -> bool {
    const OWNERS: [&str; 6] = [
        "work",
        "resourcebinding",
        "clusterresourcebinding",
        "propagationpolicy",
        "clusterpropagationpolicy",
        "resourcetemplate",
    ];
    let owner = key.split_once(".karmada.io/").map(|(owner, _)| owner);
    key == label::MANAGED
        || (owner.is_some_and(|owner| OWNERS.contains(&owner)) && key != label::RETAIN_REPLICAS)
}

/// A manifest without those labels and annotations.
pub fn without_managed_metadata(mut manifest: Value) -> Value {
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        for map in ["labels", "annotations"] {
            let Some(Value::Object(entries)) = metadata.get_mut(map) else { continue };
            entries.retain(|key, _| !is_managed_key(key));
            if entries.is_empty() {
                metadata.remove(map);
            }
        }
    }
    manifest
}

fn list_own_keys(object: &mut ObjectMeta) {
    let joined = |map: &Option<std::collections::BTreeMap<String, String>>| {
        map.iter().flatten().map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",")
    };
    object.set_annotation(annotation::MANAGED_LABELS, Some(&joined(&object.labels)));
    // The list of managed annotations includes its own key.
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
        let labels = json!({label::SERVICE_IMPORT: "web"});
        let metadata =
            json!({"name": "shop", "uid": "u1", "labels": labels, "annotations": annotations});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let template = Template::decode(object).unwrap();
        let renderer = Renderer {
            template: &template,
            interpreter: &Interpreter::default(),
            overrides: &[],
            secrets: &Secrets::new(),
            cron_job: None,
            generation: None,
        };
        let cluster = Cluster::new("edge", Default::default());
        let work = renderer
            .work(None, &cluster, &[], &Default::default(), fresh_metadata("edge", "own".into()))
            .unwrap();
        let annotations = &work.spec.workload.manifests[0].to_value()["metadata"]["annotations"];
        assert_eq!(annotations[annotation::WORK_NAME], "own");
        assert_eq!(annotations.get(annotation::BINDING_NAME), None);
        let labels = "karmada.io/managed,work.karmada.io/permanent-id";
        assert_eq!(annotations[annotation::MANAGED_LABELS], labels);
        assert_eq!(work.metadata.annotation(annotation::CONFLICT_RESOLUTION), Some("overwrite"));
    }
}
