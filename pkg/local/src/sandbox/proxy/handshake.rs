//! The proxy's side of CONNECT and of SOCKS5.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::{PROXY_HEADER, PROXY_PASSWORD, ProxyAuth, Scheme, Settings, USER};

pub trait Client: AsyncBufRead + AsyncWrite + Unpin {}
impl<T: AsyncBufRead + AsyncWrite + Unpin> Client for T {}

/// Returns the connection to the server, if the client may have it and `dial` gives one.
pub async fn answer(
    client: &mut impl Client,
    settings: &Settings,
    dial: impl Future<Output = Option<TcpStream>>,
) -> io::Result<Option<TcpStream>> {
    let is_socks = matches!(settings.scheme, Scheme::Socks5);
    let asked = match is_socks {
        true => read_socks(client, settings.auth).await?,
        false => read_connect(client, settings.auth).await?,
    };
    let (server, (status, code)) = match asked {
        None if is_socks => return Ok(None),
        None if settings.auth == ProxyAuth::Password => {
            (None, ("407 Proxy Authentication Required", 2))
        }
        Some(address) if address == settings.advertised => match dial.await {
            Some(server) => (Some(server), ("200 OK", 0)),
            None => (None, ("502 Bad Gateway", 4)),
        },
        _ => (None, ("403 Forbidden", 2)),
    };
    match is_socks {
        true => send(client, &[5, code, 0, 1, 0, 0, 0, 0, 0, 0]).await?,
        false => send(client, format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?,
    }
    Ok(server)
}

async fn send(client: &mut impl Client, bytes: &[u8]) -> io::Result<()> {
    client.write_all(bytes).await?;
    client.flush().await
}

/// The requested address, if the client sent the required credentials.
async fn read_connect(client: &mut impl Client, auth: ProxyAuth) -> io::Result<Option<String>> {
    let (mut lines, mut head) = (client.lines(), Vec::new());
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        head.push(line);
    }
    let has = |name: &str, value: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.any(|header| header.0.eq_ignore_ascii_case(name) && header.1 == value)
    };
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PROXY_PASSWORD}")));
    let is_allowed = match auth {
        ProxyAuth::Nothing => true,
        ProxyAuth::Password => has("Proxy-Authorization", &basic),
        ProxyAuth::Header => has(PROXY_HEADER.0, PROXY_HEADER.1),
    };
    let address = head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next());
    Ok(address.filter(|_| is_allowed).map(Into::into))
}

/// As [`read_connect`], but it also sends the refusal if the credentials are wrong.
async fn read_socks(client: &mut impl Client, auth: ProxyAuth) -> io::Result<Option<String>> {
    const WITH_PASSWORD: u8 = 2;
    let method = if auth == ProxyAuth::Password { WITH_PASSWORD } else { 0 };
    let is_offered = client.read_u8().await? == 5 && counted(client).await?.contains(&method);
    send(client, &[5, if is_offered { method } else { 0xff }]).await?;
    let mut is_allowed = is_offered;
    if is_offered && method == WITH_PASSWORD {
        let (_, user, password) =
            (client.read_u8().await?, counted(client).await?, counted(client).await?);
        is_allowed = (&user[..], &password[..]) == (USER.as_bytes(), PROXY_PASSWORD.as_bytes());
        send(client, &[1, u8::from(!is_allowed)]).await?;
    }
    if !is_allowed {
        return Ok(None);
    }
    let [.., address_type] = client.read_u32().await?.to_be_bytes();
    let ip = match address_type {
        1 => IpAddr::V4(client.read_u32().await?.into()),
        4 => IpAddr::V6(client.read_u128().await?.into()),
        _ => {
            let name = String::from_utf8_lossy(&counted(client).await?).into_owned();
            return Ok(Some(format!("{name}:{}", client.read_u16().await?)));
        }
    };
    Ok(Some(SocketAddr::new(ip, client.read_u16().await?).to_string()))
}

/// Reads a length-prefixed byte string.
async fn counted(client: &mut impl Client) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
