//! Running loops side by side.

use std::{convert::Infallible, future::pending, panic::resume_unwind};

use tokio::task::JoinSet;
use tracing::Instrument;

/// Endless loops that stop when this is dropped. Each is its own task, because in one `select!`
/// every wake-up would poll them all.
#[derive(Default)]
pub struct Tasks(JoinSet<Infallible>);

impl Tasks {
    pub fn spawn(&mut self, task: impl Future<Output = Infallible> + Send + 'static) {
        self.0.spawn(task.in_current_span());
    }

    /// Passes on a loop's panic, so that none dies unnoticed.
    pub async fn run(mut self) -> Infallible {
        match self.0.join_next().await {
            Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
            _ => pending().await,
        }
    }
}
