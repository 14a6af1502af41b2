//! Replacing a workload's Pods in each cluster where its ConfigMaps or Secrets change, if it asks.

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject,
    condition::{self, RENDERED},
    keys::annotation,
};
use flotilla_interpreter::{Interpreter, json};
use flotilla_policy::claim;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Children, NotLoaded, Template, View, rollouts::Versions};

/// One ConfigMap or Secret that a workload's Pods read.
pub(crate) struct Config {
    /// `None` once its template is deleted.
    versions: Option<Versions>,
    interpreter: Interpreter,
    children: Children,
}

/// What a workload's configuration comes to in one cluster.
#[derive(Default)]
pub(crate) struct Rendered {
    hash: Option<Uuid>,
    /// The objects that the member must get before the Pods restart.
    pub prerequisites: Vec<ObjectId>,
    /// Whether one of their Works has yet to be brought up to date.
    pub is_pending: bool,
}

impl Template {
    pub fn restarts_on_change(&self) -> bool {
        self.metadata.annotation(annotation::RESTART_ON_CHANGE) == Some("true")
    }
}

pub fn is_config(id: &ObjectId) -> bool {
    matches!(id.group_kind(), ("", "ConfigMap" | "Secret"))
}

/// Those of `references` that the hub has, or that a rollout keeps. None unless the workload asks for restarts.
pub(crate) fn configs(
    view: &dyn View,
    workload: &Template,
    references: &[ObjectId],
) -> Result<Vec<Config>, NotLoaded> {
    let mut configs = Vec::new();
    if !workload.restarts_on_change() || is_config(&workload.id()) {
        return Ok(configs);
    }
    for id in references.iter().filter(|id| is_config(id)) {
        view.load(&id.group, &id.kind)?;
        let (children, interpreter) = (view.children(id), view.interpreter("v1", &id.kind));
        let versions = match view.template(id) {
            Some(template) if !template.may_leave(view) => continue,
            Some(template) => Some(Versions::of(view, &template, &children, &interpreter)?),
            None if view.rollouts_over(workload.metadata.namespace()).is_empty() => continue,
            None => None,
        };
        configs.push(Config { versions, interpreter, children });
    }
    Ok(configs)
}

/// The hash is of what each Work is about to hold, so that a release which changes the workload
/// and its configuration rolls once.
pub(crate) fn render(configs: &[Config], cluster: &Cluster) -> Rendered {
    let (name, mut rendered, mut contents) =
        (cluster.metadata.name(), Rendered::default(), Vec::new());
    let data = |manifest: Value| json!([manifest["data"], manifest["binaryData"]]);
    for Config { versions, interpreter, children } in configs {
        let work = children.work_in(name).filter(|work| !work.is_withdrawn());
        let stored = work.and_then(|work| work.spec.workload.manifests.first());
        let stored = stored.map(RawObject::to_value).map(data);
        let is_updated = children.binding().is_some_and(|binding| {
            // A Work that is held as it is must not hold the workload's edits too.
            binding.targets().contains(name)
                && condition::find(&binding.status.conditions, RENDERED).is_none()
                && !work.is_some_and(|work| work.is_unverified())
                && (claim::is_claimed(&binding.metadata) || !binding.is_placed_in(name))
        });
        let source = versions.as_ref().and_then(|all| all.choose(cluster, work).ok()?.source());
        let uid = source.map(|source| source.template.metadata.uid());
        let Some(uid) = uid.or(work.and_then(|work| work.template_uid())) else { continue };
        let source = source.filter(|_| is_updated || stored.is_none());
        let fresh = source.and_then(|own| own.renderer(interpreter).manifest(None, cluster).ok());
        let fresh = fresh.map(|(manifest, _)| data(manifest));
        rendered.is_pending |=
            fresh.as_ref().zip(stored.as_ref()).is_some_and(|(new, old)| new != old);
        rendered.prerequisites.extend(work.map(|_| children.id.clone()));
        // With the UID in the hash, whoever reads only the workload cannot test guesses at a Secret.
        contents.push(json!([uid, fresh.or(stored)]));
    }
    let hash = || Uuid::new_v5(&Uuid::NAMESPACE_OID, json!(contents).to_string().as_bytes());
    Rendered { hash: (!contents.is_empty()).then(hash), ..rendered }
}

impl Rendered {
    /// Writes the hash into a workload's Pod template.
    pub fn stamp(&self, manifest: &mut Value) {
        // A Job's Pod template cannot change.
        if let Some(hash) = self.hash
            && manifest["kind"] != "Job"
            && manifest["spec"]["template"]["spec"]["containers"].is_array()
        {
            let path = ["spec", "template", "metadata", "annotations", annotation::CONFIG_HASH];
            json::set(manifest, &path, hash.simple().to_string().into());
        }
    }
}
