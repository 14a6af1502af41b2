//! Passing one request on to another server, and its answer back, streams and upgrades included.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Version,
    header::{
        CONNECTION, CONTENT_TYPE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER,
        TRANSFER_ENCODING, UPGRADE,
    },
};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use serde_json::json;

use crate::wire::{self, Body, full};

pub const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");

/// The return path to the client.
pub struct PendingUpgrade(Option<OnUpgrade>);

/// Readies a client's request for the next server. Headers must be added only after this, since a
/// client can name any header as one to remove.
pub fn onward(mut request: Request<Incoming>) -> (Request<Body>, PendingUpgrade) {
    request.headers_mut().remove(HOST);
    let upgrade = remove_hop_by_hop(request.headers_mut()).map(|protocol| {
        ask_for_upgrade(request.headers_mut(), protocol);
        hyper::upgrade::on(&mut request)
    });
    (request.map(wire::boxed), PendingUpgrade(upgrade))
}

impl PendingUpgrade {
    /// Readies the server's answer for the client, and joins the two if they agreed on an upgrade.
    pub fn pass(self, mut response: Response<Body>) -> Response<Body> {
        let agreed = remove_hop_by_hop(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some((protocol, client)) = agreed.zip(self.0) else {
                return failure(StatusCode::BAD_GATEWAY, "the server upgraded unasked");
            };
            ask_for_upgrade(response.headers_mut(), protocol);
            tokio::spawn(splice(client, hyper::upgrade::on(&mut response)));
        }
        *response.version_mut() = Version::HTTP_11;
        response
    }
}

async fn splice(client: OnUpgrade, server: OnUpgrade) {
    // Either side learns of a failure from its connection closing.
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}

/// Removes the headers that concern one connection only. Returns the protocol of an upgrade.
fn remove_hop_by_hop(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = lists.flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
    let upgrade = headers.get(UPGRADE).filter(|_| listed.contains(&UPGRADE)).cloned();
    let keep_alive = HeaderName::from_static("keep-alive");
    let always = [
        CONNECTION,
        keep_alive,
        PROXY_AUTHENTICATE,
        PROXY_AUTHORIZATION,
        TE,
        TRAILER,
        TRANSFER_ENCODING,
        UPGRADE,
    ];
    for name in always.iter().chain(&listed) {
        headers.remove(name);
    }
    upgrade
}

pub(crate) fn ask_for_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

pub fn json(status: StatusCode, body: impl Into<bytes::Bytes>) -> Response<Body> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A Kubernetes Status, which clients show as they would an apiserver's own.
pub fn failure(status: StatusCode, message: &str) -> Response<Body> {
    let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
    let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "reason": reason, "message": message});
    json(status, body.to_string())
}

/// Reads a reply that should be a little JSON, from a server that may send anything.
pub async fn read_json<T: serde::de::DeserializeOwned>(body: Body) -> Option<T> {
    read_json_up_to(body, 256 * 1024).await
}

pub async fn read_json_up_to<T: serde::de::DeserializeOwned>(
    body: Body,
    bytes: usize,
) -> Option<T> {
    use http_body_util::{BodyExt, Limited};
    serde_json::from_slice(&Limited::new(body, bytes).collect().await.ok()?.to_bytes()).ok()
}

/// The message of a reply that is a Kubernetes Status, or else its HTTP status.
pub async fn read_failure(response: Response<Body>) -> String {
    let status = response.status();
    let body: Option<serde_json::Value> = read_json(response.into_body()).await;
    let message = body.as_ref().and_then(|body| body["message"].as_str());
    message.map_or_else(|| format!("the server answered {status}"), crate::one_line)
}
