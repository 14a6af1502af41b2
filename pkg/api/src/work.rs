//! `work.karmada.io/v1alpha1`: what one member must hold.

mod compression;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    MetaExt, ObjectId, RawObject,
    condition::{self, Condition},
    drift::Drift,
    endpoints::CollectedSlice,
    keys::annotation,
    size,
};

/// The objects for one member, and how to treat them.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "work.karmada.io", version = "v1alpha1", kind = "Work", namespaced)]
#[kube(status = "WorkStatus")]
#[kube(doc = "Objects to keep in the member whose execution namespace holds this Work.")]
#[kube(shortname = "wk", category = "karmada-io", derive = "PartialEq", derive = "Default")]
#[kube(printcolumn(
    name = "Workload-Kind",
    type_ = "string",
    json_path = ".spec.workload.manifests[*].kind"
))]
#[kube(printcolumn(
    name = "Applied",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Applied")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct WorkSpec {
    /// The objects.
    #[serde(default, skip_serializing_if = "Workload::is_empty")]
    pub workload: Workload,
    /// Pauses creating, updating and repairing the objects. Deletion and status go on.
    pub suspend_dispatching: Option<bool>,
    /// Leaves the objects in the member, unmanaged, when this Work is deleted.
    pub preserve_resources_on_deletion: Option<bool>,
}

/// The objects of a Work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// Each object in full. One above 128 KiB may have only its names, and its gzipped JSON in base64 under `flotilla.io/gzip`.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "compression")]
    #[schemars(with = "Vec<RawObject>")]
    pub manifests: Vec<RawObject>,
}

impl Workload {
    /// The same objects, with nothing but their names.
    pub fn names_only(&self) -> Self {
        let names =
            |manifest: &RawObject| RawObject::from(&compression::names_of(&manifest.to_value()));
        Self { manifests: self.manifests.iter().map(names).collect() }
    }

    fn is_empty(&self) -> bool {
        self.manifests.is_empty()
    }
}

/// What the member reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkStatus {
    /// Applied, Conflict, Dispatching, HoldsData, Initialized, Interpreted, InSync, Retrying and Withdrawn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// One entry for each object that the member holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifest_statuses: Vec<ManifestStatus>,
    /// The latest ways in which the objects were found to differ from their manifests, newest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<Drift>,
    /// On a Work that collects a Service's endpoints, the member's slices.
    #[schemars(length(max = crate::endpoints::MAX_SLICES))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub endpoint_slices: Option<Vec<CollectedSlice>>,
}

/// The state of one object in the member.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestStatus {
    /// The object.
    pub identifier: ManifestIdentifier,
    /// The part of its status that is passed back.
    pub status: Option<RawObject>,
    /// Whether it is working.
    pub health: Option<Health>,
    /// The fields by which it names something outside the cluster. If it is deleted, it returns with them.
    pub identity: Option<RawObject>,
    /// Its replicas, if the member decides them and not the hub.
    pub retained_replicas: Option<i32>,
    /// How many of its Pods have long found no node, or been refused by a ResourceQuota.
    pub unschedulable_replicas: Option<i32>,
}

/// Names one object of a Work.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestIdentifier {
    /// Its position among the manifests, from 0.
    pub ordinal: u32,
    /// Its API group, absent for the core group.
    pub group: Option<String>,
    /// Its API version.
    pub version: String,
    /// Its kind.
    pub kind: String,
    /// The plural name of its resource.
    pub resource: String,
    /// Its namespace, unless it is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

impl ManifestIdentifier {
    /// The object's ID.
    pub fn id(&self) -> ObjectId {
        let id = ObjectId::new("", &self.kind, self.namespace.as_deref(), &self.name);
        ObjectId { group: self.group.clone().unwrap_or_default(), ..id }
    }
}

/// Whether an object is working.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    /// It is.
    Healthy,
    /// It is not, or not yet.
    Unhealthy,
    /// There is no report.
    #[default]
    Unknown,
}

impl Work {
    /// The Applied condition, if it describes the current spec.
    pub fn applied_condition(&self) -> Option<&Condition> {
        self.condition(condition::APPLIED)
            .filter(|applied| applied.observed_generation == self.metadata.generation)
    }

    /// The UID of the template that the hub made this Work from. A hand-written Work has none.
    pub fn template_uid(&self) -> Option<&str> {
        self.metadata.annotation(annotation::TEMPLATE_UID)
    }

    /// Whether the hub has given its word that this Work's objects are to leave the member.
    pub fn is_withdrawn(&self) -> bool {
        self.metadata.annotation(annotation::WITHDRAW).is_some()
    }

