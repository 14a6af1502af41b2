//! A controller: a reconciler, its queue, and the watches that fill the queue.

use std::{convert::Infallible, fmt::Display, hash::Hash, sync::Arc, time::Instant};

use flotilla_metrics::METRICS;
use tracing::{Instrument, info_span};

use crate::{Change, Key, Manager, Queue, Requeue, Result, Source, weak_listener};

/// Brings one key at a time to its desired state. An error is retried with a growing delay.
pub trait Reconciler: Send + Sync + 'static {
    type Key: Clone + Display + Hash + Ord + Send + Sync + 'static;

    /// How many keys may be reconciled at once. A key is never reconciled twice at once.
    const CONCURRENCY: usize = 1;

    fn reconcile(&self, key: Self::Key) -> impl Future<Output = Result<Requeue>> + Send;
}

/// Declares what a registered controller watches.
pub struct ControllerBuilder<'a, C, R: Reconciler> {
    manager: &'a mut Manager<C>,
    reconciler: Arc<R>,
    queue: Queue<R::Key>,
}

impl<'a, C, R: Reconciler> ControllerBuilder<'a, C, R> {
    pub(crate) fn new(
        manager: &'a mut Manager<C>,
        name: &'static str,
        queue: Queue<R::Key>,
        reconciler: R,
    ) -> Self {
        let (reconciler, sampled) = (Arc::new(reconciler), queue.clone());
        manager.report_depth(name, move || sampled.depth());
        let running = run(name, queue.clone(), reconciler.clone());
        manager.spawn_after_sync(running.instrument(info_span!("controller", name)));
        Self { manager, reconciler, queue }
    }

    /// Calls `enqueue` to map each event of `source` to keys.
    pub fn watches<S: Source<Event: 'static>>(
        self,
        source: &S,
        enqueue: fn(&R, &S::Event, &Queue<R::Key>),
    ) -> Self {
        let queue = self.queue.clone();
        let handle = move |reconciler: &R, event: &S::Event| enqueue(reconciler, event, &queue);
        source.subscribe(weak_listener(&self.reconciler, handle));
        self
    }

    /// Runs `task` once every cache has synced but the [last ones](Manager::watch_last). No controller
    /// starts before it ends.
    pub fn head_start<F>(self, task: impl FnOnce(Arc<R>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.manager.add_head_start(task(self.reconciler.clone()));
        self
    }

    /// Runs `hook` once the caches have synced, before any controller starts.
    pub fn on_start(self, hook: fn(&R, &Queue<R::Key>)) -> Self {
        let (reconciler, queue) = (self.reconciler.clone(), self.queue.clone());
        self.manager.on_start(async move { hook(&reconciler, &queue) });
        self
    }
}

impl<C, R: Reconciler<Key = Key>> ControllerBuilder<'_, C, R> {
    /// Enqueues each object of `store` that changes.
    pub fn reconciles<T: 'static>(self, store: &impl Source<Event = Change<T>>) -> Self {
        self.watches(store, |_, change, queue| queue.add_for(change, change.key.clone()))
    }
}

async fn run<R: Reconciler>(name: &str, queue: Queue<R::Key>, reconciler: Arc<R>) -> Infallible {
    let seconds = METRICS.reconcile_seconds.with_label_values(&[name]);
    let errors = METRICS.reconcile_errors.with_label_values(&[name]);
    let reconcile = |key| {
        let (reconciler, seconds, errors) = (reconciler.clone(), seconds.clone(), errors.clone());
        async move {
            let began = Instant::now();
            let outcome = reconciler.reconcile(key).await;
            seconds.observe(began.elapsed().as_secs_f64());
            outcome.inspect_err(|_| errors.inc())
        }
    };
    queue.run(R::CONCURRENCY, reconcile).await
}
