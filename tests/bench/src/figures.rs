//! Results, as they are printed.

use std::{fmt, time::Duration};

/// Named results, in the order measured.
#[derive(Default)]
pub struct Figures(Vec<(String, String)>);

impl Figures {
    pub fn add(&mut self, name: &str, value: impl fmt::Display) {
        self.0.push((name.into(), value.to_string()));
    }

    pub fn add_time(&mut self, name: &str, time: Duration) {
        self.add(name, format_args!("{time:.2?}"));
    }

    pub fn add_memory(&mut self, name: &str, bytes: f64) {
        match bytes.abs() {
            ..1e4 => self.add(name, format_args!("{bytes:.0} bytes")),
            ..1e6 => self.add(name, format_args!("{:.1} KiB", bytes / 1024.0)),
            _ => self.add(name, format_args!("{:.1} MiB", bytes / 1024.0 / 1024.0)),
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
        self.0.iter().try_for_each(|(name, value)| writeln!(f, "{name:width$}  {value}"))
    }
}

/// The sample that `percent` of them are below.
pub fn percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort();
    samples.get(samples.len() * percent / 100).copied().unwrap_or_default()
}
