//! Output and signals.

use std::{fmt::Display, io::Write, path::Path};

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
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Runs `work` to its end, or drops it and returns `None` when a signal comes.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            outcome = work => Some(outcome),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        }
    }
}
