//! The log on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

#[derive(clap::Args, Clone, Copy)]
pub struct LogArgs {
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, env = "FLOTILLA_LOG_FORMAT")]
    pub log_format: LogFormat,
}

pub fn start(default_filter: &str, format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter(default_filter))
        .with_writer(stderr)
        .with_target(false);
    match format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// `FLOTILLA_LOG` sets the level of Flotilla's own log only: its libraries log request headers.
fn filter(default: &str) -> EnvFilter {
    let level = std::env::var("FLOTILLA_LOG")
        .ok()
        .and_then(|level| level.parse::<tracing::level_filters::LevelFilter>().ok());
    let filter = level.map_or(default.into(), |level| format!("warn,flotilla={level}"));
    // It warns of each unverified connection, such as the one by which `register` fetches the authority.
    EnvFilter::new(format!("{filter},kube_client::client::tls=error"))
}
