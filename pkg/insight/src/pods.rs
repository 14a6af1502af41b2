//! A copy's Pods in one member.

use std::sync::Arc;

use flotilla_api::ObjectId;
use flotilla_control::Query;
use flotilla_interpreter::json::{items, text};
use serde_json::Value;

use crate::{
    Reader, Result,
    diagnosis::{pod_selector, trouble},
};

pub struct Pod {
    pub name: String,
    pub containers: Vec<String>,
    pub phase: String,
    pub is_deleting: bool,
    /// Why it is not ready, unless it is or has succeeded.
    pub trouble: Option<String>,
}

fn decode(pod: Value) -> serde_json::Result<Pod> {
    let containers =
        ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    Ok(Pod {
        name: text(&pod["metadata"]["name"]).into(),
        containers: containers.map(|container| text(&container["name"]).into()).collect(),
        phase: text(&pod["status"]["phase"]).into(),
        is_deleting: pod["metadata"]["deletionTimestamp"].is_string(),
        trouble: trouble(&pod),
    })
}

/// Finds a template's Pods in any member. `None` if it names none.
pub fn query(template: &Value) -> Option<Query> {
    let id = ObjectId::of(template)?;
    let namespace = id.namespace.as_deref()?;
    let labels = match id.group_kind() {
        ("", "Pod") => return Some(Query::named(namespace, &id.name)),
        ("", "Service") => return None,
        // Each member generates its own selector.
        ("batch", "Job") => format!("job-name={}", id.name),
        _ => pod_selector(template)?,
    };
    Some(Query { labels, ..Query::namespace(namespace) })
}

/// Those in trouble come first, and those that are being deleted last.
pub async fn list(reader: &Reader<'_>, cluster: &str, query: &Query) -> Result<Vec<Arc<Pod>>> {
    let api = reader.client.through_proxy(cluster).of::<k8s_openapi::api::core::v1::Pod>();
    let mut pods = reader.try_list(api, query, decode).await?;
    pods.sort_by_key(|pod| (pod.is_deleting, pod.trouble.is_none()));
    Ok(pods)
}
