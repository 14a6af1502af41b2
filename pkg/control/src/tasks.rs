//! Running loops side by side.

use std::{convert::Infallible, future::pending, panic::resume_unwind, sync::Arc};

use tokio::task::JoinSet;
use tracing::Instrument;

/// Endless loops over one owner, which stop when this is dropped. Each is a task, since in one
/// `select!` whatever woke one loop would poll them all.
pub struct Tasks<T> {
    owner: Arc<T>,
    running: JoinSet<Infallible>,
}

impl<T> Tasks<T> {
    pub fn of(owner: &Arc<T>) -> Self {
        Self { owner: owner.clone(), running: JoinSet::new() }
    }

    pub fn spawn<F: Future<Output = Infallible> + Send + 'static>(
        &mut self,
        run: impl FnOnce(Arc<T>) -> F,
    ) {
        self.running.spawn(run(self.owner.clone()).in_current_span());
    }

    /// Passes on a loop's panic, so that none dies unnoticed.
    pub async fn run(mut self) -> Infallible {
        match self.running.join_next().await {
            Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
            _ => pending().await,
        }
    }
}
