use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    convert::Infallible,
    fmt::Display,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::{Instrument, debug, error, warn};

use crate::{Backoff, Change};

const RETRY: Backoff = Backoff { first: Duration::from_millis(25), limit: Duration::from_secs(30) };
/// A few failures in a row are routine: conflicts, or a cache that lags.
const QUIET_FAILURES: u32 = 5;

/// The delay after which a key is reconciled again, even if nothing changes.
pub type Requeue = Option<Duration>;

/// A work queue. A key is queued once however often it is added, is never reconciled twice at the
/// same time, and is retried with backoff when its handler fails.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    wake: Notify,
    /// Written only under the lock on `state`.
    is_drained: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Urgent,
    Background,
}

#[derive(Default)]
struct Slot {
    waiting: Option<Priority>,
    is_running: bool,
    due: Option<Instant>,
    failures: u32,
}

struct State<K> {
    slots: HashMap<K, Slot>,
    /// By priority. An entry is stale, and skipped, if its slot no longer waits at that priority.
    ready: [VecDeque<K>; 2],
    timers: BTreeSet<(Instant, K)>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state =
            State { slots: HashMap::new(), ready: Default::default(), timers: BTreeSet::new() };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            wake: Notify::new(),
            is_drained: watch::Sender::new(true),
        }))
    }
}

impl<K: Clone + Display + Hash + Ord> Queue<K> {
    pub fn add(&self, key: K) {
        self.edit(|state| state.push(key, Priority::Urgent));
    }

    /// Adds a key at low priority, so that a replay delays no new work.
    pub fn add_background(&self, key: K) {
        self.edit(|state| state.push(key, Priority::Background));
    }

    /// Adds a key because of `change`, at low priority if the change came from a list.
    pub fn add_for<T>(&self, change: &Change<T>, key: K) {
        if change.is_replay { self.add_background(key) } else { self.add(key) }
    }

    /// Adds a key after `delay`, unless it is due sooner already.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.edit(|state| state.schedule(key, delay));
    }

    /// How many times in a row the key's handler has failed.
    pub fn failures(&self, key: &K) -> u32 {
        self.0.state.lock().slots.get(key).map_or(0, |slot| slot.failures)
    }

    /// How many keys are ready and wait to be reconciled.
    pub fn depth(&self) -> usize {
        self.0.state.lock().slots.values().filter(|slot| slot.waiting.is_some()).count()
    }

    /// Waits until no key is being handled, or ready to be.
    pub async fn drained(&self) {
        let _ = self.0.is_drained.subscribe().wait_for(|is_drained| *is_drained).await;
    }

    /// Requeues at once every key that waits for a retry.
    pub fn retry_failed(&self) {
        self.edit(|state| {
            let failed = state.slots.iter().filter(|(_, slot)| slot.failures > 0);
            for key in failed.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                state.push(key, Priority::Background);
            }
        });
    }

    /// Handles up to `concurrency` keys at a time, until dropped.
    pub async fn run<F, E>(&self, concurrency: usize, handle: impl Fn(K) -> F) -> Infallible
    where
        F: Future<Output = Result<Requeue, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        let mut running = JoinSet::new();
        let mut keys = HashMap::new();
        loop {
            while running.len() < concurrency {
                let Some(key) = self.0.state.lock().take() else { break };
                keys.insert(running.spawn(handle(key.clone()).in_current_span()).id(), key);
            }
            let next_timer = {
                let mut state = self.0.state.lock();
                let is_drained = running.is_empty() && !state.has_ready_keys();
                if is_drained {
                    state.shrink();
                }
                self.set_drained(is_drained);
                state.timers.first().map(|(due, _)| *due)
            };
            tokio::select! {
                Some(finished) = running.join_next_with_id() => {
                    let (id, outcome) = match finished {
                        Ok((id, outcome)) => (id, outcome.map_err(|error| error.to_string())),
                        Err(panic) => {
                            error!(%panic, "a handler crashed");
                            (panic.id(), Err(panic.to_string()))
                        }
                    };
                    if let Some(key) = keys.remove(&id) {
                        self.0.state.lock().finish(key, outcome);
                    }
                }
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {
                    self.0.state.lock().release_due();
                }
                () = self.0.wake.notified() => {}
            }
        }
    }

    fn edit(&self, change: impl FnOnce(&mut State<K>)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        if state.has_ready_keys() {
            self.set_drained(false);
        }
        self.0.wake.notify_one();
    }

    fn set_drained(&self, is_drained: bool) {
        self.0.is_drained.send_if_modified(|was| std::mem::replace(was, is_drained) != is_drained);
    }
}

