//! The scheduling state that a binding keeps between decisions.

use std::collections::BTreeMap;

use flotilla_api::{MetaExt, keys::annotation, quantity::ResourceList};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::Binding;

/// Scheduling state. It is an annotation, not status, so one write stores it with the clusters.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The group that was in use before the move that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_group: Option<String>,
    /// The `rescheduleTriggeredAt` that was last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebalanced_at: Option<Time>,
    /// How capacity-based shares were computed. Capacity changes, so this cannot be derived later.
    #[serde(rename = "workings", skip_serializing_if = "BTreeMap::is_empty")]
    pub share_reasons: BTreeMap<String, String>,
    /// The larger shares that clusters go on running until those that take over are healthy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub old_shares: BTreeMap<String, i32>,
    /// Under application failover, since when each copy has been unhealthy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unhealthy_since: BTreeMap<String, Time>,
    /// The clusters that it was evicted from, and has not returned to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub displaced_from: Vec<String>,
    /// Since when it could have returned to a preferred cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_return_since: Option<Time>,
    /// How many failbacks in a row were cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_returns: Option<u32>,
    /// The last status of each share of a divided Job that finished before the others.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub finished: BTreeMap<String, serde_json::Value>,
    /// The UID that a Job had in Karmada. It breaks ties in dividing the completions, which cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_uid: Option<String>,
    /// The first ordinal of each cluster that has had a copy of a divided StatefulSet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ordinals: BTreeMap<String, i64>,
    /// Under a quota, what each copy requested when dispatching to it was suspended.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub suspended_usage: BTreeMap<String, ResourceList>,
    /// The minimum for each cluster with which the replicas were divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    /// Set while the shares are those that the members' autoscalers chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// The clusters that could not schedule some of their replicas, and gave them up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub descheduled: BTreeMap<String, Descheduled>,
    /// Whether it has yet to get back all the replicas that it gave up for a higher priority.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preempted: bool,
    /// Fields that a newer release wrote, which this release must not drop.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    pub at: Time,
    /// The replicas that the user last asked for.
    pub requested: i32,
    /// The replicas that the template had then, until it has been scaled to the sum of the shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_replicas: Option<i32>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Descheduled {
    pub at: Time,
    /// How often in a row.
    pub times: u32,
}

impl SchedulingState {
    pub fn of(binding: &Binding) -> Self {
        let stored = binding.metadata.annotation(annotation::SCHEDULE);
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| Self {
            group: binding.status.scheduler_observing_affinity_name.clone(),
            ..Self::default()
        })
    }

    /// Whether the binding has the annotation, and it cannot be decoded.
    pub fn is_unreadable(binding: &Binding) -> bool {
        let stored = binding.metadata.annotation(annotation::SCHEDULE);
        stored.is_some_and(|json| serde_json::from_str::<Self>(json).is_err())
    }

    pub fn store(&self, binding: &mut Binding) {
        let json = serde_json::to_string(self).ok().filter(|_| *self != Self::default());
        binding.metadata.set_annotation(annotation::SCHEDULE, json.as_deref());
    }

    pub fn edit<T>(binding: &mut Binding, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut state = Self::of(binding);
        let outcome = change(&mut state);
        state.store(binding);
        outcome
    }
}

/// A time as the API stores it, in whole seconds.
pub fn stamp(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// When `seconds` have surely passed since a [`stamp`], which may be up to a second early.
pub fn after(stamp: &Time, seconds: u64) -> Timestamp {
    let end = stamp.0.as_second().saturating_add_unsigned(seconds).saturating_add(1);
    Timestamp::from_second(end).unwrap_or(Timestamp::MAX)
}

/// When to try again after something was tried `times` in a row: 10 minutes at first, and then
/// twice as long each time, up to about 11 hours.
pub fn backoff_end(last: &Time, times: u32) -> Timestamp {
    after(last, 600 << times.saturating_sub(1).min(6))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_stored_format_is_read_and_written_whole_with_keys_of_a_newer_release() {
        let time = "2026-01-01T00:00:00Z";
        let stored = json!({
            "group": "b", "formerGroup": "a", "rebalancedAt": time, "workings": {"x": "1 of 2"},
            "oldShares": {"x": 2}, "unhealthySince": {"x": time}, "displacedFrom": ["y"],
            "mayReturnSince": time, "failedReturns": 1, "finished": {"x": {"succeeded": 1}},
            "firstUid": "u", "ordinals": {"x": 1000}, "suspendedUsage": {"x": {"cpu": "1"}}, "fromTheFuture": [1],
            "minReplicas": 2, "preempted": true, "adopted": {"at": time, "requested": 3, "templateReplicas": 4}, "descheduled": {"x": {"at": time, "times": 1}},
        });
        let mut binding = Binding::default();
        binding.metadata.set_annotation(annotation::SCHEDULE, Some(&stored.to_string()));
        let unknown = SchedulingState::edit(&mut binding, |state| state.unknown.clone());
        assert_eq!(Vec::from_iter(unknown.keys()), ["fromTheFuture"]);
        let written = binding.metadata.annotation(annotation::SCHEDULE).unwrap();
        assert_eq!(written.parse::<Value>().unwrap(), stored);
        assert!(!SchedulingState::is_unreadable(&binding));
        binding.metadata.set_annotation(annotation::SCHEDULE, Some("{"));
        assert!(SchedulingState::is_unreadable(&binding));
    }
}
