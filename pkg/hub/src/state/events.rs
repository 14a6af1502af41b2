//! Recording Events. Warnings are always recorded, and so are confirmations of a user's edit. Other
//! Normal events are rate-limited: a busy hub records only the latest, and none in a burst.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::Duration,
};

use flotilla_api::{
    Cluster, CronFederatedHPA, FederatedHPA, FederatedResourceQuota, MetaExt, RawObject, Work,
    names,
};
use flotilla_control::{Client, Error, Shared, Undecodable};
use flotilla_planner::{Binding, Template};
use flotilla_policy::Policy;
use flotilla_rollout::Rollout;
use k8s_openapi::{
    api::core::v1::Event,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, warn};

use crate::{Config, Manager};

/// An idle hub accumulates its allowance of Normal events for this long.
const SAVED: Duration = Duration::from_secs(10);
/// Enough for all the steps of the last few workloads.
const MAX_SUCCESSES_WAITING: usize = 100;
/// So many successes within the window, with the backlog never empty, are a burst.
const BURST: usize = 500;
const BURST_WINDOW: Duration = Duration::from_secs(10);
/// A burst is over after this long without a success.
const LULL: Duration = Duration::from_secs(1);
/// Lets a delivery finish before its Event adds load to the apiserver.
const HEAD_START: Duration = Duration::from_millis(150);
const MAX_WARNINGS_WAITING: usize = 10_000;
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// An Event is dropped after this many failed writes, so that it does not block the rest.
const MAX_TRIES: usize = 30;

/// An object that an event can be about.
pub trait Subject {
    /// Its apiVersion, kind and metadata.
    fn identity(&self) -> (&str, &str, &ObjectMeta);
}

impl Subject for Template {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        (&self.api_version, &self.kind, &self.metadata)
    }
}

impl Subject for Binding {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        let kind = if self.is_namespaced() { "ResourceBinding" } else { "ClusterResourceBinding" };
        ("work.karmada.io/v1alpha2", kind, &self.metadata)
    }
}

impl Subject for FederatedResourceQuota {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("policy.karmada.io/v1alpha1", "FederatedResourceQuota", &self.metadata)
    }
}

impl Subject for FederatedHPA {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("autoscaling.karmada.io/v1alpha1", "FederatedHPA", &self.metadata)
    }
}

impl Subject for CronFederatedHPA {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("autoscaling.karmada.io/v1alpha1", "CronFederatedHPA", &self.metadata)
    }
}

impl Subject for flotilla_api::MultiClusterService {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("networking.karmada.io/v1alpha1", "MultiClusterService", &self.metadata)
    }
}

impl Subject for Policy {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        let kind =
            if self.is_namespaced() { "PropagationPolicy" } else { "ClusterPropagationPolicy" };
        ("policy.karmada.io/v1alpha1", kind, &self.metadata)
    }
}

impl Subject for Rollout {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("flotilla.io/v1alpha1", self.kind(), &self.metadata)
    }
}

impl Subject for Work {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("work.karmada.io/v1alpha1", "Work", &self.metadata)
    }
}

impl Subject for Cluster {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        ("cluster.karmada.io/v1alpha1", "Cluster", &self.metadata)
    }
}

impl Subject for Undecodable {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        (&self.resource.api_version, &self.resource.kind, &self.metadata)
    }
}

/// Writes Events in the background.
pub struct Recorder {
    warnings: Backlog,
    /// The names of recent warnings, so that a repeat is not logged again.
    logged: Mutex<HashSet<String>>,
    /// An edit causes only a few Events for each affected object, so these need no limit.
    edits: Backlog,
    successes: Backlog,
    /// The rate limit, as the time for each success. `None` if successes are not recorded.
    interval: Option<Duration>,
    burst: Mutex<BurstDetector>,
}

/// Tells a burst of successes from a busy moment.
#[derive(Default)]
struct BurstDetector {
    in_a_row: usize,
    first: Option<Instant>,
    last: Option<Instant>,
}

