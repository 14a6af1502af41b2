//! The list-and-watch loop that every kind of store uses.

mod position;
mod standby;

use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use self::position::{Backlog, Position};
use crate::{Api, Backoff, Error, Fence, Key, Query, Result, api::Page, cache::Version};

const RETRY: Backoff =
    Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(10) };
const FIRST_LIST_WAIT: Duration = Duration::from_secs(10);
/// A watch that outlives its end by this much is on a dead connection.
const OVERDUE: Duration = Duration::from_secs(10);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A resumed watch that is silent for this long has sent all that was missed.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(1);

/// What a [`Reflector`] fills.
pub trait Sink: Sync {
    fn begin_list(&self) -> Box<dyn PendingList + '_>;
    /// `None` is a deletion.
    fn watched(&self, id: &Identity, object: Option<&RawValue>);
    fn count(&self) -> usize;
    /// Notifies the listeners of every object, as a first list would.
    fn replay(&self);
}

/// The items of a list so far. They count only once it is complete.
pub trait PendingList: Send {
    fn add(&mut self, id: &Identity, object: &RawValue);
    /// Calls `synced` once the list is stored, and before any listener is notified.
    fn end(self: Box<Self>, version: Version, synced: &dyn Fn());
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Header {
    metadata: Identity,
}

/// Just enough of an object to tell which one it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    resource_version: String,
}

impl Identity {
    pub fn of(object: &str) -> Result<Self> {
        Ok(serde_json::from_str::<Header>(object)?.metadata)
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn version(&self) -> Version {
        self.resource_version.parse().ok()
    }
}

pub struct Reflector {
    pub api: Api,
    query: Query,
    /// `None` until the first list has ended. Once one has succeeded, it stays `Ok`.
    first_list: watch::Sender<Option<Result<()>>>,
    /// Whether the objects may be older than what the last leader acted on.
    is_on_standby: AtomicBool,
    /// Whether the latest try got as far as a watch.
    has_watched: AtomicBool,
    /// Why a watch that ended could not be started again.
    failure: Mutex<Option<Box<Error>>>,
}

impl Reflector {
    pub fn new(api: Api, query: Query) -> Self {
        Self {
            is_on_standby: api.client.fence.as_ref().is_some_and(Fence::is_on_standby).into(),
            api,
            query,
            first_list: watch::Sender::new(None),
            has_watched: false.into(),
            failure: Mutex::default(),
        }
    }

