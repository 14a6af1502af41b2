//! Freezing a template or an override into a ResourceSnapshot, and reading it back.

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, ResourceSnapshot, RolloutRevision,
    keys::{annotation, label},
    names,
    rollout::{ResourceSnapshotSpec, RevisionObject, SnapshotReference},
    work::Workload,
};
use flotilla_interpreter::{Interpreter, json};
use flotilla_policy::{Candidate, Override, overrides::Secrets};
use flotilla_rollout::Rollout;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Template, View, digest::digest, is_config, render};

const OVERRIDE_VERSION: &str = "policy.karmada.io/v1alpha1";

/// A ResourceSnapshot, decoded.
pub struct Frozen {
    pub metadata: ObjectMeta,
    /// The object and, after an override, its Secret.
    pub manifests: Vec<RawObject>,
    pub(super) policy: Option<Arc<Override>>,
}

impl From<ResourceSnapshot> for Frozen {
    fn from(ResourceSnapshot { metadata, spec }: ResourceSnapshot) -> Self {
        let manifests = spec.0.manifests;
        let first = manifests.first().map(RawObject::to_value);
        let policy = first.filter(|first| first["apiVersion"] == OVERRIDE_VERSION);
        let policy = policy.and_then(|policy| Override::deserialize(policy).ok()).map(Arc::new);
        Self { metadata, manifests, policy }
    }
}

impl Frozen {
    pub(super) fn manifest(&self) -> Value {
        self.manifests.first().map(RawObject::to_value).unwrap_or_default()
    }
}

/// What a revision has of a template: all but its replicas, and our own labels and annotations.
pub(super) fn staged_content(template: &Template, interpreter: &Interpreter) -> Value {
    let mut manifest = template.manifest.to_value();
    let own = [annotation::DORMANT, annotation::MIGRATING];
    json::remove(&mut manifest, "/metadata/annotations", &own);
    let replicas = interpreter.count(&manifest).map(|_| 1);
    interpreter.set_count(&mut manifest, replicas);
    render::without_managed_metadata(manifest)
}

/// Frozen content, with the parts of `live` that are not staged.
pub(super) fn thaw(mut manifest: Value, live: &Template, interpreter: &Interpreter) -> Template {
    interpreter.set_count(&mut manifest, interpreter.count(&live.manifest.to_value()));
    let marks = [("labels", &live.metadata.labels), ("annotations", &live.metadata.annotations)];
    for (map, entries) in marks {
        for (key, value) in entries.iter().flatten().filter(|(key, _)| render::is_managed_key(key))
        {
            json::set(&mut manifest, &["metadata", map, key], value.as_str().into());
        }
    }
    live.with_manifest(&manifest)
}

/// The overrides that may shape a template.
pub(super) fn overrides_of(template: &Template, all: &[Arc<Override>]) -> Vec<Arc<Override>> {
    // Overrides match the labels of the outgoing manifest, which a cluster-wide one may have added to.
    let outgoing = template.manifest.to_value();
    let metadata = &ObjectMeta::deserialize(&outgoing["metadata"]).unwrap_or_default();
    let selects = |policy: &Override| {
        policy.selects(Candidate { metadata, ..template.candidate() }).is_some()
    };
    let is_relabelled = all.iter().any(|policy| !policy.is_namespaced() && selects(policy));
    let may_select = |policy: &Override| {
        let mut selectors = policy.spec.resource_selectors.iter();
        is_relabelled
            && policy.is_namespaced()
            && selectors.any(|own| own.kind == template.kind && own.label_selector.is_some())
    };
    let live = all.iter().filter(|policy| !policy.metadata.is_deleting());
    live.filter(|policy| selects(policy) || may_select(policy)).cloned().collect()
}

