//! Answering the metrics APIs from the members, for a caller whom the gateway has authorized.

mod merge;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{Cluster, MetaExt, ObjectId, autoscaling::metric::RESOURCE_GROUP};
use flotilla_control::Client;
use flotilla_insight::tenant_reports::tenant_of;
use flotilla_link::{Body, MetricsPath, relay};
use flotilla_policy::tenants::has_cluster;
use futures::{StreamExt, stream};
use http::{Response, StatusCode};
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use url::form_urlencoded;

use self::merge::{Answer, Failure};
use crate::ClusterClients;

const PARALLEL_MEMBERS: usize = 64;
/// Each may hold the metrics of a whole fleet.
const PARALLEL_REQUESTS: usize = 16;
/// Some clients read every discovery document each time they start.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(30);
const SELECTORS: [&str; 3] = ["labelSelector", "fieldSelector", "metricLabelSelector"];

pub struct FleetMetrics {
    hub: Client,
    clients: Arc<ClusterClients>,
    turns: Semaphore,
    /// By path.
    discovery: Mutex<HashMap<String, (Instant, Value)>>,
}

impl FleetMetrics {
    pub fn new(hub: Client, clients: Arc<ClusterClients>) -> Self {
        Self { hub, clients, turns: Semaphore::new(PARALLEL_REQUESTS), discovery: Mutex::default() }
    }

    /// The reply, and a warning for each member that it leaves out.
    pub async fn answer(
        &self,
        path: &MetricsPath<'_>,
        query: &str,
    ) -> (Response<Body>, Vec<String>) {
        let mut warnings = Vec::new();
        let answer = match path.resource {
            "" => Ok(self.discovery(path).await),
            _ => self.read(path, query, &mut warnings).await,
        };
        let response = match answer {
            Ok(body) => relay::json(StatusCode::OK, body.to_string()),
            Err((status, message)) => relay::failure(status, &message),
        };
        (response, warnings)
    }

    async fn read(
        &self,
        path: &MetricsPath<'_>,
        query: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Failure> {
        let parameters = HashMap::<_, _>::from_iter(form_urlencoded::parse(query.as_bytes()));
        if parameters.get("watch").is_some_and(|value| !["0", "false"].contains(&&**value)) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "metrics cannot be watched".into()));
        }
        let mut clusters = self.clusters_of(path.namespace).await?;
        if let Some(named) = parameters.get("clusters") {
            let is_known = |name: &&str| clusters.iter().any(|own| own.metadata.name() == *name);
            if let Some(name) = named.split(',').find(|name| !is_known(name)) {
                return Err((
                    StatusCode::BAD_REQUEST,
                    format!("no cluster that has these metrics is named {name:?}"),
                ));
            }
            clusters.retain(|own| named.split(',').any(|name| name == own.metadata.name()));
        }
        let selectors = parameters.iter().filter(|(name, _)| SELECTORS.contains(&&***name));
        let target = format!(
            "{}?{}",
            path.whole,
            form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).finish()
        );
        let _turn = self.turns.acquire().await;
        merge::merge(path, self.ask(clusters, &target).await, warnings)
    }

    /// Elsewhere, a namespace of that name is somebody else's.
    async fn clusters_of(&self, namespace: &str) -> Result<Vec<Arc<Cluster>>, Failure> {
        let mut clusters = self.clients.all();
        if !namespace.is_empty() {
            let tenant = tenant_of(&self.hub, namespace).await;
            let tenant =
                tenant.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
            clusters.retain(|own| {
                lends(own, namespace) && tenant.iter().all(|tenant| has_cluster(tenant, own))
            });
        }
        Ok(clusters)
    }

    async fn ask(&self, clusters: Vec<Arc<Cluster>>, target: &str) -> Vec<Answer> {
        let ask = |cluster: Arc<Cluster>| async move {
            (self.clients.read_metrics(&cluster, target).await, cluster)
        };
        let mut answers: Vec<Answer> =
            stream::iter(clusters).map(ask).buffer_unordered(PARALLEL_MEMBERS).collect().await;
        answers.sort_by(|a, b| a.1.metadata.name.cmp(&b.1.metadata.name));
        answers
    }

    async fn discovery(&self, path: &MetricsPath<'_>) -> Value {
        if path.group == RESOURCE_GROUP {
            return merge::discovery(path, Vec::new());
        }
        let mut known = self.discovery.lock().await;
        if let Some((_, document)) =
            known.get(path.whole).filter(|(since, _)| since.elapsed() < DISCOVERY_LIFETIME)
        {
            return document.clone();
        }
        let document = merge::discovery(path, self.ask(self.clients.all(), path.whole).await);
        known.insert(path.whole.into(), (Instant::now(), document.clone()));
        document
    }
}

fn lends(cluster: &Cluster, namespace: &str) -> bool {
    cluster.accepts(&ObjectId::new("v1", "Pod", Some(namespace), ""))
}
