//! What `status` and `explain` say of MultiClusterServices and ResourceRegistries, whose conditions
//! are all that there is to know. Those that the user may not read are left out.

use flotilla_api::{MultiClusterService, ObjectId, ResourceRegistry, condition::Condition};
use flotilla_control::{Client, Query};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Reader,
    status::{Problem, State},
};

fn conditions(object: &Value) -> Vec<Condition> {
    Vec::deserialize(&object["status"]["conditions"]).unwrap_or_default()
}

pub async fn problems(reader: &Reader<'_>, scope: &Query) -> Vec<Problem> {
    let registries = scope.namespace.is_empty().then(|| reader.client.of::<ResourceRegistry>());
    let mut objects = Vec::new();
    for api in [reader.client.of::<MultiClusterService>()].into_iter().chain(registries) {
        objects.extend(reader.try_list(api, scope, Ok).await.unwrap_or_default());
    }
    let problem = |object: &Value| {
        let failed = conditions(object).into_iter().find(|own| !own.holds())?;
        let state = if failed.reason == "Pending" { State::Waiting } else { State::Misconfigured };
        Some(Problem {
            state,
            object: ObjectId::of(object)?,
            cluster: None,
            detail: failed.message,
        })
    };
    objects.iter().filter_map(|object| problem(object)).collect()
}

/// A note for each condition of the object or, for a Service, of its MultiClusterService.
pub async fn notes(hub: &Client, id: &ObjectId) -> Vec<String> {
    let api = match id.group_kind() {
        ("", "Service") | ("networking.karmada.io", "MultiClusterService") => {
            hub.of::<MultiClusterService>()
        }
        ("search.karmada.io", "ResourceRegistry") => hub.of::<ResourceRegistry>(),
        _ => return Vec::new(),
    };
    let object = api.get::<Value>(id.namespace.as_deref().unwrap_or_default(), &id.name).await;
    let note = |own: Condition| {
        let status = if own.holds() { "True" } else { "False" };
        format!("the {} has {}={status}: {}", api.resource().kind, own.type_, own.message)
    };
    conditions(&object.ok().flatten().unwrap_or_default()).into_iter().map(note).collect()
}
