//! Reading a member's metrics APIs for the hub. It runs where the member's worker does, so an agent
//! sends only the result.

mod pods;
mod replies;

use std::collections::{BTreeSet, HashMap};

use flotilla_api::autoscaling::metric::{
    CUSTOM_GROUP, EXTERNAL_GROUP, MetricIdentifier, RESOURCE_GROUP,
};
use flotilla_autoscaler::sample::{self, Pod, Query, Readiness, Sample, Samples, Source};
use flotilla_control::{Client, Error, path_segment};
use flotilla_link::MetricsPath;
use flotilla_policy::labels;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use self::{pods::PodWatches, replies::Reply};

const PARALLEL_READS: usize = 16;
const JSON: &str = "application/json";

/// What the hub asks an agent. The reply is the JSON of the result of that method of [`Sampler`].
#[derive(Serialize, Deserialize)]
pub enum MetricsRequest {
    Sample(SampleRequest),
    Read { path: String },
}

/// What all autoscalers of one namespace ask of one member.
#[derive(Serialize, Deserialize)]
pub struct SampleRequest {
    pub namespace: String,
    pub queries: Vec<Query>,
    pub readiness: Readiness,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricsError {
    /// The member's HTTP status, if it answered.
    pub code: Option<u16>,
    pub message: String,
}

impl From<Error> for MetricsError {
    fn from(error: Error) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

impl MetricsError {
    pub const NO_SERVER: &str = "it has no metrics server";

    pub fn new(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string() }
    }
}

pub struct Sampler {
    member: Client,
    pods: PodWatches,
}

impl Sampler {
    pub fn new(member: Client) -> Self {
        Self { pods: PodWatches::new(member.clone()), member }
    }

    pub async fn answer(&self, request: MetricsRequest) -> Value {
        match request {
            MetricsRequest::Sample(request) => json!(self.sample(&request).await),
            MetricsRequest::Read { path } => json!(self.read(&path).await),
        }
    }

    /// `target` is a path of a metrics API, with its query.
    pub async fn read(&self, target: &str) -> Result<Value, MetricsError> {
        let path = target.split('?').next().and_then(MetricsPath::parse);
        path.ok_or_else(|| MetricsError::new("that is no path of a metrics API"))?;
        Ok(self.member.get_json(target, JSON).await?)
    }

    /// The samples for each query. A metric is read once, however many autoscalers use it.
    pub async fn sample(&self, request: &SampleRequest) -> Result<Vec<Samples>, MetricsError> {
        let SampleRequest { namespace, queries, readiness } = request;
        let sources = queries.iter().flat_map(|query| &query.sources);
        let paths =
            BTreeSet::from_iter(sources.filter_map(|source| path_of(source, namespace).ok()));
        let reads =
            stream::iter(paths).map(|path| self.read_items(path)).buffer_unordered(PARALLEL_READS);
        let pods = async {
            match queries.iter().any(|query| query.selector.is_some()) {
                true => self.pods.list(namespace).await,
                false => Ok(Vec::new()),
            }
        };
        let (replies, pods) = tokio::join!(reads.collect::<HashMap<_, _>>(), pods);
        let (pods, now) = (pods?, Timestamp::now());
        let samples = |query: &Query| {
            let is_own = |pod: &&Pod| {
                query.selector.iter().any(|own| labels::match_map(own, Some(&pod.labels)))
            };
            let own = Vec::from_iter(pods.iter().map(AsRef::as_ref).filter(is_own));
            let sample = |source: &Source| {
                let reply = replies.get(&path_of(source, namespace)?).ok_or("it was not read")?;
                Ok(match (reply.as_ref().map_err(ToString::to_string)?, source) {
                    (Some(reply), _) if source.is_per_pod() => Sample::Pods(sample::sum(
                        source,
                        &own,
                        |pod| reply.reading(source, pod),
                        *readiness,
                        now,
                    )),
                    (None, Source::Resource { .. }) => return Err(MetricsError::NO_SERVER.into()),
                    (None, Source::Pods(_)) => return Err("it has no such metric".into()),
                    (reply, _) => Sample::Series {
                        values: reply.as_ref().map(Reply::series).unwrap_or_default(),
                        ready_pods: own
                            .iter()
                            .filter(|pod| pod.is_ready)
                            .count()
                            .try_into()
                            .unwrap_or(u32::MAX),
                    },
                })
            };
            query.sources.iter().map(sample).collect()
        };
        Ok(queries.iter().map(samples).collect())
    }