impl<K: Clone + Display + Hash + Ord> State<K> {
    /// Frees the memory that a replay allocated.
    fn shrink(&mut self) {
        /// So that a queue which handles a key at a time does not allocate for each.
        const KEPT: usize = 3;
        self.slots.shrink_to(KEPT.max(self.slots.len() * 2));
        self.ready.iter_mut().for_each(|keys| keys.shrink_to(KEPT));
    }

    fn has_ready_keys(&self) -> bool {
        self.ready.iter().any(|keys| !keys.is_empty())
    }

    fn push(&mut self, key: K, priority: Priority) {
        let slot = self.slots.entry(key.clone()).or_default();
        if slot.waiting.is_none_or(|current| priority < current) {
            slot.waiting = Some(priority);
            if !slot.is_running {
                self.ready[priority as usize].push_back(key);
            }
        }
    }

    fn schedule(&mut self, key: K, delay: Duration) {
        let (slot, due) = (self.slots.entry(key.clone()).or_default(), Instant::now() + delay);
        if slot.due.is_none_or(|current| due < current) {
            if let Some(later) = slot.due.replace(due) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((due, key));
        }
    }

    fn release_due(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            if let Some((_, key)) = self.timers.pop_first() {
                self.slots.entry(key.clone()).or_default().due = None;
                self.push(key, Priority::Urgent);
            }
        }
    }

    fn take(&mut self) -> Option<K> {
        for priority in [Priority::Urgent, Priority::Background] {
            while let Some(key) = self.ready[priority as usize].pop_front() {
                let Some(slot) = self.slots.get_mut(&key) else { continue };
                if slot.waiting == Some(priority) && !slot.is_running {
                    (slot.waiting, slot.is_running) = (None, true);
                    if let Some(due) = slot.due.take() {
                        self.timers.remove(&(due, key.clone()));
                    }
                    return Some(key);
                }
            }
        }
        None
    }

    fn finish(&mut self, key: K, outcome: Result<Requeue, String>) {
        let Some(mut slot) = self.slots.remove(&key) else { return };
        slot.is_running = false;
        let (again, failures) = match outcome {
            Ok(again) => (again, 0),
            Err(error) => {
                if slot.failures == QUIET_FAILURES {
                    warn!(%key, error, "keeps failing; retrying");
                } else {
                    debug!(%key, error, "failed; retrying");
                }
                (Some(RETRY.delay(slot.failures)), slot.failures.saturating_add(1))
            }
        };
        slot.failures = failures;
        if let Some(priority) = slot.waiting {
            self.ready[priority as usize].push_back(key.clone());
        }
        if slot.waiting.is_some() || slot.due.is_some() || again.is_some() {
            self.slots.insert(key.clone(), slot);
        }
        if let Some(delay) = again {
            self.schedule(key, delay);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a queue for a simulated hour and returns the keys in the order handled.
    async fn handled(
        queue: Queue<u8>,
        step: impl Fn(u8, usize) -> Result<Requeue, &'static str>,
    ) -> Vec<u8> {
        let log = Mutex::new(Vec::new());
        let run = queue.run(1, |key| {
            log.lock().push(key);
            std::future::ready(step(key, log.lock().len()))
        });
        tokio::time::timeout(Duration::from_secs(3600), run).await.unwrap_err();
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn keys_wait_once_and_urgent_ones_go_first() {
        let queue = Queue::default();
        [1, 2, 3].into_iter().for_each(|key| queue.add_background(key));
        [4, 4, 3].into_iter().for_each(|key| queue.add(key));
        queue.add_after(5, Duration::from_secs(1));
        assert_eq!(handled(queue, |_, _| Ok(None)).await, [4, 3, 1, 2, 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_is_reconciled_once_more() {
        let queue = Queue::default();
        queue.add(1);
        let step = |key, count| {
            if count == 1 {
                queue.add(key);
                queue.add(key);
            }
            Ok(None)
        };
        assert_eq!(handled(queue.clone(), step).await, [1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn it_is_drained_once_the_last_reconcile_ends_whatever_is_due_later() {
        let (queue, began, step) = (Queue::default(), Instant::now(), Duration::from_secs(1));
        [1, 2, 3].into_iter().for_each(|key| queue.add_background(key));
        let handle = |_| async move {
            tokio::time::sleep(step).await;
            Ok::<_, Infallible>(Some(step * 60))
        };
        tokio::select! {
            never = queue.run(2, handle) => match never {},
            () = queue.drained() => assert_eq!(began.elapsed(), step * 2),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_retried_until_it_passes_and_then_forgotten() {
        let queue = Queue::default();
        queue.add(1);
        assert_eq!(
            handled(queue.clone(), |_, count| if count < 3 { Err("no") } else { Ok(None) }).await,
            [1, 1, 1]
        );
        assert!(queue.0.state.lock().slots.is_empty());
    }
}
