//! Stopping in good order when asked to.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM, caught from the moment that this is made.
pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Also stops when the terminal closes. Not for a server, where it would defeat `nohup`.
    pub fn and_hangup(mut self) -> std::io::Result<Self> {
        self.0.push(signal(SignalKind::hangup())?);
        Ok(self)
    }

    /// Runs `work` to its end, or drops it and returns `None` when a signal comes.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))) => None,
        }
    }
}
