//! The federation's address: a front proxy for the hub's apiserver. Internal to Flotilla.
//!
//! ```text
//!                      ┌─ verified certificate ─▶ front-proxy certificate + identity headers ─┐
//! client ──TLS──▶ gateway                                                                     ├─▶ apiserver
//!                      └─ anything else ────────▶ no certificate; a token goes on as it is ───┘
//! ```
//!
//! Bodies pass through untouched, so protobuf, watches and upgrades need no support of their own.

mod forward;
mod headers;
mod identity;
mod reply;
mod tls;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use flotilla_link::{Route, RouteError};
use http::{Method, Request, Response, StatusCode};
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
use tracing::{debug, warn};

pub use headers::IdentityHeaders;

use crate::{forward::Upstream, identity::Identity, reply::Body};

/// Where the apiserver posts AdmissionReviews.
pub const ADMISSION_PATH: &str = "/flotilla/admission";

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

/// A certificate chain and its key, as PEM.
#[derive(Clone)]
pub struct KeyPair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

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
    /// Answers an AdmissionReview, if the body is one.
    pub review: fn(&[u8]) -> Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the gateway's {what} is unusable: {cause}")]
    Tls { what: &'static str, cause: String },
    #[error("the gateway cannot use the apiserver: {0}")]
    Upstream(RouteError),
}

pub struct Gateway {
    acceptor: TlsAcceptor,
    upstream: Upstream,
    review_slots: Semaphore,
    review: fn(&[u8]) -> Option<Vec<u8>>,
}

impl Gateway {
    pub fn new(config: Config) -> Result<Arc<Self>, Error> {
        let front_proxy = config.front_proxy.as_ref();
        Ok(Arc::new(Self {
            acceptor: tls::acceptor(
                &config.serving,
                front_proxy.map(|front| front.client_ca.as_slice()),
            )?,
            upstream: Upstream::new(&config.apiserver, front_proxy, config.headers)
                .map_err(Error::Upstream)?,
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
        let identity =
            certificate.and_then(|certificate| Identity::read(certificate)).map(Arc::new);
        let service = service_fn(move |request| {
            let (gateway, identity) = (self.clone(), identity.clone());
            async move { Ok::<_, Infallible>(gateway.answer(request, identity.as_deref(), peer).await) }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new());
        server
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS);
        if let Err(error) =
            server.serve_connection_with_upgrades(TokioIo::new(stream), service).await
        {
            debug!(%peer, %error, "connection ended");
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        identity: Option<&Identity>,
        peer: SocketAddr,
    ) -> Response<Body> {
        if request.method() != Method::POST || request.uri().path() != ADMISSION_PATH {
            return self
                .upstream
                .forward(request, identity.filter(|identity| !identity.has_expired()), peer)
                .await;
        }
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
            Some(answer) => reply::json(StatusCode::OK, answer),
            None => {
                reply::failure(StatusCode::BAD_REQUEST, "BadRequest", "expected an AdmissionReview")
            }
        }
    }
}
