//! Reading through a [`Cache`], and learning when any of what was read changes.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use flotilla_control::{Api, Decoder, Error, Query, Result, Store};
use futures::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch::Sender},
    time::{sleep, timeout},
};

use crate::cache::{Cache, current};

/// How long a watch outlasts its last reader. The next page then needs no list.
pub const LINGER: Duration = Duration::from_secs(60);
/// How long to wait for a value that a report can do without. Its arrival counts as a change.
pub const BRIEF_WAIT: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Rights seldom change, and a team is refused many lists.
const REFUSAL_RETRY_DELAY: Duration = Duration::from_secs(10);
/// How often a quiet watch is asked whether it is broken.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// What one report has read. A cache must be used with one user's credentials only.
pub struct Subscriptions {
    cache: Cache,
    changes: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl Subscriptions {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), changes: Mutex::default() }
    }

    /// Completes once something that was read has changed. That includes a read which was given up.
    pub async fn changed(&self) {
        let changes = std::mem::take(&mut *self.changes.lock());
        if changes.is_empty() { pending().await } else { select_all(changes).await.0 }
    }

    /// The value that [`Cache::subscribe`] follows.
    pub async fn get<T: Clone + Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
        &self,
        key: String,
        linger: Duration,
        produce: impl FnOnce(Sender<Option<T>>) -> F,
    ) -> T {
        let mut receiver = self.cache.subscribe(key, linger, produce);
        let mut later = receiver.clone();
        self.changes.lock().push(async move { drop(later.changed().await) }.boxed());
        current(&mut receiver).await
    }

    /// The latest result of a request that cannot be watched, and so is repeated.
    pub async fn poll<T, F>(
        &self,
        key: String,
        period: Duration,
        fetch: impl Fn() -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Clone + PartialEq + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.get(key, period * 2, move |sender| repeat(sender, period, fetch)).await
    }

    /// The objects of a watch. One resource must have one decoder for each `T`.
    pub async fn list<T: Send + Sync + 'static>(
        &self,
        api: Api,
        query: &Query,
        decode: Decoder<T>,
    ) -> Result<Vec<Arc<T>>> {
        let (key, query) = (api.list_id(query)?, query.clone());
        let produce = |sender: Sender<Option<Result<Arc<Store<T>>>>>| async move {
            loop {
                let Err(error) =
                    watch(Store::new(api.clone(), query.clone(), decode), &sender).await;
                let delay = if error.is_transient() { RETRY_DELAY } else { REFUSAL_RETRY_DELAY };
                fail(&sender, error);
                sleep(delay).await;
            }
        };
        Ok(self.get(key, LINGER, produce).await?.all())
    }
}

/// Publishes each result of `fetch` that differs from the last.
pub async fn repeat<T: PartialEq, F: Future<Output = Result<T>>>(
    sender: Sender<Option<Result<T>>>,
    period: Duration,
    fetch: impl Fn() -> F,
) {
    loop {
        let delay = match fetch().await {
            Ok(value) => {
                if !matches!(&*sender.borrow(), Some(Ok(known)) if *known == value) {
                    sender.send_replace(Some(Ok(value)));
                }
                period
            }
            Err(error) => {
                let delay = if error.is_transient() { RETRY_DELAY } else { period };
                fail(&sender, error);
                delay
            }
        };
        sleep(delay).await;
    }
}

/// A failure that repeats is no change.
pub(crate) fn fail<T>(sender: &Sender<Option<Result<T>>>, error: Error) {
    if !matches!(&*sender.borrow(), Some(Err(known)) if known.to_string() == error.to_string()) {
        sender.send_replace(Some(Err(error)));
    }
}

/// Publishes the store after each change, until its watch fails.
async fn watch<T: Send + Sync>(
    store: Store<T>,
    sender: &Sender<Option<Result<Arc<Store<T>>>>>,
) -> Result<Infallible> {
    let (store, changed) = (Arc::new(store), Arc::new(Notify::new()));
    let notify = changed.clone();
    store.on_change(move |_| notify.notify_one());
    let publish = async {
        store.first_list().await?;
        loop {
            sender.send_replace(Some(Ok(store.clone())));
            while timeout(CHECK_PERIOD, changed.notified()).await.is_err() {
                store.check_watch()?;
            }
        }
    };
    tokio::select! {
        never = store.run() => match never {},
        failed = publish => failed,
    }
}
