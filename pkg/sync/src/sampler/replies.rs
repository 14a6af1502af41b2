//! The lists that the three metrics APIs return.

use std::collections::{BTreeMap, HashMap};

use flotilla_api::quantity::{Quantity, ResourceList};
use flotilla_autoscaler::sample::{Pod, Reading, Source};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

/// The items, by the name of the object that they are about. An external metric's have none.
#[derive(Deserialize)]
#[serde(from = "List")]
pub struct Reply(HashMap<String, Vec<Item>>);

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

/// A PodMetrics, a MetricValue or an ExternalMetricValue.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    metadata: Option<Named>,
    described_object: Option<Named>,
    timestamp: Option<String>,
    /// A PodMetrics has a duration such as `15s` here, and other kinds a number.
    #[serde(default)]
    window: serde_json::Value,
    containers: Option<Vec<Container>>,
    metric_labels: Option<BTreeMap<String, String>>,
    value: Option<Quantity>,
}

#[derive(Deserialize)]
struct Named {
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    usage: ResourceList,
}

impl From<List> for Reply {
    fn from(list: List) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for mut item in list.items.into_iter().flatten() {
            let name = item.described_object.take().or(item.metadata.take()).map(|own| own.name);
            by_name.entry(name.unwrap_or_default()).or_default().push(item);
        }
        Self(by_name)
    }
}

impl Reply {
    pub fn reading(&self, source: &Source, pod: &Pod) -> Option<Reading> {
        let item = self.0.get(&pod.name)?.first()?;
        let Source::Resource { name, container } = source else {
            return Some(Reading { millis: item.value?.millis() as f64, since: None });
        };
        let is_counted =
            |own: &&Container| container.as_ref().is_none_or(|wanted| *wanted == own.name);
        let mut counted = item.containers.iter().flatten().filter(is_counted).peekable();
        counted.peek()?;
        let millis =
            counted.map(|own| Some(own.usage.get(name)?.millis() as f64)).sum::<Option<f64>>()?;
        let window: SignedDuration =
            item.window.as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        let end = item.timestamp.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        Some(Reading { millis, since: end.and_then(|end| end.checked_sub(window).ok()) })
    }

    pub fn series(&self) -> BTreeMap<String, f64> {
        let mut series = BTreeMap::new();
        for item in self.0.values().flatten() {
            let Some(value) = item.value else { continue };
            let labels = json!(item.metric_labels.clone().unwrap_or_default()).to_string();
            *series.entry(labels).or_default() += value.millis() as f64;
        }
        series
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_pod_has_a_reading_only_if_each_counted_container_does() {
        let containers = json!([{"name": "app", "usage": {"cpu": "150000001n", "memory": "1Ki"}}, {"name": "log", "usage": {"cpu": "9m"}}]);
        let item = json!({"metadata": {"name": "web"}, "timestamp": "2026-01-01T00:02:00Z", "window": "1m0.5s", "containers": containers});
        let reply: Reply = from_value(json!({"items": [item]})).unwrap();
        let reading = |name: &str, container: Option<&str>| {
            let source =
                Source::Resource { name: name.into(), container: container.map(Into::into) };
            reply.reading(&source, &Pod { name: "web".into(), ..Pod::default() })
        };
        assert_eq!(reading("cpu", None).unwrap().since, "2026-01-01T00:00:59.5Z".parse().ok());
        let all = [
            reading("cpu", None),
            reading("cpu", Some("log")),
            reading("cpu", Some("other")),
            reading("memory", None),
        ];
        assert_eq!(all.map(|own| Some(own?.millis)), [Some(160.0), Some(9.0), None, None]);
    }
}
