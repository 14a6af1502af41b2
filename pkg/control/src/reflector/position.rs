//! A watch's position, and whether the watch can resume from there after a break.
//!
//! A server restored from a backup accepts a watch from a version that it lost, and then omits
//! changes. So we list again if its version is lower than ours, if the break was long enough for it
//! to pass ours, or if its gateway has restarted.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use http::HeaderValue;
use kube::core::Status;

use super::Identity;
use crate::{Error, Key, Result, cache::Version};

/// An apiserver sends a bookmark each minute, and keeps little more history than this.
const MAX_BREAK: Duration = Duration::from_secs(300);

pub struct Position {
    pub version: String,
    /// By the wall clock, since a timer stands still while a machine is suspended.
    heard: SystemTime,
    /// The gateway instance that served the first watch.
    instance: Option<HeaderValue>,
}

impl Position {
    pub fn new(version: String) -> Self {
        Self { version, heard: SystemTime::now(), instance: None }
    }

    pub fn advance(&mut self, version: String) {
        (self.version, self.heard) = (version, SystemTime::now());
    }

    pub fn is_recent(&self) -> bool {
        self.heard.elapsed().is_ok_and(|silence| silence < MAX_BREAK)
    }

    /// `None` if the server, now at version `current`, may have been restored from a backup.
    pub fn backlog_until(&self, current: Version) -> Option<Backlog> {
        let (reached, end) = (self.version.parse().ok()?, current?);
        (reached <= end).then(|| Backlog { reached, end, lines: HashMap::new() })
    }

    /// Fails with 410 Expired if the gateway instance has changed.
    pub fn check_instance(&mut self, instance: Option<HeaderValue>) -> Result<()> {
        if self.instance.is_some() && self.instance != instance {
            let status = Status::failure("the gateway has changed", "Expired").with_code(410);
            return Err(Error::Api(Box::new(status)));
        }
        self.instance = instance;
        Ok(())
    }
}

/// The missed events. Only each object's last one is kept, so that no controller acts on stale state.
pub struct Backlog {
    reached: u64,
    end: u64,
    lines: HashMap<Key, (u64, String)>,
}

impl Backlog {
    pub fn is_complete(&self) -> bool {
        self.reached >= self.end
    }

    pub fn push(&mut self, id: Identity, line: String) {
        self.reached = id.version().unwrap_or(u64::MAX);
        self.lines.insert(id.key(), (self.reached, line));
    }

    /// Oldest first.
    pub fn into_lines(self) -> impl Iterator<Item = String> {
        let mut lines = Vec::from_iter(self.lines.into_values());
        lines.sort_unstable();
        lines.into_iter().map(|(_, line)| line)
    }
}
