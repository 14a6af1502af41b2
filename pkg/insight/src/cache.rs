//! Values that many readers share, each kept current by a task that ends once nobody reads it.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    future::pending,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::watch::{Receiver, Sender},
    time::{Instant, sleep},
};

type Key = (TypeId, String);

/// With no subscriber, it holds no task, timer or value.
#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<HashMap<Key, Entry>>>);

struct Entry {
    sender: Box<dyn Any + Send>,
    subscribed_at: Instant,
}

impl Cache {
    /// Follows the value of this type and key, which is `None` at first. For the first subscriber,
    /// `produce` starts the task that sets it. That stops `linger` after the last one has gone.
    pub fn subscribe<T: Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
        &self,
        key: String,
        linger: Duration,
        produce: impl FnOnce(Sender<Option<T>>) -> F,
    ) -> Receiver<Option<T>> {
        let (key, mut entries) = ((TypeId::of::<T>(), key), self.0.lock());
        if let Some(entry) = entries.get_mut(&key)
            && let Some(sender) = entry.sender.downcast_ref::<Sender<Option<T>>>()
        {
            entry.subscribed_at = Instant::now();
            return sender.subscribe();
        }
        let sender = Sender::new(None);
        let (receiver, subscribed_at) = (sender.subscribe(), Instant::now());
        entries.insert(key.clone(), Entry { sender: Box::new(sender.clone()), subscribed_at });
        drop(entries);
        // Even after a panic, the entry must go once it is unused.
        let producing = AssertUnwindSafe(produce(sender.clone()).boxed()).catch_unwind();
        let cache = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = producing.then(|_| pending()) => {}
                () = cache.remove_when_unused(&key, &sender, linger) => {}
            }
        });
        receiver
    }

    async fn remove_when_unused<T>(&self, key: &Key, sender: &Sender<T>, linger: Duration) {
        let mut wait = linger;
        loop {
            sender.closed().await;
            sleep(wait).await;
            let mut entries = self.0.lock();
            let unused_for = entries.get(key).map_or(linger, |own| own.subscribed_at.elapsed());
            if sender.receiver_count() > 0 {
                wait = linger;
            } else if unused_for < linger {
                wait = linger - unused_for;
            } else {
                entries.remove(key);
                return;
            }
        }
    }
}

/// Waits for a subscription's first value.
pub async fn current<T: Clone>(receiver: &mut Receiver<Option<T>>) -> T {
    // The cache keeps the sender for as long as there is a receiver.
    let value = receiver.wait_for(Option::is_some).await.ok().and_then(|value| value.clone());
    match value {
        Some(value) => value,
        None => pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn subscribers_share_one_task_which_ends_a_while_after_the_last() {
        let (cache, starts, linger) =
            (Cache::default(), AtomicU32::new(0), Duration::from_secs(60));
        let alive = Arc::new(());
        let subscribe = || {
            cache.subscribe("key".into(), linger, |sender| {
                let (number, alive) = (starts.fetch_add(1, Relaxed) + 1, alive.clone());
                async move {
                    sender.send_replace(Some(number));
                    pending::<()>().await;
                    drop(alive);
                }
            })
        };
        let mut all = Vec::from_iter((0..20).map(|_| subscribe()));
        sleep(linger * 5).await;
        assert_eq!(current(&mut all[19]).await, 1);
        drop(all);
        for _ in 0..5 {
            sleep(linger * 2 / 3).await;
            assert_eq!(current(&mut subscribe()).await, 1);
        }
        sleep(linger + Duration::from_secs(1)).await;
        assert!(cache.0.lock().is_empty() && Arc::strong_count(&alive) == 1);
        assert_eq!(current(&mut subscribe()).await, 2);
    }
}
