//! Signing in at an OpenID provider, by the authorization code flow with PKCE.
//!
//! The browser keeps the ID token in cookies, and the hub's apiserver verifies it. So a session needs
//! no storage, and outlasts a restart or a change of replica.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{
    Router,
    extract::{Query, State},
    response::Response,
    routing::{get, post},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use cookie::Cookie;
use flotilla_insight::{
    cache::{Cache, current},
    subscriptions::LINGER,
};
use flotilla_link::{Link, Route, describe, full, one_line, relay::read_json};
use http::{
    HeaderMap, Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Parts,
};
use k8s_openapi::jiff::Timestamp;
use maud::html;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::{Position, Url, form_urlencoded};

use super::{new_cookie, own_page, path_and_query, random_text, read_cookie, redirect};
use crate::{
    error::{Kind, Result},
    layout,
    session::Session,
    urls,
};

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const SIGN_IN_MINUTES: i64 = 10;
/// A browser keeps 4,096 bytes of a cookie, and a token with many groups is longer.
const COOKIE_BYTES: usize = 3800;
const MAX_COOKIES: usize = 8;

pub struct OpenIdConfig {
    /// The gateway, as browsers reach it.
    pub url: String,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    /// Besides `openid`.
    pub scopes: Vec<String>,
    /// The provider's authorities as DER, in place of the machine's.
    pub roots: Option<Vec<Vec<u8>>>,
    /// The gateway, as this process reaches it.
    pub gateway: Route,
}

pub struct OpenIdSignIn {
    pub origin: String,
    config: OpenIdConfig,
    /// By a hash of the token. Pages keep them alive.
    sessions: Mutex<HashMap<String, Weak<Session>>>,
    /// For the provider's endpoints.
    cache: Cache,
}

#[derive(Clone, Deserialize)]
struct Endpoints {
    authorization_endpoint: String,
    token_endpoint: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Callback {
    state: String,
    code: String,
    error: String,
    error_description: String,
}

fn https_url(text: &str, what: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or_else(|| Kind::Invalid.error(format!("{what} must be an https:// URL")))
}

fn hashed(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

/// One for each attempt, since several tabs may sign in at once.
fn attempt_cookie(state: &str) -> String {
    format!("__Secure-flotilla-sign-in-{}", &hashed(state)[..16])
}

fn token_cookie(part: usize) -> String {
    format!("__Secure-flotilla-token-{part}")
}

fn removal(name: String) -> Cookie<'static> {
    let mut cookie = new_cookie(name, String::new());
    cookie.make_removal();
    cookie
}

/// Also removes the parts that an earlier, longer token had.
fn token_cookies(token: &str) -> impl Iterator<Item = Cookie<'static>> {
    let mut parts = token.as_bytes().chunks(COOKIE_BYTES);
    (0..MAX_COOKIES).map(move |number| match parts.next() {
        Some(part) => new_cookie(token_cookie(number), String::from_utf8_lossy(part).into()),
        None => removal(token_cookie(number)),
    })
}

fn token_in(headers: &HeaderMap) -> String {
    (0..MAX_COOKIES).map_while(|part| read_cookie(headers, &token_cookie(part))).collect()
}

/// Whether the browser's token says that it has expired. `None` without one. Only the hub can tell if it is genuine.
pub fn has_expired(headers: &HeaderMap) -> Option<bool> {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token_in(headers).split('.').nth(1)?).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
    };
    expiry().map(|time| time <= Timestamp::now().as_second())
}

