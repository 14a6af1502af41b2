use std::{sync::Arc, time::Duration};

use http::{
    HeaderValue, Request, Response,
    header::{AUTHORIZATION, USER_AGENT},
};
use kube::client::ConfigExt;
use parking_lot::RwLock;
use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::{
    LinkError, Route, RouteError, describe, dial::HttpVersion, pool::Pool, token_file::TokenFile,
    wire::Body,
};

/// The connection to an apiserver, which probes, watches, writes and relayed requests all share.
///
/// A request gives just a path, which is appended to the endpoint's path.
#[derive(Clone)]
pub struct Link {
    current: Arc<RwLock<Arc<Transport>>>,
    offer: HttpVersion,
}

struct Transport {
    pool: Arc<Pool>,
    /// The pool, wrapped in the layer that adds the route's token.
    authenticated: Sender,
    /// The same, also wrapped in the layer that adds the route's impersonation.
    as_user: Sender,
}

type Sender = BoxCloneSyncService<Request<Body>, Response<Body>, LinkError>;

impl Transport {
    fn new(
        route: &Route,
        offer: HttpVersion,
        closed: CancellationToken,
    ) -> Result<Arc<Self>, RouteError> {
        let pool = Arc::new(Pool::new(route, offer, closed)?);
        let (sender, mut config) = (pool.clone(), route.config.clone());
        let user = &mut config.auth_info;
        user.token = user.token.take().map(|token| token.expose_secret().trim().into());
        let token_file = user.token_file.take_if(|_| user.token.is_none());
        if token_file.is_some() {
            // A token outranks a credential plugin.
            user.exec = None;
        }
        let token_file = token_file.map(TokenFile::open).transpose()?.map(Arc::new);
        let authenticated = ServiceBuilder::new()
            .map_err(|error: BoxError| match error.downcast() {
                Ok(error) => *error,
                Err(other) => LinkError::Credentials(describe(&*other)),
            })
            .option_layer(config.auth_layer().map_err(unusable)?)
            .service_fn(move |mut request: Request<Body>| {
                if let Some(file) = &token_file {
                    request.headers_mut().insert(AUTHORIZATION, file.header());
                }
                let pool = sender.clone();
                async move { pool.send(request).await.map_err(BoxError::from) }
            });
        let authenticated = BoxCloneSyncService::new(authenticated);
        let impersonation = route.config.extra_headers_layer().map_err(unusable)?;
        let as_user = BoxCloneSyncService::new(impersonation.layer(authenticated.clone()));
        Ok(Arc::new(Self { pool, authenticated, as_user }))
    }
}

fn with_user_agent(mut request: Request<Body>) -> Request<Body> {
    let agent = HeaderValue::from_static(concat!("flotilla/", env!("CARGO_PKG_VERSION")));
    request.headers_mut().entry(USER_AGENT).or_insert(agent);
    request
}

fn unusable(error: kube::Error) -> RouteError {
    RouteError::Credentials(describe(&error))
}

impl Link {
    /// Nothing is dialled before the first request.
    pub fn new(route: &Route) -> Result<Self, RouteError> {
        Self::offering(route, HttpVersion::Http2)
    }

    /// As [`new`](Self::new), but with one request at a time on each connection.
    pub fn http1(route: &Route) -> Result<Self, RouteError> {
        Self::offering(route, HttpVersion::Http1)
    }

    fn offering(route: &Route, offer: HttpVersion) -> Result<Self, RouteError> {
        let transport = Transport::new(route, offer, CancellationToken::new())?;
        Ok(Self { current: Arc::new(RwLock::new(transport)), offer })
    }

    fn transport(&self) -> Arc<Transport> {
        self.current.read().clone()
    }

    pub(crate) fn pool(&self) -> Arc<Pool> {
        self.transport().pool.clone()
    }

    /// How soon a dead connection is replaced.
    pub fn timeout(&self) -> Duration {
        self.transport().pool.dialer.timeout
    }

    /// Sends a request with the route's credentials.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, LinkError> {
        self.transport().authenticated.clone().oneshot(with_user_agent(request)).await
    }

    /// As [`send`](Self::send), and as whichever user the route impersonates.
    pub async fn send_as_user(&self, request: Request<Body>) -> Result<Response<Body>, LinkError> {
        self.transport().as_user.clone().oneshot(with_user_agent(request)).await
    }

    /// Sends a request without the route's token. The connection still bears its certificate.
    pub async fn send_as_is(&self, request: Request<Body>) -> Result<Response<Body>, LinkError> {
        self.pool().send(request).await
    }

    /// Sends new requests by another route. Those that are open go on, unless `cut` is set.
    pub fn reroute(&self, route: &Route, cut: bool) -> Result<(), RouteError> {
        // Share the cancellation token, so that a later cut also closes the connections that stay open now.
        let closed = if cut { CancellationToken::new() } else { self.pool().closed.clone() };
        let new = Transport::new(route, self.offer, closed)?;
        let old = std::mem::replace(&mut *self.current.write(), new);
        if cut {
            old.pool.closed.cancel();
        }
        Ok(())
    }

    /// Cuts every connection for good, watches and upgrades included.
    pub fn close(&self) {
        self.pool().closed.cancel();
    }

    /// After a request times out, closes the connections that cannot be pinged. Upgrades stay open.
    pub fn cut_http1(&self) {
        self.pool().cut_http1();
    }
}
