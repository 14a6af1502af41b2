//! Why a copy is unhealthy, in the member's own words. It is read through the cluster proxy when
//! somebody asks, so that a failing Pod costs the hub no write.

use std::time::Duration;

use flotilla_api::ObjectId;
use flotilla_control::{Client, Query, Resource};
use flotilla_interpreter::{
    json::{condition, items, text},
    selection,
};
use flotilla_link::one_line;
use flotilla_policy::labels;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::timeout;

use crate::{Reader, subscriptions::BRIEF_WAIT};

/// A report must not wait long for a slow member.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How many copies one report asks about.
const MAX_COPIES: usize = 20;
const POLL_PERIOD: Duration = Duration::from_secs(5);

/// The cause for each of the first few copies, given by cluster and object. `None` where the member
/// has none to give, does not answer, or may not be asked.
pub(crate) async fn causes(
    reader: &Reader<'_>,
    copies: &[(&str, &ObjectId)],
) -> Vec<Option<String>> {
    let mut asked = Vec::new();
    for (cluster, id) in copies.iter().take(MAX_COPIES) {
        asked.push(cause_for(reader, cluster, id));
    }
    join_all(asked).await
}

async fn cause_for(reader: &Reader<'_>, cluster: &str, id: &ObjectId) -> Option<String> {
    let resource = reader.catalog.preferred(&id.group, &id.kind)?.resource.clone();
    let member = reader.client.through_proxy(cluster);
    let Some(subscriptions) = reader.subscriptions else {
        return cause_in(&member, resource, id).await;
    };
    let (key, id) = (format!("cause {cluster} {} {id}", id.group), id.clone());
    let polled = subscriptions.poll(key, POLL_PERIOD, move || {
        let (member, resource, id) = (member.clone(), resource.clone(), id.clone());
        async move { Ok(cause_in(&member, resource, &id).await) }
    });
    // A report that is made again on each change can do without the cause until it has come.
    timeout(BRIEF_WAIT, polled).await.ok()?.ok()?
}

/// The cause for one copy, if the member gives one soon.
pub async fn cause_in(member: &Client, resource: Resource, id: &ObjectId) -> Option<String> {
    timeout(TIMEOUT, ask(member, resource, id)).await.ok().flatten()
}

async fn ask(member: &Client, resource: Resource, id: &ObjectId) -> Option<String> {
    let namespace = id.namespace.as_deref()?;
    let copy: Value = member.api(resource).get(namespace, &id.name).await.ok()??;
    let pods = match pod_selector(&copy) {
        _ if id.group_kind() == ("", "Pod") => vec![copy.clone()],
        Some(labels) if id.kind != "Service" => {
            let query = Query { labels, ..Query::namespace(namespace) };
            member.of::<Pod>().list(&query).await.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    cause(&copy, &pods).map(|cause| one_line(&cause))
}

/// The label selector that finds an object's Pods in a member.
pub fn pod_selector(object: &Value) -> Option<String> {
    selection::pod_selector(object).as_ref().map(labels::to_query)
}

fn cause(copy: &Value, pods: &[Value]) -> Option<String> {
    let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let mut troubled = Vec::from_iter(live.filter_map(|pod| Some((pod, trouble(pod)?))));
    // The newest Pod is of the version that is rolling out.
    troubled.sort_by_key(|(pod, _)| text(&pod["metadata"]["creationTimestamp"]));
    if let Some((pod, why)) = troubled.pop() {
        let others = match troubled.len() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        return Some(format!("Pod {}{others}: {why}", text(&pod["metadata"]["name"])));
    }
    if copy["spec"]["paused"] == true {
        return Some("it is paused, so its new version is not rolled out".into());
    }
    let failures = ["ReplicaFailure", "Failed"].map(|type_| condition(&copy["status"], type_));
    failures.into_iter().find(|failure| failure["status"] == "True").map(describe)
}

/// Why a Pod is not ready.
pub(crate) fn trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    if status["phase"] == "Succeeded" || condition(status, "Ready")["status"] == "True" {
        return None;
    }
    let scheduled = condition(status, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(describe(scheduled));
    }
    let containers =
        ["initContainerStatuses", "containerStatuses"].map(|list| items(&status[list]));
    let ended =
        |end: &Value| format!("{} with exit code {}", text(&end["reason"]), end["exitCode"]);
    let of_container = |container: &Value| {
        let (name, state, last) =
            (text(&container["name"]), &container["state"], &container["lastState"]);
        match (&state["waiting"], &state["terminated"], &last["terminated"]) {
            (waiting, _, end) if waiting["reason"] == "CrashLoopBackOff" && end.is_object() => {
                Some(format!("CrashLoopBackOff: {name} ended as {}", ended(end)))
            }
            (waiting, ..) if waiting.is_object() && waiting["reason"] != "PodInitializing" => {
                Some(describe(waiting))
            }
            (_, end, _) if end.is_object() && end["exitCode"] != 0 => {
                Some(format!("{name} ended as {}", ended(end)))
            }
            _ if state["running"].is_object() && container["ready"] == false => {
                Some(format!("{name} is running, and is not ready"))
            }
            _ => None,
        }
    };
    let of_pod = || match status["reason"].is_string() {
        true => describe(status),
        false => format!("its phase is {}", text(&status["phase"])),
    };
    Some(containers.into_iter().flatten().find_map(of_container).unwrap_or_else(of_pod))
}

fn describe(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"])];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cause_is_a_pods_reason_or_the_copys_own_condition() {
        let pod = |status| json!({"metadata": {"name": "web-1"}, "status": status});
        let with = |state, last| {
            pod(
                json!({"containerStatuses": [{"name": "app", "ready": false, "state": state, "lastState": last}]}),
            )
        };
        let ready = pod(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "details"}});
        let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        let failure = |type_, status, reason| json!({"conditions": [{"type": type_, "status": status, "reason": reason}]});
        let none = Value::Null;
        for (copy, pod, expected) in [
            (
                json!({}),
                with(waiting("ImagePullBackOff"), none.clone()),
                "Pod web-1: ImagePullBackOff: details",
            ),
            (
                json!({}),
                with(waiting("CrashLoopBackOff"), killed),
                "Pod web-1: CrashLoopBackOff: app ended as OOMKilled with exit code 137",
            ),
            (
                json!({}),
                with(json!({"running": {}}), none),
                "Pod web-1: app is running, and is not ready",
            ),
            (
                json!({}),
                pod(failure("PodScheduled", "False", "Unschedulable")),
                "Pod web-1: Unschedulable",
            ),
            (
                json!({"spec": {"paused": true}}),
                ready.clone(),
                "it is paused, so its new version is not rolled out",
            ),
            (
                json!({"status": failure("ReplicaFailure", "True", "FailedCreate")}),
                ready.clone(),
                "FailedCreate",
            ),
            (json!({}), ready, ""),
        ] {
            assert_eq!(cause(&copy, &[pod]).unwrap_or_default(), expected);
        }
    }
}
