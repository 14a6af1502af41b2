//! Saying why the release's Pods are not ready.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use flotilla_link::one_line;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::sleep;

use crate::{Progress, Release};

const POLL: Duration = Duration::from_secs(2);

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .any(|each| each["type"] == "Ready" && each["status"] == "True")
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What keeps a Pod from running, unless it is merely starting.
fn problem(pod: &Value) -> Option<&str> {
    let status = &pod["status"];
    let unschedulable =
        items(&status["conditions"]).filter(|each| each["reason"] == "Unschedulable");
    let waiting =
        items(&status["containerStatuses"]).map(|container| &container["state"]["waiting"]);
    unschedulable.chain(waiting).find_map(|state| state["message"].as_str())
}

/// Reports each problem that lasts for two looks, once.
pub async fn report(release: &Release, progress: Progress<'_>) -> Infallible {
    let (mut last, mut reported) = (BTreeSet::new(), BTreeSet::new());
    loop {
        sleep(POLL).await;
        let pods: Vec<Value> =
            release.client.of::<Pod>().list(&release.query("")).await.unwrap_or_default();
        let line = |pod: &Value| {
            Some(one_line(&format!("{} waits: {}", text(&pod["metadata"]["name"]), problem(pod)?)))
        };
        let now = BTreeSet::from_iter(pods.iter().filter_map(line));
        for line in now.intersection(&last) {
            if reported.insert(line.clone()) {
                progress(line);
            }
        }
        last = now;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_is_only_starting_has_no_problem() {
        let waiting = |state| json!({"containerStatuses": [{"state": {"waiting": state}}]});
        for (status, expected) in [
            (waiting(json!({"reason": "ContainerCreating"})), None),
            (waiting(json!({"reason": "ErrImagePull", "message": "not found"})), Some("not found")),
            (
                json!({"conditions": [{"reason": "Unschedulable", "message": "no volume"}]}),
                Some("no volume"),
            ),
            (json!({"conditions": [{"reason": "ContainersNotReady", "message": "serve"}]}), None),
        ] {
            assert_eq!(problem(&json!({"status": status})), expected);
        }
    }
}
