//! What every connection shares, whether it was dialled or came through a tunnel.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderName, HeaderValue, Request, Uri, Version, header::HOST};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use crate::LinkError;

/// A connection's window covers a thousand streams' windows, so an unread stream stalls no other.
const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 1 << 30;

/// Limits on one request's headers, with room for a token that lists hundreds of groups, and for
/// each of those as a header of its own.
pub const MAX_HEADER_BYTES: u32 = 256 << 10;
pub const MAX_HEADERS: usize = 1000;

/// On a gateway's replies: a value that is new each time it starts, as it does after a restore.
pub const INSTANCE: HeaderName = HeaderName::from_static("flotilla-instance");

/// The body of any request or response.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

pub fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(io::Error::other).boxed_unsync()
}

/// As [`boxed`], and keeps `guard` until the body is dropped.
pub fn boxed_holding(body: hyper::body::Incoming, guard: impl Send + 'static) -> Body {
    boxed(body.map_frame(move |frame| {
        let _held = &guard;
        frame
    }))
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// When a silent connection is pinged, and how long the answer may take.
pub struct KeepAlive {
    pub interval: Duration,
    pub timeout: Duration,
}

impl KeepAlive {
    /// Leaves a tenth of the link's timeout for dialling the replacement.
    pub fn within(timeout: Duration) -> Self {
        Self { interval: timeout / 2, timeout: timeout * 2 / 5 }
    }
}

/// An upgraded connection has no pings of ours, so the kernel is asked to watch its nearest hop.
pub fn tune(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    const PROBES: u32 = 3;
    let (keep_alive, second) = (KeepAlive::within(timeout), Duration::from_secs(1));
    let probes = TcpKeepalive::new()
        .with_time(keep_alive.interval.max(second))
        .with_interval((keep_alive.timeout / PROBES).max(second))
        .with_retries(PROBES);
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&probes)
}

pub fn http2_client(timeout: Duration) -> http2::Builder<TokioExecutor> {
    let (mut builder, keep_alive) =
        (http2::Builder::new(TokioExecutor::new()), KeepAlive::within(timeout));
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(keep_alive.interval)
        .keep_alive_timeout(keep_alive.timeout)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    builder
}

pub async fn http1_client(stream: impl Io) -> hyper::Result<http1::SendRequest<Body>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // A connection's error is reported to whichever request is using it.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Moves the authority of `uri` into the Host header, where HTTP/1.1 wants it.
pub fn address_for_http1(request: &mut Request<Body>, uri: &Uri) {
    let host = uri.authority().and_then(|host| HeaderValue::try_from(host.as_str()).ok());
    request.headers_mut().extend(host.map(|host| (HOST, host)));
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
}

pub fn address_for_http2(request: &mut Request<Body>, uri: &Uri) {
    request.headers_mut().remove(HOST);
    *request.uri_mut() = uri.clone();
    *request.version_mut() = Version::HTTP_2;
}

/// A stream that fails once it is cut, whoever owns it by then.
pub struct AbortableStream<T> {
    stream: T,
    /// `None` once it has ended.
    cut: Option<BoxFuture<'static, ()>>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl<T: Unpin> AbortableStream<T> {
    pub fn new(stream: T, token: CancellationToken) -> Self {
        Self::until(stream, token.cancelled_owned())
    }

    pub fn until(stream: T, cut: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stream, cut: Some(Box::pin(cut)), _slot: None }
    }

    /// Holds a slot of a connection limit for as long as the stream lasts.
    pub fn holding(self, slot: OwnedSemaphorePermit) -> Self {
        Self { _slot: Some(slot), ..self }
    }

    fn intact(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut T>> {
        self.cut.take_if(|cut| cut.as_mut().poll(cx).is_ready());
        match self.cut {
            Some(_) => Ok(Pin::new(&mut self.stream)),
            None => Err(io::Error::other(LinkError::Closed)),
        }
    }
}

impl<T: Io> AsyncRead for AbortableStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_read(cx, buf)
    }
}

impl<T: Io> AsyncWrite for AbortableStream<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.intact(cx)?.poll_write(cx, buf)
    }

    /// Without it each TLS record, and each frame's header, would be a write of its own.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.intact(cx)?.poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_shutdown(cx)
    }
}
