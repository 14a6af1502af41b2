//! Signing in by a link with a one-time code, which keeps the machine's other users out.

use std::{net::SocketAddr, sync::Arc};

use axum::response::Response;
use http::{HeaderMap, Method, request::Parts};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::{new_cookie, own_page, path_and_query, random_text, read_cookie, redirect};
use crate::{
    error::{Kind, Result},
    session::Session,
    urls,
};

type Announce = Box<dyn Fn(&str) + Send + Sync>;

pub struct LinkSignIn {
    address: SocketAddr,
    session: Arc<Session>,
    code: Mutex<String>,
    /// The cookie of each browser that has used a code.
    secret: String,
    announce: Announce,
}

/// Takes as long for a near miss as for any other.
fn is_same(given: &str, secret: &str) -> bool {
    digest(&SHA256, given.as_bytes()).as_ref() == digest(&SHA256, secret.as_bytes()).as_ref()
}

impl LinkSignIn {
    pub fn new(address: SocketAddr, session: Arc<Session>, announce: Announce) -> Self {
        Self { address, session, code: Mutex::new(random_text()), secret: random_text(), announce }
    }

    pub fn address(&self) -> String {
        format!("http://{}{}", self.address, urls::OVERVIEW)
    }

    pub fn link(&self) -> String {
        format!("{}?code={}", self.address(), self.code.lock())
    }

    pub fn is_own_host(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|own| own.is_loopback())
    }

    /// Cookies ignore ports, so two consoles on one machine need two names.
    fn cookie_name(&self) -> String {
        format!("flotilla-console-{}", self.address.port())
    }

    /// `None` unless the URL ends with the current code.
    pub fn redeem(&self, request: &Parts) -> Option<Response> {
        let (page, given) = path_and_query(request).rsplit_once("code=")?;
        let mut code = self.code.lock();
        if request.method != Method::GET || !is_same(given, &code) {
            return None;
        }
        *code = random_text();
        drop(code);
        (self.announce)(&self.link());
        let cookie = new_cookie(self.cookie_name(), self.secret.clone());
        Some(redirect(own_page(page.trim_end_matches(['?', '&'])), [cookie]))
    }

    pub fn session(&self, headers: &HeaderMap) -> Result<Arc<Session>> {
        match read_cookie(headers, &self.cookie_name()) {
            Some(given) if is_same(&given, &self.secret) => Ok(self.session.clone()),
            _ => Err(Kind::SignedOut.error(
                "open the latest link that the console printed in its terminal. Each link works once.",
            )),
        }
    }
}
