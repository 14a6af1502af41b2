//! What every request must pass, and the headers that every reply gets.

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{HOST, ORIGIN},
    uri::Authority,
};

use crate::sign_in::SignIn;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With no-referrer, a browser would send `Origin: null` from our own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn check(State(sign_in): State<SignIn>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&sign_in, &request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

fn refusal(sign_in: &SignIn, request: &Request) -> Option<(StatusCode, String)> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host =
        request.uri().authority().cloned().or_else(|| header(HOST)?.parse::<Authority>().ok());
    // Another name may be that of a site whose DNS has been pointed here.
    let Some(own) = host.and_then(|host| sign_in.origin_at(&host)) else {
        let message = format!("the console answers only at {}", sign_in.address());
        return Some((StatusCode::MISDIRECTED_REQUEST, message));
    };
    // Browsers name the origin of every request that may write.
    let is_own = header(ORIGIN).map_or(request.method().is_safe(), |origin| origin == own);
    let message = "this request did not come from one of the console's own pages";
    (!is_own).then(|| (StatusCode::FORBIDDEN, message.into()))
}
