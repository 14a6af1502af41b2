//! How each member is reached at this moment. The hub writes it, and the gateway reads it.

use std::{collections::HashMap, sync::Arc};

use http::HeaderValue;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Link;

#[derive(Clone)]
pub enum Reach {
    /// The hub dials. `impersonator` is the Authorization header for users' requests, or else why
    /// there is none.
    Push { link: Link, impersonator: Result<HeaderValue, String> },
    /// The agent dials, as this user, if one has registered.
    Pull { agent: Option<String> },
    /// What is wrong with the Cluster or its Secret.
    Unusable(String),
}

#[derive(Clone, Default)]
pub struct Roster {
    entries: Arc<RwLock<HashMap<String, Entry>>>,
    is_complete: watch::Sender<bool>,
}

struct Entry {
    reach: Reach,
    replaced: CancellationToken,
    _on_drop: DropGuard,
}

impl Roster {
    /// Says that every cluster now has an entry.
    pub fn complete(&self) {
        self.is_complete.send_replace(true);
    }

    /// Until this returns, a cluster without an entry is unknown, not absent.
    pub async fn completed(&self) {
        let _ = self.is_complete.subscribe().wait_for(|is_complete| *is_complete).await;
    }

    pub fn get(&self, cluster: &str) -> Option<Reach> {
        self.entries.read().get(cluster).map(|entry| entry.reach.clone())
    }

    /// If `user` is the cluster's agent, a token that is cancelled once it no longer is.
    pub fn tenure(&self, cluster: &str, user: &str) -> Option<CancellationToken> {
        let entries = self.entries.read();
        let entry = entries.get(cluster).filter(|entry| entry.reach.agent() == Some(user))?;
        Some(entry.replaced.child_token())
    }

    pub fn set(&self, cluster: &str, reach: Reach) {
        let mut entries = self.entries.write();
        let known = entries.get(cluster).and_then(|entry| entry.reach.agent());
        if known.is_none() || known != reach.agent() {
            let replaced = CancellationToken::new();
            let entry = Entry { reach, _on_drop: replaced.clone().drop_guard(), replaced };
            entries.insert(cluster.into(), entry);
        }
    }

    pub fn remove(&self, cluster: &str) {
        self.entries.write().remove(cluster);
    }
}

impl Reach {
    fn agent(&self) -> Option<&str> {
        match self {
            Self::Pull { agent } => agent.as_deref(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_tenure_ends_only_when_another_takes_its_place() {
        let (roster, pull) =
            (Roster::default(), |user: &str| Reach::Pull { agent: Some(user.into()) });
        roster.set("ship", pull("first"));
        assert!(
            roster.tenure("ship", "second").is_none() && roster.tenure("dock", "first").is_none()
        );
        let first = roster.tenure("ship", "first").unwrap();
        roster.set("ship", pull("first"));
        assert!(!first.is_cancelled());
        roster.set("ship", pull("second"));
        let second = roster.tenure("ship", "second").unwrap();
        assert!(first.is_cancelled() && !second.is_cancelled());
        roster.remove("ship");
        assert!(second.is_cancelled());
    }
}
