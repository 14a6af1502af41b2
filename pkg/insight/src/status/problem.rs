//! What a condition or a member's report means for the user.

use flotilla_api::{
    Cluster, MetaExt, ObjectId,
    binding::ClusterReport,
    condition::{
        self, CLAIMED, Condition, IN_SYNC, INTERPRETED, REMOVED, RENDERED, ROLLED_OUT, SCHEDULED,
        SETTLED, SUSPENDED, WITHDRAWN,
    },
    work::Health,
};
use flotilla_planner::rollouts::NO_POLICY;
use serde::{Deserialize, Serialize};

use crate::phrases::{ago, symptoms};

#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub state: State,
    pub object: ObjectId,
    pub cluster: Option<String>,
    pub detail: String,
}

/// The kind of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    NotReady,
    RolledBack,
    Stalled,
    Unscheduled,
    Stranded,
    Held,
    Unapplied,
    Unhealthy,
    NotScaling,
    Misconfigured,
    Unread,
    Unclaimed,
    Drifted,
    Retained,
    InUse,
    Waiting,
    Moving,
    Leaving,
}

pub(super) fn of_cluster(cluster: &Cluster) -> Option<Problem> {
    let (state, detail) = match (cluster.ready_condition(), cluster.silent_since()) {
        (None, _) => (State::NotReady, "it has not been probed yet".into()),
        (Some(ready), Some(since)) if cluster.status.as_ref()?.kubernetes_version.is_some() => {
            (State::NotReady, format!("last heard from {}: {}", ago(since.0), ready.message))
        }
        (Some(ready), Some(_)) => (State::NotReady, ready.message.clone()),
        _ => (
            State::Leaving,
            condition::find(&cluster.status.as_ref()?.conditions, REMOVED)?.message.clone(),
        ),
    };
    let object =
        ObjectId::new("cluster.karmada.io/v1alpha1", "Cluster", None, cluster.metadata.name());
    Some(Problem { state, object, cluster: None, detail })
}

pub(super) fn of_condition(object: ObjectId, failed: &Condition) -> Option<Problem> {
    let state = match (failed.type_.as_str(), failed.reason.as_str()) {
        (SCHEDULED, _) => State::Unscheduled,
        (RENDERED, _) | (ROLLED_OUT, NO_POLICY) | (IN_SYNC, SUSPENDED) => State::Held,
        (INTERPRETED, _) => State::Unread,
        (CLAIMED, _) => State::Unclaimed,
        (SETTLED, "Stranded") => State::Stranded,
        (SETTLED, "InUse") => State::InUse,
        (SETTLED, "AwaitingWorkload") => State::Waiting,
        (SETTLED, _) => State::Moving,
        (WITHDRAWN, _) => State::Retained,
        (IN_SYNC, _) => State::Drifted,
        _ => return None,
    };
    Some(Problem { state, object, cluster: None, detail: failed.message.clone() })
}

pub(super) fn of_report(object: ObjectId, report: &ClusterReport) -> Option<Problem> {
    let (state, detail) = match &report.applied_message {
        Some(why) => (State::Unapplied, why.clone()),
        None if !report.applied => (State::Unapplied, "the member has not reported on it".into()),
        None if report.health == Some(Health::Unhealthy) => {
            (State::Unhealthy, symptoms(report).join(", "))
        }
        None => return None,
    };
    Some(Problem { state, object, cluster: Some(report.cluster_name.clone()), detail })
}
