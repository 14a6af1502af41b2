//! Passing one request to the apiserver.

use std::net::SocketAddr;

use flotilla_link::{Route, RouteError, Transport, describe};
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tracing::debug;

use crate::{
    FrontProxy, IdentityHeaders, headers,
    identity::Identity,
    reply::{self, Body},
};

pub struct Upstream {
    /// Without a trailing slash.
    base_url: String,
    headers: IdentityHeaders,
    /// HTTP/1.1, because an apiserver closes a whole HTTP/2 connection after one request that it
    /// cannot authenticate.
    plain: Transport<Incoming>,
    vouching: Option<Vouching>,
}

/// Connections that bear the front-proxy certificate. Only verified callers travel on them.
struct Vouching {
    multiplexed: Transport<Incoming>,
    upgrades: Transport<Incoming>,
}

impl Upstream {
    pub fn new(
        apiserver: &Route,
        front_proxy: Option<&FrontProxy>,
        headers: IdentityHeaders,
    ) -> Result<Self, RouteError> {
        let vouching = |front: &FrontProxy| {
            let route =
                apiserver.with_certificate(&front.identity.certificate, &front.identity.key);
            Ok(Vouching { multiplexed: route.transport()?, upgrades: route.http1_transport()? })
        };
        Ok(Self {
            base_url: apiserver.endpoint(),
            headers,
            plain: apiserver.anonymous().http1_transport()?,
            vouching: front_proxy.map(vouching).transpose()?,
        })
    }

    pub async fn forward(
        &self,
        mut request: Request<Incoming>,
        identity: Option<&Identity>,
        peer: SocketAddr,
    ) -> Response<Body> {
        // Anything but a path would be spliced into the apiserver's address.
        let path = request.uri().path_and_query().filter(|path| path.as_str().starts_with('/'));
        let Some(uri) =
            path.and_then(|path| format!("{}{path}", self.base_url).parse::<Uri>().ok())
        else {
            return reply::failure(
                StatusCode::BAD_REQUEST,
                "BadRequest",
                "the request needs a path",
            );
        };
        *request.uri_mut() = uri;
        *request.version_mut() = Version::HTTP_11;
        let protocol = headers::remove_hop_by_hop(request.headers_mut());
        self.headers.rewrite(request.headers_mut(), identity, peer.ip());
        let client_side = protocol.map(|protocol| {
            headers::ask_for_upgrade(request.headers_mut(), protocol);
            hyper::upgrade::on(&mut request)
        });

        let transport = match identity.and(self.vouching.as_ref()) {
            Some(vouching) if client_side.is_some() => &vouching.upgrades,
            Some(vouching) => &vouching.multiplexed,
            None => &self.plain,
        };
        let mut response = match transport.send(request).await {
            Ok(response) => response,
            Err(error) => {
                let message = format!("the hub's apiserver is unavailable: {}", describe(&error));
                return reply::failure(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "ServiceUnavailable",
                    &message,
                );
            }
        };
        let agreed = headers::remove_hop_by_hop(response.headers_mut());
        if let (StatusCode::SWITCHING_PROTOCOLS, Some(protocol), Some(client_side)) =
            (response.status(), agreed, client_side)
        {
            headers::ask_for_upgrade(response.headers_mut(), protocol);
            tokio::spawn(splice(client_side, hyper::upgrade::on(&mut response)));
        }
        *response.version_mut() = Version::HTTP_11;
        response
    }
}

async fn splice(client: OnUpgrade, server: OnUpgrade) {
    match tokio::try_join!(client, server) {
        Ok((client, server)) => drop(
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
                .await,
        ),
        Err(error) => debug!(%error, "upgrade failed"),
    }
}