impl BurstDetector {
    /// Counts one more success, and returns whether it is part of a burst.
    fn count(&mut self, has_backlog: bool, now: Instant) -> bool {
        let is_after_lull = self.last.replace(now).is_none_or(|last| now - last >= LULL);
        let is_slow = self.first.is_none_or(|first| now - first > BURST_WINDOW);
        let has_ended = if self.in_a_row > BURST { is_after_lull } else { !has_backlog || is_slow };
        if has_ended {
            self.first = Some(now);
        }
        self.in_a_row = if has_ended { 1 } else { self.in_a_row.saturating_add(1) };
        self.in_a_row > BURST
    }
}

/// Events to write. When it is full, the oldest is dropped.
struct Backlog {
    events: Mutex<VecDeque<RawObject>>,
    limit: usize,
    added: Notify,
}

impl Backlog {
    fn new(limit: usize) -> Self {
        Self { events: Mutex::default(), limit, added: Notify::new() }
    }

    fn push(&self, event: Value) {
        let mut events = self.events.lock();
        if events.len() == self.limit {
            events.pop_front();
        }
        events.push_back(RawObject::from(&event));
        self.added.notify_one();
    }

    async fn next(&self) -> Value {
        loop {
            if let Some(event) = self.events.lock().pop_front() {
                return event.to_value();
            }
            self.added.notified().await;
        }
    }

    async fn write_all(&self, hub: &Client) -> Infallible {
        loop {
            let event = self.next().await;
            for _ in 0..MAX_TRIES {
                if write(hub, &event).await {
                    break;
                }
                sleep(RETRY_PERIOD).await;
            }
        }
    }
}

impl Shared<Config> for Recorder {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let recorder = Arc::new(Self::new(manager.config.settings.success_events_per_second));
        let (running, hub) = (recorder.clone(), manager.client.clone());
        manager.spawn(async move { running.run(&hub).await });
        recorder
    }
}

impl Recorder {
    fn new(successes_per_second: u32) -> Self {
        Self {
            warnings: Backlog::new(MAX_WARNINGS_WAITING),
            logged: Mutex::default(),
            edits: Backlog::new(usize::MAX),
            successes: Backlog::new(MAX_SUCCESSES_WAITING),
            interval: Duration::from_secs(1).checked_div(successes_per_second),
            burst: Mutex::default(),
        }
    }

    /// Logs at once, so that a warning shows even while the apiserver is down.
    pub fn warn(&self, subject: &dyn Subject, reason: &str, message: &str) {
        let (_, kind, object) = subject.identity();
        let event = event(subject, "Warning", reason, message);
        let mut logged = self.logged.lock();
        if logged.len() == MAX_WARNINGS_WAITING {
            logged.clear();
        }
        if logged.insert(event["metadata"]["name"].to_string()) {
            warn!(kind, namespace = object.namespace, name = object.name, reason, "{message}");
        }
        self.warnings.push(event);
    }

    /// Tells that a user's edit has taken effect on an object that was already placed.
    pub fn confirm(&self, subject: &dyn Subject, reason: &str, message: &str) {
        if self.interval.is_some() {
            self.edits.push(event(subject, "Normal", reason, message));
        }
    }

    pub fn note(&self, subject: &dyn Subject, reason: &str, message: impl FnOnce() -> String) {
        let has_backlog = !self.successes.events.lock().is_empty();
        if self.burst.lock().count(has_backlog, Instant::now()) {
            self.successes.events.lock().clear();
        } else if self.interval.is_some() {
            self.successes.push(event(subject, "Normal", reason, &message()));
        }
    }

