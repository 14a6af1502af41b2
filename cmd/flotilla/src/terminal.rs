//! Output and signals.

use std::{fmt::Display, io::Write, path::Path};

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Prints a line. Unlike `println!`, it survives a reader that has gone away.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// A path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// `FLOTILLA_LOG` sets the level of Flotilla's own log only: its libraries log request headers.
pub fn log_filter(default: &str) -> EnvFilter {
    let level = std::env::var("FLOTILLA_LOG")
        .ok()
        .and_then(|level| level.parse::<tracing::level_filters::LevelFilter>().ok());
    EnvFilter::new(level.map_or(default.into(), |level| format!("warn,flotilla={level}")))
}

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
