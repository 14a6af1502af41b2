//! Delivering before reporting.
//!
//! A status write costs the hub's apiserver as much as a delivery. So during a burst of deliveries,
//! a Work that was applied without error defers its first status. Its object's changes meanwhile
//! become one write.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use flotilla_api::Work;
use flotilla_control::Key;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::{ExecutionSpace, TimedSemaphore, shrink_if_empty};

/// Deferred statuses are written after this long, even if the burst continues.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// This many concurrent deliveries begin a burst, which lasts until there is none.
const BURST_DELIVERIES: usize = 8;

#[derive(Clone, Default)]
pub struct StatusDeferral {
    deliveries: watch::Sender<Deliveries>,
    /// Limits how many members write their deferred statuses at once.
    exit: TimedSemaphore,
    last_early_delivery: Arc<Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct Deliveries {
    count: usize,
    is_burst: bool,
}

/// One delivery, until this is dropped.
pub struct Delivery<'a>(&'a StatusDeferral);

impl StatusDeferral {
    pub fn begin_delivery(&self) -> Delivery<'_> {
        self.count(|count| count + 1);
        Delivery(self)
    }

    fn count(&self, change: fn(usize) -> usize) {
        self.deliveries.send_if_modified(|Deliveries { count, is_burst }| {
            *count = change(*count);
            let least = if *is_burst { 1 } else { BURST_DELIVERIES };
            std::mem::replace(is_burst, *count >= least) != *is_burst
        });
    }

    /// Notes that a Work was assumed, or applied while it was. The writes that follow yield to that.
    pub fn note_early_delivery(&self) {
        *self.last_early_delivery.lock() = Some(Instant::now());
    }

    pub fn last_early_delivery(&self) -> Option<Instant> {
        *self.last_early_delivery.lock()
    }

    pub fn is_on(&self) -> bool {
        self.deliveries.borrow().is_burst
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.0.count(|count| count - 1);
    }
}

/// One member's Works whose status writes are deferred.
#[derive(Default)]
pub struct HeldReports {
    works: Mutex<HashMap<Key, Hold>>,
    added: Notify,
}

#[derive(PartialEq)]
enum Hold {
    Waiting,
    Due,
}

impl HeldReports {
    /// Returns whether the Work's status is deferred.
    pub fn hold(&self, work: &Work, deferral: &StatusDeferral) -> bool {
        let (mut works, key) = (self.works.lock(), Key::of(&work.metadata));
        let may_wait = deferral.is_on()
            && work.template_uid().is_some()
            && work.applied_condition().is_none()
            && works.get(&key) != Some(&Hold::Due);
        if may_wait {
            works.insert(key, Hold::Waiting);
            self.added.notify_one();
        }
        may_wait
    }

    /// Notes that the Work's next reconcile will write its status, even in a burst.
    pub fn owe(&self, work: Key) {
        self.works.lock().insert(work, Hold::Due);
    }

    pub fn is_owed(&self, work: &Key) -> bool {
        self.works.lock().contains_key(work)
    }

    /// Call after each reconcile of a Work, whether or not it wrote the status.
    pub fn end_reconcile(&self, work: &Key) {
        let mut works = self.works.lock();
        if works.get(work) == Some(&Hold::Due) {
            works.remove(work);
            shrink_if_empty(&mut works);
        }
    }

    fn any_waits(&self) -> bool {
        self.works.lock().values().any(|hold| *hold == Hold::Waiting)
    }

    /// Sorted, so that the members report on the same templates at about the same time.
    fn release(&self) -> Vec<Key> {
        let mut works = self.works.lock();
        works.values_mut().for_each(|hold| *hold = Hold::Due);
        let mut keys = Vec::from_iter(works.keys().cloned());
        keys.sort();
        keys
    }

    /// Requeues the Works whose reports are owed, each time that a burst ends.
    pub async fn run(&self, space: &ExecutionSpace, is_reachable: impl Fn() -> bool) -> Infallible {
        let mut deferral = space.hub.deferral.deliveries.subscribe();
        loop {
            self.added.notified().await;
            let _ = timeout(TIMEOUT, deferral.wait_for(|deliveries| !deliveries.is_burst)).await;
            let release = || self.release().into_iter().for_each(|key| space.queue.add(key));
            // An unreachable member would hold a permit without using it.
            match is_reachable() && self.any_waits() {
                true => space.hub.deferral.exit.with_permit(release, space.queue.drained()).await,
                false => release(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::{MetaExt, keys::annotation};

    use super::*;

    #[test]
    fn a_first_report_waits_once_and_only_in_a_burst() {
        let (held, deferral, by_hand) =
            (HeldReports::default(), StatusDeferral::default(), Work::default());
        let (mut work, key) = (by_hand.clone(), Key::of(&by_hand.metadata));
        work.metadata.set_annotation(annotation::TEMPLATE_UID, Some("u1"));
        let mut deliveries =
            Vec::from_iter((1..BURST_DELIVERIES).map(|_| deferral.begin_delivery()));
        assert!(!held.hold(&work, &deferral));

        deliveries.push(deferral.begin_delivery());
        deliveries.truncate(1);
        assert!(!held.hold(&by_hand, &deferral));
        assert!(held.hold(&work, &deferral));
        held.end_reconcile(&key);
        assert_eq!(held.release(), std::slice::from_ref(&key));

        assert!(!held.any_waits() && !held.hold(&work, &deferral) && held.is_owed(&key));
        held.end_reconcile(&key);
        assert!(!held.is_owed(&key));
        deliveries.clear();
        assert!(!held.hold(&work, &deferral));
    }
}
