//! Passing one request to the hub's apiserver.

use flotilla_link::{
    Body, Link, LinkError, Route, RouteError,
    relay::{self, failure},
};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::{Caller, FrontProxy, IdentityHeaders};

pub struct Upstream {
    pub headers: IdentityHeaders,
    /// HTTP/1.1, because an apiserver closes a whole HTTP/2 connection after one request that it
    /// cannot authenticate.
    plain: Link,
    /// Bears the front-proxy certificate. Only verified callers travel on it.
    vouching: Option<Link>,
}

impl Upstream {
    pub fn new(
        apiserver: &Route,
        front_proxy: Option<&FrontProxy>,
        headers: IdentityHeaders,
    ) -> Result<Self, RouteError> {
        let vouching = |front: &FrontProxy| {
            Link::new(&apiserver.with_certificate(&front.identity.certificate, &front.identity.key))
        };
        Ok(Self {
            headers,
            plain: Link::http1(&apiserver.anonymous())?,
            vouching: front_proxy.map(vouching).transpose()?,
        })
    }

    pub async fn forward(&self, request: Request<Incoming>, caller: &Caller) -> Response<Body> {
        let (request, back) = relay::onward(request);
        back.pass(self.send(request, caller).await)
    }

    /// Sends a request in the caller's name.
    pub async fn send(&self, mut request: Request<Body>, caller: &Caller) -> Response<Body> {
        let identity = caller.identity();
        self.headers.rewrite(request.headers_mut(), identity, caller.address.ip());
        let link = identity.and(self.vouching.as_ref()).unwrap_or(&self.plain);
        link.send_as_is(request).await.unwrap_or_else(|error| {
            if let LinkError::Path = error {
                return failure(StatusCode::BAD_REQUEST, &error.to_string());
            }
            let message = format!("the hub's apiserver is unavailable: {error}");
            failure(StatusCode::SERVICE_UNAVAILABLE, &message)
        })
    }
}