    /// Whether an agent has finished with the objects of this deleted Work.
    pub fn is_released(&self) -> bool {
        self.metadata.is_deleting()
            && self.condition(condition::WITHDRAWN).is_some_and(Condition::holds)
    }

    /// Whether this Work's objects may be deleted although they hold data.
    pub fn is_purged(&self) -> bool {
        self.metadata.annotation(annotation::PURGE) == Some("true")
    }

    /// Whether this Work is deleted, and its objects stay in the member because they hold data.
    pub fn is_retained(&self) -> bool {
        let withdrawn = self.condition(condition::WITHDRAWN);
        self.metadata.is_deleting()
            && !self.is_purged()
            && withdrawn.is_some_and(|withdrawn| withdrawn.reason == condition::HOLDS_DATA)
    }

    /// Whether the member last said that deleting the objects would lose data.
    pub fn holds_data(&self) -> bool {
        self.condition(condition::HOLDS_DATA).is_some()
    }

    /// Whether the member has reported on this Work, and never called all of it healthy.
    pub fn was_never_healthy(&self) -> bool {
        self.condition(condition::INITIALIZED).is_some()
    }

    /// Whether the hub made this Work for its own needs in the member, rather than for a user.
    pub fn is_plumbing(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        self.metadata.label(crate::keys::label::SYSTEM) == Some("true")
            && owners.any(|owner| owner.kind == "Cluster")
    }

    /// The namespace and name of the Service whose endpoints this Work collects, if that is its job.
    pub fn collected_service(&self) -> Option<(&str, &str)> {
        self.metadata.annotation(annotation::COLLECT_ENDPOINTS)?.split_once('/')
    }

    /// About the most that an apiserver stores of this Work, without its status.
    pub fn stored_bytes(&self) -> usize {
        // Compressing is slow, and matters only near the limit.
        let stored = |manifest: &RawObject| {
            let is_near_limit = manifest.stored_bytes() > size::MAX_WORK_BYTES - (16 << 10);
            let compressed = is_near_limit.then(|| compression::compressed(manifest)).flatten();
            compressed.map_or(manifest.stored_bytes(), |own| size::stored_bytes(&own))
        };
        size::stored_bytes(&self.metadata)
            + self.spec.workload.manifests.iter().map(stored).sum::<usize>()
    }

    /// The objects that the manifests name.
    pub fn subjects(&self) -> Vec<ObjectId> {
        self.spec.workload.manifests.iter().filter_map(RawObject::id).collect()
    }

    /// The objects that the member must get before this Work's, and keep until those are gone.
    pub fn prerequisites(&self) -> Vec<ObjectId> {
        self.listed(annotation::AFTER)
    }

    /// All that its objects rely on, also in an earlier version that the member may still be running.
    pub fn needs(&self) -> Vec<ObjectId> {
        [annotation::AFTER, annotation::USES, annotation::STILL_NEEDED]
            .map(|key| self.listed(key))
            .concat()
    }

    fn listed(&self, key: &str) -> Vec<ObjectId> {
        let listed = self.metadata.annotation(key);
        listed.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Whether the member last said that it holds the current spec, and that all of it is healthy.
    pub fn is_well(&self) -> bool {
        let entries = self.manifest_statuses();
        self.applied_condition().is_some_and(Condition::holds)
            && !self.is_unverified()
            && !entries.is_empty()
            && entries.iter().all(|entry| entry.health == Some(Health::Healthy))
    }

    /// Whether this version came from a backup, so that the member may have a later one.
    pub fn is_unverified(&self) -> bool {
        self.condition(condition::IN_SYNC).is_some_and(|in_sync| {
            in_sync.reason == condition::RESTORED
                && in_sync.observed_generation == self.metadata.generation
        })
    }

    /// What its objects were lately found to differ in, newest last.
    pub fn drift(&self) -> &[Drift] {
        self.status.as_ref().map_or(&[], |status| &status.drift)
    }

    /// One of the conditions, whichever generation it describes.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        condition::find(&self.status.as_ref()?.conditions, type_)
    }

    /// Whether dispatching is paused.
    pub fn is_suspended(&self) -> bool {
        self.spec.suspend_dispatching == Some(true)
    }

    /// What the member reports on the first object, if it holds the current spec.
    pub fn current_status(&self) -> Option<&ManifestStatus> {
        let is_applied = self.applied_condition().is_some_and(Condition::holds);
        self.manifest_statuses().first().filter(|_| is_applied && !self.is_unverified())
    }

    /// What the member reports on each object.
    pub fn manifest_statuses(&self) -> &[ManifestStatus] {
        self.status.as_ref().map_or(&[], |status| &status.manifest_statuses)
    }
}
