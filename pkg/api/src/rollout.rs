//! `flotilla.io/v1alpha1`: how a change travels through the fleet, stage by stage.

mod revision;
mod status;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::MicroTime, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::{revision::*, status::*};
use crate::{RawObject, placement::ClusterAffinity, policy::ResourceSelector, rules};

/// The name of the last stage, which has the clusters that no other stage matches.
pub const REST: &str = "rest";

/// Which objects are released together, and through which stages.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "flotilla.io", version = "v1alpha1", kind = "RolloutPolicy", namespaced)]
#[kube(doc = "Sends each change to objects of its own namespace through stages of clusters.")]
#[kube(shortname = "rp")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Revision", type_ = "integer", json_path = ".status.revision"))]
#[kube(printcolumn(name = "Stable", type_ = "integer", json_path = ".status.stableRevision"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    priority = 1,
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#
))]
#[kube(status = "RolloutStatus", derive = "PartialEq", derive = "Default")]
pub struct RolloutSpec {
    /// The objects that are released together, with the dependencies that are sent along with them.
    #[schemars(length(min = 1))]
    pub resource_selectors: Vec<ResourceSelector>,
    /// A cluster is in the first stage that matches it. The other clusters form a last stage, `rest`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), extend("x-kubernetes-validations" = rules::stages()))]
    pub stages: Vec<Stage>,
    /// How long a cluster has to become healthy, and then to pass its check. The default is 10m.
    #[schemars(regex(pattern = rules::POSITIVE_DURATION))]
    pub progress_deadline: Option<String>,
    /// How many clusters may fail: a count, or a percentage of those in the stages that have begun. The default is 0.
    #[serde(default)]
    #[schemars(schema_with = "rules::count_or_percentage::<0>")]
    pub max_failures: Option<IntOrString>,
    /// What happens when more clusters fail than that.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// What a stage does about a cluster that is not Ready.
    #[serde(default)]
    pub unreachable: OnUnreachable,
    /// How many earlier revisions are kept, besides those in use. The default is 10.
    #[schemars(range(max = 100))]
    pub revision_history_limit: Option<u32>,
    /// While true, no further cluster gets a new revision. A failure is still rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

/// Which objects are released together, and through which stages.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "flotilla.io", version = "v1alpha1", kind = "ClusterRolloutPolicy")]
#[kube(
    doc = "Sends each change to objects of any namespace, or of none, through stages of clusters."
)]
#[kube(shortname = "crp")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Revision", type_ = "integer", json_path = ".status.revision"))]
#[kube(printcolumn(name = "Stable", type_ = "integer", json_path = ".status.stableRevision"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    priority = 1,
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#
))]
#[kube(status = "RolloutStatus", derive = "PartialEq", derive = "Default")]
pub struct ClusterRolloutSpec(pub RolloutSpec);

/// A group of clusters that gets a revision once the stages before it have passed that revision.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Its name.
    #[schemars(length(max = 63), regex(pattern = rules::NAMESPACE))]
    pub name: String,
    /// Its clusters. Without this, all that no earlier stage has.
    pub clusters: Option<ClusterAffinity>,
    /// How long its clusters must stay healthy before the next stage begins, such as 10m.
    #[schemars(regex(pattern = rules::DURATION))]
    pub soak: Option<String>,
    /// The spec of a Job that must succeed in each of its clusters, once that cluster is healthy.
    pub check: Option<RawObject>,
    /// Whether somebody must approve each revision before this stage begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval: bool,
    /// How many of its clusters may change at once: a count or a percentage. The default is all.
    #[serde(default)]
    #[schemars(schema_with = "rules::count_or_percentage::<1>")]
    pub max_concurrent: Option<IntOrString>,
    /// When its clusters may begin to change. Without this, at any time.
    pub window: Option<Window>,
}

/// A period that recurs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens, in cron's five fields.
    #[schemars(length(max = 200))]
    pub schedule: String,
    /// How long it stays open, such as 2h.
    #[schemars(regex(pattern = rules::POSITIVE_DURATION))]
    pub duration: String,
    /// The schedule's time zone, such as Europe/Berlin. The default is UTC.
    #[schemars(length(max = 100))]
    pub time_zone: Option<String>,
}

/// What happens when a revision fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    /// Every cluster returns to the stable revision.
    #[default]
    Rollback,
    /// Every cluster stays as it is.
    Pause,
}

/// What a stage does about a cluster that is not Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnUnreachable {
    /// It goes on without that cluster.
    #[default]
    Skip,
    /// It waits for that cluster.
    Wait,
}

/// The JSON in the annotation [`ROLLOUT_REQUEST`](crate::keys::annotation::ROLLOUT_REQUEST).
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutRequest {
    /// What to do.
    pub action: RolloutAction,
    /// The latest revision. If there is a later one by now, the request is ignored.
    pub revision: u32,
    /// For Undo, the revision to go back to.
    pub to_revision: Option<u32>,
    /// It tells a request from an earlier one for the same thing.
    pub time: Option<MicroTime>,
}

/// What a user can ask of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RolloutAction {
    /// Try a revision that failed again.
    Resume,
    /// Go back to a revision that was complete.
    Undo,
}
