//! The connections to one apiserver: as few as its protocol allows.
//!
//! Requests share HTTP/2 connections, and one dial serves all that wait for it. An upgrade, and each
//! request to a server without HTTP/2, takes an HTTP/1.1 connection.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use http::{Request, Response, Uri, header::UPGRADE};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Backoff, LinkError, Route, RouteError,
    dial::{DialError, Dialer, Dialled, HttpVersion},
    wire::{self, AbortableStream, Body},
};

/// An apiserver's default limit of streams on one connection. hyper queues a request past the
/// limit for ever behind open watches, so a connection is full a tenth before it.
const MAX_STREAMS: usize = 100;
const MAX_IDLE: usize = 32;
const REDIAL: Backoff =
    Backoff { first: Duration::from_millis(100), limit: Duration::from_secs(5) };

pub struct Pool {
    pub dialer: Dialer,
    /// The apiserver's URL, without a trailing slash.
    endpoint: String,
    backs_off: bool,
    state: Arc<Mutex<State>>,
    /// Held during a dial, so that requests dial one at a time.
    dialling: tokio::sync::Mutex<()>,
    pub closed: CancellationToken,
}

struct State {
    offer: HttpVersion,
    /// Whether the last dial agreed on HTTP/1.1.
    expects_http1: bool,
    /// Each open request holds a reference to its connection, so the reference count is the load.
    shared: Vec<Arc<Http2Connection>>,
    idle: Vec<http1::SendRequest<Body>>,
    /// Cuts the HTTP/1.1 connections, except upgrades.
    http1_cut: CancellationToken,
    outage: Option<Outage>,
}

struct Http2Connection {
    sender: http2::SendRequest<Body>,
    /// The server's own limit, as last heard.
    max_streams: Arc<AtomicUsize>,
}

struct Outage {
    error: Arc<DialError>,
    failures: u32,
    next_dial: Instant,
}

enum Connection {
    Shared(Arc<Http2Connection>),
    Sole(http1::SendRequest<Body>),
}

impl Pool {
    /// Cancelling `closed` cuts every connection, with whatever it carries.
    pub fn new(
        route: &Route,
        offer: HttpVersion,
        closed: CancellationToken,
    ) -> Result<Self, RouteError> {
        let (dialer, endpoint, backs_off) = (route.dialer()?, route.endpoint(), route.backs_off);
        let state = State {
            offer,
            expects_http1: offer == HttpVersion::Http1,
            shared: Vec::new(),
            idle: Vec::new(),
            http1_cut: closed.child_token(),
            outage: None,
        };
        let state = Arc::new(Mutex::new(state));
        Ok(Self { dialer, endpoint, backs_off, state, dialling: Default::default(), closed })
    }

    /// Lets the next request dial at once.
    pub fn end_outage(&self) {
        self.state.lock().outage = None;
    }

    pub fn cut_http1(&self) {
        let mut state = self.state.lock();
        std::mem::replace(&mut state.http1_cut, self.closed.child_token()).cancel();
        state.idle.clear();
    }

