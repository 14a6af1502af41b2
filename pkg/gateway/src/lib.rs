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

use crate::{
    authorize::Refusal, forward::Upstream, identity::Identity, routes::Target, tunnels::Tunnels,
};

/// Room for an object and its old version at the apiserver's limit of 3 MiB each.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Anyone can send a review, so only this many are held in memory at a time.
const CONCURRENT_REVIEWS: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a caller that has vanished is kept. Long, since an agent's link may be very slow.
const CALLER_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a request waits for a hub that is starting.
const START_PATIENCE: Duration = Duration::from_secs(10);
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
        let _ = flotilla_link::tune(&stream, CALLER_TIMEOUT);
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
            async move {
                Ok::<_, Infallible>(
                    gateway.answer(request, &caller).await.unwrap_or_else(Into::into),
                )
            }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new());
        server
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CALLER_TIMEOUT)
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
    ) -> Result<Response<Body>, Refusal> {
        self.check_tenure(caller).await?;
        let uri = request.uri().clone();
        match routes::target(request.method(), uri.path()) {
            Target::Apiserver => Ok(self.upstream.forward(request, caller).await),
            Target::Admission => Ok(self.admit(request).await),
            Target::Proxy { cluster, path } => self.proxy(request, caller, cluster, path).await,
            Target::Tunnel { cluster } => self.open_tunnel(request, caller, cluster).await,
            Target::Doctor { cluster } => self.examine(request.headers(), caller, cluster).await,
        }
    }

    async fn roster(&self) -> Result<&Roster, Refusal> {
        let starting = |_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the hub is starting".into());
        timeout(START_PATIENCE, self.roster.completed()).await.map_err(starting)?;
        Ok(&self.roster)
    }

    /// The apiserver checks a watch only as it opens, and hears of a lost right late. So an agent
    /// is let in only while it has its place, and cut off when it loses that.
    async fn check_tenure(&self, caller: &Caller) -> Result<(), Refusal> {
        let user = caller.certified.as_ref().and_then(|identity| identity.user.to_str().ok());
        let Some((user, cluster)) = user.zip(user.and_then(agent::cluster_of)) else {
            return Ok(());
        };
        let tenure = self.tenure(cluster, user).await?;
        caller.is_watched.call_once(|| {
            let dismissed = caller.dismissed.clone();
            tokio::spawn(async move {
                dismissed.run_until_cancelled(tenure.cancelled()).await;
                dismissed.cancel();
            });
        });
        Ok(())
    }

    async fn tenure(&self, cluster: &str, user: &str) -> Result<CancellationToken, Refusal> {
        let message = || format!("{user} is not the agent of the cluster {cluster}");
        let tenure = self.roster().await?.tenure(cluster, user);
        tenure.ok_or_else(|| Refusal(StatusCode::FORBIDDEN, message()))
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
