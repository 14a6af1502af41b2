//! Telling users what the apiserver cannot: a policy's likely mistakes, and that Pods run in members.

use std::time::Duration;

use flotilla_link::{Body, full, one_line};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header::WARNING};
use tokio::time::timeout;

use crate::{Gateway, admission::read, authorize::Refusal, forward::MAX_BODY_BYTES};

/// The policy's status gets the warnings too, so a slow check is not worth waiting for.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

impl Gateway {
    /// Adds warnings to the reply to a write that has succeeded.
    pub(crate) async fn warn(&self, response: Response<Body>) -> Result<Response<Body>, Refusal> {
        let (mut head, body) = response.into_parts();
        let stored = read(body, MAX_BODY_BYTES).await;
        let stored = stored.map_err(|Refusal(_, why)| Refusal(StatusCode::BAD_GATEWAY, why))?;
        let warnings = timeout(CHECK_TIMEOUT, self.admission.warnings(&stored)).await;
        add_warnings(&mut head.headers, &warnings.unwrap_or_default());
        Ok(Response::from_parts(head, full(stored)))
    }
}

pub(crate) fn add_warnings(headers: &mut HeaderMap, warnings: &[String]) {
    for value in warnings.iter().filter_map(|text| warning(text)) {
        headers.append(WARNING, value);
    }
}

fn warning(text: &str) -> Option<HeaderValue> {
    let quoted = one_line(text).replace('\\', r"\\").replace('"', r#"\""#);
    HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()).ok()
}

/// The answer to a kubectl command that needs a running Pod. It would wait for one until it timed out.
pub(crate) fn pods_are_elsewhere<B>(request: &Request<B>) -> Option<Refusal> {
    let command = request.headers().get("kubectl-command")?.to_str().ok()?;
    let instead = match command.strip_prefix("kubectl ")? {
        "logs" => {
            "`flotilla logs KIND/NAME` for every cluster, or `flotilla logs -C CLUSTER POD` for one"
                .into()
        }
        verb @ ("exec" | "attach") => format!("`flotilla {verb} -C CLUSTER`"),
        "port-forward" | "cp" => "the kubeconfig that `flotilla kubeconfig CLUSTER` prints".into(),
        _ => return None,
    };
    let path = request.uri().path().strip_prefix("/api/v1/namespaces/")?;
    let is_for_pods = path.split('/').nth(1) == Some("pods") && request.method() == Method::GET;
    let message =
        format!("this is a Flotilla hub, and Pods run only in its members; use {instead}");
    is_for_pods.then_some(Refusal(StatusCode::BAD_REQUEST, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_cannot_end_a_warning_or_its_header() {
        let value = warning("a\"b\\\r\nSet-Cookie: c").unwrap();
        let text = value.to_str().unwrap();
        assert!(text.starts_with(r#"299 - "a\"b\\"#) && text.ends_with("c\""), "{text}");
    }
}
