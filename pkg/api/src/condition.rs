//! Status conditions.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// On a Cluster: the member answers its readiness probe. On a policy: all that it affects is
/// rendered, applied and healthy.
pub const READY: &str = "Ready";
/// On a Cluster: `apiEnablements` is up to date for every API group.
pub const COMPLETE_API_ENABLEMENTS: &str = "CompleteAPIEnablements";
/// On a binding: clusters were chosen for the current placement.
pub const SCHEDULED: &str = "Scheduled";
/// On a binding: every chosen cluster has accepted the object.
pub const FULLY_APPLIED: &str = "FullyApplied";
/// On a binding, only ever as False: no policy claims the template, so its edits go nowhere.
pub const CLAIMED: &str = "Claimed";
/// On a binding, only ever as False: what some cluster should hold cannot be worked out.
pub const RENDERED: &str = "Rendered";
/// On a binding or a Work, only ever as False: a script that reads status fails.
pub const INTERPRETED: &str = "Interpreted";
/// On a Work: the member has accepted every manifest.
pub const APPLIED: &str = "Applied";
/// On a Work, only ever as True: [`APPLIED`] is False because the member has an object of that name
/// which the hub may not take over.
pub const CONFLICT: &str = "Conflict";
/// On a Work, only ever as True: [`APPLIED`] is False for a cause that often passes by itself, such as a
/// CRD or a webhook that has yet to start.
pub const RETRYING: &str = "Retrying";
/// On a Work: dispatching is not suspended.
pub const DISPATCHING: &str = "Dispatching";
/// On a deleted Work: True once the agent has finished with its objects, and False while it waits
/// for a member that is not Ready or keeps data. On a binding, only ever as False: a copy keeps data.
pub const WITHDRAWN: &str = "Withdrawn";
/// On a Work, only ever as True: deleting its objects would lose data. It is also the reason of
/// [`WITHDRAWN`] on a deleted Work whose objects stay for that.
pub const HOLDS_DATA: &str = "HoldsData";
/// On a Work, only ever as False: its objects have never been healthy.
pub const INITIALIZED: &str = "Initialized";
/// On a binding, only ever as False: the object is due to leave a cluster, and has not.
pub const SETTLED: &str = "Settled";
/// On a Work or its binding, only ever as False: a copy differs from its manifest, or keeps drifting.
pub const IN_SYNC: &str = "InSync";
/// On a binding, only ever as False: the template's present version is not its rollout's stable one.
pub const ROLLED_OUT: &str = "RolledOut";
/// On a deleted Cluster, only ever as False: what its removal waits for.
pub const REMOVED: &str = "Removed";

/// On a MultiClusterService: each of its Ready clusters holds the Service.
pub const SERVICE_APPLIED: &str = "ServiceApplied";
/// On a MultiClusterService: each Ready consumer holds the endpoints of each Ready provider.
pub const ENDPOINTS_DISPATCHED: &str = "EndpointSliceDispatched";
/// On a ResourceRegistry with a backend store: that store accepted the last write.
pub const EXPORTED: &str = "Exported";

/// The reason of [`IN_SYNC`] on a Work that came from a backup, until its member is found to agree.
pub const RESTORED: &str = "Restored";

/// The reason of [`IN_SYNC`] on a suspended Work whose copy is behind its manifest.
pub const SUSPENDED: &str = "Suspended";

/// One aspect of an object's state.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition reports on.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one CamelCase word for programs.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the object that this condition describes.
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// Nobody knows.
    #[default]
    Unknown,
}

impl Condition {
    /// A condition that changed just now.
    pub fn new(type_: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            type_: type_.into(),
            status: if holds { ConditionStatus::True } else { ConditionStatus::False },
            reason: reason.into(),
            message: message.into(),
            last_transition_time: Time(Timestamp::now()),
            observed_generation: None,
        }
    }

    /// Whether the status is True.
    pub fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

/// The condition of the given type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Adds or replaces a condition. The transition time moves only when the status does.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition) {
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

/// Keeps a condition that is listed only while it is False, with a reason and a message.
pub fn set_failure(conditions: &mut Vec<Condition>, type_: &str, failure: Option<(&str, String)>) {
    match failure {
        Some((reason, message)) => set(conditions, Condition::new(type_, false, reason, message)),
        None => conditions.retain(|condition| condition.type_ != type_),
    }
}
