use flotilla_api::{
    MetaExt, ObjectId, RawObject,
    endpoints::{IMPORTED, MANAGED_BY},
    keys::{annotation, label},
};
use flotilla_interpreter::{Allocations, links::Link, repeats};
use flotilla_policy::Candidate;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{View, digest::digest};

/// A user's object in the hub.
#[derive(Clone)]
pub struct Template {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    /// The object as it leaves the hub, before our labels, annotations or a share are added.
    pub manifest: RawObject,
    status: RawObject,
    /// What the hub's apiserver allocated for a Service.
    pub(crate) allocations: Option<Box<Allocations>>,
    /// Read once, since finding a follower's workloads looks at every template of a namespace.
    pub link: Option<Box<Link>>,
    /// See [`flotilla_policy::last_edit`].
    pub edited_at: Option<Timestamp>,
    /// Whether it is a role or binding that came with the hub's Kubernetes.
    is_stock_rbac: bool,
}

impl Template {
    pub fn decode(mut object: Value) -> serde_json::Result<Self> {
        let edited_at = flotilla_policy::last_edit(&object);
        let is_stock_rbac = flotilla_policy::is_stock_rbac(&object);
        let allocations = Allocations::of(&object).map(Box::new);
        let link = Link::of(&object).map(Box::new);
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let metadata = ObjectMeta::deserialize(&object["metadata"])?;
        let status = RawObject::from(&object["status"]);
        flotilla_interpreter::prune(&mut object);
        Ok(Self {
            api_version: String::deserialize(&object["apiVersion"])?,
            kind: String::deserialize(&object["kind"])?,
            metadata,
            manifest: RawObject::from(&object),
            status,
            allocations,
            link,
            edited_at,
            is_stock_rbac,
        })
    }

    pub fn id(&self) -> ObjectId {
        let Self { api_version, kind, metadata, .. } = self;
        ObjectId::new(api_version, kind, Some(metadata.namespace()), metadata.name())
    }

    pub fn candidate(&self) -> Candidate<'_> {
        Candidate { api_version: &self.api_version, kind: &self.kind, metadata: &self.metadata }
    }

    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.metadata.name().into(),
            uid: self.metadata.uid().into(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// The manifest with the generation and status that aggregation compares against.
    pub fn with_status(&self) -> Value {
        let mut object = self.manifest.to_value();
        object["metadata"]["generation"] = self.metadata.generation.into();
        object["status"] = self.status.to_value();
        object
    }

    /// Whether it is neither reserved for the hub nor a member's credential.
    pub fn may_leave(&self, view: &dyn View) -> bool {
        let clusters = if self.kind == "Secret" { view.clusters() } else { Vec::new() };
        let clusters: Vec<_> = clusters.iter().map(AsRef::as_ref).collect();
        flotilla_policy::is_within_reach(&self.id())
            && !self.is_stock_rbac
            && !flotilla_policy::is_system_object(self.candidate(), &clusters)
    }

    /// Whether it is an exporter's EndpointSlice, which the hub keeps current and no user edits.
    pub(crate) fn is_imported_slice(&self) -> bool {
        self.kind == "EndpointSlice" && self.metadata.label(MANAGED_BY) == Some(IMPORTED)
    }

    /// Whether its policy, binding and Works may still be on their way from Karmada.
    pub(crate) fn is_migrating(&self) -> bool {
        self.metadata.is_migrating()
    }

    /// A hash that changes when the user edits the object, but not with our labels and annotations.
    pub(crate) fn revision(&self) -> String {
        let mut object = self.manifest.to_value();
        repeats::collapse(&mut object);
        let counts = |key: &str| {
            key == label::SKIP_AUTO_PROPAGATION
                || !(key.contains(".karmada.io")
                    || [annotation::DORMANT, annotation::MIGRATING].contains(&key))
        };
        let own = [&self.metadata.labels, &self.metadata.annotations]
            .map(|map| map.iter().flatten().filter(|(key, _)| counts(key)).collect::<Vec<_>>());
        object["metadata"] = json!(own);
        // Whoever may read a binding could test guesses against a hash of a Secret's values.
        if self.id().group_kind() == ("", "Secret") {
            object = json!(self.edited_at.map(Timestamp::as_second));
        }
        digest(&object.to_string())
    }

    /// This template as the hub would hold it with the labels and annotations of `metadata`.
    pub fn with_metadata(&self, metadata: ObjectMeta) -> Self {
        let mut manifest = self.manifest.to_value();
        manifest["metadata"] = json!(metadata);
        flotilla_interpreter::prune(&mut manifest);
        Self { metadata, manifest: RawObject::from(&manifest), ..self.clone() }
    }

    /// As [`with_metadata`](Self::with_metadata), with the generation that writing them would give.
    pub fn after_patch(&self, mut metadata: ObjectMeta) -> Self {
        // Of all kinds, only a Deployment counts its annotations as part of its spec.
        if self.id().group_kind() == ("apps", "Deployment")
            && metadata.annotations != self.metadata.annotations
        {
            metadata.generation = metadata.generation.map(|generation| generation + 1);
        }
        self.with_metadata(metadata)
    }

    /// This template with other content.
    pub(crate) fn with_manifest(&self, manifest: &Value) -> Self {
        let own = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
        let (labels, annotations) = (own.labels, own.annotations);
        let metadata = ObjectMeta { labels, annotations, ..self.metadata.clone() };
        Self { metadata, manifest: RawObject::from(manifest), ..self.clone() }
    }

    /// Whether the two versions differ in anything that propagation looks at.
    pub fn differs_from(&self, other: &Self) -> bool {
        let essence =
            |t: &Self| (t.metadata.uid.clone(), t.metadata.generation, t.metadata.is_deleting());
        essence(self) != essence(other)
            || self.manifest != other.manifest
            || self.allocations != other.allocations
    }
}
