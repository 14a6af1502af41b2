//! Asking a proxy for a tunnel.

use std::{convert::Infallible, future};

use bytes::Bytes;
use http::{Request, header::HOST};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use tokio_socks::tcp::Socks5Stream;

use super::error::Fault;
use crate::{Credentials, Proxy, proxy::Protocol, wire::Io};

/// The most that a proxy may send in answer to CONNECT.
const MAX_REPLY: usize = 16 * 1024;

pub async fn open_tunnel(
    stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, Fault> {
    if proxy.protocol != Protocol::Socks5 {
        return http_connect(stream, proxy, address).await;
    }
    let opened = match &proxy.credentials {
        None => Socks5Stream::connect_with_socket(stream, address).await,
        Some(Credentials { username, password }) => {
            let password = password.expose_secret();
            Socks5Stream::connect_with_password_and_socket(stream, address, username, password)
                .await
        }
    };
    Ok(opened?.into_inner())
}

async fn http_connect(
    stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, Fault> {
    let mut request = Request::connect(address)
        .header(HOST, address)
        .body(Empty::<Bytes>::new())
        .map_err(|error| Fault::Garbage(error.to_string()))?;
    request.headers_mut().extend(proxy.connect_headers());
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_REPLY)
        .handshake(TokioIo::new(stream))
        .await?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(Fault::Status(response.status()));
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
