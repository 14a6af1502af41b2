//! Authenticates and authorizes a caller by asking the apiserver.
//!
//! Both requests use the caller's own credentials, so every authentication method of the apiserver
//! works, and the gateway needs no rights.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flotilla_link::{
    Body, full,
    relay::{failure, read_failure, read_json},
};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Caller,
    forward::Upstream,
    headers::{IMPERSONATE_PREFIX, WEBSOCKET_BEARER, websocket_protocols},
};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const MAY_I: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.');

/// A caller, as the apiserver has authenticated it.
#[derive(Deserialize)]
pub struct User {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

/// A right on one object.
#[derive(Serialize)]
pub struct Permission<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    /// What the caller asks a member for. The review's URL carries it into the apiserver's audit log.
    #[serde(skip)]
    pub path: Option<&'a str>,
}

impl<'a> Permission<'a> {
    pub fn on_cluster(name: &'a str, verb: &'a str, subresource: &'a str) -> Self {
        let (group, resource) = ("cluster.karmada.io", "clusters");
        Self { verb, group, resource, subresource, namespace: "", name, path: None }
    }
}

/// The response to a request that the gateway rejects.
pub struct Refusal(pub StatusCode, pub String);

impl From<Refusal> for Response<Body> {
    fn from(Refusal(status, message): Refusal) -> Self {
        failure(status, &message)
    }
}

impl Upstream {
    pub async fn authorize(
        &self,
        headers: &HeaderMap,
        caller: &Caller,
        permission: Permission<'_>,
    ) -> Result<User, Refusal> {
        let Permission { verb, group, resource, subresource, namespace, name, path } = permission;
        let query = path.map(|path| format!("?path={}", utf8_percent_encode(path, ESCAPED)));
        let url = format!("{MAY_I}{}", query.unwrap_or_default()).parse();
        let url =
            url.map_err(|_| Refusal(StatusCode::URI_TOO_LONG, "the path is too long".into()))?;
        let question = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": permission}});
        let review = self.review(url, question, headers, caller);
        let (user, access) = tokio::join!(self.authenticate(headers, caller), review);
        let user = user?;
        if access?["status"]["allowed"] == true {
            return Ok(user);
        }
        let scope = match namespace {
            "" => "at the cluster scope".into(),
            _ => format!("in the namespace {namespace:?}"),
        };
        let message = format!(
            "{resource}.{group} {name:?} is forbidden: User {:?} cannot {verb} resource {:?} in API group {group:?} {scope}",
            user.username,
            format!("{resource}/{subresource}").trim_end_matches('/'),
        );
        Err(Refusal(StatusCode::FORBIDDEN, message))
    }

    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        caller: &Caller,
    ) -> Result<User, Refusal> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review = self.review(Uri::from_static(WHO_AM_I), review, headers, caller).await?;
        User::deserialize(&review["status"]["userInfo"]).map_err(|_| unreadable())
    }

    async fn review(
        &self,
        url: Uri,
        review: Value,
        headers: &HeaderMap,
        caller: &Caller,
    ) -> Result<Value, Refusal> {
        let mut request = Request::new(full(review.to_string()));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, url);
        *request.headers_mut() = credentials(headers);
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let response = self.send(request, caller).await;
        if !response.status().is_success() {
            return Err(Refusal(response.status(), read_failure(response).await));
        }
        read_json(response.into_body()).await.ok_or_else(unreadable)
    }
}

fn unreadable() -> Refusal {
    Refusal(StatusCode::BAD_GATEWAY, "the hub's apiserver did not say who the caller is".into())
}

/// The headers that say who is calling. The apiserver decides whether they may impersonate.
fn credentials(headers: &HeaderMap) -> HeaderMap {
    let mut credentials: HeaderMap = (headers.iter())
        .filter(|(name, _)| *name == AUTHORIZATION || name.as_str().starts_with(IMPERSONATE_PREFIX))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // A browser can send its token only as a WebSocket subprotocol.
    let bearer = websocket_protocols(headers).find_map(|protocol| {
        let token = BASE64_URL_SAFE_NO_PAD.decode(protocol.strip_prefix(WEBSOCKET_BEARER)?).ok()?;
        HeaderValue::from_bytes(&[b"Bearer ", &token[..]].concat()).ok()
    });
    if let Some(bearer) = bearer {
        credentials.entry(AUTHORIZATION).or_insert(bearer);
    }
    credentials
}
