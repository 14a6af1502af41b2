//! The verb that a request needs on `clusters/proxy`.

use http::{HeaderMap, Method, StatusCode, header::UPGRADE};
use percent_encoding::percent_decode_str;

use crate::authorize::Refusal;

/// The verb follows the HTTP method. But a WebSocket opens with a GET even if it runs a command, so an
/// upgrade needs `create` unless it can only read.
pub fn of(method: &Method, headers: &HeaderMap, path: &str) -> Result<&'static str, Refusal> {
    Ok(match *method {
        Method::GET | Method::HEAD | Method::OPTIONS => {
            if headers.contains_key(UPGRADE) && !only_reads(path) { "create" } else { "get" }
        }
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => {
            let message = format!("the cluster proxy does not pass {method} on");
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, message));
        }
    })
}

/// Whether the path is that of a watch or a log. Any other subresource may be a console or a shell.
fn only_reads(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy();
    let segments = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return false };
    let rest = rest.strip_prefix(&["watch"]).unwrap_or(rest);
    matches!(
        rest,
        [_] | [_, _]
            | ["namespaces", _, _]
            | ["namespaces", _, _, _]
            | ["namespaces", _, "pods", _, "log"]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_needs_create_unless_it_is_a_watch_or_a_log() {
        let upgrade = HeaderMap::from_iter([(UPGRADE, "websocket".parse().unwrap())]);
        for (path, expected) in [
            ("/api/v1/namespaces/a/pods/web/exec", "create"),
            ("/api/v1/namespaces/a/pods/web/attach", "create"),
            ("/api/v1/namespaces/a/pods/web/portforward/", "create"),
            ("/api/v1/namespaces/a/pods/web%2Fexec", "create"),
            ("/api/v1/namespaces/a/pods/web/proxy/log", "create"),
            ("/api/v1/nodes/one/proxy/exec/a/web/app", "create"),
            ("/apis/subresources.kubevirt.io/v1/namespaces/a/machines/one/console", "create"),
            ("/elsewhere", "create"),
            ("/api/v1/namespaces/a/pods/web/log", "get"),
            ("/api/v1/namespaces/a/pods/exec", "get"),
            ("/api/v1/watch/namespaces/a/pods", "get"),
            ("/apis/apps/v1/deployments", "get"),
        ] {
            assert_eq!(of(&Method::GET, &upgrade, path).ok(), Some(expected), "{path}");
            assert_eq!(of(&Method::GET, &HeaderMap::new(), path).ok(), Some("get"), "{path}");
        }
    }
}
