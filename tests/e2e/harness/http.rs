//! Requests that kubectl would not make.

use flotilla_link::{Body, Link, Route, full};
use http::{Request, Response};
use http_body_util::BodyExt;

use super::{PATIENCE, block_on};

/// A GET, or with a body a POST, over HTTP/1.1. It has the route's certificate, and not its token.
pub fn send(
    route: &Route,
    path: &str,
    headers: &[(&str, &str)],
    body: Option<&str>,
) -> Response<Body> {
    let mut request = Request::builder().method(if body.is_some() { "POST" } else { "GET" });
    request = request.uri(path).header("Content-Type", "application/json");
    request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.body(full(body.unwrap_or_default().to_owned())).unwrap();
    block_on(Link::http1(route).unwrap().send_as_is(request)).unwrap()
}

/// The status and the body.
pub fn read(response: Response<Body>) -> (u16, String) {
    let status = response.status().as_u16();
    (
        status,
        String::from_utf8_lossy(&block_on(response.into_body().collect()).unwrap().to_bytes())
            .into(),
    )
}

/// Reads a stream until it has said `expected`. False if it ends first.
pub fn hears(stream: &mut Response<Body>, expected: &str) -> bool {
    let listen = async {
        let mut heard = String::new();
        while let Some(Ok(frame)) = stream.frame().await {
            heard += &String::from_utf8_lossy(&frame.into_data().unwrap_or_default());
            if heard.contains(expected) {
                return true;
            }
        }
        false
    };
    block_on(async { tokio::time::timeout(PATIENCE, listen).await.unwrap() })
}