    /// Sends a request, whose path goes under the endpoint's.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, LinkError> {
        let uri = self.locate(request.uri())?;
        if request.headers().contains_key(UPGRADE) {
            let asked = Instant::now();
            let dial_guard = self.dial_lock(|state| state.outage.is_some()).await;
            self.state.lock().check_outage(asked)?;
            let dialled = self.dial(HttpVersion::Http1).await?;
            drop(dial_guard);
            let stream = AbortableStream::new(dialled.stream, self.closed.clone());
            wire::address_for_http1(&mut request, &uri);
            let exchange = async { wire::http1_client(stream).await?.send_request(request).await };
            return Ok(exchange.await.map_err(|error| self.broken(error))?.map(wire::boxed));
        }
        loop {
            let (connection, is_fresh) = self.connection().await?;
            match self.send_on(connection, request, &uri).await {
                Ok(response) => return Ok(response),
                Err(mut error) => match error.take_message() {
                    // The connection had closed before the request left.
                    Some(unsent) if !is_fresh => request = unsent,
                    _ => return Err(self.broken(error.into_error())),
                },
            }
        }
    }

    fn locate(&self, uri: &Uri) -> Result<Uri, LinkError> {
        // Anything but a path would be spliced into the apiserver's address.
        let path = uri.path_and_query().filter(|path| path.as_str().starts_with('/'));
        path.and_then(|path| format!("{}{path}", self.endpoint).parse().ok()).ok_or(LinkError::Path)
    }

    async fn send_on(
        &self,
        connection: Connection,
        mut request: Request<Body>,
        uri: &Uri,
    ) -> Result<Response<Body>, TrySendError<Request<Body>>> {
        match connection {
            Connection::Shared(http2) => {
                wire::address_for_http2(&mut request, uri);
                let response = http2.sender.clone().try_send_request(request).await?;
                Ok(response.map(|body| wire::boxed_holding(body, http2)))
            }
            Connection::Sole(mut sender) => {
                wire::address_for_http1(&mut request, uri);
                let response = sender.try_send_request(request).await?;
                let state = Arc::downgrade(&self.state);
                tokio::spawn(async move {
                    if let (Ok(()), Some(state)) = (sender.ready().await, state.upgrade()) {
                        state.lock().put_back(sender);
                    }
                });
                Ok(response.map(wire::boxed))
            }
        }
    }

    /// Also says whether it was dialled for this request.
    async fn connection(&self) -> Result<(Connection, bool), LinkError> {
        let asked = Instant::now();
        if let Some(open) = self.state.lock().take(asked)? {
            return Ok((open, false));
        }
        // A dial that is under way may be shared, or else shows whether an outage has ended.
        let dial_guard =
            self.dial_lock(|state| !state.expects_http1 || state.outage.is_some()).await;
        if let Some(open) = self.state.lock().take(asked)? {
            return Ok((open, false));
        }
        let offer = self.state.lock().offer;
        let dialled = self.dial(offer).await?;
        let connection = self.adopt(dialled).await.map_err(|error| self.broken(error))?;
        drop(dial_guard);
        Ok((connection, true))
    }

    /// Waits for the lock on dialling, but only while `is_needed` holds.
    async fn dial_lock(
        &self,
        is_needed: fn(&State) -> bool,
    ) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let is_needed = || is_needed(&self.state.lock());
        if !is_needed() {
            return None;
        }
        Some(self.dialling.lock().await).filter(|_| is_needed())
    }

    async fn dial(&self, offer: HttpVersion) -> Result<Dialled, LinkError> {
        let mut timings = Vec::new();
        let dialled = self.closed.run_until_cancelled(self.dialer.dial(offer, &mut timings)).await;
        let mut state = self.state.lock();
        let dialled = dialled.ok_or(LinkError::Closed)?;
        let dialled = dialled.map_err(|error| state.fail(error, self.backs_off))?;
        state.outage = None;
        Ok(dialled)
    }

    async fn adopt(&self, Dialled { stream, is_http2 }: Dialled) -> hyper::Result<Connection> {
        let http1_cut = {
            let mut state = self.state.lock();
            state.expects_http1 = !is_http2;
            state.http1_cut.clone()
        };
        if !is_http2 {
            let sender = wire::http1_client(AbortableStream::new(stream, http1_cut)).await?;
            return Ok(Connection::Sole(sender));
        }
        let stream = TokioIo::new(AbortableStream::new(stream, self.closed.clone()));
        let (sender, mut connection) =
            wire::http2_client(self.dialer.timeout).handshake(stream).await?;
        let max_streams = Arc::new(AtomicUsize::new(MAX_STREAMS));
        let heard = max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            heard.store(connection.current_max_send_streams().min(MAX_STREAMS), Ordering::Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        let http2 = Arc::new(Http2Connection { sender, max_streams });
        self.state.lock().shared.push(http2.clone());
        Ok(Connection::Shared(http2))
    }

    fn broken(&self, error: hyper::Error) -> LinkError {
        LinkError::broken(&self.dialer.address, &error)
    }
}

impl State {
    /// An open connection with room. Fails if a dial has failed since the request was `asked`, or
    /// it is too soon for another.
    fn take(&mut self, asked: Instant) -> Result<Option<Connection>, Arc<DialError>> {
        self.shared.retain(|http2| !http2.sender.is_closed());
        let has_room = |http2: &Arc<Http2Connection>| {
            Arc::strong_count(http2) <= (http2.max_streams.load(Ordering::Relaxed) * 9 / 10).max(1)
        };
        if let Some(index) = self.shared.iter().position(has_room) {
            let http2 = self.shared[index].clone();
            // A connection from a burst closes once it is unused and the others have plenty of room.
            if Arc::strong_count(&http2) <= MAX_STREAMS / 2 {
                self.shared.retain(|http2| Arc::strong_count(http2) > 1);
            }
            return Ok(Some(Connection::Shared(http2)));
        }
        self.idle.retain(http1::SendRequest::is_ready);
        match self.idle.pop() {
            Some(idle) => Ok(Some(Connection::Sole(idle))),
            None => self.check_outage(asked).map(|()| None),
        }
    }

    fn check_outage(&self, asked: Instant) -> Result<(), Arc<DialError>> {
        let current = self.outage.as_ref().filter(|outage| asked <= outage.next_dial);
        current.map_or(Ok(()), |outage| Err(outage.error.clone()))
    }

    fn put_back(&mut self, sender: http1::SendRequest<Body>) {
        if self.idle.len() < MAX_IDLE {
            self.idle.push(sender);
        }
    }

    fn fail(&mut self, error: DialError, backs_off: bool) -> Arc<DialError> {
        let earlier = self.outage.as_ref().map_or(0, |outage| outage.failures);
        let pause = if backs_off { REDIAL.delay(earlier) } else { Duration::ZERO };
        let (failures, next_dial) = (earlier.saturating_add(1), Instant::now() + pause);
        self.outage.insert(Outage { error: Arc::new(error), failures, next_dial }).error.clone()
    }
}
