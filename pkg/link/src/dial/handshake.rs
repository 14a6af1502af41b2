//! Asking a proxy for a tunnel.

use std::{future::poll_fn, pin::pin};

use bytes::Bytes;
use http::{Request, header::HOST};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::{error::HopError, socks};
use crate::{Proxy, proxy::Protocol, wire::Io};

/// The most that a proxy may send in answer to CONNECT.
const MAX_REPLY: usize = 16 * 1024;

pub async fn open_tunnel(
    mut stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, HopError> {
    if proxy.protocol != Protocol::Socks5 {
        return http_connect(stream, proxy, address).await;
    }
    socks::connect(&mut stream, proxy.credentials.as_ref(), address).await?;
    Ok(stream)
}

async fn http_connect(
    stream: Box<dyn Io>,
    proxy: &Proxy,
    address: &str,
) -> Result<Box<dyn Io>, HopError> {
    let mut request = Request::connect(address)
        .header(HOST, address)
        .body(Empty::<Bytes>::new())
        .map_err(|error| HopError::Protocol(error.to_string()))?;
    request.headers_mut().extend(proxy.connect_headers());
    let (mut sender, mut connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_REPLY)
        .handshake(TokioIo::new(stream))
        .await?;
    let mut response = pin!(sender.send_request(request));
    // The connection's own failure reaches the response too, so only the response decides.
    let early = tokio::select! {
        biased;
        response = &mut response => Some(response),
        _ = poll_fn(|cx| connection.poll_without_shutdown(cx)) => None,
    };
    // Any 2xx opens the tunnel, but hyper offers no upgrade after 204. So the stream is taken back.
    let stream = connection.into_parts().io.into_inner();
    let status = match early {
        Some(response) => response?.status(),
        None => response.await?.status(),
    };
    if status.is_success() { Ok(stream) } else { Err(HopError::Status(status)) }
}
