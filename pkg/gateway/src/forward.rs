//! Passing one request to the hub's apiserver.

use flotilla_api::agent;
use flotilla_link::{
    Body, INSTANCE, Link, LinkError, Route, RouteError,
    relay::{self, failure},
};
use flotilla_metrics::METRICS;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use tokio::sync::watch;

use crate::{Caller, Credentials, Gateway, IdentityHeaders, authorize::Refusal, hints};

/// Well above the 3 MiB that an apiserver takes by default, so that its own refusal usually comes first.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The gateway's connections to the hub's apiserver.
pub struct Upstream {
    pub headers: IdentityHeaders,
    /// HTTP/1.1, because an apiserver closes a whole HTTP/2 connection after one request that it
    /// cannot authenticate.
    plain: Link,
    /// Presents the front-proxy certificate, so it is used only for callers with a verified certificate.
    front_proxy: Option<Link>,
    storage_problem: watch::Receiver<Option<String>>,
    instance: HeaderValue,
}

fn front_proxy_route(credentials: &Credentials) -> Option<Route> {
    let identity = &credentials.front_proxy.as_ref()?.identity;
    Some(credentials.apiserver.with_certificate(&identity.certificate, &identity.key))
}

impl Upstream {
    pub fn new(
        credentials: &Credentials,
        headers: IdentityHeaders,
        storage_problem: watch::Receiver<Option<String>>,
    ) -> Result<Self, RouteError> {
        Ok(Self {
            headers,
            plain: Link::http1(&credentials.apiserver.anonymous())?,
            front_proxy: front_proxy_route(credentials).as_ref().map(Link::new).transpose()?,
            storage_problem,
            instance: fastrand::u64(..).into(),
        })
    }

    pub fn reroute(&self, credentials: &Credentials) -> Result<(), RouteError> {
        if let Some((link, route)) = self.front_proxy.as_ref().zip(front_proxy_route(credentials)) {
            link.reroute(&route, false)?;
        }
        self.plain.reroute(&credentials.apiserver.anonymous(), false)
    }

    /// Sends a request in the caller's name.
    pub async fn send(&self, mut request: Request<Body>, caller: &Caller) -> Response<Body> {
        let identity = caller.identity();
        self.headers.rewrite(request.headers_mut(), identity, caller.address.ip());
        let link = identity.and(self.front_proxy.as_ref()).unwrap_or(&self.plain);
        link.send_as_is(request).await.unwrap_or_else(|error| {
            if let LinkError::Path = error {
                return failure(StatusCode::BAD_REQUEST, &error.to_string());
            }
            let message = format!("the hub's apiserver is unavailable: {error}");
            failure(StatusCode::SERVICE_UNAVAILABLE, &message)
        })
    }
}

impl Gateway {
    pub(crate) async fn forward(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Result<Response<Body>, Refusal> {
        let upstream = &self.upstream;
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            METRICS.refusals.with_label_values(&["request_size"]).inc();
            let message = format!("a request may have {} MiB at most", MAX_BODY_BYTES >> 20);
            return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        let out_of_space = || {
            let problem = upstream.storage_problem.borrow().clone();
            problem.map(|why| Refusal(StatusCode::INSUFFICIENT_STORAGE, why))
        };
        if let Some(refusal) = out_of_space().filter(|_| takes_space(&request, caller)) {
            return Err(refusal);
        }
        if let Some(hint) = hints::pods_are_elsewhere(&request) {
            return Err(hint);
        }
        let may_warn = self.admission.may_warn(request.method().as_str(), request.uri().path());
        let (request, back) = relay::onward(request);
        let mut response = upstream.send(self.rewrite(request, caller).await?, caller).await;
        response.headers_mut().insert(INSTANCE, upstream.instance.clone());
        match out_of_space().filter(|_| response.status().is_server_error()) {
            Some(refusal) => Err(refusal),
            None if may_warn && response.status().is_success() => {
                self.warn(back.pass(response)).await
            }
            None => Ok(back.pass(response)),
        }
    }
}

/// Reviews store nothing. An agent's writes are let through, or its cluster would seem to fail.
fn takes_space(request: &Request<Incoming>, caller: &Caller) -> bool {
    let user = caller.identity().and_then(|identity| identity.user.to_str().ok());
    let review_groups = ["/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/"];
    [Method::POST, Method::PUT, Method::PATCH].contains(request.method())
        && !review_groups.iter().any(|group| request.uri().path().starts_with(group))
        && user.and_then(agent::cluster_of).is_none()
}
