//! Making one reply out of the members' metrics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt,
    autoscaling::metric::{CUSTOM_GROUP, EXTERNAL_GROUP, RESOURCE_GROUP},
    keys::annotation,
    quantity::Quantity,
};
use flotilla_interpreter::json::{items, set_annotation, text};
use flotilla_link::MetricsPath;
use flotilla_sync::MetricsError;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::lends;
use crate::messages::first_few;

const MAX_WARNINGS: usize = 10;

pub type Answer = (Result<Value, MetricsError>, Arc<Cluster>);
pub type Failure = (StatusCode, String);

pub fn merge(
    path: &MetricsPath,
    answers: Vec<Answer>,
    warnings: &mut Vec<String>,
) -> Result<Value, Failure> {
    let is_one_object = path.group == RESOURCE_GROUP && !path.name.is_empty();
    let is_list = path.group == RESOURCE_GROUP && !is_one_object;
    let (mut found, mut sources, mut failures, mut has_answer) =
        (Vec::new(), Vec::new(), Vec::new(), false);
    for (answer, cluster) in &answers {
        let name = cluster.metadata.name();
        match answer {
            Ok(reply) => {
                let all = if is_one_object {
                    std::slice::from_ref(reply)
                } else {
                    items(&reply["items"])
                };
                let is_lent = |item: &&Value| {
                    item["metadata"]["namespace"].as_str().is_none_or(|own| lends(cluster, own))
                };
                for mut item in all.iter().filter(|item| item.is_object()).filter(is_lent).cloned()
                {
                    if item["metadata"].is_object() {
                        set_annotation(&mut item, annotation::QUERY_FROM_CLUSTER, name);
                    }
                    found.push(item);
                }
                sources.push(name);
            }
            Err(error) if error.code == Some(404) && is_list => {
                failures.push((name, MetricsError::NO_SERVER))
            }
            Err(error) if error.code == Some(404) => has_answer = true,
            Err(error) => failures.push((name, &error.message)),
        }
    }
    if let Some((name, why)) = failures.first().filter(|_| sources.is_empty() && !has_answer) {
        let is_bad_request = answers
            .iter()
            .any(|(answer, _)| answer.as_ref().is_err_and(|error| error.code == Some(400)));
        let status =
            if is_bad_request { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        return Err((status, format!("no cluster gave metrics; {name}: {why}")));
    }
    warnings.extend(
        failures
            .iter()
            .take(MAX_WARNINGS)
            .map(|(name, why)| format!("the cluster {name} is left out: {why}")),
    );
    warnings.extend(
        (failures.len() > MAX_WARNINGS)
            .then(|| format!("{} more clusters are left out", failures.len() - MAX_WARNINGS)),
    );
    let (kind, items) = match path.group {
        _ if sources.is_empty() && is_one_object => {
            return Err((
                StatusCode::NOT_FOUND,
                format!("{} {:?} not found in any cluster's metrics", path.resource, path.name),
            ));
        }
        _ if sources.is_empty() && !is_list => {
            return Err((StatusCode::NOT_FOUND, "no cluster has this metric".into()));
        }
        _ if sources.len() > 1 && is_one_object => {
            let message = format!(
                "{} {:?} is in several clusters: {}; name one with ?clusters=NAME",
                path.resource,
                path.name,
                first_few(&sources)
            );
            return Err((StatusCode::CONFLICT, message));
        }
        _ if is_one_object => {
            return found
                .pop()
                .ok_or((StatusCode::BAD_GATEWAY, "the member's reply is no object".into()));
        }
        // Pods of one name in two clusters are two Pods.
        CUSTOM_GROUP if path.resource == "pods" && ["*", "%2A", "%2a"].contains(&path.name) => {
            ("MetricValueList", found)
        }
        CUSTOM_GROUP => {
            let add = |mut one: Quantity, other| {
                one += other;
                one
            };
            (
                "MetricValueList",
                combine(found, |item| text(&item["describedObject"]["name"]).into(), add),
            )
        }
        // Each cluster's adapter may report the same series.
        EXTERNAL_GROUP => {
            let labels = |item: &Value| {
                json!(item["metricLabels"].as_object().filter(|all| !all.is_empty())).to_string()
            };
            ("ExternalMetricValueList", combine(found, labels, Quantity::max))
        }
        _ if path.resource == "nodes" => ("NodeMetricsList", found),
        _ => ("PodMetricsList", found),
    };
    Ok(
        json!({"apiVersion": format!("{}/{}", path.group, path.version), "kind": kind, "metadata": {}, "items": items}),
    )
}

/// Keeps one item for each key, with the values of all that have it combined.
fn combine(
    all: Vec<Value>,
    key: impl Fn(&Value) -> String,
    operation: impl Fn(Quantity, Quantity) -> Quantity,
) -> Vec<Value> {
    let value = |item: &Value| Quantity::deserialize(&item["value"]).unwrap_or_default();
    let (mut combined, mut positions) = (Vec::<Value>::new(), HashMap::new());
    for item in all {
        let position = *positions.entry(key(&item)).or_insert(combined.len());
        match combined.get_mut(position) {
            Some(known) => known["value"] = json!(operation(value(known), value(&item))),
            None => combined.push(item),
        }
    }
    combined
}

/// The resources of one API version: each metric that some member has, once.
pub fn discovery(path: &MetricsPath, answers: Vec<Answer>) -> Value {
    let entry = |name: &str, kind: &str, is_namespaced: bool, verbs: &[&str]| {
        (
            name.to_owned(),
            json!({"name": name, "singularName": "", "kind": kind, "namespaced": is_namespaced, "verbs": verbs}),
        )
    };
    let fixed = MetricsPath::RESOURCE_KINDS.into_iter().filter(|_| path.group == RESOURCE_GROUP);
    let mut resources = BTreeMap::from_iter(
        fixed.map(|(name, kind, is_namespaced)| entry(name, kind, is_namespaced, &["get", "list"])),
    );
    for listed in
        answers.iter().flat_map(|(answer, _)| answer).flat_map(|list| items(&list["resources"]))
    {
        resources.extend([entry(
            text(&listed["name"]),
            text(&listed["kind"]),
            listed["namespaced"] == true,
            &["get"],
        )]);
    }
    let version = format!("{}/{}", path.group, path.version);
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": Value::from_iter(resources.into_values())})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clusters are `a`, `b` and so on, and `a` lends only `shop`. A number is a failure's status.
    fn merged(path: &str, replies: Value) -> (Result<Value, u16>, Vec<String>) {
        let answer = |(reply, name): (&Value, &str)| {
            let mut cluster = Cluster::new(name, Default::default());
            cluster
                .metadata
                .set_annotation(annotation::NAMESPACES, (name == "a").then_some("shop"));
            let failure = reply
                .as_u64()
                .map(|code| MetricsError { code: Some(code as u16), message: "broken".into() });
            (failure.map_or(Ok(reply.clone()), Err), Arc::new(cluster))
        };
        let (answers, mut warnings) =
            (items(&replies).iter().zip(["a", "b", "c"]).map(answer), Vec::new());
        let path = format!("/apis/{path}");
        let merged = merge(&MetricsPath::parse(&path).unwrap(), answers.collect(), &mut warnings);
        (merged.map_err(|(status, _)| status.as_u16()), warnings)
    }

    #[test]
    fn a_list_says_where_each_item_is_from_and_which_clusters_it_lacks() {
        let pods = json!({"items": [{"metadata": {"namespace": "shop"}}, {"metadata": {"namespace": "private"}}]});
        let (list, warnings) = merged("metrics.k8s.io/v1beta1/pods", json!([pods, 404, 503]));
        let origin = json!({annotation::QUERY_FROM_CLUSTER: "a"});
        assert_eq!(
            list.unwrap()["items"],
            json!([{"metadata": {"namespace": "shop", "annotations": origin}}])
        );
        assert_eq!(
            warnings,
            [
                "the cluster b is left out: it has no metrics server",
                "the cluster c is left out: broken"
            ]
        );
    }

    #[test]
    fn one_object_must_be_in_exactly_one_cluster() {
        let node = json!({"metadata": {"name": "n"}});
        for (replies, expected) in [
            (json!([404, node]), None),
            (json!([node, node]), Some(409)),
            (json!([404, 500]), Some(404)),
            (json!([500, 500]), Some(503)),
            (json!([7.5]), Some(502)),
        ] {
            assert_eq!(
                merged("metrics.k8s.io/v1beta1/nodes/n", replies.clone()).0.err(),
                expected,
                "{replies}"
            );
        }
    }

    #[test]
    fn values_are_added_only_if_they_are_parts_of_one_thing() {
        let list =
            |value| json!({"items": [{"describedObject": {"name": "web-0"}, "value": value}]});
        for (path, expected) in [
            ("custom.metrics.k8s.io/v1beta2/namespaces/shop/pods/*/rps", json!(["2", "3"])),
            ("custom.metrics.k8s.io/v1beta2/namespaces/shop/services/*/rps", json!(["5"])),
            ("custom.metrics.k8s.io/v1beta1/namespaces/shop/services/web-0/rps", json!(["5"])),
            ("external.metrics.k8s.io/v1beta1/namespaces/shop/queue", json!(["3"])),
        ] {
            let (reply, warnings) = merged(path, json!([list("2"), list("3"), 404]));
            let values = Value::from_iter(
                items(&reply.unwrap()["items"]).iter().map(|item| item["value"].clone()),
            );
            assert_eq!((values, warnings), (expected, vec![]), "{path}");
        }
    }
}
