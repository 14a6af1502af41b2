//! What processes use, as Linux tells it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// In bytes, as are the next two.
    pub resident: f64,
    /// The resident memory without the program's own pages.
    pub heap: f64,
    pub peak: f64,
}

impl Usage {
    /// The sum over these processes.
    pub fn of(pids: &[u32]) -> Result<Self> {
        let mut sum = Self::default();
        for pid in pids {
            let read = |file| {
                fs::read_to_string(format!("/proc/{pid}/{file}"))
                    .with_context(|| format!("cannot observe the process {pid}"))
            };
            let (stat, status) = (read("stat")?, read("status")?);
            // The name before these fields may hold spaces.
            let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
            let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
            let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
            sum.cpu += Duration::from_secs_f64(ticks / ticks_per_second);
            sum.resident += bytes(&status, "VmRSS:")?;
            sum.heap += bytes(&status, "RssAnon:")?;
            sum.peak += bytes(&status, "VmHWM:")?;
        }
        Ok(sum)
    }
}

fn bytes(status: &str, key: &str) -> Result<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    Ok(value.with_context(|| format!("a process has no {key}"))?.parse::<f64>()? * 1024.0)
}
