//! Stands in for a metrics server and a metrics adapter, behind the member's real APIServices.

mod simulated;

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use flotilla_api::{
    autoscaling::metric::{APIS, EXTERNAL_GROUP, RESOURCE_GROUP},
    quantity::ResourceList,
};
use flotilla_control::{Client, Key, Partial, Query, Result};
use flotilla_link::{Body, MetricsPath, acceptor, relay};
use http::{Response, StatusCode, Uri};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    api::{
        core::v1::{Node, Pod, Service},
        rbac::v1::ClusterRole,
    },
    jiff::Timestamp,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::simulated::SimulatedLoad;
use crate::{Error, pki::Authority};

const SERVICE: &str = "metrics-server";

/// What a Pod's containers used in the seconds up to some time.
pub struct Reading {
    pub end: Timestamp,
    pub seconds: u32,
    pub containers: Vec<(String, ResourceList)>,
}

/// Where the figures come from.
pub trait Meter: Send + Sync + 'static {
    /// Those of the Pods in a namespace or, if that is empty, in all.
    fn read(
        &self,
        member: &Client,
        namespace: &str,
    ) -> impl Future<Output = Result<HashMap<Key, Reading>>> + Send;
}

struct Server<M> {
    member: Client,
    meter: M,
}

/// Serves until the result is dropped. `address` is this machine's, as the member's apiserver dials it.
pub async fn start(
    member: Client,
    ca: &Authority,
    address: &str,
    meter: impl Meter,
) -> crate::Result<AbortOnDropHandle<()>> {
    let tls = acceptor::new(&ca.server(SERVICE, &[])?.into(), None, &[]).map_err(Error::Kubelet)?;
    let listener = TcpListener::bind((address, 0)).await.map_err(Error::Port)?;
    let port = listener.local_addr().map_err(Error::Port)?.port();
    let server = Arc::new(Server { member: member.clone(), meter });
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (server, handshake) = (server.clone(), tls.accept(stream));
            let service = service_fn(move |request: http::Request<_>| {
                let (server, uri) = (server.clone(), request.uri().clone());
                async move { Ok::<_, Infallible>(server.answer(&uri).await) }
            });
            tokio::spawn(async move {
                let stream = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new().serve_connection(stream, service).await.ok()
            });
        }
    }));
    register(&member, address, port).await.map_err(Error::Node)?;
    Ok(task)
}

async fn register(member: &Client, address: &str, port: u16) -> Result<()> {
    let name = json!({"namespace": "kube-system", "name": SERVICE});
    let spec = json!({"type": "ExternalName", "externalName": address});
    member.of::<Service>().apply(&json!({"metadata": name, "spec": spec})).await?;
    // As metrics-server's own manifest does.
    let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
    let rule = json!({"apiGroups": [RESOURCE_GROUP], "resources": ["pods", "nodes"], "verbs": ["get", "list"]});
    let reader = json!({"metadata": {"name": "metrics-reader", "labels": labels}, "rules": [rule]});
    member.of::<ClusterRole>().apply(&reader).await?;
    for (group, versions) in APIS {
        let spec = json!({
            "group": group, "version": versions[0], "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": SERVICE, "port": port}, "insecureSkipTLSVerify": true,
        });
        let metadata = json!({"name": format!("{}.{group}", versions[0])});
        member.of::<APIService>().apply(&json!({"metadata": metadata, "spec": spec})).await?;
    }
    Ok(())
}

