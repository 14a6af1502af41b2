//! As much of an apiserver as a hub uses to fill a member: probes, discovery, get, list, watch,
//! apply and Pods' metrics. It deletes nothing, and allows everything.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use flotilla_api::{autoscaling::metric::RESOURCE_GROUP, keys::label, names::fnv1a};
use flotilla_control::{Client, ONLY_IF_ABSENT, discovery};
use flotilla_link::{
    Body,
    relay::{failure, json as reply},
    walk::GUARDED_PATH,
};
use futures::{StreamExt, stream};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{AUTHORIZATION, ETAG, IF_NONE_MATCH},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use super::objects;

/// The resource under which a member holds its PodMetrics.
pub const POD_METRICS: &str = "podmetrics";
/// The UID of every member's kube-system.
pub const CLUSTER_ID: &str = "simulated";

pub struct Server {
    /// By token.
    pub members: Mutex<HashMap<String, Arc<Mutex<Member>>>>,
    pub writes: Mutex<usize>,
    /// By path, each with its ETag.
    discovery: HashMap<&'static str, (Bytes, HeaderValue)>,
}

#[derive(Default)]
pub struct Member {
    version: u64,
    /// By resource, and then by `namespace/name`.
    objects: HashMap<String, BTreeMap<String, Stored>>,
    /// When each namespace's PodMetrics were read.
    pub samplings: HashMap<String, Vec<Instant>>,
    /// How often anything but a probe, discovery or a watch was read.
    pub reads: usize,
    watchers: Vec<(Selection, mpsc::UnboundedSender<Bytes>)>,
}

struct Stored {
    json: String,
    version: u64,
    is_managed: bool,
}

struct Selection {
    resource: String,
    /// What the keys start with.
    prefix: String,
    labels: Labels,
}

/// The two label selectors that a hub uses.
#[derive(PartialEq)]
enum Labels {
    Any,
    Managed,
    /// A Service's own slices.
    Unmanaged,
}

impl Server {
    pub async fn like(apiserver: &Client) -> Result<Self> {
        let mut documents = HashMap::new();
        for path in ["/api", "/apis"] {
            let text = apiserver.get_json::<Value>(path, discovery::AGGREGATED).await?.to_string();
            let tag = format!("\"{:x}\"", fnv1a(&text)).try_into()?;
            documents.insert(path, (text.into(), tag));
        }
        Ok(Self { members: Mutex::default(), writes: Mutex::default(), discovery: documents })
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let authorization = head.headers.get(AUTHORIZATION);
        let token = authorization.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let Some(member) = token.and_then(|token| self.members.lock().get(token).cloned()) else {
            return failure(StatusCode::UNAUTHORIZED, "no member has this token");
        };
        let path = &*percent_decode_str(head.uri.path()).decode_utf8_lossy();
        if let Some((document, tag)) = self.discovery.get(path) {
            let mut response = match head.headers.get(IF_NONE_MATCH) == Some(tag) {
                true => reply(StatusCode::NOT_MODIFIED, ""),
                false => reply(StatusCode::OK, document.clone()),
            };
            response.headers_mut().insert(ETAG, tag.clone());
            return response;
        }
        match path {
            "/readyz" => return reply(StatusCode::OK, "ok"),
            "/version" => return reply(StatusCode::OK, r#"{"gitVersion":"v1.34.3"}"#),
            "/apis/authorization.k8s.io/v1/subjectaccessreviews" => {
                return reply(StatusCode::CREATED, r#"{"status":{"allowed":true}}"#);
            }
            GUARDED_PATH => {
                let system = json!({"metadata": {"name": "kube-system", "uid": CLUSTER_ID}});
                return reply(StatusCode::OK, system.to_string());
            }
            _ => {}
        }
        *self.writes.lock() += usize::from(head.method != Method::GET);
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: HashMap<_, _> = query.into_owned().collect();
        let number = |name: &str| query.get(name).and_then(|value| value.parse::<u64>().ok());
        let segments =
            Vec::from_iter(path.split('/').skip(if path.starts_with("/apis") { 4 } else { 3 }));
        let (resource, key) = match segments[..] {
            ["namespaces", namespace, resource, name] => {
                (resource, Some(format!("{namespace}/{name}")))
            }
            ["namespaces", namespace, _] if path.contains(RESOURCE_GROUP) => {
                member.lock().samplings.entry(namespace.into()).or_default().push(Instant::now());
                (POD_METRICS, None)
            }
            ["namespaces", _, resource] => (resource, None),
            [resource, name] => (resource, Some(format!("/{name}"))),
            [resource] => (resource, None),
            _ => return failure(StatusCode::NOT_FOUND, "this path is not simulated"),
        };
        let labels = match query.get("labelSelector") {
            Some(selector) if selector.contains(label::MANAGED) => Labels::Managed,
            Some(_) => Labels::Unmanaged,
            None => Labels::Any,
        };
        let prefix = if let ["namespaces", namespace, _] = segments[..] {
            format!("{namespace}/")
        } else {
            String::new()
        };
        let selection = Selection { resource: resource.into(), prefix, labels };
        member.lock().reads +=
            usize::from(head.method == Method::GET && !query.contains_key("watch"));
        match (head.method, key) {
            (Method::GET, Some(key)) => member.lock().get(resource, &key),
            (Method::GET, None) if query.contains_key("watch") => {
                let lifetime = Duration::from_secs(number("timeoutSeconds").unwrap_or(3600));
                let after = number("resourceVersion").unwrap_or_default();
                member.lock().watch(selection, after, lifetime)
            }
            (Method::GET, None) => {
                member.lock().list(&selection, query.get("continue"), number("limit"))
            }
            (Method::PATCH, Some(key)) => {
                let body = body.collect().await.ok();
                match body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) {
                    Some(manifest) => member.lock().apply(resource, &key, manifest),
                    None => failure(StatusCode::BAD_REQUEST, "the body is not JSON"),
                }
            }
            _ => failure(StatusCode::METHOD_NOT_ALLOWED, "this method is not simulated"),
        }
    }
}

impl Member {
    pub fn put(&mut self, resource: &str, mut object: Value) {
        self.version += 1;
        let metadata = &mut object["metadata"];
        let [namespace, name] =
            ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
        let key = format!("{namespace}/{name}");
        metadata["uid"] = format!("00000000-0000-4000-8000-{:012x}", fnv1a(&key)).into();
        metadata["resourceVersion"] = self.version.to_string().into();
        let is_managed = metadata["labels"][label::MANAGED] == "true";
        let stored = Stored { json: object.to_string(), version: self.version, is_managed };
        self.watchers.retain(|(selection, events)| {
            let is_wanted = selection.resource == resource && selection.covers(&key, &stored);
            !events.is_closed() && (!is_wanted || events.send(stored.event()).is_ok())
        });
        self.objects.entry(resource.into()).or_default().insert(key, stored);
    }

