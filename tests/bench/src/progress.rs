//! Waiting in plain sight: with a bar on a terminal, and with lines in a log.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::sleep;

/// A count that stands still for this long will not reach its goal.
pub const TIMEOUT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(50);
const LINE_INTERVAL: Duration = Duration::from_secs(20);

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(what: &str, goal: usize) -> Self {
        let style = ProgressStyle::with_template("{msg:36} {wide_bar} {pos}/{len} {elapsed}");
        let bar = ProgressBar::new(goal as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(what.to_owned());
        if bar.is_hidden() {
            eprintln!("{what}");
        }
        Self { bar, last_line: Instant::now() }
    }

    pub fn set(&mut self, done: usize) {
        self.bar.set_position(done as u64);
        if self.bar.is_hidden() && self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            eprintln!("  {done}/{}", self.bar.length().unwrap_or_default());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.abandon();
    }
}

/// Waits for `count` to reach `goal`, for as long as it keeps rising.
pub async fn until_count(what: &str, goal: usize, count: impl Fn() -> usize) -> Result<()> {
    let (mut progress, mut reached, mut risen) = (Progress::new(what, goal), 0, Instant::now());
    loop {
        let now = count();
        progress.set(now.min(goal));
        if now >= goal {
            return Ok(());
        }
        if now > reached {
            (reached, risen) = (now, Instant::now());
        }
        ensure!(risen.elapsed() < TIMEOUT, "{what}: stuck at {now} of {goal}");
        sleep(POLL).await;
    }
}

/// Waits until `check` passes, asking at every `interval`.
pub async fn until(what: &str, interval: Duration, check: impl AsyncFn() -> bool) -> Result<()> {
    let (began, mut has_told) = (Instant::now(), false);
    while !check().await {
        if !has_told && began.elapsed() > LINE_INTERVAL {
            has_told = true;
            eprintln!("waiting for {what}");
        }
        ensure!(began.elapsed() < TIMEOUT, "gave up waiting for {what}");
        sleep(interval).await;
    }
    Ok(())
}

/// Lets time pass, where that is what is measured.
pub async fn idle(what: &str, seconds: usize) {
    let mut progress = Progress::new(what, seconds);
    for second in 1..=seconds {
        sleep(Duration::from_secs(1)).await;
        progress.set(second);
    }
}
