//! A proxy that leads to one port on loopback, under an address that only it understands.

mod handshake;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Result, ports};

/// It has characters that a URL must escape.
pub const PROXY_PASSWORD: &str = "open s@same";
pub const PROXY_HEADER: (&str, &str) = ("X-Site-Key", "north; by=northwest");
const PASSWORD_IN_URL: &str = "open%20s%40same";
const USER: &str = "edge";

#[derive(Clone)]
pub enum Scheme {
    Http,
    Https(TlsAcceptor),
    Socks5,
}

/// What a client must show.
#[derive(Clone, Copy, PartialEq)]
pub enum ProxyAuth {
    Nothing,
    Password,
    Header,
}

pub struct Settings {
    pub scheme: Scheme,
    pub auth: ProxyAuth,
    /// The one `host:port` that it accepts. It should lead nowhere without the proxy.
    pub advertised: String,
    pub real_port: u16,
    pub listen: IpAddr,
}

impl Settings {
    /// HTTP with a password, under a closed port.
    pub fn leading_to(real_port: u16) -> Result<Self> {
        Ok(Self {
            scheme: Scheme::Http,
            auth: ProxyAuth::Password,
            advertised: format!("127.0.0.1:{}", ports::pick()?),
            real_port,
            listen: Ipv4Addr::LOCALHOST.into(),
        })
    }
}

pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    settings: Settings,
    is_open: watch::Sender<bool>,
    /// Tunnels with a lower number pass nothing.
    frozen_below: watch::Sender<usize>,
    /// Whether a frozen tunnel still passes what the client sends.
    passes_requests: AtomicBool,
    tunnels: AtomicUsize,
    live: AtomicUsize,
}

impl Proxy {
    pub async fn start(settings: Settings) -> Result<Self> {
        let address = SocketAddr::new(settings.listen, ports::pick()?);
        let listener = TcpListener::bind(address).await.map_err(Error::Port)?;
        let shared = Arc::new(Shared {
            settings,
            is_open: watch::Sender::new(true),
            frozen_below: watch::Sender::new(0),
            passes_requests: false.into(),
            tunnels: 0.into(),
            live: 0.into(),
        });
        let served = shared.clone();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(served.clone().greet(stream));
            }
        });
        Ok(Self { address, shared, _task: AbortOnDropHandle::new(task) })
    }

    /// The proxy's URL, with any credentials.
    pub fn url(&self) -> String {
        let Settings { scheme, auth, .. } = &self.shared.settings;
        let scheme = match scheme {
            Scheme::Http => "http",
            Scheme::Https(_) => "https",
            Scheme::Socks5 => "socks5",
        };
        let user = (*auth == ProxyAuth::Password).then(|| format!("{USER}:{PASSWORD_IN_URL}@"));
        format!("{scheme}://{}{}", user.unwrap_or_default(), self.address)
    }

    /// The server's URL, as only this proxy understands it.
    pub fn endpoint(&self) -> String {
        format!("https://{}", self.shared.settings.advertised)
    }

    /// How many tunnels have been opened so far.
    pub fn tunnels(&self) -> usize {
        self.shared.tunnels.load(Relaxed)
    }

    /// How many tunnels carry traffic now.
    pub fn live_tunnels(&self) -> usize {
        self.shared.live.load(Relaxed)
    }

    /// While it is not open, the proxy cuts its tunnels and says that it cannot reach the server.
    pub fn set_open(&self, is_open: bool) {
        self.shared.is_open.send_replace(is_open);
        self.shared.frozen_below.send_replace(0);
        self.shared.passes_requests.store(false, Relaxed);
    }

    /// Has the present tunnels swallow all traffic without closing, as a lost NAT mapping does.
    pub fn freeze_present(&self) {
        self.shared.frozen_below.send_replace(self.tunnels());
    }

    /// Has the present tunnels deliver requests and swallow the replies.
    pub fn drop_replies(&self) {
        self.shared.passes_requests.store(true, Relaxed);
        self.freeze_present();
    }

    /// Freezes later tunnels too, until the proxy is [set open](Self::set_open).
    pub fn freeze_all(&self) {
        self.shared.frozen_below.send_replace(usize::MAX);
    }
}

impl Shared {
    async fn greet(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Scheme::Https(tls) = &self.settings.scheme else { return self.carry(stream).await };
        let stream = tls.accept(stream).await?;
        // A client's certificate is for the server behind, and must never be shown here.
        match stream.get_ref().1.peer_certificates() {
            Some(_) => Err(io::ErrorKind::PermissionDenied.into()),
            None => self.carry(stream).await,
        }
    }

    async fn carry(&self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let dial = async {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.settings.real_port)).await;
            server.ok().filter(|_| *self.is_open.borrow())
        };
        let Some(mut server) = handshake::answer(&mut client, &self.settings, dial).await? else {
            return Ok(());
        };
        server.set_nodelay(true)?;
        let number = self.tunnels.fetch_add(1, Relaxed);
        let (mut is_open, mut frozen_below) =
            (self.is_open.subscribe(), self.frozen_below.subscribe());
        self.live.fetch_add(1, Relaxed);
        let is_frozen = tokio::select! {
            biased;
            _ = is_open.wait_for(|is_open| !is_open) => false,
            _ = frozen_below.wait_for(|limit| number < *limit) => true,
            _ = copy_bidirectional(&mut client, &mut server) => false,
        };
        self.live.fetch_sub(1, Relaxed);
        if is_frozen {
            let (mut replies, mut to_server) = server.split();
            let requests = async {
                match self.passes_requests.load(Relaxed) {
                    true => copy(&mut client, &mut to_server).await,
                    false => copy(&mut client, &mut sink()).await,
                }
            };
            let _ = tokio::join!(requests, async { copy(&mut replies, &mut sink()).await });
        }
        Ok(())
    }
}
