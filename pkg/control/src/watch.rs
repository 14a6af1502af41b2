//! The list-and-watch loop that feeds a [`Store`].

use std::{collections::BTreeMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, warn};

use crate::{Backoff, Error, Key, Result, Store, Undecodable, cache::Version};

const RETRY: Backoff =
    Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(10) };
/// Each watch asks to be ended after between one and two of these, so that they do not all end together.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);
/// A watch that outlives its end by this much is on a dead connection.
const OVERDUE: Duration = Duration::from_secs(10);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Just enough of an object to tell which one it is.
#[derive(Deserialize)]
struct Header {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

impl Identity {
    fn of(object: &RawValue) -> Result<Self> {
        Ok(serde_json::from_str::<Header>(object.get())?.metadata)
    }

    fn key_and_version(&self) -> (Key, Version) {
        (Key::new(&self.namespace, &self.name), self.resource_version.parse().ok())
    }
}

/// A store that is kept current in the background until this is dropped.
pub struct Watch<T> {
    pub store: Arc<Store<T>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl<T: Send + Sync + 'static> Watch<T> {
    pub fn start(store: Store<T>) -> Self {
        Self::start_then(store, || ())
    }

    /// Calls `when_synced` once the first list has succeeded.
    pub fn start_then(store: Store<T>, when_synced: impl FnOnce() + Send + 'static) -> Self {
        let store = Arc::new(store);
        let running = store.clone();
        let task = async move {
            let announce = async {
                running.synced().await;
                when_synced();
            };
            tokio::join!(running.run(), announce).0
        };
        Self { store, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }
}

impl<T> Store<T> {
    /// Keeps the store current until dropped.
    pub async fn run(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch().await;
            if started.elapsed() > RETRY.limit {
                failures = 0;
            }
            let resource = &self.api.resource().plural;
            // One failure is routine: a version expired, or the server restarted.
            if failures == 3 {
                warn!(resource, %error, "cannot watch; retrying");
            } else {
                debug!(resource, %error, "watch ended");
            }
            if !self.is_synced() {
                self.first_list.send_replace(Some(Err(error)));
            }
            sleep(RETRY.delay(failures)).await;
            failures += 1;
        }
    }

    /// Any error leads to a new list: the server may have been restored to an older state, and a
    /// watch from a version that it has not reached would stay silent.
    async fn list_and_watch(&self) -> Result<Infallible> {
        let mut version = self.list().await?;
        loop {
            let started = Instant::now();
            self.follow(&mut version).await?;
            sleep_until(started + MIN_WATCH_INTERVAL).await;
        }
    }

    async fn list(&self) -> Result<String> {
        self.cache.write().begin_list();
        let (mut items, mut next) = (BTreeMap::new(), String::new());
        let version = loop {
            let page = self.api.page(&self.query, &next).await?;
            for item in page.items.iter().flatten() {
                let (key, version) = Identity::of(item)?.key_and_version();
                let object = self.read_if_new(&key, version, item);
                items.insert(key, (version, object));
            }
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                break page.metadata.resource_version.unwrap_or_default();
            }
        };
        self.skipped.write().retain(|key, _| items.contains_key(key));
        let changes = self.cache.write().listed(version.parse().ok(), items);
        self.first_list.send_replace(Some(Ok(())));
        self.announce(changes);
        Ok(version)
    }

    async fn follow(&self, after: &mut String) -> Result<()> {
        let lifetime = WATCH_LIFETIME.mul_f64(1.0 + fastrand::f64());
        let deadline = Instant::now() + lifetime + OVERDUE;
        let mut lines = pin!(self.api.watch(&self.query, after, lifetime).await?.lines());
        let overdue = |_| Error::Unreachable("the watch went silent".into());
        while let Some(line) = timeout_at(deadline, lines.next()).await.map_err(overdue)? {
            let line = line.map_err(|error| Error::Unreachable(flotilla_link::describe(&error)))?;
            let event: Event = serde_json::from_str(&line)?;
            if event.kind == "ERROR" {
                return Err(kube::Error::Api(serde_json::from_str(event.object.get())?).into());
            }
            let identity = Identity::of(event.object)?;
            let (key, version) = identity.key_and_version();
            *after = identity.resource_version;
            let change = match event.kind {
                "BOOKMARK" => None,
                "DELETED" => {
                    self.skipped.write().remove(&key);
                    self.cache.write().watched(key, version, None)
                }
                _ => (self.read_if_new(&key, version, event.object))
                    .and_then(|object| self.cache.write().watched(key, version, Some(object))),
            };
            self.announce(change);
        }
        Ok(())
    }

    /// Skips the echo of our own write, and an object that cannot be decoded.
    fn read_if_new(&self, key: &Key, version: Version, raw: &RawValue) -> Option<Arc<T>> {
        let forgive = || self.skipped.write().remove(key);
        if self.cache.read().has_version(key, version) {
            forgive();
            return None;
        }
        let value = serde_json::from_str(raw.get()).map_err(Error::from);
        let error = match value.and_then(|value| self.decode(value)) {
            Ok(object) => {
                forgive();
                return Some(object);
            }
            Err(error) => error,
        };
        let (Identity { namespace, name, uid, .. }, resource) =
            (Identity::of(raw).ok()?, self.api.resource().clone());
        warn!(kind = resource.kind, namespace, name, %error, "skipping an object");
        let namespace = Some(namespace).filter(|it| !it.is_empty());
        let metadata =
            ObjectMeta { namespace, name: Some(name), uid: Some(uid), ..ObjectMeta::default() };
        self.skipped.write().insert(key.clone(), Undecodable { resource, metadata, error });
        None
    }
}
