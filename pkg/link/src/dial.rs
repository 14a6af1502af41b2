//! Opening one connection, hop by hop: DNS, TCP, the proxy's handshake, then TLS with the apiserver.

mod error;
mod handshake;
mod socks;

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use rustls::{ClientConfig, pki_types::ServerName};

use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub use error::{DialError, Hop};

use self::error::HopError;
use crate::{
    Proxy, read_ahead,
    wire::{self, Io},
};

/// How long to wait for one of a host's addresses before also trying the next.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

impl Tls {
    async fn connect(
        &self,
        stream: Box<dyn Io>,
        offer: HttpVersion,
    ) -> Result<TlsStream<Box<dyn Io>>, HopError> {
        let protocols = match offer {
            HttpVersion::Http1 => vec![b"http/1.1".to_vec()],
            HttpVersion::Http2 => vec![b"h2".to_vec(), b"http/1.1".to_vec()],
        };
        let connector = TlsConnector::from(self.config.clone());
        Ok(connector.with_alpn(protocols).connect(self.name.clone(), stream).await?)
    }
}

/// The newest protocol to offer the server.
#[derive(Clone, Copy, PartialEq)]
pub enum HttpVersion {
    Http1,
    Http2,
}

/// Connects to one apiserver.
pub struct Dialer {
    /// `host:port`. A proxy resolves the name.
    pub address: String,
    pub tls: Option<Tls>,
    pub proxy: Option<Proxy>,
    pub proxy_tls: Option<Tls>,
    /// The link's timeout, of which each hop may take half.
    pub timeout: Duration,
}

pub struct Dialled {
    pub stream: Box<dyn Io>,
    pub is_http2: bool,
}

/// Each hop that was tried, with the time that it took.
pub type Timings = Vec<(Hop, Duration)>;

impl Dialer {
    pub async fn dial(
        &self,
        offer: HttpVersion,
        timings: &mut Timings,
    ) -> Result<Dialled, DialError> {
        let (first, [dns, tcp]) = match &self.proxy {
            Some(proxy) => (proxy.address(), [Hop::ProxyDns, Hop::ProxyTcp]),
            None => (self.address.clone(), [Hop::Dns, Hop::Tcp]),
        };
        let resolve = async { Ok(lookup_host(&first).await?.collect()) };
        let addresses = self.hop(dns, timings, resolve).await?;
        let mut stream = self.hop(tcp, timings, self.connect(addresses)).await?;
        if let Some(tls) = &self.proxy_tls {
            let secured = tls.connect(stream, HttpVersion::Http1);
            stream = Box::new(self.hop(Hop::ProxyTls, timings, secured).await?);
        }
        if let Some(proxy) = &self.proxy {
            let opened = handshake::open_tunnel(stream, proxy, &self.address);
            stream = self.hop(Hop::Connect, timings, opened).await?;
        }
        let Some(tls) = &self.tls else { return Ok(Dialled { stream, is_http2: false }) };
        let stream = self.hop(Hop::Tls, timings, tls.connect(stream, offer)).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialled { stream: Box::new(stream), is_http2 })
    }

    async fn hop<T>(
        &self,
        hop: Hop,
        timings: &mut Timings,
        step: impl Future<Output = Result<T, HopError>>,
    ) -> Result<T, DialError> {
        let (started, limit) = (Instant::now(), self.timeout / 2);
        let outcome = timeout(limit, step).await.unwrap_or(Err(HopError::Silence(limit)));
        timings.push((hop, started.elapsed()));
        outcome.map_err(|cause| DialError {
            hop,
            cause,
            proxy: self.proxy.as_ref().map(ToString::to_string).unwrap_or_default(),
            address: self.address.clone(),
        })
    }

    async fn connect(&self, addresses: Vec<SocketAddr>) -> Result<Box<dyn Io>, HopError> {
        let (mut untried, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        let stream = loop {
            attempts.extend(untried.next().map(TcpStream::connect));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(stream))) => break stream,
                Ok(Some(Err(error))) => failure = error,
                Ok(None) => return Err(failure.into()),
                Err(_still_trying) => {}
            }
        };
        wire::tune(&stream, self.timeout)?;
        Ok(Box::new(read_ahead(stream)))
    }
}
