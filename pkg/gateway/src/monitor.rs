//! `/livez`, `/readyz` and `/metrics`, in plain HTTP on a port of their own.

use std::convert::Infallible;

use flotilla_link::{Body, full};
use flotilla_metrics::{METRICS, TEXT_FORMAT};
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::accept;

const MAX_CONNECTIONS: usize = 100;

/// Serves until dropped.
pub struct Monitor {
    readiness: watch::Sender<Result<(), String>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Monitor {
    pub fn start(listener: TcpListener) -> Self {
        let (readiness, current) = watch::channel(Err("it is starting".into()));
        let task = accept(listener, MAX_CONNECTIONS, move |stream, _| {
            let current = current.clone();
            let service = service_fn(move |request| {
                let response = answer(request.uri().path(), &current.borrow());
                std::future::ready(Ok::<_, Infallible>(response))
            });
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service);
            async move { drop(served.await) }
        });
        Self { readiness, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    /// The error is why this replica should get no requests.
    pub fn set(&self, readiness: Result<(), String>) {
        self.readiness.send_modify(|known| *known = readiness);
    }
}

fn answer(path: &str, readiness: &Result<(), String>) -> Response<Body> {
    let (status, text) = match (path, readiness) {
        ("/livez", _) | ("/readyz", Ok(())) => (StatusCode::OK, "ok\n".into()),
        ("/readyz", Err(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        ("/metrics", _) => (StatusCode::OK, METRICS.render()),
        _ => (StatusCode::NOT_FOUND, "this port has /livez, /readyz and /metrics\n".into()),
    };
    let mut response = Response::new(full(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}
