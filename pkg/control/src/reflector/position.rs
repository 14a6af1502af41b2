//! Where a watch stands, and whether it can go on from there after a break.
//!
//! A server that was restored from a backup accepts a watch from a version of its lost history,
//! and then leaves changes out. Three signs guard against that: its version is lower than ours,
//! the break was long enough for it to pass ours, or its gateway has started again.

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
    /// That of the first watch.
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

    /// `None` if a server at the version `current` may have gone back.
    pub fn backlog_until(&self, current: Version) -> Option<Backlog> {
        let (reached, end) = (self.version.parse().ok()?, current?);
        (reached <= end).then(|| Backlog { reached, end, lines: HashMap::new() })
    }

    /// Fails as an expired watch does, if another gateway answers than before.
    pub fn check_instance(&mut self, instance: Option<HeaderValue>) -> Result<()> {
        if self.instance.is_some() && self.instance != instance {
            let status = Status::failure("the gateway has changed", "Expired").with_code(410);
            return Err(Error::Api(Box::new(status)));
        }
        self.instance = instance;
        Ok(())
    }
}

/// The events that were missed. Only each object's last counts, so that nobody acts on a state that has passed.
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
