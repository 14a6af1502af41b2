//! Both ends of a tunnel, on loopback.

#![allow(clippy::unwrap_used)]

use std::{
    convert::Infallible,
    future::{pending, ready},
};

use flotilla_link::{
    Link, LinkError, Route, full,
    tunnel::{AgentTunnel, Tunnel},
};
use futures::{future::try_join_all, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::sync::CancellationToken;

/// Its agent answers every request with a body that never ends.
async fn tunnel() -> Tunnel {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let hub = Link::new(&Route::new(kube::Config::new(url.parse().unwrap()))).unwrap();
        let endless = |_| ready(Response::new(StreamBody::new(stream::pending()).boxed_unsync()));
        AgentTunnel::open(&hub, "/").await.unwrap().serve(pending(), endless).await
    });
    let (sender, mut openings) = mpsc::unbounded_channel();
    let service = service_fn(move |mut request| {
        let (reply, opening) = Tunnel::accept(&mut request, CancellationToken::new()).unwrap();
        assert!(sender.send(opening).is_ok());
        ready(Ok::<_, Infallible>(reply))
    });
    let stream = TokioIo::new(listener.accept().await.unwrap().0);
    tokio::spawn(http1::Builder::new().serve_connection(stream, service).with_upgrades());
    openings.recv().await.unwrap().await.unwrap()
}

#[tokio::test]
async fn a_full_tunnel_refuses_at_once_and_has_room_again_when_a_stream_ends() {
    let tunnel = tunnel().await;
    let open = || tunnel.send(Request::get("/").body(full("")).unwrap());
    let mut streams = try_join_all((0..1000).map(|_| open())).await.unwrap();
    assert!(matches!(open().await, Err(LinkError::Full(1000))));
    assert!(tunnel.round_trip().await.is_some());
    streams.pop();
    assert!(open().await.is_ok());
}
