//! The load on Pods that run nothing: whatever their namespace's ConfigMap `simulated-load` says.
//!
//! The namespace's running Pods share its `cpu`. Each other key is a custom and an external metric.

use std::collections::HashMap;

use flotilla_api::{
    MetaExt,
    autoscaling::metric::EXTERNAL_GROUP,
    quantity::{Quantity, ResourceList},
};
use flotilla_control::{Client, Key, Query, Result};
use flotilla_link::MetricsPath;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    jiff::Timestamp,
};
use serde_json::{Value, json};

use super::{Meter, Reading, list};

const CONFIG_MAP: &str = "simulated-load";
const IDLE_MILLICORES: i128 = 1;
const MEMORY_BYTES: i128 = 20 << 20;

pub struct SimulatedLoad;

impl Meter for SimulatedLoad {
    async fn read(&self, member: &Client, namespace: &str) -> Result<HashMap<Key, Reading>> {
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for pod in running(member, namespace).await? {
            by_namespace.entry(pod.metadata.namespace().to_owned()).or_default().push(pod);
        }
        let mut readings = HashMap::new();
        for (namespace, pods) in by_namespace {
            let share =
                load(member, &namespace, "cpu").await?.map(|all| all.millis() / pods.len() as i128);
            for Pod { metadata, spec, .. } in pods {
                let containers = spec.unwrap_or_default().containers;
                let cpu =
                    share.map_or(IDLE_MILLICORES, |share| share / containers.len().max(1) as i128);
                let usage = [("cpu", cpu), ("memory", MEMORY_BYTES * 1000)];
                let usage = ResourceList::from(
                    usage.map(|(name, millis)| (name.into(), Quantity::from_millis(millis))),
                );
                let containers =
                    containers.into_iter().map(|own| (own.name, usage.clone())).collect();
                readings.insert(
                    Key::of(&metadata),
                    Reading { end: Timestamp::now(), seconds: 0, containers },
                );
            }
        }
        Ok(readings)
    }
}

/// A custom or an external metric. Pods share its value, and any other object has all of it.
pub async fn other_metric(member: &Client, path: &MetricsPath<'_>) -> Result<Option<Value>> {
    let is_external = path.group == EXTERNAL_GROUP;
    let name = if is_external { path.resource } else { path.subresource };
    let Some(value) = load(member, path.namespace, name).await? else { return Ok(None) };
    let now = format!("{:.0}", Timestamp::now());
    if is_external {
        let item =
            json!({"metricName": name, "metricLabels": {}, "timestamp": now, "value": value});
        return Ok(Some(list(path, "ExternalMetricValue", vec![item])));
    }
    let objects = match path.resource {
        "pods" => Vec::from_iter(
            running(member, path.namespace).await?.iter().map(|pod| pod.metadata.name().to_owned()),
        ),
        _ => vec![path.name.into()],
    };
    let item = |object: &String| {
        let share = Quantity::from_millis(value.millis() / objects.len() as i128);
        json!({"describedObject": {"namespace": path.namespace, "name": object}, "metric": {"name": name}, "timestamp": now, "value": share})
    };
    Ok(Some(list(path, "MetricValue", objects.iter().map(item).collect())))
}

async fn running(member: &Client, namespace: &str) -> Result<Vec<Pod>> {
    let query = Query { fields: "status.phase=Running".into(), ..Query::namespace(namespace) };
    member.of::<Pod>().list(&query).await
}

async fn load(member: &Client, namespace: &str, key: &str) -> Result<Option<Quantity>> {
    let map: Option<ConfigMap> = member.of::<ConfigMap>().get(namespace, CONFIG_MAP).await?;
    Ok(map.and_then(|map| map.data?.get(key)?.parse().ok()))
}
