//! Measuring `propagation_seconds`.

use std::{collections::HashMap, time::Instant};

use flotilla_api::{ObjectId, Work, condition::Condition};
use flotilla_control::{Change, Key};
use flotilla_metrics::METRICS;
use parking_lot::Mutex;

/// Times each change from the hub's watch event until a member has applied it.
#[derive(Default)]
pub struct LatencyTimer {
    heard: Mutex<HashMap<ObjectId, Instant>>,
    sent: Mutex<HashMap<Key, Instant>>,
}

impl LatencyTimer {
    pub fn start(&self, id: &ObjectId) {
        self.heard.lock().entry(id.clone()).or_insert_with(Instant::now);
    }

    /// When the hub first saw the change that this reconcile acts on.
    pub fn take_start(&self, id: &ObjectId) -> Instant {
        self.heard.lock().remove(id).unwrap_or_else(Instant::now)
    }

    /// Each write is a pair of the old Work and the new one.
    pub fn sent<'a>(
        &self,
        writes: impl Iterator<Item = (Option<&'a Work>, &'a Work)>,
        heard: Instant,
    ) {
        for (old, new) in writes {
            if !new.is_suspended() && old.is_none_or(|old| old.spec != new.spec) {
                self.sent.lock().entry(Key::of(&new.metadata)).or_insert(heard);
            }
        }
    }

    pub fn work_changed(&self, change: &Change<Work>) {
        let [was_applied, is_applied] = [&change.old, &change.new].map(|work| {
            work.iter().any(|work| work.applied_condition().is_some_and(Condition::holds))
        });
        if (change.new.is_none() || (is_applied && !was_applied))
            && let Some(heard) = self.sent.lock().remove(&change.key).filter(|_| is_applied)
        {
            METRICS.propagation.observe(heard.elapsed().as_secs_f64());
        }
    }
}
