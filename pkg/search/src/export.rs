//! Copying what a registry selects into OpenSearch.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_api::{Cluster, ResourceRegistry};
use flotilla_control::{Change, Resource, Watch};
use flotilla_link::{Link, Route, certificates, full, one_line, relay};
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Clients, cache, entry::Entry, members::Member};

const BATCH: usize = 500;
/// While OpenSearch is down, each deleted object adds a write. Beyond this many, deletions are dropped.
const MAX_BACKLOG: usize = 1_000_000;
const RETRY_DELAY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
    pub ca_bundle: Option<Vec<u8>>,
}

/// A document's index and ID.
type Address = (String, String);
/// An object with its cluster, or `None` for a deletion.
type Write = Option<(Arc<str>, Arc<Entry>)>;

#[derive(Default)]
struct Backlog {
    /// Only the last write to each document.
    writes: Mutex<BTreeMap<Address, Write>>,
    added: Notify,
    /// How the last batch went.
    outcome: Mutex<Option<Result<(), String>>>,
}

/// Exports until dropped.
pub struct Exporter {
    clients: Clients,
    backlog: Arc<Backlog>,
    links: Arc<Mutex<Vec<Link>>>,
    credentials: Option<Credentials>,
    /// By cluster, resource and namespace.
    watches: HashMap<(String, Resource, String), Watch<Entry>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Exporter {
    pub fn start(clients: Clients) -> Self {
        let (backlog, links) = (Arc::<Backlog>::default(), Arc::<Mutex<_>>::default());
        let writer = Writer { links: links.clone(), indexes: BTreeSet::new() };
        let _task = AbortOnDropHandle::new(tokio::spawn(writer.run(backlog.clone())));
        Self { clients, backlog, links, credentials: None, watches: HashMap::new(), _task }
    }

    /// The backlog is kept, since the old password may be what held it up.
    pub fn sign_in(
        &mut self,
        addresses: &[String],
        credentials: Credentials,
    ) -> Result<(), String> {
        let link = |address: &String| {
            let mut config =
                kube::Config::new(address.parse().map_err(|_| format!("{address} is no URL"))?);
            config.auth_info.username.clone_from(&credentials.username);
            config.auth_info.password = credentials.password.clone().map(Into::into);
            config.root_cert = credentials.ca_bundle.as_deref().and_then(certificates);
            Link::new(&Route::new(config)).map_err(|error| error.to_string())
        };
        if self.credentials.as_ref() != Some(&credentials) {
            *self.links.lock() = addresses.iter().map(link).collect::<Result<_, _>>()?;
            self.credentials = Some(credentials);
        }
        Ok(())
    }

    /// `None` before the first write.
    pub fn outcome(&self) -> Option<Result<(), String>> {
        self.backlog.outcome.lock().clone()
    }

    /// Watches what the registry selects now, and deletes the documents of what it no longer does.
    pub fn follow(&mut self, registry: &ResourceRegistry, clusters: &[Arc<Cluster>]) {
        let mut old = std::mem::take(&mut self.watches);
        for member in clusters.iter().map(|cluster| Member::of(cluster)) {
            for (resource, namespace) in member.selected(registry) {
                let key = (member.name().to_owned(), resource.clone(), namespace.to_owned());
                if !self.watches.contains_key(&key) {
                    let watch =
                        old.remove(&key).or_else(|| self.watch(member.name(), resource, namespace));
                    self.watches.extend(watch.map(|watch| (key, watch)));
                }
            }
        }
        for ((cluster, resource, _), watch) in old {
            let remaining = Vec::from_iter(
                self.watches.iter().filter(|(key, _)| key.0 == cluster && key.1 == resource),
            );
            watch.store.for_each("", |key, entry| {
                if remaining
                    .iter()
                    .all(|((.., namespace), _)| !["", &key.namespace].contains(&namespace.as_str()))
                {
                    self.backlog.add(entry, None);
                }
            });
        }
    }

    fn watch(&self, cluster: &str, resource: &Resource, namespace: &str) -> Option<Watch<Entry>> {
        let store = cache::store(&self.clients, cluster, resource, namespace).ok()?;
        let (backlog, cluster) = (self.backlog.clone(), Arc::<str>::from(cluster));
        store.on_change(move |Change { old, new, .. }| {
            // An object that was made again has another UID. Otherwise the second write replaces the first.
            old.iter().for_each(|old| backlog.add(old, None));
            new.iter().for_each(|new| backlog.add(new, Some((cluster.clone(), new.clone()))));
        });
        Some(Watch::start(store))
    }
}

impl Backlog {
    fn add(&self, entry: &Entry, write: Write) {
        let object = entry.object("");
        let [kind, uid] = [&object["kind"], &object["metadata"]["uid"]]
            .map(|own| own.as_str().unwrap_or_default());
        let address = (format!("kubernetes-{}", kind.to_lowercase()), uid.into());
        let mut writes = self.writes.lock();
        if write.is_none() && writes.len() >= MAX_BACKLOG {
            writes.remove(&address);
        } else {
            writes.insert(address, write);
        }
        self.added.notify_one();
    }
}

struct Writer {
    links: Arc<Mutex<Vec<Link>>>,
    /// Those that are known to exist.
    indexes: BTreeSet<String>,
}

impl Writer {
    async fn run(mut self, backlog: Arc<Backlog>) -> Infallible {
        loop {
            let batch = Vec::from_iter(
                std::iter::from_fn(|| backlog.writes.lock().pop_first()).take(BATCH),
            );
            if batch.is_empty() {
                backlog.added.notified().await;
                continue;
            }
            let written = self.write(&batch).await;
            *backlog.outcome.lock() =
                Some(written.clone().and_then(|refusal| refusal.map_or(Ok(()), Err)));
            if written.is_err() {
                for (address, write) in batch {
                    backlog.writes.lock().entry(address).or_insert(write);
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// An error calls for another try. A document that is refused for good gives `Ok`, with the reason.
    async fn write(&mut self, batch: &[(Address, Write)]) -> Result<Option<String>, String> {
        let mut lines = String::new();
        for ((index, id), write) in batch {
            self.ensure_index(index).await?;
            let action = if write.is_some() { "index" } else { "delete" };
            lines += &format!("{}\n", json!({action: {"_index": index, "_id": id}}));
            lines.extend(
                write
                    .iter()
                    .map(|(cluster, entry)| format!("{}\n", document(entry.object(cluster)))),
            );
        }
        let reply = self.send(Method::POST, "/_bulk", lines).await?;
        let results = reply["items"].as_array().ok_or_else(|| reason(&reply))?;
        let results = results.iter().filter_map(|item| item.as_object()?.values().next());
        let failed = Vec::from_iter(results.filter(|result| !result["error"].is_null()));
        match failed.iter().find(|result| result["status"] != 400) {
            Some(passing) => Err(reason(passing)),
            None => Ok(failed.first().map(|result| reason(result))),
        }
    }

    /// Mapped by itself, a label `app` would clash with `app.kubernetes.io/name`.
    async fn ensure_index(&mut self, index: &str) -> Result<(), String> {
        if !self.indexes.contains(index) {
            let opaque = json!({"type": "object", "enabled": false});
            let mappings = json!({"mappings": {"properties": {"metadata": {"properties": {"labels": opaque, "annotations": opaque}}}}});
            let path = format!(
                "/{}",
                flotilla_control::path_segment(index).map_err(|error| error.to_string())?
            );
            let reply = self.send(Method::PUT, &path, mappings.to_string()).await?;
            if reply["acknowledged"] != true
                && reply["error"]["type"] != "resource_already_exists_exception"
            {
                return Err(reason(&reply));
            }
            self.indexes.insert(index.into());
        }
        Ok(())
    }

    /// The reply of the first address that gives one.
    async fn send(&self, method: Method, path: &str, body: String) -> Result<Value, String> {
        let (links, mut problem) = (self.links.lock().clone(), String::new());
        for link in &links {
            let exchange = async {
                let request = Request::builder()
                    .method(&method)
                    .uri(path)
                    .header(CONTENT_TYPE, "application/json");
                let request =
                    request.body(full(body.clone())).map_err(|error| error.to_string())?;
                let reply = link.send(request).await.map_err(|error| error.without_advice())?;
                let status = reply.status();
                let json = relay::read_json_up_to(reply.into_body(), 16 << 20).await;
                json.filter(|_| status != StatusCode::UNAUTHORIZED && !status.is_server_error())
                    .ok_or(format!("it answered {status}"))
            };
            match timeout(TIMEOUT, exchange).await.unwrap_or(Err("it did not answer".into())) {
                Ok(reply) => return Ok(reply),
                Err(why) => problem = why,
            }
        }
        Err(problem)
    }
}

fn reason(reply: &Value) -> String {
    one_line(reply["error"]["reason"].as_str().unwrap_or("its reply is not that of OpenSearch"))
}

/// `spec` and `status` are JSON text, since their fields would be too many for an index.
fn document(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        let kept = [
            "name",
            "namespace",
            "labels",
            "annotations",
            "creationTimestamp",
            "deletionTimestamp",
        ];
        metadata.retain(|field, _| kept.contains(&field.as_str()));
    }
    let [spec, status] = ["spec", "status"].map(|part| object[part].to_string());
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"], "spec": spec, "status": status})
}
