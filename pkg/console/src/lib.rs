//! The web console. Internal to Flotilla.
//!
//! ```text
//! browser ──▶ guard ──▶ page ──▶ sections ──▶ insight's reports ──▶ the user's own watches ──▶ gateway
//!    ▲                              │
//!    └──── server-sent events ──────┘  a section is rendered again when something that it read changes
//! ```
//!
//! It has no rights: every request to the hub bears the user's credentials. Nothing runs while no page is open.

mod context;
mod error;
mod guard;
mod layout;
mod page;
mod pages;
mod section;
mod session;
mod sign_in;
mod urls;
mod widgets;

use std::{convert::Infallible, io, sync::Arc};

use axum::{Router, middleware, routing::get};
use flotilla_link::{Body, Route};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tower::{ServiceExt, util::BoxCloneSyncService};

pub use self::{error::Error, sign_in::openid::OpenIdConfig};
use crate::{
    session::Session,
    sign_in::{SignIn, link::LinkSignIn, openid::OpenIdSignIn},
};

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css", include_str!("../assets/console.css")),
    ("console.js", "text/javascript", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// A console for one user, on loopback.
pub struct LocalConsole {
    listener: TcpListener,
    sign_in: Arc<LinkSignIn>,
}

impl LocalConsole {
    /// Each link signs one browser in. `announce` is given the next one when that has happened.
    pub async fn new(
        listener: TcpListener,
        hub: Route,
        announce: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (address, session) = (listener.local_addr()?, Session::open(hub).await?);
        flotilla_insight::Reader::new(&session.client, |_| {}).await?;
        let sign_in = Arc::new(LinkSignIn::new(address, session, Box::new(announce)));
        Ok(Self { listener, sign_in })
    }

    /// The link that signs in the next browser.
    pub fn link(&self) -> String {
        self.sign_in.link()
    }

    pub async fn run(self) -> io::Result<()> {
        let listener = axum::serve::ListenerExt::tap_io(self.listener, |stream| {
            let _ = stream.set_nodelay(true);
        });
        axum::serve(listener, router(SignIn::Link(self.sign_in))).await
    }
}

/// A console for everybody who can sign in at an OpenID provider, for the gateway to serve.
pub fn with_single_sign_on(
    config: OpenIdConfig,
) -> Result<BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>, Error> {
    let router = router(SignIn::OpenId(Arc::new(OpenIdSignIn::new(config)?)));
    let boxed = |body: axum::body::Body| body.map_err(io::Error::other).boxed_unsync();
    Ok(BoxCloneSyncService::new(ServiceExt::<Request<Body>>::map_response(
        router,
        move |response| response.map(boxed),
    )))
}

fn router(sign_in: SignIn) -> Router {
    let mut router =
        pages::router().layer(middleware::from_fn_with_state(sign_in.clone(), sign_in::require));
    for (name, content_type, content) in ASSETS {
        let answer = async move || ([(CONTENT_TYPE, content_type)], content);
        router = router.route(&urls::asset(name), get(answer));
    }
    let router = router.merge(sign_in.routes());
    router.layer(middleware::from_fn_with_state(sign_in, guard::check))
}
