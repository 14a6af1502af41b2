//! Reaching an agent whichever replica holds its tunnel.
//!
//! Replicas call each other on the gateway's own port, under a server name of their own, and both
//! ends show the one certificate that they share. `GET /NAME` asks whether a replica holds a
//! cluster's tunnel, `PUT /NAME` says that the caller has a newer one, and `/NAME/PATH` goes through it.
//! The replica that the user called has already checked the user.

use std::{collections::HashMap, time::Duration};

use flotilla_link::{
    Body, Link, LinkError, Route,
    acceptor::{self, KeyPair},
    certificates,
    cluster_routes::AgentTunnels,
    full, relay,
    tunnel::Tunnel,
};
use flotilla_metrics::METRICS;
use futures::{
    StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{Gateway, authorize::Refusal};

/// The name in the shared certificate.
pub const PEER_NAME: &str = "replica.flotilla.internal";
/// A replica that was killed stays listed for a while, and its address may swallow packets.
const PEER_TIMEOUT: Duration = Duration::from_secs(4);
const NO_TUNNEL: &str = "its agent has no tunnel open";

pub struct Peers {
    pub(crate) acceptor: TlsAcceptor,
    identity: KeyPair,
    /// The addresses of the other replicas, as `host:port`.
    addresses: watch::Receiver<Vec<String>>,
    links: Mutex<HashMap<String, Link>>,
}

impl Peers {
    pub fn new(
        identity: KeyPair,
        addresses: watch::Receiver<Vec<String>>,
    ) -> Result<Self, acceptor::Error> {
        let acceptor = acceptor::new(&identity, Some(&identity.certificate), &["h2", "http/1.1"])?;
        Ok(Self { acceptor, identity, addresses, links: Mutex::default() })
    }

    fn links(&self) -> Vec<Link> {
        let (addresses, mut links) = (self.addresses.borrow(), self.links.lock());
        links.retain(|address, _| addresses.contains(address));
        for address in addresses.iter() {
            if !links.contains_key(address) {
                links.extend(self.link_to(address).map(|link| (address.clone(), link)));
            }
        }
        links.values().cloned().collect()
    }

    fn link_to(&self, address: &str) -> Option<Link> {
        let KeyPair { certificate, key } = &self.identity;
        let mut route = Route::to(address).ok()?.with_certificate(certificate, key);
        route.config.root_cert = certificates(certificate);
        route.config.tls_server_name = Some(PEER_NAME.into());
        Link::new(&route).ok()
    }

    /// Tells the others that this replica has the cluster's newest tunnel.
    pub(crate) async fn announce(&self, cluster: &str) {
        let links = self.links();
        let calls = links.iter().map(|link| call(link, Method::PUT, cluster));
        let _ = timeout(PEER_TIMEOUT, join_all(calls)).await;
    }

    /// The first tunnel that is not outdated, or else one that is.
    async fn find(&self, cluster: &str) -> Option<ToAgent> {
        let ask = |link: Link| async move {
            let reply = call(&link, Method::GET, cluster).await?;
            let TunnelInfo { timeout, is_outdated } = relay::read_json(reply.into_body()).await?;
            Some((ToAgent::Peer { link, cluster: cluster.into(), timeout }, is_outdated))
        };
        let (mut answers, mut found) =
            (FuturesUnordered::from_iter(self.links().into_iter().map(ask)), None);
        let search = async {
            while let Some(answer) = answers.next().await {
                let Some((route, is_outdated)) = answer else { continue };
                found = Some(route);
                if !is_outdated {
                    return;
                }
            }
        };
        let _ = timeout(PEER_TIMEOUT, search).await;
        found
    }
}

async fn call(peer: &Link, method: Method, cluster: &str) -> Option<Response<Body>> {
    let request = Request::builder().method(method).uri(format!("/{cluster}")).body(full(""));
    peer.send_as_is(request.ok()?).await.ok()
}

/// What a replica says of a tunnel that it holds.
#[derive(Serialize, Deserialize)]
struct TunnelInfo {
    timeout: Duration,
    is_outdated: bool,
}

/// The route to one agent.
pub enum ToAgent {
    Here(Tunnel),
    Peer { link: Link, cluster: String, timeout: Duration },
}

impl ToAgent {
    /// The timeout of the agent's link.
    pub fn timeout(&self) -> Duration {
        match self {
            Self::Here(Tunnel { timeout, .. }) | Self::Peer { timeout, .. } => *timeout,
        }
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, LinkError> {
        match self {
            Self::Here(tunnel) => tunnel.send(request).await,
            Self::Peer { link, cluster, .. } => {
                *request.uri_mut() =
                    format!("/{cluster}{}", request.uri()).parse().map_err(|_| LinkError::Path)?;
                link.send_as_is(request).await
            }
        }
    }
}

/// The answer to a request that did not get to a member.
pub fn unreachable_cluster(cluster: &str, error: &LinkError) -> Refusal {
    let mut status = StatusCode::SERVICE_UNAVAILABLE;
    if let LinkError::Full(_) = error {
        METRICS.refusals.with_label_values(&["tunnel_streams"]).inc();
        status = StatusCode::TOO_MANY_REQUESTS;
    }
    Refusal(status, format!("cannot reach the cluster {cluster}: {error}"))
}

pub fn no_tunnel(cluster: &str) -> Refusal {
    unreachable_cluster(cluster, &LinkError::Refused(NO_TUNNEL.into()))
}

impl AgentTunnels for Gateway {
    fn send<'a>(
        &'a self,
        cluster: &'a str,
        request: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, LinkError>> {
        Box::pin(async move {
            let agent = self.to_agent(cluster).await;
            agent.ok_or_else(|| LinkError::Refused(NO_TUNNEL.into()))?.send(request).await
        })
    }
}

impl Gateway {
    pub(crate) async fn to_agent(&self, cluster: &str) -> Option<ToAgent> {
        match (self.tunnels.newest(cluster), &self.peers) {
            (own @ (None | Some((_, true))), Some(peers)) => {
                peers.find(cluster).await.or(own.map(|(tunnel, _)| ToAgent::Here(tunnel)))
            }
            (own, _) => own.map(|(tunnel, _)| ToAgent::Here(tunnel)),
        }
    }

    pub(crate) async fn answer_replica(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let target = request.uri().path_and_query().map_or("", |path| path.as_str());
        let target = target.trim_start_matches('/').to_owned();
        let (cluster, rest) = target.split_at(target.find('/').unwrap_or(target.len()));
        if rest.is_empty() && request.method() == Method::PUT {
            self.tunnels.outdate(cluster);
        }
        let (tunnel, is_outdated) =
            self.tunnels.newest(cluster).ok_or_else(|| no_tunnel(cluster))?;
        if rest.is_empty() {
            let holding = json!(TunnelInfo { timeout: tunnel.timeout, is_outdated });
            return Ok(relay::json(StatusCode::OK, holding.to_string()));
        }
        let (mut request, back) = relay::onward(request);
        *request.uri_mut() =
            rest.parse().map_err(|_| unreachable_cluster(cluster, &LinkError::Path))?;
        let response = tunnel.send(request).await;
        Ok(back.pass(response.map_err(|error| unreachable_cluster(cluster, &error))?))
    }
}
