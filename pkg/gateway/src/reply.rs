//! The replies that the gateway makes itself.

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use serde_json::json;

pub type Body = flotilla_link::ResponseBody;

pub fn json(status: StatusCode, body: Vec<u8>) -> Response<Body> {
    let mut response =
        Response::new(Full::new(bytes::Bytes::from(body)).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A Kubernetes Status, which clients show as they would the apiserver's own.
pub fn failure(status: StatusCode, reason: &str, message: &str) -> Response<Body> {
    let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "reason": reason, "message": message});
    json(status, body.to_string().into())
}
