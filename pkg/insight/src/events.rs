//! Kubernetes Events from the hub and its members, and which of them concern one object.

use flotilla_api::{ObjectId, names};
use flotilla_control::Query;
use flotilla_interpreter::json::{referent, text};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{Reader, Result};

/// The characters of the suffixes that Kubernetes generates.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz0123456789";

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// `None` for the hub.
    pub cluster: Option<String>,
    pub last_seen: Option<Timestamp>,
    #[serde(rename = "type")]
    pub type_: String,
    pub reason: String,
    pub object: ObjectId,
    pub message: String,
    pub count: i64,
}

/// The events of a member or, without one, of the hub, that pass `is_wanted`.
pub async fn list(
    reader: &Reader<'_>,
    cluster: Option<&str>,
    query: &Query,
    is_wanted: impl Fn(&Event) -> bool,
) -> Result<Vec<Event>> {
    let client = cluster.map_or(reader.client.clone(), |name| reader.client.through_proxy(name));
    let api = client.of::<k8s_openapi::api::core::v1::Event>();
    let all = reader.try_list(api, query, Event::decode).await?;
    let wanted = all.iter().filter(|event| is_wanted(event));
    Ok(wanted
        .map(|event| Event { cluster: cluster.map(Into::into), ..(**event).clone() })
        .collect())
}

impl Event {
    /// Reads a core Event, whichever of the two APIs wrote it.
    pub fn decode(event: Value) -> serde_json::Result<Self> {
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        let about = &event["involvedObject"];
        Ok(Self {
            cluster: None,
            last_seen: times.into_iter().find_map(|time| time.as_str()?.parse().ok()),
            type_: text(&event["type"]).into(),
            reason: text(&event["reason"]).into(),
            object: referent(about, about["namespace"].as_str()),
            message: text(&event["message"]).trim().into(),
            count: event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or(1),
        })
    }

    /// Whether it is about the object, its binding, or a ReplicaSet, Job or Pod that it made. Those
    /// are known by their names, since their events outlast them.
    pub fn concerns(&self, id: &ObjectId) -> bool {
        let about = &self.object;
        let suffixes = match (id.kind.as_str(), about.kind.as_str()) {
            (own, other) if own == other => return about.name == id.name,
            (_, "ResourceBinding" | "ClusterResourceBinding") => {
                return [names::binding(id), names::fallback(id)].contains(&about.name);
            }
            ("Deployment" | "Rollout" | "CronJob", "Pod") => 2..=2,
            ("Deployment" | "Rollout", "ReplicaSet") | ("CronJob", "Job") => 1..=1,
            ("ReplicaSet" | "StatefulSet" | "DaemonSet", "Pod") => 1..=1,
            // An indexed Job's Pods have their index too.
            ("Job", "Pod") => 1..=2,
            _ => return false,
        };
        let rest = about.name.strip_prefix(&id.name).and_then(|rest| rest.strip_prefix('-'));
        rest.is_some_and(|rest| {
            suffixes.contains(&rest.split('-').count())
                && rest.chars().all(|c| c == '-' || GENERATED.contains(c))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_objects_events_include_those_of_what_it_made_and_not_of_its_namesakes() {
        for (owner, kind, name, expected) in [
            ("Deployment", "Deployment", "web", true),
            ("Deployment", "Service", "web", false),
            ("Deployment", "ResourceBinding", "web-deployment", true),
            ("Deployment", "ReplicaSet", "web-5d9c7b", true),
            ("Deployment", "Pod", "web-5d9c7b-x2k4z", true),
            ("Deployment", "Pod", "web-api-x2k4z", false),
            ("Deployment", "Pod", "web-2-5d9c7b-x2k4z", false),
            ("StatefulSet", "Pod", "web-1000", true),
            ("CronJob", "Pod", "web-29012345-x2k4z", true),
        ] {
            let event =
                Event::decode(json!({"involvedObject": {"kind": kind, "name": name}})).unwrap();
            let id = ObjectId::new("apps/v1", owner, Some("shop"), "web");
            assert_eq!(event.concerns(&id), expected, "{kind} {name}");
        }
    }
}
