//! Asking any member for metrics: a Push member over its link, and a Pull member through its agent.

use std::{sync::Arc, time::Duration};

use flotilla_api::{Cluster, MetaExt};
use flotilla_autoscaler::sample::Samples;
use flotilla_link::{full, relay, tunnel::METRICS_PATH};
use flotilla_sync::{MetricsError, MetricsRequest, SampleRequest};
use http::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{ClusterClients, ClusterConnection};
use crate::messages::shortened;

/// Less than an autoscaler's period.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Fits the metrics of the 150,000 Pods that a cluster can have.
const MAX_REPLY_BYTES: usize = 128 << 20;

type Result<T> = std::result::Result<T, MetricsError>;

impl ClusterClients {
    pub(crate) async fn sample(
        &self,
        cluster: &Cluster,
        request: SampleRequest,
    ) -> Result<Vec<Samples>> {
        within_timeout(async {
            match self.connection_to(cluster)? {
                Some(connection) => connection.sampler.sample(&request).await,
                None => self.ask_agent(cluster, MetricsRequest::Sample(request)).await,
            }
        })
        .await
    }

    /// `path` is one of a metrics API, with its query.
    pub(crate) async fn read_metrics(&self, cluster: &Cluster, path: &str) -> Result<Value> {
        within_timeout(async {
            match self.connection_to(cluster)? {
                Some(connection) => connection.sampler.read(path).await,
                None => self.ask_agent(cluster, MetricsRequest::Read { path: path.into() }).await,
            }
        })
        .await
    }

    /// `None` for a Pull member.
    fn connection_to(&self, cluster: &Cluster) -> Result<Option<Arc<ClusterConnection>>> {
        if !cluster.is_ready() {
            return Err(MetricsError::new("it is not Ready"));
        }
        let connection =
            || self.get(cluster.metadata.name()).and_then(|entry| entry.connection.ok());
        let unusable = || MetricsError::new("the hub has no connection to it");
        (!cluster.is_pull()).then(|| connection().ok_or_else(unusable)).transpose()
    }

    async fn ask_agent<T: DeserializeOwned>(
        &self,
        cluster: &Cluster,
        question: MetricsRequest,
    ) -> Result<T> {
        let request = Request::post(METRICS_PATH)
            .body(full(json!(question).to_string()))
            .map_err(MetricsError::new)?;
        let reply = self
            .cluster_routes
            .send_to_agent(cluster.metadata.name(), request)
            .await
            .map_err(MetricsError::new)?;
        let problem = match reply.status() {
            StatusCode::OK => {
                match relay::read_json_up_to(reply.into_body(), MAX_REPLY_BYTES).await {
                    Some(answer) => return answer,
                    None => "its agent's answer is unreadable".into(),
                }
            }
            StatusCode::FORBIDDEN => "its agent is too old to report metrics; upgrade it".into(),
            _ => relay::read_failure(reply).await,
        };
        Err(MetricsError::new(problem))
    }
}

async fn within_timeout<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || MetricsError::new(format!("it did not answer within {}s", TIMEOUT.as_secs()));
    let answer = timeout(TIMEOUT, answer).await.unwrap_or_else(|_| Err(late()));
    answer.map_err(|error| MetricsError { message: shortened(&error.message), ..error })
}
