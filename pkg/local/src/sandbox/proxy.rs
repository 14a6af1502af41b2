//! A CONNECT proxy that demands a password and leads to one member.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header::PROXY_AUTHORIZATION};
use http_body_util::Empty;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Result, ports};

/// It has characters that a URL must escape.
pub const PROXY_PASSWORD: &str = "open s@same";
const PASSWORD_IN_URL: &str = "open%20s%40same";
const USER: &str = "edge";

pub struct Proxy {
    port: u16,
    road: Arc<Road>,
    _task: AbortOnDropHandle<()>,
}

struct Road {
    /// Nothing listens here, so a client that skips the proxy gets nowhere.
    advertised_port: u16,
    real_port: u16,
    is_open: watch::Sender<bool>,
    tunnels: AtomicUsize,
}

impl Proxy {
    pub(super) async fn start(real_port: u16) -> Result<Self> {
        let port = ports::pick()?;
        let listener = TcpListener::bind(("127.0.0.1", port)).await.map_err(Error::Port)?;
        let road = Arc::new(Road {
            advertised_port: ports::pick()?,
            real_port,
            is_open: watch::Sender::new(true),
            tunnels: 0.into(),
        });
        let served = road.clone();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                let road = served.clone();
                let service = service_fn(move |request| road.clone().answer(request));
                tokio::spawn(
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades(),
                );
            }
        });
        Ok(Self { port, road, _task: AbortOnDropHandle::new(task) })
    }

    /// The proxy's URL, with its credentials.
    pub fn url(&self) -> String {
        format!("http://{USER}:{PASSWORD_IN_URL}@127.0.0.1:{}", self.port)
    }

    /// The member's address, as only this proxy understands it.
    pub fn endpoint(&self) -> String {
        format!("https://127.0.0.1:{}", self.road.advertised_port)
    }

    /// How many tunnels have been opened so far.
    pub fn tunnels(&self) -> usize {
        self.road.tunnels.load(Ordering::Relaxed)
    }

    /// While it is not open, the proxy cuts its tunnels and answers 502.
    pub fn set_open(&self, is_open: bool) {
        self.road.is_open.send_replace(is_open);
    }
}

impl Road {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Empty<Bytes>>, Infallible> {
        let mut response = Response::default();
        *response.status_mut() = self.open_tunnel(request).await;
        Ok(response)
    }

    async fn open_tunnel(self: Arc<Self>, request: Request<Incoming>) -> StatusCode {
        let expected =
            format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PROXY_PASSWORD}")));
        if request.headers().get(PROXY_AUTHORIZATION).is_none_or(|given| *given != expected) {
            return StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        }
        if request.method() != Method::CONNECT
            || request.uri().port_u16() != Some(self.advertised_port)
        {
            return StatusCode::FORBIDDEN;
        }
        let member = TcpStream::connect(("127.0.0.1", self.real_port)).await.ok();
        let Some(mut member) = member.filter(|_| *self.is_open.borrow()) else {
            return StatusCode::BAD_GATEWAY;
        };
        let _ = member.set_nodelay(true);
        self.tunnels.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            let Ok(mut client) = hyper::upgrade::on(request).await.map(TokioIo::new) else {
                return;
            };
            let mut is_open = self.is_open.subscribe();
            tokio::select! {
                _ = copy_bidirectional(&mut client, &mut member) => {}
                _ = is_open.wait_for(|is_open| !is_open) => {}
            }
        });
        StatusCode::OK
    }
}
