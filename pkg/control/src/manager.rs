//! Running a set of controllers on shared caches.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_metrics::METRICS;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::{
    Client, ControllerBuilder, Fence, Query, Queue, Reconciler, Store, Tasks, Undecodable, typed,
};

const DEPTH_SAMPLING_PERIOD: Duration = Duration::from_secs(1);

/// State that several controllers use. A manager starts one of each type, when it is first asked for.
pub trait Shared<C>: Send + Sync + 'static {
    fn start(manager: &mut Manager<C>) -> Arc<Self>;
}

type Probe<T> = Box<dyn Fn() -> T + Send + Sync>;

/// Collects controllers, and runs them once every cache has synced. Before that, an object that is
/// not listed yet would look deleted.
pub struct Manager<C> {
    pub client: Client,
    pub config: C,
    shared: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    watches: Vec<BoxFuture<'static, Infallible>>,
    first_lists: Vec<BoxFuture<'static, ()>>,
    /// What runs before `last_lists` have ended, and after all other lists have.
    head_starts: Vec<BoxFuture<'static, ()>>,
    last_lists: Vec<BoxFuture<'static, ()>>,
    start_hooks: Vec<BoxFuture<'static, ()>>,
    controllers: Vec<BoxFuture<'static, Infallible>>,
    depths: Vec<(&'static str, Probe<usize>)>,
    undecodable: Arc<Mutex<Vec<Probe<Vec<Undecodable>>>>>,
}

impl<C> Manager<C> {
    pub fn new(client: Client, config: C) -> Self {
        Self {
            client,
            config,
            shared: HashMap::new(),
            watches: Vec::new(),
            first_lists: Vec::new(),
            head_starts: Vec::new(),
            last_lists: Vec::new(),
            start_hooks: Vec::new(),
            controllers: Vec::new(),
            depths: Vec::new(),
            undecodable: Arc::default(),
        }
    }

    /// Registers a controller. `name` labels its metrics and its log lines.
    pub fn controller<R: Reconciler>(
        &mut self,
        name: &'static str,
        reconciler: R,
    ) -> ControllerBuilder<'_, C, R> {
        self.controller_with_queue(name, Queue::default(), reconciler)
    }

    /// As [`controller`](Self::controller), for a reconciler that holds its own queue.
    pub fn controller_with_queue<R: Reconciler>(
        &mut self,
        name: &'static str,
        queue: Queue<R::Key>,
        reconciler: R,
    ) -> ControllerBuilder<'_, C, R> {
        ControllerBuilder::new(self, name, queue, reconciler)
    }

    pub fn shared<T: Shared<C>>(&mut self) -> Arc<T> {
        self.get_or_start(T::start)
    }

    /// The one store of all the objects of a kind.
    pub fn store<K>(&mut self) -> Arc<Store<K>>
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
        K: DeserializeOwned + Send + Sync + 'static,
    {
        self.get_or_start(|manager| {
            manager.watch(Store::new(manager.client.of::<K>(), Query::default(), typed))
        })
    }

    /// Runs the watch of a store that has its own query, decoder or index.
    pub fn watch<T: Send + Sync + 'static>(&mut self, store: Store<T>) -> Arc<Store<T>> {
        let store = self.watch_without_waiting(store);
        let awaited = store.clone();
        self.wait_for(async move { awaited.synced().await });
        store
    }

    /// As [`watch`](Self::watch), for a store whose list takes long. A controller's
    /// [head start](ControllerBuilder::head_start) does not wait for it.
    pub fn watch_last<T: Send + Sync + 'static>(&mut self, store: Store<T>) -> Arc<Store<T>> {
        let store = self.watch_without_waiting(store);
        let awaited = store.clone();
        self.last_lists.push(Box::pin(async move { awaited.synced().await }));
        store
    }

    /// As [`watch`](Self::watch), for a store whose gaps mislead no controller. If it cannot be
    /// listed, all controllers start anyway.
    pub fn watch_without_waiting<T: Send + Sync + 'static>(
        &mut self,
        store: Store<T>,
    ) -> Arc<Store<T>> {
        let store = Arc::new(store);
        let (running, probed) = (store.clone(), store.clone());
        self.spawn(async move { running.run().await });
        self.undecodable.lock().push(Box::new(move || probed.undecodable()));
        store
    }

    /// Runs a loop from the start, beside the watches.
    pub fn spawn(&mut self, task: impl Future<Output = Infallible> + Send + 'static) {
        self.watches.push(Box::pin(task));
    }

    /// Runs a loop once the caches have synced.
    pub fn spawn_after_sync(&mut self, task: impl Future<Output = Infallible> + Send + 'static) {
        self.controllers.push(Box::pin(task));
    }

    /// Holds every controller back until `synced` ends.
    pub fn wait_for(&mut self, synced: impl Future<Output = ()> + Send + 'static) {
        self.first_lists.push(Box::pin(synced));
    }

    /// Runs `hook` once the caches have synced, before any controller starts.
    pub fn on_start(&mut self, hook: impl Future<Output = ()> + Send + 'static) {
        self.start_hooks.push(Box::pin(hook));
    }

    /// A function that lists the objects which the manager's stores had to skip.
    pub fn undecodable(&self) -> impl Fn() -> Vec<Undecodable> + Send + Sync + use<C> {
        let stores = self.undecodable.clone();
        move || stores.lock().iter().flat_map(|skipped| skipped()).collect()
    }

    /// Runs until dropped, which stops every watch and every reconcile.
    pub async fn run(self) -> Infallible {
        let mut tasks = Tasks::default();
        self.watches.into_iter().for_each(|watch| tasks.spawn(watch));
        tasks.spawn(sample_depths(self.depths, self.client.fence));
        tasks.spawn(async move {
            let steps = [self.first_lists, self.head_starts, self.last_lists, self.start_hooks];
            for step in steps.into_iter().flatten() {
                step.await;
            }
            let mut controllers = Tasks::default();
            self.controllers.into_iter().for_each(|controller| controllers.spawn(controller));
            controllers.run().await
        });
        // Listeners refer to shared state only weakly.
        let _alive = self.shared;
        tasks.run().await
    }

    pub(crate) fn add_head_start(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.head_starts.push(Box::pin(task));
    }

    pub(crate) fn report_depth(
        &mut self,
        queue: &'static str,
        depth: impl Fn() -> usize + Send + Sync + 'static,
    ) {
        self.depths.push((queue, Box::new(depth)));
    }

    fn get_or_start<T: Send + Sync + 'static>(
        &mut self,
        start: impl FnOnce(&mut Self) -> Arc<T>,
    ) -> Arc<T> {
        let known = self.shared.get(&TypeId::of::<T>()).and_then(|any| any.clone().downcast().ok());
        known.unwrap_or_else(|| {
            let started = start(self);
            self.shared.insert(TypeId::of::<T>(), started.clone());
            started
        })
    }
}

async fn sample_depths(
    queues: Vec<(&'static str, Probe<usize>)>,
    fence: Option<Fence>,
) -> Infallible {
    /// A replica that no longer leads has no queues.
    struct ResetOnDrop;
    impl Drop for ResetOnDrop {
        fn drop(&mut self) {
            METRICS.queue_depth.reset();
        }
    }
    if let Some(fence) = fence {
        fence.opened().await;
    }
    let _reset = ResetOnDrop;
    loop {
        for (name, depth) in &queues {
            METRICS.queue_depth.with_label_values(&[name]).set(flotilla_metrics::count(depth()));
        }
        sleep(DEPTH_SAMPLING_PERIOD).await;
    }
}
