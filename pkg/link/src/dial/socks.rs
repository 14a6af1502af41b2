//! A SOCKS5 client's handshake (RFC 1928 and 1929). tokio-socks refuses an empty password, and
//! hyper-util fails if it has credentials that the proxy does not ask for.

use std::net::SocketAddr;

use http::StatusCode;
use secrecy::ExposeSecret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::error::HopError;
use crate::{Credentials, wire::Io};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const DOMAIN: u8 = 3;
const IPV6: u8 = 4;

/// `address` is `host:port`.
pub async fn connect(
    stream: &mut impl Io,
    credentials: Option<&Credentials>,
    address: &str,
) -> Result<(), HopError> {
    authenticate(stream, credentials).await?;
    let target =
        target(address).ok_or_else(|| HopError::Protocol("the host name is too long".into()))?;
    match ask(stream, &[&[VERSION, CONNECT, 0], &target[..]].concat()).await? {
        [VERSION, 0] => {}
        [VERSION, 2] => {
            return Err(HopError::Socks("its rules forbid that", StatusCode::FORBIDDEN));
        }
        [VERSION, 1 | 3..=6] => {
            return Err(HopError::Socks("it cannot reach that address", StatusCode::BAD_GATEWAY));
        }
        _ => return Err(not_socks()),
    }
    // The proxy's own address and port follow, and are of no use.
    let length = match stream.read_u16().await?.to_be_bytes() {
        [_, IPV4] => 4,
        [_, IPV6] => 16,
        [_, DOMAIN] => stream.read_u8().await?.into(),
        _ => return Err(not_socks()),
    };
    stream.read_exact(&mut vec![0; length + size_of::<u16>()]).await?;
    Ok(())
}

async fn authenticate(
    stream: &mut impl Io,
    credentials: Option<&Credentials>,
) -> Result<(), HopError> {
    let refusal = |why| HopError::Socks(why, StatusCode::PROXY_AUTHENTICATION_REQUIRED);
    let greeting: &[u8] = match credentials {
        Some(_) => &[VERSION, 2, NO_AUTHENTICATION, PASSWORD],
        None => &[VERSION, 1, NO_AUTHENTICATION],
    };
    match (ask(stream, greeting).await?, credentials) {
        ([VERSION, NO_AUTHENTICATION], _) => Ok(()),
        ([VERSION, PASSWORD], Some(Credentials { username, password })) => {
            let (username, password) = with_length(username)
                .zip(with_length(password.expose_secret()))
                .ok_or_else(|| refusal("a user name and a password take 255 bytes at most"))?;
            match ask(stream, &[vec![PASSWORD_VERSION], username, password].concat()).await? {
                [_, 0] => Ok(()),
                _ => Err(refusal("it refused the credentials")),
            }
        }
        ([VERSION, PASSWORD | NO_ACCEPTABLE_METHOD], _) => Err(refusal("it demands credentials")),
        _ => Err(not_socks()),
    }
}

/// Every answer begins with a version and a code.
async fn ask(stream: &mut impl Io, message: &[u8]) -> Result<[u8; 2], HopError> {
    stream.write_all(message).await?;
    Ok(stream.read_u16().await?.to_be_bytes())
}

fn target(address: &str) -> Option<Vec<u8>> {
    let (kind, host, port) = match address.parse() {
        Ok(SocketAddr::V4(socket)) => (IPV4, socket.ip().octets().into(), socket.port()),
        Ok(SocketAddr::V6(socket)) => (IPV6, socket.ip().octets().into(), socket.port()),
        Err(_) => {
            let (name, port) = address.rsplit_once(':')?;
            (DOMAIN, with_length(name)?, port.parse().ok()?)
        }
    };
    Some([&[kind], &host[..], &port.to_be_bytes()].concat())
}

fn with_length(text: &str) -> Option<Vec<u8>> {
    Some([&[u8::try_from(text.len()).ok()?], text.as_bytes()].concat())
}

fn not_socks() -> HopError {
    HopError::Protocol("its answer is not SOCKS5".into())
}
