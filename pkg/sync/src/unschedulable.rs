//! The replicas that a member has long been unable to schedule.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_api::ObjectId;
use flotilla_interpreter::{
    json::{condition, number, text},
    links::may_be_workload,
    selection::pod_selector,
};
use flotilla_policy::labels;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use crate::{ExecutionSpace, Probing, capacity::Capacity};

/// A Pod that the member's scheduler has found no node for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct UnschedulablePod {
    namespace: String,
    labels: BTreeMap<String, String>,
    since: Timestamp,
}

impl UnschedulablePod {
    pub fn of(pod: &Value) -> Option<Self> {
        let (metadata, scheduled) = (&pod["metadata"], condition(&pod["status"], "PodScheduled"));
        let is_refused = scheduled["status"] == "False" && scheduled["reason"] == "Unschedulable";
        let since = scheduled["lastTransitionTime"]
            .as_str()
            .filter(|_| is_refused && metadata["deletionTimestamp"].is_null())?;
        Some(Self {
            namespace: text(&metadata["namespace"]).into(),
            labels: Deserialize::deserialize(&metadata["labels"]).ok()?,
            since: since.parse().ok()?,
        })
    }
}

/// The Pods that have been unschedulable for longer than the threshold.
#[derive(Clone)]
pub struct Overdue {
    pods: Arc<[Arc<UnschedulablePod>]>,
    threshold: Duration,
}

/// How many of one object's replicas are overdue.
#[derive(Debug, Default, PartialEq)]
pub struct Unschedulable {
    pub replicas: Option<i32>,
    /// When time alone will change that.
    pub recheck: Option<Duration>,
}

impl Overdue {
    /// Pods that a ResourceQuota refuses never exist, so the workload's own condition tells of those.
    pub fn of(&self, id: &ObjectId, object: &Value, now: Timestamp) -> Unschedulable {
        let selector =
            (!self.pods.is_empty() && may_be_workload(id)).then(|| pod_selector(object)).flatten();
        let is_own = |pod: &&Arc<UnschedulablePod>| {
            Some(&pod.namespace) == id.namespace.as_ref()
                && selector.iter().any(|own| labels::match_map(own, Some(&pod.labels)))
        };
        let mut count = self.pods.iter().filter(is_own).count() as i64;
        let failure = condition(&object["status"], "ReplicaFailure");
        let is_over_quota =
            failure["status"] == "True" && text(&failure["message"]).contains("exceeded quota");
        let refused_since = failure["lastTransitionTime"]
            .as_str()
            .filter(|_| is_over_quota)
            .and_then(|time| time.parse().ok());
        let recheck = refused_since.and_then(|since| self.time_left(since, now));
        if refused_since.is_some() && recheck.is_none() {
            let absent = number(&object["spec"]["replicas"])
                .saturating_sub(number(&object["status"]["replicas"]));
            count = count.saturating_add(absent.max(0));
        }
        Unschedulable { replicas: count.try_into().ok().filter(|count| *count > 0), recheck }
    }

    fn time_left(&self, since: Timestamp, now: Timestamp) -> Option<Duration> {
        self.threshold.checked_sub(now.duration_since(since).try_into().unwrap_or_default())
    }
}

pub struct UnschedulablePods {
    overdue: Mutex<Overdue>,
    period: Duration,
}

impl UnschedulablePods {
    pub fn new(probing: Probing) -> Self {
        let overdue = Overdue { pods: Arc::default(), threshold: probing.unschedulable_threshold };
        Self { overdue: Mutex::new(overdue), period: probing.period }
    }

    pub fn overdue(&self) -> Overdue {
        self.overdue.lock().clone()
    }

    /// Enqueues the workloads of each namespace whose overdue Pods change.
    pub async fn run(&self, capacity: &Capacity, space: &ExecutionSpace) -> Infallible {
        loop {
            sleep(self.period).await;
            let (old, now, mut pods) =
                (self.overdue(), Timestamp::now(), capacity.unschedulable_pods());
            pods.retain(|pod| old.time_left(pod.since, now).is_none());
            pods.sort();
            if *old.pods == pods {
                continue;
            }
            let has_changed = |namespace: &&str| {
                let [was, is] = [&*old.pods, &pods]
                    .map(|all| all.iter().filter(|pod| pod.namespace == *namespace));
                was.ne(is)
            };
            let namespaces =
                BTreeSet::from_iter(old.pods.iter().chain(&pods).map(|pod| pod.namespace.as_str()));
            let changed = BTreeSet::from_iter(namespaces.into_iter().filter(has_changed));
            self.overdue.lock().pods = pods.as_slice().into();
            for (key, id) in space.hub.works.subjects_in(&space.namespace) {
                if may_be_workload(&id)
                    && changed.contains(id.namespace.as_deref().unwrap_or_default())
                {
                    space.queue.add_background(key);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workloads_own_pods_count_and_so_do_those_that_a_quota_has_long_refused() {
        const SINCE: &str = "2026-01-01T00:00:00Z";
        let pod = |namespace, app, reason| {
            let scheduled = json!({"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": SINCE});
            json!({"metadata": {"namespace": namespace, "labels": {"app": app}}, "status": {"conditions": [scheduled]}})
        };
        let pods = [
            pod("shop", "web", "Unschedulable"),
            pod("shop", "web", "SchedulingGated"),
            pod("shop", "db", "Unschedulable"),
            pod("bank", "web", "Unschedulable"),
        ];
        let overdue = Overdue {
            pods: pods.iter().filter_map(UnschedulablePod::of).map(Arc::new).collect(),
            threshold: Duration::from_secs(300),
        };
        let id = ObjectId::new("apps/v1", "Deployment", Some("shop"), "web");
        for (message, now, replicas, recheck) in [
            ("violates PodSecurity", "2026-01-01T00:06:00Z", 1, None),
            ("exceeded quota: team", "2026-01-01T00:04:00Z", 1, Some(Duration::from_secs(60))),
            ("exceeded quota: team", "2026-01-01T00:06:00Z", 3, None),
        ] {
            let failure = json!({"type": "ReplicaFailure", "status": "True", "message": message, "lastTransitionTime": SINCE});
            let spec = json!({"replicas": 5, "selector": {"matchLabels": {"app": "web"}}});
            let object = json!({"spec": spec, "status": {"replicas": 3, "conditions": [failure]}});
            assert_eq!(
                overdue.of(&id, &object, now.parse().unwrap()),
                Unschedulable { replicas: Some(replicas), recheck }
            );
        }
    }
}