    pub fn check_watch(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), |error| Err(*error))
    }

    pub fn is_synced(&self) -> bool {
        matches!(*self.first_list.borrow(), Some(Ok(())))
    }

    pub fn mark_synced(&self) {
        self.first_list.send_replace((!self.is_on_standby()).then_some(Ok(())));
    }

    pub async fn synced(&self) {
        let _ = self.first_list.subscribe().wait_for(|list| matches!(list, Some(Ok(())))).await;
    }

    pub async fn try_synced(&self) -> Result<()> {
        // The watch may be stopped before it has an answer.
        let ended = timeout(FIRST_LIST_WAIT, self.first_list()).await;
        ended.unwrap_or_else(|_| Err(Error::Unreachable("the first list has not ended".into())))
    }

    pub async fn first_list(&self) -> Result<()> {
        let mut lists = self.first_list.subscribe();
        let ended = lists.wait_for(Option::is_some).await.ok().and_then(|list| list.clone());
        ended.unwrap_or_else(|| Err(Error::Unreachable("the watch was stopped".into())))
    }

    /// Boxed, so that the loop is compiled once and not for each type of object.
    pub fn run<'a>(&'a self, sink: &'a dyn Sink) -> BoxFuture<'a, Infallible> {
        Box::pin(self.retry_for_ever(sink))
    }

    async fn retry_for_ever(&self, sink: &dyn Sink) -> Infallible {
        let (mut failures, mut position) = (0, None);
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch(sink, &mut position).await;
            let is_retry = !self.has_watched.swap(false, Ordering::Relaxed);
            position.take_if(|_| !(error.is_transient() && self.api.client.resumes_watches));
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
            } else if is_retry {
                *self.failure.lock() = Some(Box::new(error));
            }
            sleep(RETRY.delay(failures)).await;
            failures += 1;
        }
    }

    /// Resumes from `position` if the server still has that history, and otherwise lists first.
    async fn list_and_watch(
        &self,
        sink: &dyn Sink,
        position: &mut Option<Position>,
    ) -> Result<Infallible> {
        let mut backlog = None;
        if let Some(known) = position.as_ref().filter(|position| position.is_recent()) {
            backlog = known.backlog_until(self.api.current_version(&self.query).await?);
        }
        let position = match position.take().filter(|_| backlog.is_some()) {
            Some(known) => position.insert(known),
            None => position.insert(Position::new(self.list(sink).await?)),
        };
        if self.is_on_standby() {
            Box::pin(self.stand_by(sink, position, backlog.take())).await?;
        }
        self.follow_for_ever(sink, position, backlog).await
    }

    async fn follow_for_ever(
        &self,
        sink: &dyn Sink,
        position: &mut Position,
        mut backlog: Option<Backlog>,
    ) -> Result<Infallible> {
        loop {
            let started = Instant::now();
            self.follow(sink, position, backlog.take()).await?;
            sleep_until(started + MIN_WATCH_INTERVAL).await;
        }
    }

    async fn list(&self, sink: &dyn Sink) -> Result<String> {
        let mut list = sink.begin_list();
        let mut text = self.api.page(&self.query, "").await?;
        let version = loop {
            let Page { metadata, items } = serde_json::from_str(&text)?;
            // The apiserver makes the next page while this one is decoded.
            let next = metadata.continue_.filter(|token| !token.is_empty()).map(|token| {
                let (api, query) = (self.api.clone(), self.query.clone());
                AbortOnDropHandle::new(tokio::spawn(async move { api.page(&query, &token).await }))
            });
            // Lets that request be sent first.
            tokio::task::yield_now().await;
            for item in items.into_iter().flatten() {
                list.add(&Identity::of(item.get())?, item);
            }
            let Some(next) = next else { break metadata.resource_version.unwrap_or_default() };
            text = match next.await.map_err(|error| Error::Unreachable(error.to_string()))? {
                Err(error) if error.is_expired() => {
                    list = sink.begin_list();
                    self.api.unpaged(&self.query).await?
                }
                text => text?,
            };
        };
        list.end(version.parse().ok(), &|| self.mark_synced());
        Ok(version)
    }

    async fn follow(
        &self,
        sink: &dyn Sink,
        position: &mut Position,
        backlog: Option<Backlog>,
    ) -> Result<()> {
        let lifetime = self.api.client.watch_lifetime.mul_f64(1.0 + fastrand::f64());
        let deadline = Instant::now() + lifetime + OVERDUE;
        let (lines, instance) = self.api.watch(&self.query, &position.version, lifetime).await?;
        position.check_instance(instance)?;
        self.has_watched.store(true, Ordering::Relaxed);
        self.failure.lock().take();
        let mut lines = pin!(lines.peekable());
        if let Some(mut backlog) = backlog {
            while !backlog.is_complete()
                && let Ok(Some(Ok(line))) =
                    timeout(BACKLOG_TIMEOUT, lines.as_mut().next_if(Result::is_ok)).await
            {
                backlog.push(parse(&line)?.1, line);
            }
            backlog.into_lines().try_for_each(|line| deliver(sink, position, &line))?;
        }
        let overdue = |_| Error::Unreachable("the watch went silent".into());
        while let Some(line) = timeout_at(deadline, lines.next()).await.map_err(overdue)? {
            deliver(sink, position, &line?)?;
        }
        Ok(())
    }
}

fn parse(line: &str) -> Result<(Event<'_>, Identity)> {
    let event: Event = serde_json::from_str(line)?;
    if event.kind == "ERROR" {
        return Err(kube::Error::Api(serde_json::from_str(event.object.get())?).into());
    }
    let identity = Identity::of(event.object.get())?;
    Ok((event, identity))
}

fn deliver(sink: &dyn Sink, position: &mut Position, line: &str) -> Result<()> {
    let (event, identity) = parse(line)?;
    match event.kind {
        "BOOKMARK" => {}
        "DELETED" => sink.watched(&identity, None),
        _ => sink.watched(&identity, Some(event.object)),
    }
    position.advance(identity.resource_version);
    Ok(())
}
