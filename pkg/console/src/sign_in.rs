//! Finding out whose request it is.

pub mod link;
pub mod openid;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
    request::Parts,
    uri::Authority,
};
use uuid::Uuid;

use self::{link::LinkSignIn, openid::OpenIdSignIn};
use crate::{
    error::Kind,
    layout,
    page::{Visit, last_event, wants_events},
    urls,
};

#[derive(Clone)]
pub enum SignIn {
    Link(Arc<LinkSignIn>),
    OpenId(Arc<OpenIdSignIn>),
}

impl SignIn {
    /// The console's origin, if this is one of its names.
    pub fn origin_at(&self, host: &Authority) -> Option<String> {
        match self {
            // Any port, since SSH may forward another.
            Self::Link(own) => own.is_own_host(host.host()).then(|| format!("http://{host}")),
            Self::OpenId(own) => {
                let origin = format!("https://{host}").to_lowercase();
                (origin.trim_end_matches(":443") == own.origin).then(|| own.origin.clone())
            }
        }
    }

    pub fn address(&self) -> String {
        match self {
            Self::Link(own) => own.address(),
            Self::OpenId(own) => format!("{}{}", own.origin, urls::OVERVIEW),
        }
    }

    /// Those that need no session.
    pub fn routes(&self) -> Router {
        match self {
            Self::Link(_) => Router::new(),
            Self::OpenId(own) => own.routes(),
        }
    }
}

/// Passes the request on with its [`Visit`], or has the browser sign in.
pub async fn require(State(sign_in): State<SignIn>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let session = match &sign_in {
        SignIn::Link(own) if let Some(response) = own.redeem(&parts) => return response,
        SignIn::Link(own) => own.session(&parts.headers),
        SignIn::OpenId(own) => own.session(&parts.headers).await,
    };
    match (session, &sign_in) {
        (Ok(session), _) => {
            let visit = Visit::new(session, &parts, matches!(sign_in, SignIn::OpenId(_)));
            parts.extensions.insert(visit);
            next.run(Request::from_parts(parts, body)).await
        }
        // An apiserver that has just started refuses every ID token for some seconds.
        (Err(error), _) if wants_events(&parts.headers) => {
            let name = match (error.kind, openid::has_expired(&parts.headers)) {
                (Kind::SignedOut, None) => "signed-out",
                (Kind::SignedOut, Some(true)) => "expired",
                _ => "retry",
            };
            last_event(name, &error.message)
        }
        (Err(error), _) if error.kind != Kind::SignedOut => layout::failure(&error),
        (_, SignIn::OpenId(own)) if parts.method.is_safe() => own.begin(&parts).await,
        (Err(error), _) => layout::failure(&error),
    }
}

/// 244 random bits, as letters and digits.
fn random_text() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

fn read_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().into())
}

/// No script can read it, and no other path of the gateway gets it.
fn new_cookie(name: String, value: String) -> Cookie<'static> {
    let is_secure = name.starts_with("__Secure-");
    let cookie = Cookie::build((name, value)).path(urls::BASE).http_only(true);
    cookie.same_site(SameSite::Lax).secure(is_secure).build()
}

fn redirect(to: &str, cookies: impl IntoIterator<Item = Cookie<'static>>) -> Response {
    let mut response = Redirect::to(to).into_response();
    for value in cookies.into_iter().flat_map(|own| HeaderValue::try_from(own.to_string())) {
        response.headers_mut().append(SET_COOKIE, value);
    }
    response
}

/// Where to return to. It is always one of our own pages.
fn own_page(path: &str) -> &str {
    let is_own =
        path.starts_with(urls::OVERVIEW) && path.bytes().all(|byte| byte.is_ascii_graphic());
    if is_own { path } else { urls::OVERVIEW }
}

fn path_and_query(request: &Parts) -> &str {
    request.uri.path_and_query().map_or("", |own| own.as_str())
}
