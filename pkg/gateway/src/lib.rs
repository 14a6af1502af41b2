//! The federation's address: a front proxy for the hub's apiserver. Internal to Flotilla.
//!
//! ```text
//!                      ┌─ verified certificate ─▶ front-proxy certificate + identity headers ─┐
//! client ──TLS──▶ gateway                                                                     ├─▶ apiserver
//!                      └─ anything else ────────▶ no certificate; a token goes on as it is ───┘
//! ```
//!
//! Bodies pass through untouched, so protobuf, watches and upgrades need no support of their own.
//! Only a Cluster's `proxy`, `tunnel` and `doctor` are answered here, once the apiserver has said
//! who the caller is and that they may.

mod authorize;
mod cluster_proxy;
mod doctor;
mod forward;
mod headers;
mod identity;
mod routes;

mod tunnels;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use flotilla_api::agent;
use flotilla_link::{Body, Route, RouteError, acceptor, relay, roster::Roster};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

pub use flotilla_link::acceptor::KeyPair;
pub use headers::IdentityHeaders;

pub use routes::ADMISSION_PATH;

use crate::{forward::Upstream, identity::Identity, routes::Target, tunnels::Tunnels};

/// Room for an object and its old version at the apiserver's limit of 3 MiB each.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Anyone can send a review, so only this many are held in memory at a time.
const CONCURRENT_REVIEWS: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 1000;
/// Lets file descriptors free up after a failed accept.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What lets the gateway take client certificates. Without it, only tokens work.
pub struct FrontProxy {
    /// The authorities of the users' certificates, as PEM.
    pub client_ca: Vec<u8>,
    /// The certificate on whose word the apiserver believes identity headers.
    pub identity: KeyPair,
}

pub struct Config {
    pub serving: KeyPair,
    pub front_proxy: Option<FrontProxy>,
    /// The way to the apiserver. Its credentials are never used.
    pub apiserver: Route,
    pub headers: IdentityHeaders,
    pub roster: Roster,
    /// Answers an AdmissionReview, if the body is one.
    pub review: fn(&[u8]) -> Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the gateway's {0}")]
    Tls(acceptor::Error),
    #[error("the gateway cannot use the apiserver: {0}")]
    Upstream(RouteError),
}

pub struct Gateway {
    acceptor: TlsAcceptor,
    upstream: Upstream,
    roster: Roster,
    tunnels: Tunnels,
    review_slots: Semaphore,
    review: fn(&[u8]) -> Option<Vec<u8>>,
}

/// The far end of one connection.
struct Caller {
    address: SocketAddr,
    certified: Option<Identity>,
    /// Closes the connection.
    dismissed: CancellationToken,
    /// Set once the caller is known as a cluster's agent.
    is_watched: std::sync::Once,
}

impl Caller {
    fn identity(&self) -> Option<&Identity> {
        self.certified.as_ref().filter(|identity| !identity.has_expired())
    }
}

impl Gateway {
    pub fn new(config: Config) -> Result<Arc<Self>, Error> {
        let front_proxy = config.front_proxy.as_ref();
        Ok(Arc::new(Self {
            acceptor: acceptor::new(
                &config.serving,
                front_proxy.map(|front| front.client_ca.as_slice()),
                &["h2", "http/1.1"],
            )
            .map_err(Error::Tls)?,
            upstream: Upstream::new(&config.apiserver, front_proxy, config.headers)
                .map_err(Error::Upstream)?,
            roster: config.roster,
            tunnels: Tunnels::default(),
            review_slots: Semaphore::new(CONCURRENT_REVIEWS),
            review: config.review,
        }))
    }

    /// Serves until dropped, which also closes every connection.
    pub async fn run(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => drop(connections.spawn(self.clone().serve(stream, peer))),
                    Err(error) => {
                        warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return debug!(%peer, %error, "TLS handshake failed"),
            Err(_) => return debug!(%peer, "TLS handshake timed out"),
        };
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let caller = Arc::new(Caller {
            address: peer,
            certified: certificate.and_then(|certificate| Identity::read(certificate)),
            dismissed: CancellationToken::new(),
            is_watched: std::sync::Once::new(),
        });
        let dismissed = caller.dismissed.clone();
        let _when_the_connection_ends = dismissed.clone().drop_guard();
        let service = service_fn(move |request| {
            let (gateway, caller) = (self.clone(), caller.clone());
            async move { Ok::<_, Infallible>(gateway.answer(request, &caller).await) }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new());
        server
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS);
        let served = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
        if let Some(Err(error)) = dismissed.run_until_cancelled(served).await {
            debug!(%peer, %error, "connection ended");
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Response<Body> {
        self.dismiss_when_replaced(caller);
        let uri = request.uri().clone();
        let answered = match routes::target(request.method(), uri.path()) {
            Target::Apiserver => Ok(self.upstream.forward(request, caller).await),
            Target::Admission => Ok(self.admit(request).await),
            Target::Proxy { cluster, path } => self.proxy(request, caller, cluster, path).await,
            Target::Tunnel { cluster } => self.open_tunnel(request, caller, cluster).await,
            Target::Doctor { cluster } => self.examine(request.headers(), caller, cluster).await,
        };
        answered.unwrap_or_else(Into::into)
    }

    /// The apiserver checks a watch only as it opens, so an agent's must be cut when it loses its place.
    fn dismiss_when_replaced(&self, caller: &Caller) {
        let user = caller.certified.as_ref().and_then(|identity| identity.user.to_str().ok());
        let tenure = user.and_then(|user| self.roster.tenure(agent::cluster_of(user)?, user));
        if let Some(tenure) = tenure {
            caller.is_watched.call_once(|| {
                let dismissed = caller.dismissed.clone();
                tokio::spawn(async move {
                    dismissed.run_until_cancelled(tenure.cancelled()).await;
                    dismissed.cancel();
                });
            });
        }
    }

    async fn admit(&self, request: Request<Incoming>) -> Response<Body> {
        // Open to anyone: the answer is a function of the question, and changes nothing.
        let review = async {
            let _slot = self.review_slots.acquire().await.ok()?;
            (self.review)(
                &Limited::new(request.into_body(), MAX_REVIEW_BYTES)
                    .collect()
                    .await
                    .ok()?
                    .to_bytes(),
            )
        };
        match timeout(REVIEW_TIMEOUT, review).await.ok().flatten() {
            Some(answer) => relay::json(StatusCode::OK, answer),
            None => relay::failure(StatusCode::BAD_REQUEST, "expected an AdmissionReview"),
        }
    }
}
