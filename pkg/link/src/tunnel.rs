//! The tunnel that an agent dials, and through which the hub then sends requests.
//!
//! It begins as an HTTP/1.1 upgrade to the gateway. The roles then turn round: the hub is an HTTP/2
//! client and the agent its server, so each request has its own flow control. A request for an
//! upgrade travels as HTTP/1.1 inside a CONNECT stream.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header::UPGRADE};
use hyper::{body::Incoming, client, server, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    Link, LinkError, parse_timeout,
    relay::{ask_for_upgrade, read_failure},
    wire::{self, AbortableStream, Body, KeepAlive, full},
};

/// The path at which the agent itself answers, with a [`walk`](crate::walk) of its links.
pub const WALK_PATH: &str = "/flotilla/walk";
/// Where an agent answers the hub's questions about metrics.
pub const METRICS_PATH: &str = "/flotilla/metrics";

const PROTOCOL: HeaderValue = HeaderValue::from_static("flotilla-tunnel/1");
/// The agent's link timeout, which the hub's end follows.
const TIMEOUT: HeaderName = HeaderName::from_static("flotilla-link-timeout");
const AGENT: &str = "agent:80";
const PEER: &str = "the agent";
/// What an agent buffers of each upload. Small, because its memory is.
const AGENT_WINDOW: u32 = 256 * 1024;

/// Each request takes some of the agent's memory. A tool such as k9s opens a few dozen.
const MAX_STREAMS: usize = 1000;

/// The hub's end.
#[derive(Clone)]
pub struct Tunnel {
    sender: client::conn::http2::SendRequest<Body>,
    slots: Arc<Semaphore>,
    pub timeout: Duration,
}

impl Tunnel {
    /// Agrees to an agent's request, if that is what this is. Returns the reply, and the future of
    /// the tunnel, which lasts until it dies or `cut` is cancelled.
    pub fn accept(
        request: &mut Request<Incoming>,
        cut: CancellationToken,
    ) -> Option<(Response<Body>, impl Future<Output = hyper::Result<Self>> + use<>)> {
        request.headers().get(UPGRADE).filter(|asked| *asked == PROTOCOL)?;
        let timeout = parse_timeout(request.headers().get(TIMEOUT)?.to_str().ok()?).ok()?;
        let upgrade = hyper::upgrade::on(request);
        let opened = async move {
            let stream = TokioIo::new(AbortableStream::new(TokioIo::new(upgrade.await?), cut));
            let (sender, connection) = wire::http2_client(timeout).handshake(stream).await?;
            tokio::spawn(connection);
            Ok(Self { sender, slots: Arc::new(Semaphore::new(MAX_STREAMS)), timeout })
        };
        let mut reply = Response::new(full(""));
        *reply.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        ask_for_upgrade(reply.headers_mut(), PROTOCOL);
        Some((reply, opened))
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// The time that the agent takes to refuse an empty request, or `None` if it does not answer.
    pub async fn round_trip(&self) -> Option<Duration> {
        let request = Request::get(format!("http://{AGENT}/")).body(full("")).ok()?;
        let asked = Instant::now();
        let answer = self.sender.clone().send_request(request);
        tokio::time::timeout(self.timeout, answer).await.ok()?.ok().map(|_| asked.elapsed())
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, LinkError> {
        let path = request.uri().path_and_query().ok_or(LinkError::Path)?;
        let uri: Uri = format!("http://{AGENT}{path}").parse().map_err(|_| LinkError::Path)?;
        let mut sender = self.sender.clone();
        let slot =
            self.slots.clone().try_acquire_owned().map_err(|_| LinkError::Full(MAX_STREAMS))?;
        let exchange = async {
            if !request.headers().contains_key(UPGRADE) {
                wire::address_for_http2(&mut request, &uri);
                let response = sender.send_request(request).await?;
                return Ok(response.map(|body| wire::boxed_holding(body, slot)));
            }
            let mut connect = Request::new(full(""));
            *connect.method_mut() = Method::CONNECT;
            *connect.uri_mut() = Uri::from_static(AGENT);
            let stream = hyper::upgrade::on(sender.send_request(connect).await?).await?;
            wire::address_for_http1(&mut request, &uri);
            let stream =
                AbortableStream::new(TokioIo::new(stream), CancellationToken::new()).holding(slot);
            Ok(wire::http1_client(stream).await?.send_request(request).await?.map(wire::boxed))
        };
        exchange.await.map_err(|error: hyper::Error| LinkError::broken(PEER, &error))
    }
}

/// The agent's end.
pub struct AgentTunnel {
    stream: Upgraded,
    timeout: Duration,
}

impl AgentTunnel {
    /// Asks the gateway at the far end of `hub` for the tunnel at `path`.
    pub async fn open(hub: &Link, path: &str) -> Result<Self, LinkError> {
        let timeout = hub.timeout();
        let request = Request::get(path).header(TIMEOUT, format!("{}ms", timeout.as_millis()));
        let mut request = request.body(full("")).map_err(|_| LinkError::Path)?;
        ask_for_upgrade(request.headers_mut(), PROTOCOL);
        let opened = async {
            let response = hub.send(request).await?;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                return Err(LinkError::Refused(read_failure(response).await));
            }
            hyper::upgrade::on(response).await.map_err(|error| LinkError::broken("the hub", &error))
        };
        // Time for the slowest hop, and for the answer.
        let limit = timeout * 3 / 2;
        let stream =
            tokio::time::timeout(limit, opened).await.map_err(|_| LinkError::Silence(limit))?;
        Ok(Self { stream: stream?, timeout })
    }

    /// Answers the hub's requests until the tunnel dies. After `drain` it takes no new request, and
    /// closes once the open ones have ended.
    pub async fn serve<F>(
        self,
        drain: impl Future<Output = ()>,
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Result<(), LinkError>
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = answer.clone();
            async move {
                if request.method() != Method::CONNECT {
                    return Ok::<_, Infallible>(answer(request).await);
                }
                tokio::spawn(serve_stream(request, answer));
                Ok(Response::new(full("")))
            }
        });
        let keep_alive = KeepAlive::within(self.timeout);
        let served = server::conn::http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(keep_alive.interval)
            .keep_alive_timeout(keep_alive.timeout)
            .max_concurrent_streams(None)
            .max_header_list_size(wire::MAX_HEADER_BYTES)
            .initial_stream_window_size(AGENT_WINDOW)
            .initial_connection_window_size(wire::CONNECTION_WINDOW)
            .serve_connection(self.stream, service);
        let mut served = pin!(served);
        let ended = tokio::select! {
            ended = &mut served => ended,
            () = drain => {
                served.as_mut().graceful_shutdown();
                served.await
            }
        };
        ended.map_err(|error| LinkError::broken("the hub", &error))
    }
}

async fn serve_stream<F: Future<Output = Response<Body>>>(
    connect: Request<Incoming>,
    answer: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()> {
    let service = service_fn(move |request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let stream = hyper::upgrade::on(connect).await?;
    server::conn::http1::Builder::new()
        .max_headers(wire::MAX_HEADERS)
        .serve_connection(stream, service)
        .with_upgrades()
        .await
}