pub(super) fn freeze_override(
    rollout: &Rollout,
    policy: &Override,
    secrets: &Secrets,
) -> ResourceSnapshot {
    let ObjectMeta { namespace, name, uid, mut annotations, .. } = policy.metadata.clone();
    annotations.iter_mut().for_each(|all| all.retain(|key, _| key.starts_with("flotilla.io/")));
    let annotations = annotations.filter(|all| !all.is_empty());
    // A tenant reads the hash of a cluster-wide override. Without its UID, they cannot test guesses at it.
    let (kind, home, uid) = match policy.is_namespaced() {
        true => ("OverridePolicy", rollout.home(), None),
        false => ("ClusterOverridePolicy", names::SYSTEM_NAMESPACE, uid),
    };
    let metadata = ObjectMeta { namespace, name, uid, annotations, ..ObjectMeta::default() };
    let mut manifests = vec![
        json!({"apiVersion": OVERRIDE_VERSION, "kind": kind, "metadata": metadata, "spec": policy.spec}),
    ];
    if let Some((id, data)) = policy.secret().and_then(|id| secrets.get_key_value(&id)) {
        let metadata = json!({"namespace": id.namespace, "name": id.name});
        manifests.push(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
        );
    }
    freeze(rollout, home, &manifests)
}

pub(super) fn freeze(rollout: &Rollout, namespace: &str, manifests: &[Value]) -> ResourceSnapshot {
    let uid = rollout.metadata.uid();
    let name = digest(&json!([uid, manifests]).to_string());
    let manifests = manifests.iter().map(RawObject::from).collect();
    let mut snapshot = ResourceSnapshot::new(&name, ResourceSnapshotSpec(Workload { manifests }));
    snapshot.metadata.namespace = Some(namespace.into());
    snapshot.metadata.set_label(label::ROLLOUT_POLICY, Some(uid));
    snapshot
}

pub(super) fn reference(snapshot: &ResourceSnapshot) -> SnapshotReference {
    let metadata = &snapshot.metadata;
    SnapshotReference { namespace: metadata.namespace().into(), name: metadata.name().into() }
}

/// One template of a revision, with its snapshots looked up.
pub(super) struct Resolved {
    pub template: Arc<Frozen>,
    overrides: Vec<Arc<Frozen>>,
    /// The ConfigMaps and Secrets whose changes restart its Pods.
    configs: Vec<Self>,
}

impl Resolved {
    /// `None` if somebody has deleted one of the snapshots.
    pub fn of(view: &dyn View, revision: &RolloutRevision, entry: &RevisionObject) -> Option<Self> {
        let alone = |entry: &RevisionObject| {
            let overrides = entry.overrides.iter().map(|own| view.frozen(own));
            let (template, overrides) =
                (view.frozen(&entry.snapshot)?, overrides.collect::<Option<_>>()?);
            Some(Self { template, overrides, configs: Vec::new() })
        };
        let configs = entry.references.iter().filter(|id| entry.restart_on_change && is_config(id));
        let configs = configs.filter_map(|id| super::entry(revision, id)).map(alone);
        Some(Self { configs: configs.collect::<Option<_>>()?, ..alone(entry)? })
    }

    pub fn overrides(&self) -> (Vec<Arc<Override>>, Secrets) {
        let policies = self.overrides.iter().filter_map(|frozen| frozen.policy.clone());
        let secrets = self.overrides.iter().filter_map(|frozen| {
            let mut secret = frozen.manifests.get(1)?.to_value();
            Some((ObjectId::of(&secret)?, secret["data"].take()))
        });
        (policies.collect(), secrets.collect())
    }

    /// Changes only with what the cluster's copy is rendered from, so a revision writes no other Work.
    pub fn content_hash(&self, cluster: &Cluster) -> String {
        let is_for_it =
            |own: &&Arc<Frozen>| own.policy.iter().any(|policy| policy.targets(cluster));
        let parts = self.configs.iter().chain([self]);
        let snapshots =
            parts.flat_map(|part| part.overrides.iter().filter(is_for_it).chain([&part.template]));
        digest(&String::from_iter(snapshots.map(|frozen| frozen.metadata.name())))
    }
}