impl OpenIdSignIn {
    pub fn new(config: OpenIdConfig) -> Result<Self> {
        https_url(&config.issuer, "the issuer")?;
        let url = https_url(&config.url, "the console's address")?;
        if !["", urls::BASE].contains(&url.path().trim_end_matches('/')) {
            let message =
                "the console's address must have no path, as in https://hub.example.com:5443";
            return Err(Kind::Invalid.error(message));
        }
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            config,
            sessions: Mutex::default(),
            cache: Cache::default(),
        })
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let finish = async |State(own): State<Arc<Self>>, Query(answer), headers| {
            own.finish(answer, &headers).await.unwrap_or_else(|error| layout::failure(&error))
        };
        let signed_out = async || {
            layout::plain(
                "You have signed out",
                html! { p { a href=(urls::OVERVIEW) { "Sign in again" } } },
            )
        };
        Router::new()
            .route(urls::CALLBACK, get(finish))
            .route(
                urls::SIGN_OUT,
                post(async || redirect(urls::SIGN_OUT, token_cookies(""))).get(signed_out),
            )
            .with_state(self.clone())
    }

    pub async fn session(&self, headers: &HeaderMap) -> Result<Arc<Session>> {
        self.session_of(&token_in(headers)).await
    }

    async fn session_of(&self, token: &str) -> Result<Arc<Session>> {
        if token.is_empty() {
            return Err(Kind::SignedOut.error("load the page again to sign in."));
        }
        let key = hashed(token);
        let known = self.sessions.lock().get(&key).and_then(Weak::upgrade);
        if let Some(session) = known {
            // Checked each time, so that a token which has expired is noticed.
            session.client.username().await?;
            return Ok(session);
        }
        let fresh = Session::open(self.config.gateway.with_token(token)).await?;
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, session| session.strong_count() > 0);
        // Another request with this token may have been quicker.
        let session = sessions.get(&key).and_then(Weak::upgrade).unwrap_or(fresh);
        sessions.insert(key, Arc::downgrade(&session));
        Ok(session)
    }

    /// Sends the browser to the provider.
    pub async fn begin(self: &Arc<Self>, request: &Parts) -> Response {
        let endpoint = self.endpoints().await.and_then(|own| {
            https_url(&own.authorization_endpoint, "the provider's authorization endpoint")
        });
        let mut url = match endpoint {
            Ok(url) => url,
            Err(error) => return layout::failure(&error),
        };
        let (state, verifier) = (random_text(), random_text());
        let scopes = self.config.scopes.iter().filter(|scope| *scope != "openid");
        let scope = String::from_iter(scopes.map(|scope| format!(" {scope}")));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.config.client_id),
            ("redirect_uri", &self.redirect_uri()),
            ("scope", &format!("openid{scope}")),
            ("state", &state),
            // Some providers insist on a nonce. PKCE already ties the code to this browser.
            ("nonce", &hashed(&state)),
            ("code_challenge", &hashed(&verifier)),
            ("code_challenge_method", "S256"),
        ]);
        let page = BASE64_URL_SAFE_NO_PAD.encode(path_and_query(request));
        let mut cookie = new_cookie(attempt_cookie(&state), format!("{verifier}.{page}"));
        cookie.set_max_age(cookie::time::Duration::minutes(SIGN_IN_MINUTES));
        redirect(url.as_str(), [cookie])
    }

    async fn finish(self: &Arc<Self>, answer: Callback, headers: &HeaderMap) -> Result<Response> {
        let name = attempt_cookie(&answer.state);
        let attempt = read_cookie(headers, &name).unwrap_or_default();
        let Some((verifier, page)) = attempt.split_once('.') else {
            return Err(
                Kind::SignedOut.error("this sign-in began in another browser, or too long ago.")
            );
        };
        if answer.code.is_empty() {
            let why = one_line(&format!("{} {}", answer.error, answer.error_description));
            return Err(Kind::SignedOut.error(format!("the provider refused: {why}")));
        }
        let token = self.exchange(&answer.code, verifier).await?;
        if token.len() > COOKIE_BYTES * MAX_COOKIES {
            return Err(Kind::Invalid
                .error("your ID token is too long; have the provider list fewer groups."));
        }
        // Otherwise the browser would be sent back to the provider for ever.
        self.session_of(&token).await.map_err(|error| match error.kind {
            Kind::SignedOut => error.kind.error(
                "the hub does not accept the provider's ID token. Its AuthenticationConfiguration must have this issuer, \
                 the console's client ID among its audiences, and only claims that the console's scopes give.",
            ),
            _ => error,
        })?;
        let page = BASE64_URL_SAFE_NO_PAD.decode(page).unwrap_or_default();
        let cookies = token_cookies(&token).chain([removal(name)]);
        Ok(redirect(own_page(&String::from_utf8_lossy(&page)), cookies))
    }

    fn redirect_uri(&self) -> String {
        format!("{}{}", self.origin, urls::CALLBACK)
    }

    /// Shared, since anybody can begin a sign-in.
    async fn endpoints(self: &Arc<Self>) -> Result<Endpoints> {
        let own = self.clone();
        let mut shared = self.cache.subscribe(String::new(), LINGER, |sender| async move {
            let issuer = own.config.issuer.trim_end_matches('/');
            let url = format!("{issuer}/.well-known/openid-configuration");
            loop {
                let found =
                    own.ask(&url, Request::builder(), String::new()).await.and_then(|reply| {
                        let incomplete =
                            |_| Kind::Invalid.error(format!("{url} lacks an endpoint"));
                        Endpoints::deserialize(reply).map_err(incomplete)
                    });
                let delay = if found.is_ok() { LINGER } else { RETRY_DELAY };
                sender.send_replace(Some(found));
                sleep(delay).await;
            }
        });
        current(&mut shared).await
    }

    async fn exchange(self: &Arc<Self>, code: &str, verifier: &str) -> Result<String> {
        let OpenIdConfig { client_id, client_secret, .. } = &self.config;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "authorization_code")
            .append_pair("code", code)
            .append_pair("code_verifier", verifier)
            .append_pair("client_id", client_id)
            .append_pair("redirect_uri", &self.redirect_uri())
            .finish();
        let mut request = Request::builder()
            .method("POST")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(secret) = client_secret {
            let [id, secret] = [client_id, secret.expose_secret()]
                .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
            let credentials = BASE64_STANDARD.encode(format!("{id}:{secret}"));
            request = request.header(AUTHORIZATION, format!("Basic {credentials}"));
        }
        let reply = self.ask(&self.endpoints().await?.token_endpoint, request, form).await?;
        let is_jwt =
            |token: &&str| token.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
        let token = reply["id_token"].as_str().filter(is_jwt).map(String::from);
        token.ok_or_else(|| Kind::Invalid.error("the provider gave no ID token"))
    }

    async fn ask(&self, url: &str, request: http::request::Builder, body: String) -> Result<Value> {
        let url = https_url(url, "each endpoint of the provider")?;
        let mut route = Route::to(&url.origin().ascii_serialization())?;
        route.config.root_cert.clone_from(&self.config.roots);
        let unavailable =
            |why: String| Kind::Unavailable.error(format!("the OpenID provider at {url}: {why}"));
        let request =
            request.uri(&url[Position::BeforePath..Position::AfterQuery]).body(full(body));
        let (link, request) =
            (Link::http1(&route)?, request.map_err(|error| unavailable(error.to_string()))?);
        let asked = async {
            let response =
                link.send(request).await.map_err(|error| unavailable(describe(&error)))?;
            let (status, reply) =
                (response.status(), read_json::<Value>(response.into_body()).await);
            match reply {
                Some(reply) if status.is_success() => Ok(reply),
                reply => {
                    let why = reply.unwrap_or_default()["error"]
                        .as_str()
                        .map(one_line)
                        .unwrap_or_default();
                    Err(unavailable(format!("it answered {status} {why}")))
                }
            }
        };
        timeout(PROVIDER_TIMEOUT, asked)
            .await
            .map_err(|_| unavailable("no answer in time".into()))?
    }
}

#[cfg(test)]
mod tests {
    use http::header::COOKIE;

    use super::*;

    #[test]
    fn a_token_of_any_length_comes_back_from_its_cookies() {
        for length in [1, COOKIE_BYTES, COOKIE_BYTES + 1, COOKIE_BYTES * MAX_COOKIES] {
            let token = String::from_iter(('a'..='z').cycle().take(length));
            let mut headers = HeaderMap::new();
            for cookie in token_cookies(&token).filter(|own| own.max_age().is_none()) {
                assert!(cookie.to_string().len() <= 4096 && cookie.secure() == Some(true));
                headers.append(COOKIE, cookie.stripped().to_string().parse().unwrap());
            }
            assert_eq!(token_in(&headers), token);
        }
    }
}
