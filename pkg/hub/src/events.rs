//! Recording events. A warning is always recorded; word of a success only while the hub is not busy.

use std::{convert::Infallible, time::Instant};

use flotilla_api::{Cluster, MetaExt, Work, names};
use flotilla_control::Client;
use flotilla_planner::{Binding, Template};
use flotilla_policy::Policy;
use k8s_openapi::{
    api::core::v1::Event,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::{debug, warn};

/// An idle hub saves up its allowance of successes for this long.
const SAVED_SECONDS: f64 = 30.0;
const MOST_UNWRITTEN: usize = 10_000;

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

impl Subject for Policy {
    fn identity(&self) -> (&str, &str, &ObjectMeta) {
        let kind =
            if self.is_namespaced() { "PropagationPolicy" } else { "ClusterPropagationPolicy" };
        ("policy.karmada.io/v1alpha1", kind, &self.metadata)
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

pub struct Recorder {
    allowance: Mutex<Allowance>,
    sender: mpsc::Sender<Value>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<Value>>,
}

struct Allowance {
    per_second: f64,
    saved: f64,
    counted_at: Instant,
}

impl Allowance {
    fn new(per_second: u32, now: Instant) -> Self {
        let per_second = f64::from(per_second);
        Self { per_second, saved: per_second * SAVED_SECONDS, counted_at: now }
    }

    fn spend(&mut self, now: Instant) -> bool {
        let earned = now.duration_since(self.counted_at).as_secs_f64() * self.per_second;
        (self.saved, self.counted_at) =
            ((self.saved + earned).min(self.per_second * SAVED_SECONDS), now);
        let has_one = self.saved >= 1.0;
        self.saved -= f64::from(has_one);
        has_one
    }
}

impl Recorder {
    pub fn new(successes_per_second: u32) -> Self {
        let (sender, receiver) = mpsc::channel(MOST_UNWRITTEN);
        let allowance = Allowance::new(successes_per_second, Instant::now()).into();
        Self { allowance, sender, receiver: receiver.into() }
    }

    pub fn warn(&self, subject: &dyn Subject, reason: &str, message: &str) {
        self.record(subject, "Warning", reason, message);
    }

    pub fn note(&self, subject: &dyn Subject, reason: &str, message: impl FnOnce() -> String) {
        if self.allowance.lock().spend(Instant::now()) {
            self.record(subject, "Normal", reason, &message());
        }
    }

    /// An event's name comes from its content, so a repeat adds nothing.
    fn record(&self, subject: &dyn Subject, type_: &str, reason: &str, message: &str) {
        let ((api_version, kind, object), now) = (subject.identity(), Time(Timestamp::now()));
        let event = json!({
            "metadata": {
                "namespace": object.namespace.as_deref().unwrap_or("default"),
                "name": format!("{}.{:x}", object.uid(), names::fnv1a(&[reason, message].concat())),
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
        });
        if self.sender.try_send(event).is_err() {
            debug!(reason, "too many events are waiting to be recorded");
        }
    }

    pub async fn run(&self, hub: &Client) -> Infallible {
        let mut receiver = self.receiver.lock().await;
        while let Some(event) = receiver.recv().await {
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str);
            let (reason, message) = (text("/reason"), text("/message").unwrap_or_default());
            match hub.of::<Event>().create(&event).await {
                Ok(_) if event["type"] == "Warning" => warn!(
                    kind = text("/involvedObject/kind"),
                    namespace = text("/involvedObject/namespace"),
                    name = text("/involvedObject/name"),
                    reason,
                    "{message}"
                ),
                Ok(_) => {}
                Err(error) => debug!(%error, reason, "event not recorded"),
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn successes_spend_what_was_saved_and_then_keep_to_the_rate() {
        let start = Instant::now();
        let mut allowance = Allowance::new(2, start);
        let mut spent_at = |seconds| {
            (0..1000).filter(|_| allowance.spend(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([0, 1, 6, 3600].map(&mut spent_at), [60, 2, 10, 60]);
        assert!(!Allowance::new(0, start).spend(start + Duration::from_secs(60)));
    }
}
