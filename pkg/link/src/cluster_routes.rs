//! How each member is reached at this moment. The hub writes it, and the gateway reads it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Body, Link, LinkError};

/// The way to the agents, whichever replica holds each one's tunnel.
pub trait AgentTunnels: Send + Sync {
    fn send<'a>(
        &'a self,
        cluster: &'a str,
        request: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, LinkError>>;
}

#[derive(Clone)]
pub enum ClusterRoute {
    /// The hub dials. `impersonator` is the Authorization header for users' requests, or else why
    /// there is none.
    Push { link: Link, impersonator: Result<HeaderValue, String> },
    /// The agent dials, as this user, if one has registered.
    Pull { agent: Option<String> },
    /// What is wrong with the Cluster or its Secret.
    Unusable(String),
}

#[derive(Clone, Default)]
pub struct ClusterRoutes {
    entries: Arc<RwLock<HashMap<String, Entry>>>,
    is_complete: watch::Sender<bool>,
    tunnels: Arc<OnceLock<Weak<dyn AgentTunnels>>>,
}

struct Entry {
    route: ClusterRoute,
    replaced: CancellationToken,
    _on_drop: DropGuard,
}

impl ClusterRoutes {
    /// Records that every cluster now has an entry.
    pub fn complete(&self) {
        self.is_complete.send_replace(true);
    }

    /// Until this returns, a cluster without an entry is unknown, not absent.
    pub async fn completed(&self) {
        let _ = self.is_complete.subscribe().wait_for(|is_complete| *is_complete).await;
    }

    pub fn set_tunnels(&self, tunnels: Weak<dyn AgentTunnels>) {
        self.tunnels.get_or_init(|| tunnels);
    }

    /// Sends a request that impersonates a user, by whichever route the member has.
    pub async fn send(
        &self,
        cluster: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, LinkError> {
        match self.get(cluster) {
            Some(ClusterRoute::Push { link, impersonator }) => {
                request
                    .headers_mut()
                    .insert(AUTHORIZATION, impersonator.map_err(LinkError::Refused)?);
                link.send_as_is(request).await
            }
            Some(ClusterRoute::Pull { .. }) => self.send_to_agent(cluster, request).await,
            Some(ClusterRoute::Unusable(problem)) => Err(LinkError::Refused(problem)),
            None => Err(LinkError::Refused("it is no member".into())),
        }
    }

    pub async fn send_to_agent(
        &self,
        cluster: &str,
        request: Request<Body>,
    ) -> Result<Response<Body>, LinkError> {
        let tunnels = self.tunnels.get().and_then(Weak::upgrade);
        tunnels
            .ok_or_else(|| LinkError::Refused("the hub has no gateway".into()))?
            .send(cluster, request)
            .await
    }

    pub fn get(&self, cluster: &str) -> Option<ClusterRoute> {
        self.entries.read().get(cluster).map(|entry| entry.route.clone())
    }

    /// If `user` is the cluster's agent, returns a token that is cancelled when its registration ends.
    pub fn registration(&self, cluster: &str, user: &str) -> Option<CancellationToken> {
        let entries = self.entries.read();
        let entry = entries.get(cluster).filter(|entry| entry.route.agent() == Some(user))?;
        Some(entry.replaced.child_token())
    }

    pub fn set(&self, cluster: &str, route: ClusterRoute) {
        let mut entries = self.entries.write();
        let known = entries.get(cluster).and_then(|entry| entry.route.agent());
        if known.is_none() || known != route.agent() {
            let replaced = CancellationToken::new();
            let entry = Entry { route, _on_drop: replaced.clone().drop_guard(), replaced };
            entries.insert(cluster.into(), entry);
        }
    }

    pub fn remove(&self, cluster: &str) {
        self.entries.write().remove(cluster);
    }
}

impl ClusterRoute {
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
    fn an_agents_registration_ends_only_when_another_takes_its_place() {
        let cluster_routes = ClusterRoutes::default();
        let pull = |user: &str| ClusterRoute::Pull { agent: Some(user.into()) };
        cluster_routes.set("ship", pull("first"));
        assert!(cluster_routes.registration("ship", "second").is_none());
        assert!(cluster_routes.registration("dock", "first").is_none());
        let first = cluster_routes.registration("ship", "first").unwrap();
        cluster_routes.set("ship", pull("first"));
        assert!(!first.is_cancelled());
        cluster_routes.set("ship", pull("second"));
        let second = cluster_routes.registration("ship", "second").unwrap();
        assert!(first.is_cancelled() && !second.is_cancelled());
        cluster_routes.remove("ship");
        assert!(second.is_cancelled());
    }
}
