//! Accepting connections, within limits.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use flotilla_link::{AbortableStream, MAX_HEADER_BYTES, MAX_HEADERS, read_ahead};
use flotilla_metrics::METRICS;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, rustls::server::Acceptor};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::{Gateway, identity::Identity, peers::PEER_NAME, routes};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Without this timeout, a silent caller would hold a connection slot for ever.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a caller that has vanished is kept. Long, since an agent's link may be very slow.
const CALLER_TIMEOUT: Duration = Duration::from_secs(300);
/// New requests are refused at once. This lets the reply reach a user who revoked their own certificate.
const REVOCATION_DELAY: Duration = Duration::from_secs(2);
const MAX_STREAMS: u32 = 1000;
/// Lets file descriptors free up after a failed accept.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The far end of one connection.
pub struct Caller {
    pub address: SocketAddr,
    pub certified: Option<Identity>,
    /// Closes the connection.
    pub dismissed: CancellationToken,
    /// Set once the caller is known as a cluster's agent.
    pub is_watched: std::sync::Once,
}

impl Caller {
    pub fn identity(&self) -> Option<&Identity> {
        self.certified.as_ref().filter(|identity| !identity.has_expired())
    }
}

/// Runs `serve` for each connection, and closes at once any beyond `limit`. Dropping it ends them all.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    limit: usize,
    serve: impl Fn(AbortableStream<TcpStream>, SocketAddr) -> F,
) -> Infallible {
    let (slots, stopped) = (Arc::new(Semaphore::new(limit)), CancellationToken::new());
    let (mut connections, _when_dropped) = (JoinSet::new(), stopped.clone().drop_guard());
    loop {
        tokio::select! {
            accepted = listener.accept() => match (accepted, slots.clone().try_acquire_owned()) {
                (Ok((stream, peer)), Ok(slot)) => {
                    let _ = flotilla_link::tune(&stream, CALLER_TIMEOUT);
                    // An upgraded connection outlives its task, so the stream itself holds the slot.
                    connections.spawn(serve(AbortableStream::new(stream, stopped.child_token()).holding(slot), peer));
                }
                (Ok((_, peer)), Err(_)) => {
                    let refusals = METRICS.refusals.with_label_values(&["connections"]);
                    refusals.inc();
                    if refusals.get().is_power_of_two() {
                        warn!(%peer, limit, "refusing connections, since the limit is reached");
                    }
                }
                (Err(error), _) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

impl Gateway {
    /// Serves until dropped, which also closes every connection.
    pub async fn run(self: Arc<Self>, listener: TcpListener, max_connections: usize) -> Infallible {
        accept(listener, max_connections, |stream, peer| self.clone().serve(stream, peer)).await
    }

    async fn serve(self: Arc<Self>, stream: AbortableStream<TcpStream>, peer: SocketAddr) {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), read_ahead(stream)).await?;
            let is_for_peers = start.client_hello().server_name() == Some(PEER_NAME);
            let peers = self.peers.as_ref().filter(|_| is_for_peers);
            let acceptor =
                peers.map_or_else(|| self.acceptor.read().clone(), |peers| peers.acceptor.clone());
            let secured = start.into_stream(acceptor.config().clone()).await;
            secured.map(|stream| (stream, peers.is_some()))
        };
        let (stream, is_replica) = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(secured)) => secured,
            Ok(Err(error)) => return debug!(%peer, %error, "TLS handshake failed"),
            Err(_) => return debug!(%peer, "TLS handshake timed out"),
        };
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        if is_replica && certificate.is_none() {
            return debug!(%peer, "the caller is no replica");
        }
        let caller = Arc::new(Caller {
            address: peer,
            certified: certificate.and_then(|certificate| Identity::read(certificate)),
            dismissed: CancellationToken::new(),
            is_watched: std::sync::Once::new(),
        });
        // On the stream, so that it also ends a tunnel or an `exec` that the connection has become.
        let stream = AbortableStream::until(stream, self.end_of(&caller));
        let dismissed = caller.dismissed.clone();
        let _when_the_connection_ends = dismissed.clone().drop_guard();
        let (has_spoken, mut first_request) = watch::channel(false);
        let service = service_fn(move |request: http::Request<_>| {
            has_spoken.send_replace(true);
            let (gateway, caller) = (self.clone(), caller.clone());
            async move {
                let is_console = routes::is_console(request.uri().path());
                let answer = match is_replica {
                    true => gateway.answer_replica(request).await,
                    false => gateway.clone().answer(request, &caller).await,
                };
                let mut response = answer.unwrap_or_else(Into::into);
                if !is_console {
                    gateway.sandbox(&mut response);
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server
            .http1()
            .timer(TokioTimer::new())
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEADER_BYTES as usize);
        server
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CALLER_TIMEOUT)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS);
        let served = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
        tokio::select! {
            ended = dismissed.run_until_cancelled(served) => if let Some(Err(error)) = ended {
                debug!(%peer, %error, "connection ended");
            },
            () = silence(&mut first_request) => debug!(%peer, "no request came"),
        }
    }

    /// Completes when the caller's certificate expires or is revoked.
    fn end_of(&self, caller: &Caller) -> impl Future<Output = ()> + use<> {
        let (identity, mut revocations) = (caller.certified.clone(), self.revocations.clone());
        // If the certificate is already revoked, keep the connection, so that requests get a clear error.
        revocations.mark_unchanged();
        async move {
            let Some(identity) = identity else { return std::future::pending().await };
            let revoked = async {
                while revocations.changed().await.is_ok() {
                    if identity.is_revoked(&revocations.borrow()) {
                        return true;
                    }
                }
                false
            };
            tokio::select! {
                () = identity.expiry() => {}
                true = revoked => sleep(REVOCATION_DELAY).await,
            }
        }
    }
}

/// Completes only if the first request is overdue.
async fn silence(first_request: &mut watch::Receiver<bool>) {
    if timeout(FIRST_REQUEST_TIMEOUT, first_request.changed()).await.is_ok() {
        std::future::pending().await
    }
}
