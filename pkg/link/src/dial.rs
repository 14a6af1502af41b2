//! Opening one connection: TCP, then the proxy's handshake, then TLS with the apiserver.

use std::{
    convert::Infallible,
    future, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Uri, header::HOST};
use http_body_util::Empty;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection, proxy::SocksV5},
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use secrecy::ExposeSecret;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, Service};

use crate::{DialError, Proxy, proxy::Protocol};

/// How long each hop may take.
const HOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a proxy may send in answer to CONNECT.
const MAX_CONNECT_REPLY: usize = 16 * 1024;

trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

#[derive(Clone)]
pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

impl Tls {
    async fn connect(
        &self,
        stream: Box<dyn Io>,
    ) -> io::Result<tokio_rustls::client::TlsStream<Box<dyn Io>>> {
        TlsConnector::from(self.config.clone()).connect(self.name.clone(), stream).await
    }
}

/// Connects to one apiserver, whatever URI it is asked for.
#[derive(Clone)]
pub struct Dialer {
    /// `host:port`. A proxy resolves the name.
    pub address: String,
    pub tls: Option<Tls>,
    pub proxy: Option<Proxy>,
    pub proxy_tls: Option<Tls>,
}

impl Dialer {
    async fn dial(self) -> Result<Stream, DialError> {
        let address = self.address.clone();
        let stream = match &self.proxy {
            Some(proxy) => hop(format!("the proxy {proxy}"), self.tunnel(proxy)).await?,
            None => {
                let failed = |cause| DialError::Connect { address: address.clone(), cause };
                hop(address.clone(), async { tcp(&address).await.map_err(failed) }).await?
            }
        };
        let Some(tls) = &self.tls else {
            return Ok(Stream { io: TokioIo::new(stream), is_http2: false });
        };
        let failed = |cause| DialError::Tls { address: address.clone(), cause };
        let stream =
            hop(address.clone(), async { tls.connect(stream).await.map_err(failed) }).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Stream { io: TokioIo::new(Box::new(stream)), is_http2 })
    }

    async fn tunnel(&self, proxy: &Proxy) -> Result<Box<dyn Io>, DialError> {
        let mut stream = tcp(&format!("{}:{}", proxy.host, proxy.port))
            .await
            .map_err(|cause| DialError::ProxyConnect { proxy: proxy.to_string(), cause })?;
        if let Some(tls) = &self.proxy_tls {
            let secured = tls.connect(stream).await;
            stream = Box::new(
                secured.map_err(|cause| DialError::ProxyTls { proxy: proxy.to_string(), cause })?,
            );
        }
        let opened = match proxy.protocol {
            Protocol::Http | Protocol::Https => http_connect(stream, proxy, &self.address).await,
            Protocol::Socks5 => socks_connect(stream, proxy, &self.address).await,
        };
        opened.map_err(|error| match error.downcast::<DialError>() {
            Ok(refused) => *refused,
            Err(cause) => DialError::ProxyProtocol {
                proxy: proxy.to_string(),
                address: self.address.clone(),
                cause: cause.to_string(),
            },
        })
    }
}

async fn hop<T>(
    peer: String,
    step: impl Future<Output = Result<T, DialError>>,
) -> Result<T, DialError> {
    tokio::time::timeout(HOP_TIMEOUT, step)
        .await
        .unwrap_or(Err(DialError::Timeout { peer, waited: HOP_TIMEOUT }))
}

async fn tcp(address: &str) -> io::Result<Box<dyn Io>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn http_connect(
    stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, BoxError> {
    let mut request = Request::connect(address).header(HOST, address).body(Empty::<Bytes>::new())?;
    request.headers_mut().extend(proxy.connect_headers());
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_CONNECT_REPLY)
        .handshake(TokioIo::new(stream))
        .await?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        let status = response.status();
        if !status.is_success() {
            return Err(DialError::ProxyRefused {
                proxy: proxy.to_string(),
                address: address.into(),
                status,
            }
            .into());
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)) as Box<dyn Io>)
    };
    // The connection's own failure reaches the exchange too, so only the exchange decides.
    let drive = async {
        let _ = connection.with_upgrades().await;
        future::pending::<Infallible>().await
    };
    tokio::select! {
        result = exchange => result,
        never = drive => match never {},
    }
}

async fn socks_connect(
    stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, BoxError> {
    let mut stream = Some(Stream { io: TokioIo::new(stream), is_http2: false });
    let dialled = tower::service_fn(move |_: Uri| {
        future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let mut socks = SocksV5::new(proxy.to_string().parse()?, dialled);
    if let Some(credentials) = &proxy.credentials {
        socks = socks
            .with_auth(credentials.username.clone(), credentials.password.expose_secret().into());
    }
    let handshake = socks.call(format!("https://{address}").parse()?);
    // This error shows its cause only through Debug.
    Ok(handshake.await.map_err(|error| format!("{error:?}"))?.io.into_inner())
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = DialError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, DialError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().dial())
    }
}

/// An open connection, which tells hyper what ALPN agreed.
pub struct Stream {
    io: TokioIo<Box<dyn Io>>,
    is_http2: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        if self.is_http2 { Connected::new().negotiated_h2() } else { Connected::new() }
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
