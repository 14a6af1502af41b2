//! Requests that kubectl would not make, and servers that Kubernetes does not bring.

use std::{convert::Infallible, net::SocketAddr};

use flotilla_link::{Body, Link, Route, acceptor, full};
use flotilla_local::pki::Authority;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{TIMEOUT, block_on};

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
    let body = block_on(response.into_body().collect()).unwrap().to_bytes();
    (status, String::from_utf8_lossy(&body).into())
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
    block_on(async { tokio::time::timeout(TIMEOUT, listen).await.unwrap() })
}

/// The status and body of a path on a hub's `--metrics-bind-address`. The status is 0 if nothing listens.
pub fn monitor(port: u16, path: &str) -> (u16, String) {
    let route = Route::new(kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap()));
    let request = Request::get(path).body(full("")).unwrap();
    block_on(Link::http1(&route).unwrap().send_as_is(request)).map(read).unwrap_or_default()
}

/// The value of one series, named without `flotilla_` and with its labels.
pub fn metric(port: u16, series: &str) -> Option<f64> {
    let (prefix, all) = (format!("flotilla_{series} "), monitor(port, "/metrics").1);
    all.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

/// TLS with a certificate from `authority`, for loopback and for `hosts`.
pub fn tls(authority: &Authority, hosts: &[String]) -> TlsAcceptor {
    acceptor::new(&authority.server("test", hosts).unwrap().into(), None, &[]).unwrap()
}

/// An HTTP/1.1 server on loopback, until its handle is dropped. Returns its port too.
pub fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
    tls: Option<TlsAcceptor>,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> (u16, AbortOnDropHandle<()>) {
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let accept = async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, answer, server) = (tls.clone(), answer.clone(), http1::Builder::new());
            let service = service_fn(move |request| {
                let response = answer(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            connections.spawn(async move {
                stream.set_nodelay(true).ok()?;
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
                    None => Either::Right(stream),
                };
                server.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()
            });
        }
    };
    block_on(async { (port, AbortOnDropHandle::new(tokio::spawn(accept))) })
}

/// Passes each connection to the next address that accepts it, until its handle is dropped. It
/// listens on loopback, at `port` or for 0 at any, and returns which.
pub fn balance(port: u16, mut behind: Vec<SocketAddr>) -> (u16, AbortOnDropHandle<()>) {
    let listener = block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
    let port = listener.local_addr().unwrap().port();
    let accept = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            behind.rotate_left(1);
            let addresses = behind.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(&addresses[..]).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    };
    block_on(async { (port, AbortOnDropHandle::new(tokio::spawn(accept))) })
}
