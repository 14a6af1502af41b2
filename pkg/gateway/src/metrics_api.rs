//! The metrics APIs, which the hub answers from its members. They have no APIService, since the hub's
//! own apiserver could delete no namespace while one was unavailable.

use flotilla_api::autoscaling::metric::{APIS, RESOURCE_GROUP};
use flotilla_link::{Body, MetricsPath, full, relay};
use futures::future::BoxFuture;
use http::{
    Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH},
};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::{
    Caller, Gateway,
    admission::read,
    authorize::{Permission, Refusal},
    forward::MAX_BODY_BYTES,
    hints,
};

/// The hub's side of those requests.
pub trait MetricsApi: Send + Sync {
    /// The reply, and its warnings.
    fn answer<'a>(
        &'a self,
        path: &'a MetricsPath,
        query: &'a str,
    ) -> BoxFuture<'a, (Response<Body>, Vec<String>)>;
}

impl Gateway {
    pub(crate) async fn metrics(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        path: MetricsPath<'_>,
    ) -> Result<Response<Body>, Refusal> {
        let MetricsPath { group, version, namespace, resource, name, subresource, .. } = path;
        if resource.is_empty() {
            self.upstream.authenticate(request.headers(), caller).await?;
        } else {
            let verb = if name.is_empty() { "list" } else { "get" };
            let right =
                Permission { verb, group, resource, subresource, namespace, name, path: None };
            self.upstream.authorize(request.headers(), caller, right).await?;
        }
        if let Some(api) = APIS.into_iter().find(|(known, _)| version.is_empty() && *known == group)
        {
            let mut document = plain_group(api);
            (document["kind"], document["apiVersion"]) = ("APIGroup".into(), "v1".into());
            return Ok(relay::json(StatusCode::OK, document.to_string()));
        }
        // The names of custom and external metrics can tell of any team's queues and topics.
        let every = Permission {
            verb: "list",
            group,
            resource: "*",
            subresource,
            namespace,
            name,
            path: None,
        };
        if resource.is_empty()
            && group != RESOURCE_GROUP
            && self.upstream.authorize(request.headers(), caller, every).await.is_err()
        {
            let version = format!("{group}/{version}");
            let none = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": []});
            return Ok(relay::json(StatusCode::OK, none.to_string()));
        }
        self.cluster_routes().await?;
        let (mut response, warnings) =
            self.metrics.answer(&path, request.uri().query().unwrap_or_default()).await;
        hints::add_warnings(response.headers_mut(), &warnings);
        Ok(response)
    }

    /// The apiserver's list of groups, with the metrics APIs among them.
    pub(crate) async fn discovery(
        &self,
        mut request: Request<Incoming>,
        caller: &Caller,
    ) -> Result<Response<Body>, Refusal> {
        request.headers_mut().remove(ACCEPT_ENCODING);
        let response = self.forward(request, caller).await?;
        if response.status() != StatusCode::OK {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let listed = read(body, MAX_BODY_BYTES)
            .await
            .map_err(|Refusal(_, why)| Refusal(StatusCode::BAD_GATEWAY, why))?;
        head.headers.remove(CONTENT_LENGTH);
        let extended = serde_json::from_slice(&listed).ok().and_then(with_metrics);
        Ok(Response::from_parts(
            head,
            extended.map_or_else(|| full(listed), |document| full(document.to_string())),
        ))
    }
}

type Api = (&'static str, &'static [&'static str]);

/// `None` if it is no list of groups.
fn with_metrics(mut document: Value) -> Option<Value> {
    let (list, name, entry): (_, _, fn(Api) -> Value) = match document["kind"].as_str()? {
        "APIGroupList" => ("groups", "/name", plain_group),
        "APIGroupDiscoveryList" => ("items", "/metadata/name", aggregated_group),
        _ => return None,
    };
    let groups = document[list].as_array_mut()?;
    groups.retain(|group| {
        APIS.iter().all(|(own, _)| group.pointer(name).is_none_or(|name| name != own))
    });
    groups.extend(APIS.map(entry));
    Some(document)
}

fn plain_group((name, versions): Api) -> Value {
    let versions =
        Value::from_iter(versions.iter().map(
            |version| json!({"groupVersion": format!("{name}/{version}"), "version": version}),
        ));
    json!({"name": name, "preferredVersion": versions[0], "versions": versions})
}

/// The names of other metrics are left to each version's own document, which takes asking the members.
fn aggregated_group((group, versions): Api) -> Value {
    let entry = |version: &&str| {
        let kind = |kind: &str| json!({"group": group, "version": version, "kind": kind});
        let resources = match group {
            RESOURCE_GROUP => Value::from_iter(MetricsPath::RESOURCE_KINDS.map(|(resource, name, is_namespaced)| {
                let scope = if is_namespaced { "Namespaced" } else { "Cluster" };
                json!({"resource": resource, "singularResource": "", "responseKind": kind(name), "scope": scope, "verbs": ["get", "list"]})
            })),
            // kubectl caches no discovery that has an empty group. It hides a subresource with no parent.
            _ => {
                let any = json!({"subresource": "*", "responseKind": kind("MetricValueList"), "verbs": ["get"]});
                let none = json!({"group": "", "version": "", "kind": ""});
                json!([{"resource": "metrics", "singularResource": "", "responseKind": none, "scope": "Namespaced", "verbs": [], "subresources": [any]}])
            }
        };
        json!({"version": version, "freshness": "Current", "resources": resources})
    };
    json!({"metadata": {"name": group}, "versions": Value::from_iter(versions.iter().map(entry))})
}
