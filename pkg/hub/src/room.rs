//! Sharing out capacity: what has been promised, and who waits for more.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::Requeue;
use flotilla_planner::{Binding, Pace, Stage, Trail, Turn};
use flotilla_scheduler::{Cause, Ledger, Refusal};
use parking_lot::Mutex;

use crate::Hub;

#[derive(Default)]
pub struct Room {
    pub ledger: Mutex<Ledger>,
    /// The templates whose last decision more capacity could change.
    waiting: Mutex<HashMap<ObjectId, Waiter>>,
    /// How often they have been called, so that one who joins them just too late can tell.
    calls: AtomicU64,
}

struct Waiter {
    priority: i32,
    /// Whether capacity has changed since its last turn began.
    is_called: bool,
    is_deciding: bool,
}

/// Keeps waiters of lower priority behind one template until dropped.
pub struct PlaceInLine<'a>(&'a Room, &'a ObjectId);

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        if let Some(waiter) = self.0.waiting.lock().get_mut(self.1) {
            waiter.is_deciding = false;
        }
    }
}

impl Room {
    /// Whether a waiter of higher priority has yet to try for the capacity that came free.
    pub fn must_give_way(&self, id: &ObjectId) -> bool {
        let waiting = self.waiting.lock();
        waiting.get(id).is_some_and(|own| {
            waiting
                .values()
                .any(|it| it.priority > own.priority && (it.is_called || it.is_deciding))
        })
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::SeqCst)
    }

    pub fn take_turn<'a>(&'a self, id: &'a ObjectId) -> PlaceInLine<'a> {
        if let Some(waiter) = self.waiting.lock().get_mut(id) {
            (waiter.is_called, waiter.is_deciding) = (false, true);
        }
        PlaceInLine(self, id)
    }
}

impl Hub {
    /// Enters every binding before the first decision, which must know of them all.
    pub(crate) fn open_ledger(&self) {
        for binding in self.bindings.all().iter().filter(|it| !it.metadata.is_deleting()) {
            let trail = self.trail(&binding.subject());
            self.room.ledger.lock().record(&trail.id, Some(&binding.spec), |it| trail.started(it));
        }
    }

    /// `calls` is what [`Room::calls`] said before the turn.
    pub(crate) fn note_room(&self, trail: &Trail, turn: &Turn, calls: u64) {
        let id = &trail.id;
        let lacks_room = turn.decision.as_ref().is_some_and(|decision| {
            decision.failure.as_ref().is_some_and(|failure| failure.cause != Cause::NoCluster)
                || turn.moving.iter().any(|it| it.stage == Stage::Stranded)
                || decision.refusals.iter().any(|(_, why)| *why == Refusal::NoRoom)
        });
        let priority = turn.binding.as_ref().and_then(|it| it.spec.schedule_priority.as_ref());
        let priority = priority.map_or(0, |it| it.priority);
        if lacks_room {
            let new = Waiter { priority, is_called: false, is_deciding: false };
            self.room.waiting.lock().entry(id.clone()).or_insert(new).priority = priority;
            if self.room.calls() != calls {
                self.queues.propagate.add(id.clone());
            }
        } else {
            self.room.waiting.lock().remove(id);
        }

        let share = |binding: &Binding, cluster: &str| {
            binding.spec.clusters.iter().find(|it| it.name == cluster).map(|it| it.replicas)
        };
        if let Some((old, new)) = trail.binding().zip(turn.binding.as_ref())
            && old.spec.clusters.iter().any(|it| share(new, &it.name) < Some(it.replicas))
        {
            self.call_waiters();
        }
    }

    /// Notes how many of its replicas each member has started.
    pub(crate) fn note_started(&self, trail: &Trail, binding: &Binding) {
        let mut ledger = self.room.ledger.lock();
        if ledger.promised(&trail.id) == 0 {
            return;
        }
        ledger.note_started(&trail.id, |cluster| trail.started(cluster));
        drop(ledger);
        // Capacity that does not change by then has already counted them.
        for target in &binding.spec.clusters {
            self.queues.settled.add_after(target.name.clone(), self.settings.probing.period * 2);
        }
    }

    pub(crate) async fn settle(self: Arc<Self>, cluster: String) -> Result<Requeue, Infallible> {
        if self.room.ledger.lock().settle(&cluster) {
            self.call_waiters();
        }
        Ok(None)
    }

    pub(crate) fn capacity_changed(&self, cluster: &str) {
        self.room.ledger.lock().settle(cluster);
        self.call_waiters();
    }

    /// Forgets a template that is gone.
    pub(crate) fn vacate(&self, id: &ObjectId) {
        self.evictions.note(id, &Pace::Wait, None);
        self.room.waiting.lock().remove(id);
        let mut ledger = self.room.ledger.lock();
        let (had_promises, peers) = (ledger.promised(id) > 0, ledger.record(id, None, |_| 0));
        drop(ledger);
        peers.into_iter().for_each(|peer| self.queues.propagate.add(peer));
        if had_promises {
            self.call_waiters();
        }
    }

    fn call_waiters(&self) {
        self.room.calls.fetch_add(1, Ordering::SeqCst);
        let mut waiting = self.room.waiting.lock();
        waiting.values_mut().for_each(|waiter| waiter.is_called = true);
        let mut ids: Vec<_> = waiting.iter().map(|(id, it)| (it.priority, id.clone())).collect();
        drop(waiting);
        ids.sort();
        let lowest = ids.first().map(|(priority, _)| *priority);
        for (priority, id) in ids.into_iter().rev() {
            // One that others give way to must not queue behind them.
            match Some(priority) == lowest {
                true => self.queues.propagate.add_background(id),
                false => self.queues.propagate.add(id),
            }
        }
    }
}
