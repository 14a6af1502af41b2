//! A semaphore whose permits expire. It keeps a thousand workers from doing a heavy step at once.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

const PERMITS: usize = 16;
/// A worker that takes longer is waiting for its member, and must not block the others.
const PERMIT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct TimedSemaphore(Arc<Semaphore>);

impl Default for TimedSemaphore {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PERMITS)))
    }
}

impl TimedSemaphore {
    /// Takes a permit, calls `begin`, and holds the permit until `done` or [`PERMIT_TIMEOUT`].
    pub(crate) async fn with_permit(&self, begin: impl FnOnce(), done: impl Future<Output = ()>) {
        let _permit = self.0.acquire().await;
        begin();
        let _ = timeout(PERMIT_TIMEOUT, done).await;
    }
}
