//! `clusters/NAME/proxy`: a user's request, passed to a member in that user's name.

pub(crate) mod sanitize;
pub(crate) mod verb;

use flotilla_api::names;
use flotilla_link::{Body, cluster_routes::ClusterRoute, relay};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::{
    Caller, Gateway, User,
    authorize::{Permission, Refusal},
    peers::unreachable_cluster,
};

impl Gateway {
    /// `path` is what follows `proxy`.
    pub(crate) async fn proxy(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        cluster: &str,
        path: &str,
    ) -> Result<Response<Body>, Refusal> {
        let (mut request, back) = relay::onward(request);
        let verb = verb::of(request.method(), request.headers(), path)?;
        let right =
            Permission { path: Some(path), ..Permission::on_cluster(cluster, verb, "proxy") };
        let user = self.upstream.authorize(request.headers(), caller, right).await?;
        *request.uri_mut() = sanitize::target(path, request.uri().query())?;
        Ok(back.pass(self.send_as(&user, caller, cluster, request).await?))
    }

    /// Passes a caller's request to a member, and keeps each from the other's credentials.
    pub(crate) async fn send_as(
        &self,
        user: &User,
        caller: &Caller,
        cluster: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        self.upstream.headers.rewrite(request.headers_mut(), None, caller.address.ip());
        sanitize::impersonate(request.headers_mut(), user)?;
        let mut response = self.send_to(cluster, request).await?;
        let (status, base) = (response.status(), names::cluster_path(cluster, "proxy"));
        sanitize::response(status, response.headers_mut(), &base)?;
        Ok(response)
    }

    /// Sends a request that impersonates a user.
    pub(crate) async fn send_to(
        &self,
        cluster: &str,
        request: Request<Body>,
    ) -> Result<Response<Body>, Refusal> {
        self.cluster_route(cluster).await?;
        let sent = self.cluster_routes.send(cluster, request).await;
        sent.map_err(|error| unreachable_cluster(cluster, &error))
    }

    pub(crate) async fn cluster_route(&self, cluster: &str) -> Result<ClusterRoute, Refusal> {
        let message = || format!("clusters.cluster.karmada.io {cluster:?} not found");
        let route = self.cluster_routes().await?.get(cluster);
        route.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, message()))
    }
}