    /// `None` if the member does not have the API or the metric.
    async fn read_items(&self, path: String) -> (String, Result<Option<Reply>, Error>) {
        let is_absent = |reply: &Result<Reply, Error>| {
            reply.as_ref().is_err_and(|error| error.code() == Some(404))
        };
        let mut reply = self.member.get_json(&path, JSON).await;
        // Some adapters serve only the older version, which has the same fields.
        if let Some(rest) = path
            .strip_prefix(&format!("/apis/{CUSTOM_GROUP}/v1beta2"))
            .filter(|_| is_absent(&reply))
        {
            reply =
                self.member.get_json(&format!("/apis/{CUSTOM_GROUP}/v1beta1{rest}"), JSON).await;
        }
        (path, if is_absent(&reply) { Ok(None) } else { reply.map(Some) })
    }
}

/// A metric of Pods is read for the whole namespace.
fn path_of(source: &Source, namespace: &str) -> Result<String, String> {
    let segment = |text: &str| path_segment(text).map_err(|error| error.to_string());
    let named = |metric: &MetricIdentifier, parameter: &str| {
        let selector = metric.selector.iter().map(|own| (parameter, labels::to_query(own)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(selector).finish();
        segment(&metric.name).map(|name| format!("{name}?{query}"))
    };
    let namespace = segment(namespace)?;
    let (objects, metric) = match source {
        Source::Resource { .. } => {
            return Ok(format!("/apis/{RESOURCE_GROUP}/v1beta1/namespaces/{namespace}/pods"));
        }
        Source::External(metric) => {
            return Ok(format!(
                "/apis/{EXTERNAL_GROUP}/v1beta1/namespaces/{namespace}/{}",
                named(metric, "labelSelector")?
            ));
        }
        Source::Pods(metric) => ("pods/*".into(), metric),
        // Whatever its name, it stands for the autoscaler's own, as in Kubernetes.
        Source::Object { object, metric, .. } if object.id_in("").is_namespace() => {
            ("metrics".into(), metric)
        }
        Source::Object { object, resource, metric } => {
            let resource = resource
                .as_ref()
                .ok_or_else(|| format!("it does not serve the kind {}", object.kind))?;
            (format!("{}/{}", segment(resource)?, segment(&object.name)?), metric)
        }
    };
    Ok(format!(
        "/apis/{CUSTOM_GROUP}/v1beta2/namespaces/{namespace}/{objects}/{}",
        named(metric, "metricLabelSelector")?
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_users_names_stay_inside_the_autoscalers_namespace() {
        let metric = json!({"name": "a b", "selector": {"matchLabels": {"c": "d&e"}}});
        let object = |kind, name| json!({"Object": {"object": {"apiVersion": "v1", "kind": kind, "name": name}, "resource": "services", "metric": {"name": "rps"}}});
        for (source, expected) in [
            (json!({"Pods": metric}), Some("shop/pods/*/a%20b?metricLabelSelector=c%3Dd%26e")),
            (json!({"External": metric}), Some("shop/a%20b?labelSelector=c%3Dd%26e")),
            (json!({"External": {"name": "../bank/queue"}}), None),
            (object("Service", "web"), Some("shop/services/web/rps?")),
            (object("Service", ".."), None),
            (object("Namespace", "bank"), Some("shop/metrics/rps?")),
        ] {
            let path = path_of(&from_value(source.clone()).unwrap(), "shop").ok();
            assert_eq!(
                path.as_ref().map(|path| path.split_once("/namespaces/").unwrap().1),
                expected,
                "{source}"
            );
        }
    }
}