    pub fn has(&self, resource: &str, namespace: &str, name: &str) -> bool {
        self.find(resource, &format!("{namespace}/{name}")).is_some()
    }

    fn find(&self, resource: &str, key: &str) -> Option<&Stored> {
        self.objects.get(resource)?.get(key)
    }

    fn get(&self, resource: &str, key: &str) -> Response<Body> {
        if let Some(stored) = self.find(resource, key) {
            return reply(StatusCode::OK, stored.json.clone());
        }
        let details = json!({"name": key.rsplit('/').next()});
        let absent =
            json!({"kind": "Status", "status": "Failure", "code": 404, "details": details});
        reply(StatusCode::NOT_FOUND, absent.to_string())
    }

    fn selected<'a>(
        &'a self,
        selection: &'a Selection,
        from: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Stored)> + use<'a> {
        let all = self.objects.get(&selection.resource).map(|all| all.range(from.to_owned()..));
        all.into_iter().flatten().filter(|(key, stored)| selection.covers(key, stored))
    }

    fn list(
        &self,
        selection: &Selection,
        from: Option<&String>,
        limit: Option<u64>,
    ) -> Response<Body> {
        let mut rest = self.selected(selection, from.map_or("", String::as_str));
        let page = rest.by_ref().take(limit.map_or(usize::MAX, |limit| limit as usize));
        let items = Vec::from_iter(page.map(|(_, stored)| stored.json.as_str())).join(",");
        let metadata = json!({"resourceVersion": self.version.to_string(), "continue": rest.next().map(|entry| entry.0)});
        reply(StatusCode::OK, format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#))
    }

    fn watch(&mut self, selection: Selection, after: u64, lifetime: Duration) -> Response<Body> {
        let selected = self.selected(&selection, "").map(|(_, stored)| stored);
        let mut missed = Vec::from_iter(selected.filter(|stored| stored.version > after));
        missed.sort_by_key(|stored| stored.version);
        let missed = stream::iter(Vec::from_iter(missed.into_iter().map(Stored::event)));
        let (sender, mut later) = mpsc::unbounded_channel();
        self.watchers.push((selection, sender));
        let events = missed.chain(stream::poll_fn(move |cx| later.poll_recv(cx)));
        let frames = events.map(|event| Ok::<_, io::Error>(Frame::data(event)));
        Response::new(StreamBody::new(frames.take_until(sleep(lifetime))).boxed_unsync())
    }

    fn apply(&mut self, resource: &str, key: &str, manifest: Value) -> Response<Body> {
        let version = self.find(resource, key).map(|stored| stored.version.to_string());
        let current = version.unwrap_or(ONLY_IF_ABSENT.into());
        if manifest["metadata"]["resourceVersion"].as_str().is_some_and(|seen| seen != current) {
            return failure(StatusCode::CONFLICT, "the object has another version");
        }
        self.put(resource, objects::applied(manifest));
        self.get(resource, key)
    }
}

impl Selection {
    fn covers(&self, key: &str, stored: &Stored) -> bool {
        key.starts_with(&self.prefix)
            && (self.labels == Labels::Any || stored.is_managed == (self.labels == Labels::Managed))
    }
}

impl Stored {
    fn event(&self) -> Bytes {
        format!("{{\"type\":\"MODIFIED\",\"object\":{}}}\n", self.json).into()
    }
}