impl<M: Meter> Server<M> {
    async fn answer(&self, uri: &Uri) -> Response<Body> {
        let absent = || relay::failure(StatusCode::NOT_FOUND, "there is no such metric");
        let Some(path) = MetricsPath::parse(uri.path()) else { return absent() };
        let mut query = Query::namespace(path.namespace);
        for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        {
            match &*name {
                "labelSelector" => query.labels = value.into(),
                "fieldSelector" => query.fields = value.into(),
                _ => {}
            }
        }
        let reply = match (path.group, path.resource) {
            (_, "") => Ok(Some(discovery(&path))),
            (RESOURCE_GROUP, "pods") => {
                self.pods(&query).await.map(|all| select(&path, "PodMetrics", all))
            }
            (RESOURCE_GROUP, "nodes") => {
                self.nodes(&query).await.map(|all| select(&path, "NodeMetrics", all))
            }
            (RESOURCE_GROUP, _) => Ok(None),
            _ => simulated::other_metric(&self.member, &path).await,
        };
        match reply {
            Ok(Some(body)) => relay::json(StatusCode::OK, body.to_string()),
            Ok(None) => absent(),
            Err(error) => {
                let status = error.code().and_then(|code| StatusCode::from_u16(code).ok());
                relay::failure(status.unwrap_or(StatusCode::BAD_GATEWAY), &error.to_string())
            }
        }
    }

    async fn pods(&self, query: &Query) -> Result<Vec<Value>> {
        let readings = self.meter.read(&self.member, &query.namespace).await?;
        let item = |Partial { metadata }: Partial| {
            let Reading { end, seconds, containers } = readings.get(&Key::of(&metadata))?;
            Some(json!({
                "metadata": {"namespace": metadata.namespace, "name": metadata.name, "labels": metadata.labels},
                "timestamp": format!("{end:.0}"), "window": format!("{seconds}s"),
                "containers": Value::from_iter(containers.iter().map(|(name, usage)| json!({"name": name, "usage": usage}))),
            }))
        };
        Ok(self.member.of::<Pod>().list(query).await?.into_iter().filter_map(item).collect())
    }

    /// A member has one node, which runs all its Pods.
    async fn nodes(&self, query: &Query) -> Result<Vec<Value>> {
        let mut usage =
            ResourceList::from(["cpu", "memory"].map(|name| (name.into(), Default::default())));
        let readings = self.meter.read(&self.member, "").await?;
        for (resource, amount) in
            readings.into_values().flat_map(|own| own.containers).flat_map(|(_, usage)| usage)
        {
            *usage.entry(resource).or_default() += amount;
        }
        let item = |Partial { metadata }: Partial| {
            let metadata = json!({"name": metadata.name, "labels": metadata.labels});
            json!({"metadata": metadata, "timestamp": format!("{:.0}", Timestamp::now()), "window": "1s", "usage": usage})
        };
        Ok(self.member.of::<Node>().list(query).await?.into_iter().map(item).collect())
    }
}

/// The list, or the item that the path names.
fn select(path: &MetricsPath, kind: &str, items: Vec<Value>) -> Option<Value> {
    if path.name.is_empty() {
        return Some(list(path, kind, items));
    }
    let mut item = items.into_iter().find(|item| item["metadata"]["name"] == path.name)?;
    (item["apiVersion"], item["kind"]) = (api_version(path).into(), kind.into());
    Some(item)
}

fn list(path: &MetricsPath, kind: &str, items: Vec<Value>) -> Value {
    json!({"apiVersion": api_version(path), "kind": format!("{kind}List"), "metadata": {}, "items": items})
}

fn api_version(path: &MetricsPath) -> String {
    format!("{}/{}", path.group, path.version)
}

fn discovery(path: &MetricsPath) -> Value {
    let kinds = match path.group {
        RESOURCE_GROUP => &MetricsPath::RESOURCE_KINDS[..],
        EXTERNAL_GROUP => &[("queue", "ExternalMetricValueList", true)],
        _ => &[("pods/queue", "MetricValueList", true)],
    };
    let resources = kinds.iter().map(|(name, kind, is_namespaced)| {
        json!({"name": name, "singularName": "", "kind": kind, "namespaced": is_namespaced, "verbs": if path.group == RESOURCE_GROUP { &["get", "list"][..] } else { &["get"] }})
    });
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version(path), "resources": Value::from_iter(resources)})
}
