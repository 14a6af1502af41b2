//! What runs where: each object's copies as its binding records them, and their images.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, Work, binding::ClusterReport, keys::label, work::Health};
use flotilla_control::{Query, typed};
use flotilla_interpreter::{
    json::{items, text},
    pod::containers_pointer,
};
use flotilla_planner::{Binding, render::cluster_of};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Reader, Result, reader::id_selectors, tenant_reports::ask};

/// An object with more copies than this gets a list of its own, so that it need not be listed again
/// when the objects beside it change.
const MANY_COPIES: usize = 50;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyState {
    Unapplied,
    Unhealthy,
    /// Its member does not answer, or its health cannot be read.
    Unknown,
    Pending,
    Leaving,
    Healthy,
}

impl CopyState {
    pub fn of(report: Option<&ClusterReport>, is_chosen: bool) -> Self {
        match report {
            Some(report) if report.applied_message.is_some() => Self::Unapplied,
            Some(report) if report.last_heard_time.is_some() => Self::Unknown,
            _ if !is_chosen => Self::Leaving,
            Some(ClusterReport { applied: true, health: Some(health), .. }) => match health {
                Health::Healthy => Self::Healthy,
                Health::Unhealthy => Self::Unhealthy,
                Health::Unknown => Self::Unknown,
            },
            _ => Self::Pending,
        }
    }
}

/// One object in one cluster.
pub struct Copy<'a> {
    pub cluster: &'a str,
    pub state: CopyState,
    /// Its share.
    pub replicas: Option<i32>,
    pub report: Option<&'a ClusterReport>,
}

/// The copies that exist or are to, sorted by cluster.
pub fn copies(binding: &Binding) -> Vec<Copy<'_>> {
    let (spec, mut all) = (&binding.spec, BTreeMap::<&str, (bool, _, _)>::new());
    for target in spec.required_by.iter().flat_map(|other| &other.clusters) {
        all.insert(&target.name, (true, None, None));
    }
    for target in &spec.clusters {
        all.insert(&target.name, (true, target.replicas, None));
    }
    for report in &binding.status.aggregated_status {
        all.entry(&report.cluster_name).or_default().2 = Some(report);
    }
    let copy = |(cluster, (is_chosen, replicas, report))| Copy {
        cluster,
        state: CopyState::of(report, is_chosen),
        replicas,
        report,
    };
    all.into_iter().map(copy).collect()
}

/// How many replicas a member says are ready.
pub fn ready_replicas(report: &ClusterReport) -> i64 {
    let status = report.status.as_ref().map(|raw| raw.to_value()).unwrap_or_default();
    status["readyReplicas"].as_i64().or(status["ready"].as_i64()).unwrap_or_default()
}

/// Whether the object runs Pods.
pub fn is_workload(binding: &Binding) -> bool {
    let spec = &binding.spec;
    spec.replicas.is_some()
        || !spec.components.is_empty()
        || ["CronJob", "DaemonSet", "Job", "Pod"].contains(&spec.resource.kind.as_str())
}

/// The images that one cluster was sent, after overrides and rollouts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Images {
    pub object: Option<ObjectId>,
    pub cluster: String,
    pub images: Vec<String>,
}

fn decode(work: Value) -> serde_json::Result<Images> {
    let work: Work = typed(work)?;
    let manifest =
        work.spec.workload.manifests.first().map(|raw| raw.to_value()).unwrap_or_default();
    let containers = containers_pointer(&manifest).and_then(|pointer| manifest.pointer(&pointer));
    let images = containers.into_iter().flat_map(items).map(|own| text(&own["image"]).into());
    let (object, cluster) = (ObjectId::of(&manifest), cluster_of(&work).into());
    Ok(Images { object, cluster, images: images.collect() })
}

/// The images of these objects' copies.
pub async fn images(reader: &mut Reader<'_>, bindings: &[Arc<Binding>]) -> Result<Vec<Images>> {
    match read(reader, bindings).await {
        Err(Error::WorksForbidden) => {}
        images => return images,
    }
    let (mut by_namespace, mut all) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for own in bindings.iter().filter(|own| own.is_namespaced()) {
        by_namespace.entry(own.metadata.namespace()).or_default().push(own.metadata.name());
    }
    for (namespace, names) in by_namespace {
        let answer: Option<Vec<Images>> = ask(reader.client, namespace, "images", &names).await?;
        all.extend(answer.ok_or(Error::WorksForbidden)?);
    }
    Ok(all)
}

pub(crate) async fn read(reader: &Reader<'_>, bindings: &[Arc<Binding>]) -> Result<Vec<Images>> {
    let mut selectors = Vec::new();
    for key in [label::BINDING_ID, label::CLUSTER_BINDING_ID] {
        let mut together = Vec::new();
        for binding in bindings {
            match binding.metadata.label(key) {
                Some(id) if binding.spec.clusters.len() > MANY_COPIES => {
                    selectors.push(format!("{key}={id}"));
                }
                id => together.extend(id),
            }
        }
        together.sort_unstable();
        selectors.extend(id_selectors(key, &together));
    }
    let mut all = Vec::new();
    for labels in selectors {
        let query = Query { labels, ..Query::default() };
        match reader.try_list(reader.client.of::<Work>(), &query, decode).await {
            Err(error) if error.code() == Some(403) => return Err(Error::WorksForbidden),
            listed => all.extend(listed?.into_iter().map(Arc::unwrap_or_clone)),
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_is_in_each_cluster_that_is_chosen_or_reports() {
        let report = |name, health| json!({"clusterName": name, "applied": true, "health": health});
        let chosen =
            ["cut-off", "good", "new", "refused", "sick"].map(|name| json!({"name": name}));
        let binding: Binding = serde_json::from_value(json!({
            "metadata": {},
            "spec": {"resource": {"apiVersion": "v1", "kind": "Pod", "name": "a"}, "clusters": chosen},
            "status": {"aggregatedStatus": [
                {"clusterName": "cut-off", "applied": true, "health": "Healthy", "lastHeardTime": "2026-01-01T00:00:00Z"},
                {"clusterName": "refused", "appliedMessage": "no"},
                report("good", "Healthy"),
                report("old", "Healthy"),
                report("sick", "Unhealthy"),
            ]},
        }))
        .unwrap();
        let states =
            copies(&binding).into_iter().map(|own| format!("{}={:?}", own.cluster, own.state));
        assert_eq!(
            Vec::from_iter(states).join(" "),
            "cut-off=Unknown good=Healthy new=Pending old=Leaving refused=Unapplied sick=Unhealthy"
        );
    }
}