    async fn run(&self, hub: &Client) -> Infallible {
        let successes = async {
            let Some(interval) = self.interval else { return pending().await };
            let mut spent_until = Instant::now();
            loop {
                let was_idle = self.successes.events.lock().is_empty();
                let event = self.successes.next().await;
                if was_idle {
                    sleep(HEAD_START).await;
                }
                write(hub, &event).await;
                spent_until = spent_until.max(Instant::now()) + interval;
                if let Some(next_allowed) = spent_until.checked_sub(SAVED) {
                    sleep_until(next_allowed).await;
                }
            }
        };
        tokio::select! {
            never = self.warnings.write_all(hub) => never,
            never = self.edits.write_all(hub) => never,
            never = successes => never,
        }
    }
}

/// The name is a hash of the content and the subject's generation. So a repeat adds no Event, while
/// a return to an earlier state does.
fn event(subject: &dyn Subject, type_: &str, reason: &str, message: &str) -> Value {
    let ((api_version, kind, object), now) = (subject.identity(), Time(Timestamp::now()));
    let generation = object.generation.unwrap_or_default().to_string();
    json!({
        "metadata": {
            "namespace": object.namespace.as_deref().unwrap_or("default"),
            "name": format!("{}.{:x}", object.uid(), names::fnv1a(&[reason, message, &generation].concat())),
        },
        "involvedObject": {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": object.namespace,
            "name": object.name,
            "uid": object.uid,
        },
        "type": type_,
        "reason": reason,
        "message": message,
        "source": {"component": "flotilla"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    })
}

/// Returns false if a later try may succeed.
async fn write(hub: &Client, event: &Value) -> bool {
    let Err(error) = hub.of::<Event>().create(event).await else { return true };
    debug!(%error, reason = event["reason"].as_str(), "event not recorded");
    !should_retry(&error)
}

/// A refusal is final. That includes AlreadyExists, which means that the Event is recorded.
fn should_retry(error: &Error) -> bool {
    error.code().is_none_or(|code| code >= 500 || code == 429)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_retried_unless_the_apiserver_refused_it_or_has_the_event() {
        let answer = |code| Error::Api(serde_json::from_value(json!({"code": code})).unwrap());
        let codes = [400, 403, 404, 409, 422, 429, 500, 503];
        let retried = Vec::from_iter(codes.into_iter().filter(|code| should_retry(&answer(*code))));
        assert_eq!(retried, [429, 500, 503]);
        assert!(should_retry(&Error::Unreachable("timed out".into())));
    }

    #[test]
    fn a_full_backlog_keeps_the_latest() {
        let backlog = Backlog::new(2);
        (0..5).for_each(|number| backlog.push(number.into()));
        assert_eq!(Vec::from_iter(backlog.events.lock().iter().map(RawObject::to_value)), [3, 4]);
    }

    #[test]
    fn a_burst_begins_with_a_lasting_backlog_and_ends_with_a_lull() {
        let (mut burst, now) = (BurstDetector::default(), Instant::now());
        assert!((0..BURST * 2).all(|_| !burst.count(false, now)));
        assert!((1..BURST).all(|_| !burst.count(true, now)));
        assert!(burst.count(true, now) && burst.count(false, now + LULL / 2));
        assert!(!burst.count(false, now + LULL * 2));
    }

    #[test]
    fn a_steady_flow_is_no_burst_however_long_it_lasts() {
        let (mut burst, start) = (BurstDetector::default(), Instant::now());
        let times = (0..5000).map(|step| start + Duration::from_millis(50) * step);
        assert!(times.into_iter().all(|now| !burst.count(true, now)));
    }

    #[test]
    fn confirmation_of_a_users_edit_outlasts_a_burst() {
        let (recorder, work) = (Recorder::new(5), Work::default());
        for _ in 0..BURST * 2 {
            recorder.confirm(&work, "WorkDispatching", "suspended");
            recorder.note(&work, "SyncSucceed", String::new);
        }
        assert!(recorder.successes.events.lock().is_empty());
        assert_eq!(recorder.edits.events.lock().len(), BURST * 2);
    }
}
